//! The charts of a kustomization.
//!
//! Kustomize hands their fields to Helm unchecked, and its load restrictor does not bind Helm. We
//! pull each chart ourselves and put it where Kustomize looks first, so Helm only renders.

use std::mem;

use serde_json::{Value, json};

use super::{
    fields::{each, field, text_of},
    plan::{Pull, tree_dir},
    remote::is_web_address,
    survey::{Here, Survey, resolve},
};
use crate::{fault::Fault, json::text, render::helm::has_web_schema};

const MAX_PULLS: usize = 50;
/// The fields of the deprecated `helmChartInflationGenerator`, and their names in `helmCharts`.
const RENAMED: [(&str, &str); 7] = [
    ("chartName", "name"),
    ("chartRepoUrl", "repo"),
    ("chartVersion", "version"),
    ("releaseName", "releaseName"),
    ("values", "valuesFile"),
    ("valuesLocal", "valuesInline"),
    ("valuesMerge", "valuesMerge"),
];

impl Survey<'_> {
    pub(super) fn visit_charts(
        &mut self,
        here: &Here<'_>,
        kustomization: &mut Value,
    ) -> Result<(), Fault> {
        if !self.options.inflates_charts {
            return Ok(());
        }
        modernise(kustomization);
        let home = field(kustomization, "helmGlobals").map(chart_home).unwrap_or_default();
        let mut charts = each(kustomization, "helmCharts").iter_mut();
        charts.try_for_each(|chart| self.visit_chart(here, chart, &home))
    }

    /// The built-in plugin has the fields of a chart and the global ones side by side.
    pub(super) fn visit_chart_generator(
        &mut self,
        here: &Here<'_>,
        plugin: &mut Value,
    ) -> Result<(), Fault> {
        if !self.options.inflates_charts || plugin["kind"] != "HelmChartInflationGenerator" {
            return Ok(());
        }
        let home = chart_home(plugin);
        self.visit_chart(here, plugin, &home)
    }

    fn visit_chart(&mut self, here: &Here<'_>, chart: &mut Value, home: &str) -> Result<(), Fault> {
        if !chart.is_object() {
            return Err(Fault::invalid("each of its helmCharts must have a name"));
        }
        (self.plan.has_charts, self.plan.is_changed) = (true, true);
        let [name, version, repository, release, values] =
            ["name", "version", "repo", "releaseName", "valuesFile"].map(|of| text_of(chart, of));
        // Kustomize names a temporary file after the chart, and Helm splits its path at commas.
        if name.is_empty() || name.contains("../") || name.contains(',') {
            return Err(Fault::Invalid(format!("{name:?} is not the name of a chart")));
        } else if release.starts_with('-') {
            return Err(Fault::invalid("a chart's releaseName may not start with a dash"));
        }
        for file in each(chart, "additionalValuesFiles") {
            let file = text(file);
            if file.is_empty()
                || is_web_address(file)
                || here.dir.join(file).to_string_lossy().contains(',')
            {
                return Err(Fault::invalid(
                    "additionalValuesFiles must be files of the repository, with no comma in a path",
                ));
            }
            resolve(here, file)?;
        }

        let home = if home.is_empty() { "charts" } else { home };
        let path = if version.is_empty() || repository.is_empty() {
            format!("{home}/{name}")
        } else {
            format!("{home}/{name}-{version}/{name}")
        };
        let dir = resolve(here, &path)?;
        if values.is_empty() {
            // This is the default. It is spelled out, as it may have to be borrowed.
            chart["valuesFile"] = format!("{path}/values.yaml").into();
        }
        if here.files.root().join(&dir).is_dir() {
            self.plan.downloads |= has_web_schema(here.files, &dir);
            return Ok(here.files.require_complete(&dir)?);
        } else if repository.is_empty() {
            let dir = dir.display();
            return Err(Fault::Invalid(format!(
                "the chart {name} has no repo, and is not at {dir}"
            )));
        }
        let dir = tree_dir(here.tree).join(dir);
        if self.plan.pulls.iter().any(|pull| pull.dir == dir) {
            return Ok(());
        } else if self.plan.pulls.len() == MAX_PULLS {
            return Err(Fault::Invalid(format!(
                "the build pulls over {MAX_PULLS} charts; split it"
            )));
        }
        let is_devel = field(chart, "devel").is_some_and(|devel| *devel == true);
        let latest = if is_devel { ">0.0.0-0" } else { "*" };
        let versions = if version.is_empty() { latest.into() } else { version };
        self.plan.pulls.push(Pull {
            repository,
            name,
            versions,
            dir,
            wanted_by: self.reading.clone(),
        });
        Ok(())
    }
}

/// Also takes away `configHome`, where Helm would look for plugins and credential helpers to run.
fn chart_home(globals: &mut Value) -> String {
    if let Some(home) = field(globals, "configHome") {
        *home = "".into();
    }
    text_of(globals, "chartHome")
}

/// Moves the charts of `helmChartInflationGenerator` to `helmCharts`, as Kustomize does.
fn modernise(kustomization: &mut Value) {
    let Some(Value::Array(old)) = field(kustomization, "helmChartInflationGenerator") else {
        return;
    };
    let (mut old, mut home) = (mem::take(old), String::new());
    let mut charts = each(kustomization, "helmCharts").to_vec();
    for chart in &mut old {
        let fields =
            RENAMED.iter().filter_map(|(old, new)| Some((*new, field(chart, old)?.take())));
        charts.push(fields.collect());
        home = Some(text_of(chart, "chartHome")).filter(|own| !own.is_empty()).unwrap_or(home);
    }
    kustomization["helmCharts"] = charts.into();
    if each(kustomization, "helmGlobals").is_empty() {
        kustomization["helmGlobals"] = json!({"chartHome": home});
    }
}
