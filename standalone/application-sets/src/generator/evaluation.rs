//! Running generators: their rows, combined, given `values` and selected.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde_json::Value;
use towline_schema::placement::Selector;

use super::{
    Generator, Kind, Rows, Single, clusters, git, list, merge,
    services::{self, Plugin, PullRequest, ScmProvider},
};
use crate::{
    Problem,
    budget::{STEP, check_rows},
    inputs::{Inputs, MAX_INPUTS, Stop},
    params::{self, Params},
    spec::{Spec, Text, read},
    template::Renderer,
};

/// One run of a set's generators.
pub(crate) struct Evaluation<'a> {
    inputs: &'a Inputs,
    spec: &'a Spec,
    pub(crate) renderer: Renderer,
    /// Why rows may be missing that ought to be there.
    pub(crate) doubt: Option<String>,
    /// By place, a generator's last settings and their rows. A matrix asks once for each row.
    recent: HashMap<&'a str, (Value, Rows)>,
}

impl<'a> Evaluation<'a> {
    pub(crate) fn new(inputs: &'a Inputs, spec: &'a Spec) -> Self {
        let renderer = Renderer::new(spec.dialect);
        Self { inputs, spec, renderer, doubt: None, recent: HashMap::new() }
    }

    /// `outer` holds the parameters of the generators before it in a matrix.
    pub(crate) fn rows(
        &mut self,
        generator: &'a Generator,
        outer: &Arc<Params>,
    ) -> Result<Rows, Stop> {
        let locate = |stop| match stop {
            Stop::Problem(problem) => Stop::Problem(problem.at(&generator.place)),
            needs @ Stop::Needs(_) => needs,
        };
        let rows = match &generator.kind {
            Kind::Single(kind, settings) => {
                self.single(&generator.place, *kind, settings, outer).map_err(locate)?
            }
            Kind::Matrix(children) => self.matrix(&generator.place, children, outer)?,
            Kind::Merge { keys, base, overrides } => self.merge(keys, base, overrides, outer)?,
        };
        self.refine(generator, rows, outer).map_err(|cause| locate(cause.into()))
    }

    fn single(
        &mut self,
        place: &'a str,
        kind: Single,
        settings: &Value,
        outer: &Arc<Params>,
    ) -> Result<Rows, Stop> {
        let settings = self.interpolate(settings, outer)?;
        if let Some((_, rows)) = self.recent.get(place).filter(|(last, _)| *last == settings) {
            return Ok(rows.clone());
        }
        let (inputs, budget, doubt) = (self.inputs, &self.renderer.budget, &mut self.doubt);
        let is_nested = self.renderer.is_nested();
        let rows = match kind {
            Single::List => list::rows(&read(&settings)?, is_nested, budget, doubt)?,
            Single::Clusters => {
                clusters::registered(&read(&settings)?, inputs, self.spec.site, doubt)?
            }
            Single::Decisions => clusters::decided(&read(&settings)?, inputs, doubt)?,
            Single::Git => git::rows(&read(&settings)?, inputs, is_nested, budget, doubt)?,
            Single::ScmProvider => {
                let query = read::<ScmProvider>(&settings)?.query(inputs)?;
                services::rows(query, inputs, budget, doubt)?
            }
            Single::PullRequest => {
                let query = read::<PullRequest>(&settings)?.query(inputs)?;
                services::rows(query, inputs, budget, doubt)?
            }
            Single::Plugin => {
                let plugin: Plugin = read(&settings)?;
                let query = plugin.query(&self.spec.name, inputs)?;
                plugin.with_input(services::rows(query, inputs, budget, doubt)?)
            }
        };
        check_rows(rows.len())?;
        let shaped = rows.into_iter().map(|row| {
            let row = if is_nested { row } else { params::flatten(&row, budget)? };
            budget.spend(STEP * row.len()).map(|()| Arc::new(row))
        });
        let rows = shaped.collect::<Result<Rows, _>>()?;
        self.recent.insert(place, (settings, rows.clone()));
        Ok(rows)
    }

