//! From a set to the Applications that it wants: all of them, or none.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use towline_runtime::off_thread;
use towline_schema::argo::{RESOURCES_FINALIZER, set::reason};

use crate::{
    Problem,
    body::Body,
    budget::check_rows,
    generator::Evaluation,
    inputs::{Inputs, Source, Stop},
    patch,
    spec::Spec,
};

#[derive(Debug)]
pub(crate) struct Generated {
    pub(crate) applications: BTreeMap<String, Body>,
    /// Why some may be missing, in which case none is pruned.
    pub(crate) doubt: Option<String>,
}

/// Reads whatever the generators ask for, until they finish.
pub(crate) async fn generate(
    spec: &Arc<Spec>,
    source: &mut impl Source,
) -> Result<Generated, Problem> {
    let mut inputs = Inputs::default();
    loop {
        let shared = Arc::clone(spec);
        let outcome;
        (outcome, inputs) = off_thread(move || (attempt(&shared, &inputs), inputs)).await;
        match outcome {
            Ok(generated) => return Ok(generated),
            Err(Stop::Problem(problem)) => return Err(problem),
            Err(Stop::Needs(needs)) => inputs.read(needs, source, spec.project()).await?,
        }
    }
}

pub(crate) fn attempt(spec: &Spec, inputs: &Inputs) -> Result<Generated, Stop> {
    let mut evaluation = Evaluation::new(inputs, spec);
    let (mut batches, mut count) = (Vec::new(), 0);
    for generator in &spec.generators {
        let rows = evaluation.rows(generator, &Arc::default())?;
        count += rows.len();
        check_rows(count)?;
        batches.push((generator, rows));
    }

    let mut applications = BTreeMap::new();
    for (generator, rows) in batches {
        let mut written = spec.template.clone();
        generator.template.iter().for_each(|own| overlay(&mut written, own));
        let mut template = written.clone();
        if !spec.policy.preserve_resources_on_deletion {
            add_default_finalizer(&mut template);
        }
        if rows.is_empty() {
            let refuse = |cause| Problem::new(reason::RENDERING, format!("template: {cause}"));
            let checked = evaluation.renderer.check(&json!([template, spec.template_patch]));
            checked.map_err(|cause| Stop::Problem(refuse(cause)))?;
        }
        for (n, row) in rows.iter().enumerate() {
            let stop = |reason, cause: String| {
                let row = format!("row {} of {}", n + 1, generator.place);
                Stop::Problem(Problem::new(reason, format!("{cause} ({row})")))
            };
            // As in Argo CD's `RenderTemplateParams`, a row with no parameters changes nothing.
            let rendered = if row.is_empty() {
                Ok(written.clone())
            } else {
                evaluation.renderer.fill(&template, row)
            };
            let mut rendered =
                rendered.map_err(|cause| stop(reason::RENDERING, format!("template{cause}")))?;
            (evaluation.renderer.render(&spec.template_patch, row))
                .and_then(|text| patch::apply(&mut rendered, &text))
                .map_err(|cause| stop(reason::RENDERING, format!("templatePatch: {cause}")))?;
            let (name, body) = read(&rendered).map_err(|cause| stop(reason::VALIDATION, cause))?;
            if applications.contains_key(&name) {
                let way_out = "put a parameter that tells them apart into the template's name";
                let cause =
                    format!("duplicate name: two Applications would be {name:?}; {way_out}");
                return Err(stop(reason::VALIDATION, cause));
            }
            applications.insert(name, body);
        }
    }
    Ok(Generated { applications, doubt: evaluation.doubt })
}

fn read(rendered: &Value) -> Result<(String, Body), String> {
    let (name, body) = Body::from_tree(rendered).map_err(|cause| format!("template: {cause}"))?;
    let refuse = |cause: String| format!("Application {name:?}: {cause}");
    body.check(&name).map_err(refuse)?;
    if rendered["spec"]["project"].as_str().is_none_or(str::is_empty) {
        return Err(refuse("its spec.project must name an AppProject".into()));
    } else if !rendered["spec"]["destination"].is_object() {
        return Err(refuse("it has no spec.destination".into()));
    }
    Ok((name, body))
}

/// Argo CD adds it to a template that names no finalizer, before the patch, which may remove it.
fn add_default_finalizer(template: &mut Value) {
    let finalizers = &template["metadata"]["finalizers"];
    if finalizers.is_null() || *finalizers == json!([]) {
        overlay(template, &json!({"metadata": {"finalizers": [RESOURCES_FINALIZER]}}));
    }
}

/// Argo CD's CRD makes a generator's template spell out some fields, so an empty one is unset.
fn overlay(base: &mut Value, own: &Value) {
    match (base, own) {
        (_, own) if own == "" || own.as_array().is_some_and(Vec::is_empty) => {}
        (Value::Object(base), Value::Object(own)) => {
            for (key, field) in own {
                match base.get_mut(key) {
                    Some(known) => overlay(known, field),
                    None if *field == "" => {}
                    None => drop(base.insert(key.clone(), field.clone())),
                }
            }
        }
        (base, own) => *base = own.clone(),
    }
}
