//! `ignoreApplicationDifferences`: the places in an Application that keep their live values.

use serde_json::Value;
use towline_apply::ignore::restore_live_values;
use towline_expr::{Error, FieldSelector, PointerBuf};
use towline_schema::{argo::Application, meta::Meta};

use crate::{body::Body, spec::Ignored};

/// These mean something just by being there, so an ignored field does not bring them back.
const DECISIVE: [&str; 3] = ["/spec/source", "/spec/sources", "/spec/syncPolicy/automated"];

pub(super) fn keep_live(
    wanted: &Body,
    app: &Application,
    rules: &[Ignored],
) -> Result<Body, String> {
    let (mut tree, live) = (wanted.tree(app.name()), Body::of(app).tree(app.name()));
    let applies = |rule: &&Ignored| rule.application.is_empty() || rule.application == app.name();
    for Ignored { selector, .. } in rules.iter().filter(applies) {
        restore_live_values(&mut tree, &live, &DECISIVE, |object| locate(selector, object))?;
    }
    Ok(Body::from_tree(&tree)?.1)
}

fn locate(selector: &FieldSelector, tree: &Value) -> Result<Vec<PointerBuf>, String> {
    match selector.locate(tree) {
        // A path that does not fit this Application selects nothing in it.
        Err(Error::Evaluation(_)) => Ok(Vec::new()),
        outcome => outcome.map_err(|cause| cause.to_string()),
    }
}
