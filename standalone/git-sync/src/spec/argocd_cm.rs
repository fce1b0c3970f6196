//! The settings in `argocd-cm` that bear on syncing.
//!
//! Each key is read by itself, so one that is unreadable takes no other with it. A key that is not
//! named here is for Argo CD's server, its UI or its caches.

mod customizations;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use towline_schema::{
    argo::{AppProject, IN_CLUSTER_SERVER},
    meta::Meta,
    placement::Selector,
    sync::SETTINGS,
    yaml,
};

use self::customizations::Customizations;
use super::{
    health_scripts::HealthScripts,
    ignore::Rule,
    known_types::KnownTypes,
    notice::{Gravity, Notice},
    pattern::Pattern,
};
use crate::{
    fault::Fault,
    json,
    resource::{Owner, ResourceId, Tracking},
};

const BUILD_OPTIONS: &str = "kustomize.buildOptions";
const VALUES_FILE_SCHEMES: &str = "helm.valuesFileSchemes";
const DEFAULT_SCHEMES: &str = "https, http";
const JSONNET_ENABLED: &str = "jsonnet.enable";
const HELM_ENABLED: &str = "helm.enable";
const KUSTOMIZE_ENABLED: &str = "kustomize.enable";
const IN_CLUSTER_ENABLED: &str = "cluster.inClusterEnabled";
const IMPERSONATION_ENABLED: &str = "application.sync.impersonation.enabled";
const IMPERSONATION_ENFORCED: &str = "application.sync.impersonation.enforced";
/// The keys that can stop an Application outright.
const LIMITS: [&str; 5] =
    [HELM_ENABLED, KUSTOMIZE_ENABLED, JSONNET_ENABLED, IN_CLUSTER_ENABLED, IMPERSONATION_ENABLED];

#[derive(Clone, Default)]
pub(crate) struct ArgoCdConfig {
    namespace: String,
    /// The ConfigMap with nothing but its annotations, which say who manages it.
    marks: Value,
    /// The last good value of each key.
    in_force: BTreeMap<String, String>,
    exclusions: Vec<Filter>,
    inclusions: Vec<Filter>,
    customizations: Customizations,
    global_projects: Vec<GlobalProject>,
    pub(crate) tracking: Tracking,
    unreadable: Vec<Notice>,
    /// These are the settings as [`Self::for_manager`] gives them.
    pub(crate) is_for_manager: bool,
}

/// A program that `argocd-cm` can turn off.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Tool {
    Helm,
    Kustomize,
    Jsonnet,
}

/// An empty list matches everything.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Filter {
    api_groups: Vec<Pattern>,
    kinds: Vec<Pattern>,
    clusters: Vec<Pattern>,
}

impl Filter {
    fn for_here(text: &str) -> Result<Vec<Self>, Fault> {
        let mut filters: Vec<Self> = parse(text)?;
        filters.retain(|filter| any_or_none(&filter.clusters, IN_CLUSTER_SERVER));
        Ok(filters)
    }

    fn matches(&self, id: &ResourceId) -> bool {
        any_or_none(&self.api_groups, &id.group) && any_or_none(&self.kinds, &id.kind)
    }
}

fn any_or_none(patterns: &[Pattern], text: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(text))
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct GlobalProject {
    project_name: String,
    #[serde(default)]
    label_selector: Selector,
}

/// Each asks for what is always done: a status is never compared, nor are aggregated rules.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CompareOptions {
    #[serde(rename = "ignoreAggregatedRoles")]
    _aggregated_roles: bool,
    #[serde(rename = "ignoreResourceStatusField")]
    _status: Value,
    #[serde(rename = "ignoreDifferencesOnResourceUpdates")]
    _updates: bool,
}

impl ArgoCdConfig {
    /// `last` lends its value to a key that is unreadable. This parses jq, so it may be slow.
    pub(crate) fn read(stored: &ConfigMap, last: &Self) -> Self {
        let marks = json!({"metadata": {"annotations": stored.metadata.annotations}});
        let mut config = Self { namespace: stored.key().namespace, marks, ..Self::default() };
        for (key, text) in stored.data.iter().flatten() {
            let Err(fault) = config.set(key, text) else { continue };
            let is_restored = last.get(key).is_some_and(|text| config.set(key, text).is_ok());
            config.unreadable.push(Notice {
                gravity: if is_restored { Gravity::Stale } else { Gravity::Unknown },
                kinds: customizations::kinds_of(key),
                cause: fault.at(config.place(key)),
            });
        }
        config
    }

    /// If not, these are the defaults.
    pub(crate) fn was_found(&self) -> bool {
        !self.marks.is_null()
    }

    /// Changes nothing if it fails.
    fn set(&mut self, key: &str, text: &str) -> Result<(), Fault> {
        match key {
            "resource.exclusions" => self.exclusions = Filter::for_here(text)?,
            "resource.inclusions" => self.inclusions = Filter::for_here(text)?,
            "resource.compareoptions" => drop(parse::<CompareOptions>(text)?),
            "application.resourceTrackingMethod" => self.tracking.set_method(text)?,
            "application.instanceLabelKey" => self.tracking.set_label_key(text)?,
            "installationID" => self.tracking.set_installation(text)?,
            "globalProjects" => {
                let entries: Vec<GlobalProject> = parse(text)?;
                let mut selectors = entries.iter().map(|entry| &entry.label_selector);
                selectors.try_for_each(Selector::check).map_err(Fault::Invalid)?;
                self.global_projects = entries;
            }
            _ => self.customizations.set(key, text)?,
        }
        self.in_force.insert(key.into(), text.into());
        Ok(())
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.in_force.get(key).map(String::as_str)
    }

