//! The settings in `argocd-cm` that bear on syncing.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use towline_schema::{argo::IN_CLUSTER_SERVER, sync::SETTINGS, yaml};

use super::project::Pattern;
use crate::{fault::Fault, json, resource::ResourceId};

/// Keys that start like this would change what Argo CD applies or deletes.
const UNSUPPORTED: [&str; 5] = [
    "application.sync.impersonation.enabled",
    "globalProjects",
    "installationID",
    "resource.customizations.ignoreDifferences.",
    "application.resourceTrackingMethod",
];
const BUILD_OPTIONS: &str = "kustomize.buildOptions";
const VALUES_FILE_SCHEMES: &str = "helm.valuesFileSchemes";
const HEALTH_SCRIPTS: &str = "resource.customizations.health.";

#[derive(Default)]
pub(crate) struct ArgoCdConfig {
    exclusions: Vec<Filter>,
    inclusions: Vec<Filter>,
    /// The keys that the renderers read.
    for_tools: BTreeMap<String, String>,
    /// What stops every sync.
    pub(crate) unsupported: Option<Fault>,
    /// What only makes health differ from Argo CD's.
    pub(crate) warning: Option<String>,
}

/// An empty list matches everything.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Filter {
    api_groups: Vec<Pattern>,
    kinds: Vec<Pattern>,
    clusters: Vec<Pattern>,
}

impl Filter {
    fn is_for_here(&self) -> bool {
        any_or_none(&self.clusters, IN_CLUSTER_SERVER)
    }

    fn matches(&self, id: &ResourceId) -> bool {
        any_or_none(&self.api_groups, &id.group) && any_or_none(&self.kinds, &id.kind)
    }
}

fn any_or_none(patterns: &[Pattern], text: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(text))
}

impl ArgoCdConfig {
    pub(crate) fn read(data: &BTreeMap<String, String>) -> Result<Self, Fault> {
        let filters = |key: &str| {
            let documents = yaml::documents(data.get(key).map_or(&[], String::as_bytes));
            let documents = documents.map_err(|error| Fault::invalid(error).at(key))?;
            let list = documents
                .into_iter()
                .next()
                .map_or(Value::Array(vec![]), |document| document.value);
            let mut filters: Vec<Filter> = json::read(key, &list)?.whole()?;
            filters.retain(Filter::is_for_here);
            Ok(filters)
        };
        let filters = |key| filters(key).map_err(|fault: Fault| fault.at(SETTINGS));
        let is_set = |value: &str| !matches!(value.trim(), "" | "false" | "annotation");
        let set = || data.iter().filter(|(_, value)| is_set(value)).map(|(key, _)| key);
        let unsupported = set().find(|key| {
            *key == "resource.customizations"
                || UNSUPPORTED.iter().any(|prefix| key.starts_with(prefix))
        });
        let script = set().find(|key| key.starts_with(HEALTH_SCRIPTS));
        let mut for_tools = data.clone();
        for_tools.retain(|key, _| key.starts_with(BUILD_OPTIONS) || key == VALUES_FILE_SCHEMES);
        Ok(Self {
            for_tools,
            exclusions: filters("resource.exclusions")?,
            inclusions: filters("resource.inclusions")?,
            unsupported: unsupported.map(|key| Fault::unsupported(key).at(SETTINGS)),
            warning: script.map(|key| {
                format!("{SETTINGS}: {key} is not run; health is judged by the built-in rules")
            }),
        })
    }

    /// The arguments for `kustomize build`, as written. `version` is a source's, and may be empty.
    #[allow(dead_code)]
    pub(crate) fn kustomize_build_options(&self, version: &str) -> &str {
        let versioned = self.for_tools.get(&format!("{BUILD_OPTIONS}.{version}"));
        versioned.or_else(|| self.for_tools.get(BUILD_OPTIONS)).map_or("", String::as_str)
    }

    /// The URL schemes by which a chart's values files may be fetched.
    #[allow(dead_code)]
    pub(crate) fn helm_values_file_schemes(&self) -> Vec<&str> {
        let listed = self.for_tools.get(VALUES_FILE_SCHEMES).map_or("https, http", String::as_str);
        listed.split(',').map(str::trim).filter(|scheme| !scheme.is_empty()).collect()
    }

    /// Whether an object is never to be applied, pruned or deleted.
    pub(crate) fn excludes(&self, id: &ResourceId) -> bool {
        let lists = |filters: &[Filter]| filters.iter().any(|filter| filter.matches(id));
        lists(&self.exclusions) || !(self.inclusions.is_empty() || lists(&self.inclusions))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(key: &str, value: &str) -> Result<ArgoCdConfig, Fault> {
        ArgoCdConfig::read(&[(key.into(), value.into())].into())
    }

    #[test]
    fn kinds_are_excluded_on_the_clusters_that_a_rule_names() {
        let cases = [
            ("resource.exclusions", "", false),
            ("resource.exclusions", "- {apiGroups: [''], kinds: [Namespace]}", true),
            ("resource.exclusions", "- {apiGroups: ['*.io'], kinds: ['*']}", false),
            ("resource.exclusions", "- {kinds: ['*'], clusters: ['https://other']}", false),
            ("resource.inclusions", "- {kinds: [Secret]}", true),
            ("resource.inclusions", "- {kinds: [Secret], clusters: ['https://other']}", false),
        ];
        for (key, value, excluded) in cases {
            let argocd_cm = read(key, value).unwrap();
            assert_eq!(argocd_cm.excludes(&ResourceId::of_namespace("a")), excluded, "{value}");
        }
    }

    #[test]
    fn a_setting_that_is_not_honoured_is_named() {
        assert!(read("resource.exclusions", "- {kind: [Secret]}").is_err());
        let tracking = |value| read("application.resourceTrackingMethod", value).unwrap();
        assert!(
            tracking("label").unsupported.unwrap().to_string().contains("resourceTrackingMethod")
        );
        assert!(tracking("annotation").unsupported.is_none());
        assert!(read("resource.customizations.health.a_B", "return {}").unwrap().warning.is_some());
    }
}
