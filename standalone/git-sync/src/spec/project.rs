//! What an AppProject permits.

mod signatures;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::Value;
use towline_git::{ClusterNames, DestinationRule, Glob, Remote, normalise};
use towline_schema::{argo::IN_CLUSTER_SERVER, meta::ObjectKey, sync::IN_CLUSTER_NAME};

use self::signatures::SourceIntegrity;
use super::{
    installation::Registration,
    pattern::{NamespacePattern, Pattern},
};
use crate::{
    fault::Fault,
    json::{self, Read},
    resource::ResourceId,
};

pub(crate) struct Project {
    pub(crate) key: ObjectKey,
    rules: Rules,
    inherited_windows: Vec<(ObjectKey, Vec<Value>)>,
    /// The normal addresses of the repositories whose Secrets name it.
    scoped_repositories: Vec<String>,
    /// What the cluster Secrets beside it say of this cluster.
    registrations: Vec<Registration>,
}

/// How much a project takes from a global one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Inheritance {
    Whole,
    /// Nothing that would forbid an object, a repository or a destination.
    WithoutDenials,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rules {
    #[serde(deserialize_with = "addresses")]
    source_repos: Vec<Pattern>,
    source_namespaces: Vec<String>,
    destinations: Vec<DestinationRule>,
    cluster_resource_whitelist: Vec<Kinds>,
    cluster_resource_blacklist: Vec<Kinds>,
    namespace_resource_whitelist: Option<Vec<Kinds>>,
    namespace_resource_blacklist: Vec<Kinds>,
    sync_windows: Vec<Value>,
    permit_only_project_scoped_clusters: bool,
    destination_service_accounts: Vec<ServiceAccount>,
    orphaned_resources: OrphanedResources,
    signature_keys: Vec<Value>,
    source_integrity: SourceIntegrity,
    #[serde(rename = "description")]
    _description: Value,
    /// They govern Argo CD's own API.
    #[serde(rename = "roles")]
    _roles: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Kinds {
    group: Pattern,
    kind: Pattern,
    name: Pattern,
}

impl Kinds {
    fn matches(&self, id: &ResourceId) -> bool {
        self.group.matches(&id.group)
            && self.kind.matches(&id.kind)
            && self.name.is_absent_or_matches(&id.name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceAccount {
    server: Pattern,
    namespace: Pattern,
    #[serde(rename = "defaultServiceAccount")]
    _name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OrphanedResources {
    /// Without it, orphans show only in Argo CD's UI.
    warn: bool,
    ignore: Vec<Kinds>,
}

fn addresses<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Pattern>, D::Error> {
    let compile = |text: &str| match text {
        "*" => Glob::new(text),
        _ => Glob::of_paths(&normalise(text)),
    };
    let texts = Vec::<String>::deserialize(deserializer)?;
    texts.iter().map(|text| Pattern::new(text, compile).map_err(D::Error::custom)).collect()
}

impl Project {
    pub(crate) fn read(key: ObjectKey, spec: &Value) -> Result<Read<Self>, Fault> {
        let place = format!("AppProject {key}");
        let Read { value: rules, unsupported } =
            json::read("spec", spec).map_err(|fault| fault.at(&place))?;
        let unsupported = unsupported.map(|fault| fault.at(&place));
        let (inherited_windows, scoped_repositories, registrations) = Default::default();
        let value = Self { key, rules, inherited_windows, scoped_repositories, registrations };
        Ok(Read { value, unsupported })
    }

    /// Takes in what Secrets grant it, as Argo CD's `GetAppProjectByName` does.
    pub(super) fn add_scoped(&mut self, repositories: &[String], registrations: &[Registration]) {
        self.scoped_repositories = repositories.iter().map(|url| normalise(url)).collect();
        self.registrations = registrations.to_vec();
    }

    /// The fields are those of Argo CD's `mergeVirtualProject`.
    pub(super) fn inherit(&mut self, global: Self, inheritance: Inheritance) {
        let (own, mut global) = (&mut self.rules, global.rules);
        if inheritance == Inheritance::WithoutDenials {
            global.source_repos.retain(|pattern| !pattern.denies());
            global.destinations.retain(|to| !to.has_denial());
            global.cluster_resource_blacklist.clear();
            global.namespace_resource_blacklist.clear();
            global
                .namespace_resource_whitelist
                .take_if(|_| own.namespace_resource_whitelist.is_none());
        }
        own.source_repos.extend(global.source_repos);
        own.destinations.extend(global.destinations);
        own.cluster_resource_whitelist.extend(global.cluster_resource_whitelist);
        own.cluster_resource_blacklist.extend(global.cluster_resource_blacklist);
        for kinds in global.namespace_resource_whitelist.into_iter().flatten() {
            own.namespace_resource_whitelist.get_or_insert_default().push(kinds);
        }
        own.namespace_resource_blacklist.extend(global.namespace_resource_blacklist);
        own.destination_service_accounts.extend(global.destination_service_accounts);
    }

    /// What Applications and projects may call this cluster.
    pub(crate) fn cluster_names(&self) -> impl Iterator<Item = &str> {
        let given = self.registrations.iter().map(|registration| registration.name.as_str());
        given.filter(|name| !name.is_empty()).chain([IN_CLUSTER_NAME])
    }

    /// Takes the sync windows in a global project's spec, whatever else that holds.
    pub(super) fn inherit_windows(&mut self, global: &ObjectKey, spec: &Value) {
        self.inherited_windows.push((global.clone(), json::list(&spec["syncWindows"]).to_vec()));
    }

    /// Its own sync windows and those that it inherits, by the project that they are written in.
    pub(crate) fn sync_windows(&self) -> impl Iterator<Item = (&ObjectKey, &[Value])> {
        let inherited = self.inherited_windows.iter().map(|(key, windows)| (key, &windows[..]));
        let all = [(&self.key, &self.rules.sync_windows[..])].into_iter().chain(inherited);
        all.filter(|(_, windows)| !windows.is_empty())
    }

    pub(crate) fn permit_application(&self, namespace: &str) -> Result<(), Fault> {
        if namespace == self.key.namespace {
            return Ok(());
        }
        let mut unreadable = None;
        for text in &self.rules.source_namespaces {
            match NamespacePattern::new(text) {
                Ok(pattern) if pattern.matches(namespace) => return Ok(()),
                Ok(_) => {}
                Err(fault) => unreadable = Some(fault),
            }
        }
        if let Some(fault) = unreadable {
            return Err(fault.at(format!("sourceNamespaces of AppProject {}", self.key)));
        }
        let what = || format!("Applications in the namespace {namespace}");
        self.require(false, what, "sourceNamespaces")
    }

    pub(crate) fn permit_source(&self, url: &str) -> Result<(), Fault> {
        let (patterns, normal) = (&self.rules.source_repos, normalise(url));
        let is_listed = patterns.iter().any(|pattern| pattern.matches(&normal))
            || self.scoped_repositories.contains(&normal);
        let permitted = is_listed && !patterns.iter().any(|pattern| pattern.rejects(&normal));
        // The address as it is written may start with a token.
        let shown = || {
            Remote::public(url).map_or_else(|_| "named".into(), |remote| remote.url().to_owned())
        };
        self.require(permitted, || format!("the repository {}", shown()), "sourceRepos")
    }

    /// For a Git repository.
    pub(super) fn permit_unsigned_commits(&self, url: &str) -> Result<(), Fault> {
        let field = match self.rules.source_integrity.covers(url) {
            Some(true) => "sourceIntegrity",
            None if !self.rules.signature_keys.is_empty() => "signatureKeys",
            _ => return Ok(()),
        };
        let place = format!("{field} of AppProject {}", self.key);
        Err(Fault::unsupported("checking the signatures of commits").at(place))
    }

    pub(super) fn has_service_account_for(&self, namespace: &str) -> bool {
        self.rules.destination_service_accounts.iter().any(|account| {
            account.server.matches(IN_CLUSTER_SERVER) && account.namespace.matches(namespace)
        })
    }

    fn scoped_clusters(&self) -> impl Iterator<Item = &Registration> {
        self.registrations.iter().filter(|registration| registration.project == self.key.name)
    }

    pub(super) fn permit_this_cluster(&self) -> Result<(), Fault> {
        let is_open = !self.rules.permit_only_project_scoped_clusters;
        let what = || "this cluster, for which no cluster Secret beside it names it".into();
        let is_scoped = self.scoped_clusters().next().is_some();
        self.require(is_open || is_scoped, what, "permitOnlyProjectScopedClusters")
    }

    fn permits_here(&self, namespace: Option<&str>, is_granted: bool) -> bool {
        let names = self.cluster_names().collect();
        let (here, all) =
            (ClusterNames { names, servers: vec![IN_CLUSTER_SERVER] }, &self.rules.destinations);
        (is_granted || all.iter().any(|rule| rule.allows(&here, namespace)))
            && !all.iter().any(|rule| rule.denies(&here, namespace))
    }

    /// For an Application that names no namespace, where its objects cannot be checked one by one.
    pub(super) fn permit_some_destination(&self) -> Result<(), Fault> {
        self.require(self.permits_here(None, false), || "this cluster".into(), "destinations")
    }

    pub(crate) fn permit_destination(&self, namespace: &str) -> Result<(), Fault> {
        let is_granted = self.scoped_clusters().any(|Registration { namespaces, .. }| {
            namespaces.is_empty() || namespaces.iter().any(|granted| granted == namespace)
        });
        let permitted = self.permits_here(Some(namespace), is_granted);
        let what = || format!("the namespace {namespace:?} on {IN_CLUSTER_SERVER}");
        self.require(permitted, what, "destinations")
    }

    pub(crate) fn permit_object(&self, id: &ResourceId) -> Result<(), Fault> {
        let lists = |kinds: &[Kinds]| kinds.iter().any(|rule| rule.matches(id));
        let (rules, what) = (&self.rules, || id.to_string());
        if id.namespace.is_empty() {
            self.require(
                lists(&rules.cluster_resource_whitelist),
                what,
                "clusterResourceWhitelist",
            )?;
            let denied = lists(&rules.cluster_resource_blacklist);
            return self.require(!denied, what, "clusterResourceBlacklist");
        }
        let allowed = rules.namespace_resource_whitelist.as_deref().is_none_or(lists);
        self.require(allowed, what, "namespaceResourceWhitelist")?;
        let denied = lists(&rules.namespace_resource_blacklist);
        self.require(!denied, what, "namespaceResourceBlacklist")?;
        self.permit_destination(&id.namespace)
    }

    pub(crate) fn warns_of_orphans(&self) -> bool {
        self.rules.orphaned_resources.warn
    }

    /// The exceptions are those of Argo CD's `isKnownOrphanedResourceExclusion`.
    pub(crate) fn minds_orphan(&self, id: &ResourceId) -> bool {
        let is_built_in = matches!(
            [&id.group, &id.kind, &id.namespace, &id.name].map(String::as_str),
            ["", "ServiceAccount", _, "default"]
                | ["", "ConfigMap", _, "kube-root-ca.crt"]
                | ["", "Service", "default", "kubernetes"]
        );
        let is_ignored = self.rules.orphaned_resources.ignore.iter().any(|rule| {
            rule.group.matches(&id.group)
                && rule.kind.is_absent_or_matches(&id.kind)
                && rule.name.is_absent_or_matches(&id.name)
        });
        !is_built_in && !is_ignored && self.permit_object(id).is_ok()
    }

    fn require(&self, holds: bool, what: impl Fn() -> String, field: &str) -> Result<(), Fault> {
        let refusal =
            || format!("AppProject {} does not permit {}; see its {field}", self.key, what());
        if holds { Ok(()) } else { Err(Fault::Invalid(refusal())) }
    }
}