    fn place(&self, key: &str) -> String {
        format!("{key} in ConfigMap {}/{SETTINGS}", self.namespace)
    }

    /// The settings as they are for `owner`, if it is the Application that deploys them. Nothing
    /// in them may keep it from syncing their next version, and it could lift any limit anyway.
    pub(super) fn for_manager(&self, owner: &Owner) -> Option<Self> {
        let (namespace, name) = (self.namespace.clone(), SETTINGS.into());
        let id = ResourceId { group: String::new(), kind: "ConfigMap".into(), namespace, name };
        let mut lenient = owner.is_named_by(&id, &self.marks).then(|| self.clone())?;
        lenient.in_force.retain(|key, _| !LIMITS.contains(&key.as_str()));
        if let Some(schemes) = lenient.in_force.get_mut(VALUES_FILE_SCHEMES) {
            *schemes = format!("{schemes}, {DEFAULT_SCHEMES}");
        }
        lenient.is_for_manager = true;
        Some(lenient)
    }

    pub(crate) fn known_types(&self) -> &KnownTypes {
        &self.customizations.known_types
    }

    pub(super) fn notices(&self) -> impl Iterator<Item = &Notice> {
        self.unreadable.iter()
    }

    pub(crate) fn first_unreadable(&self) -> Option<&Fault> {
        self.unreadable.first().map(|notice| &notice.cause)
    }

    pub(crate) fn health_scripts(&self) -> &HealthScripts {
        &self.customizations.health_scripts
    }

    /// The arguments for `kustomize build`, as written. `version` is a source's, and may be empty.
    pub(crate) fn kustomize_build_options(&self, version: &str) -> &str {
        let versioned = self.get(&format!("{BUILD_OPTIONS}.{version}"));
        versioned.or_else(|| self.get(BUILD_OPTIONS)).unwrap_or_default()
    }

    /// The URL schemes by which a chart's values files may be fetched.
    pub(crate) fn helm_values_file_schemes(&self) -> Vec<&str> {
        let listed = self.get(VALUES_FILE_SCHEMES).unwrap_or(DEFAULT_SCHEMES);
        listed.split(',').map(str::trim).filter(|scheme| !scheme.is_empty()).collect()
    }

    /// Argo CD would pass over the tool's files, and prune what the tool had rendered.
    pub(crate) fn permit_tool(&self, tool: Tool) -> Result<(), Fault> {
        let key = match tool {
            Tool::Helm => HELM_ENABLED,
            Tool::Kustomize => KUSTOMIZE_ENABLED,
            Tool::Jsonnet => JSONNET_ENABLED,
        };
        if matches!(self.get(key), None | Some("" | "true")) {
            return Ok(());
        }
        let why = format!("{tool:?} is turned off, and the source needs it; set this to \"true\"");
        Err(Fault::Invalid(why).at(self.place(key)))
    }

    /// All that [`Self::permit_tool`] depends on.
    pub(crate) fn tool_switches(&self) -> [bool; 3] {
        [Tool::Helm, Tool::Kustomize, Tool::Jsonnet].map(|tool| self.permit_tool(tool).is_ok())
    }

    /// `has_account` says that the project names a service account for the destination.
    pub(super) fn permit_own_rights(&self, has_account: bool) -> Result<(), Fault> {
        if self.get(IN_CLUSTER_ENABLED) == Some("false") {
            let why = "nothing may be deployed to this cluster; set this to \"true\"";
            return Err(Fault::invalid(why).at(self.place(IN_CLUSTER_ENABLED)));
        }
        let needs_account = has_account || self.get(IMPERSONATION_ENFORCED) != Some("false");
        if needs_account && self.get(IMPERSONATION_ENABLED) == Some("true") {
            let what = "syncing as one of a project's destinationServiceAccounts";
            return Err(Fault::unsupported(what).at(self.place(IMPERSONATION_ENABLED)));
        }
        Ok(())
    }

    /// The names of the projects that `project` inherits from.
    pub(super) fn global_projects_of<'s>(
        &'s self,
        project: &'s AppProject,
    ) -> impl Iterator<Item = &'s str> {
        let selecting = self.global_projects.iter().filter(|global| {
            global.project_name != project.name()
                && global.label_selector.matches(|key| project.label(key))
        });
        selecting.map(|global| global.project_name.as_str())
    }

    /// The `ignoreDifferences` of every Application.
    pub(super) fn ignore_rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.customizations.rules()
    }

    /// Whether an object is never to be applied, pruned or deleted.
    pub(crate) fn excludes(&self, id: &ResourceId) -> bool {
        let lists = |filters: &[Filter]| filters.iter().any(|filter| filter.matches(id));
        let is_included = self.inclusions.is_empty() || lists(&self.inclusions);
        (lists(&self.exclusions) || !is_included) && !is_argocd_cm(id)
    }
}

/// No setting hides `argocd-cm` itself from a sync, or a revert could not undo that setting.
pub(super) fn is_argocd_cm(id: &ResourceId) -> bool {
    id.is("", "ConfigMap") && id.name == SETTINGS
}

/// Reads the YAML that is the value of a key.
fn parse<T: DeserializeOwned + Default>(text: &str) -> Result<T, Fault> {
    match yaml::documents(text.as_bytes()).map_err(Fault::invalid)?.first() {
        Some(document) => json::read("value", &document.value)?.whole(),
        None => Ok(T::default()),
    }
}