    fn matrix(
        &mut self,
        place: &str,
        [first, second]: &'a [Generator; 2],
        outer: &Arc<Params>,
    ) -> Result<Rows, Stop> {
        let refuse = |cause: String| Stop::Problem(Problem::generating(cause).at(place));
        let (firsts, count_varies) = (self.rows(first, outer)?, second.count_varies());
        let (mut pairs, mut total, mut needs) = (Vec::new(), 0, Vec::new());
        for row in &firsts {
            let seconds = match self.rows(second, &Arc::new(params::merge(outer, row))) {
                // Each row may need an input of its own, and one run finds them all.
                Err(Stop::Needs(more)) if needs.len() <= MAX_INPUTS => {
                    needs.extend(more);
                    continue;
                }
                Err(Stop::Needs(_)) => break,
                seconds => seconds?,
            };
            total += seconds.len();
            let foreseen = if count_varies { total } else { firsts.len() * seconds.len() };
            check_rows(foreseen).map_err(refuse)?;
            pairs.push((row, seconds));
        }
        if !needs.is_empty() {
            return Err(Stop::Needs(needs));
        }
        let pairs = pairs.iter().flat_map(|(a, seconds)| seconds.iter().map(move |b| (a, b)));
        pairs.map(|(a, b)| self.combine(a, b).map_err(refuse)).collect()
    }

    fn merge(
        &mut self,
        keys: &[String],
        base: &'a Generator,
        overrides: &'a [Generator],
        outer: &Arc<Params>,
    ) -> Result<Rows, Stop> {
        let refuse =
            |of: &Generator, cause| Stop::Problem(Problem::generating(cause).at(&of.place));
        let (mut rows, budget) = (self.rows(base, outer)?, self.renderer.budget.clone());
        merge::by_identity(&rows, keys, &budget).map_err(|cause| refuse(base, cause))?;
        for generator in overrides {
            let merged = merge::overlay(&rows, &self.rows(generator, outer)?, keys, &budget);
            rows = merged.map_err(|cause| refuse(generator, cause))?;
        }
        Ok(rows)
    }

    fn combine(&self, first: &Params, second: &Params) -> Result<Arc<Params>, String> {
        self.renderer.budget.spend(STEP * (first.len() + second.len()))?;
        let differs =
            |(name, value): &(_, _)| second.get(*name).is_some_and(|other| other != *value);
        match first.iter().find(differs).filter(|_| !self.renderer.is_nested()) {
            Some((name, _)) => Err(format!(
                "both generators give the parameter {name:?}, with different values; rename one, \
                 or set pathParamPrefix"
            )),
            None => Ok(Arc::new(params::merge(first, second))),
        }
    }

    /// Adds `values` to each row, then drops those that the selector does not match.
    fn refine(
        &mut self,
        generator: &Generator,
        mut rows: Rows,
        outer: &Arc<Params>,
    ) -> Result<Rows, String> {
        self.renderer.budget.spend(rows.len())?;
        if !generator.values.is_empty() {
            for row in &mut rows {
                *row = Arc::new(self.with_values(&generator.values, row, outer)?);
            }
        }
        if generator.is_flat_list {
            let clusters = gotmpl::Value::List(rows.into_iter().map(gotmpl::Value::Map).collect());
            rows = vec![Arc::new([("clusters".into(), clusters)].into())];
        }
        if let Some(selector) = &generator.selector {
            let selector = read::<Selector>(&self.interpolate(selector, outer)?)
                .and_then(|selector| selector.check().map(|()| selector))
                .map_err(|cause| format!("selector: {cause}"))?;
            for row in std::mem::take(&mut rows) {
                let flat = params::flatten(&row, &self.renderer.budget)?;
                if selector.matches(|name| flat.get(name)?.as_str()) {
                    rows.push(row);
                }
            }
        }
        Ok(rows)
    }

    fn with_values(
        &mut self,
        values: &BTreeMap<String, Text>,
        row: &Params,
        outer: &Params,
    ) -> Result<Params, String> {
        self.renderer.budget.spend(STEP * (row.len() + values.len()))?;
        let (scope, mut rendered) = (Arc::new(params::merge(outer, row)), Vec::new());
        for (name, Text(template)) in values {
            let value = self.renderer.render(template, &scope);
            rendered.push((name, value.map_err(|cause| format!("values.{name}: {cause}"))?));
        }
        let added = Params::from([("values".into(), params::map(params::texts(rendered)))]);
        let added = if self.renderer.is_nested() {
            added
        } else {
            params::flatten(&added, &self.renderer.budget)?
        };
        Ok(row.clone().into_iter().chain(added).collect())
    }

    fn interpolate(&mut self, written: &Value, outer: &Arc<Params>) -> Result<Value, String> {
        if outer.is_empty() {
            return Ok(written.clone());
        }
        let filled = self.renderer.fill(written, outer);
        filled.map_err(|cause| cause.trim_start_matches(['.', ':', ' ']).to_owned())
    }
}
