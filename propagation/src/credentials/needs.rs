//! Which Secrets the Applications of one cluster have a claim to, and which they still lean on.
//!
//! Only a hub Application that is admitted earns a Secret. A work alone earns nothing, as others
//! may write works, but it can keep a Secret that is already there from being withdrawn.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::{Resource, api::core::v1::Secret};
use kube::core::DynamicObject;
use serde_json::Value;
use towline_git::{ProjectSecrets, Protocol, normalise};
use towline_schema::{
    argo::{self, AppProject, Application},
    cluster::ManagedCluster,
    credential::{self, ALSO_READS, Claim},
    meta::{Meta, ObjectKey},
    pull::{self, PullWork, Target},
};

use super::{Admit, Troubles};
use crate::notice::Refusal;

/// How many are looked at for one Application. Each further repository counts twice, as it may be
/// Git's or Helm's.
const MAX_ADDRESSES: usize = 100;

/// Whether credentials travel to a cluster. The hub's own has them already, and one that is
/// leaving is in the hands of `cluster remove`.
pub(super) fn is_served(cluster: &ManagedCluster) -> bool {
    !cluster.is_local() && !cluster.is_deleting()
}

/// What one work means for the credentials on its cluster.
pub(super) struct Use<'a> {
    work: PullWork<'a>,
    /// Its Application, with its target and project, if that may earn Secrets.
    claimant: Option<(&'a Application, Target<'a>, Arc<AppProject>)>,
    hold: Option<Hold>,
}

/// How a work keeps a Secret on its cluster, as it is and without rotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hold {
    /// Until the Secret is deleted or names another project: the copy runs on, but its Application
    /// is refused.
    WhileCurrent,
    /// Whatever happens on the hub: the work is frozen, or its copy has yet to be deleted, which
    /// may run hooks from the repository.
    Firm,
}

impl<'a> Use<'a> {
    pub(super) fn of(
        work: PullWork<'a>,
        app: Option<&'a Application>,
        admit: impl FnOnce(&Application, Target<'_>) -> Result<Arc<AppProject>, Refusal>,
    ) -> Self {
        let aimed = app.and_then(|app| Some((app, pull::target(app)?)));
        let aimed = aimed.filter(|(_, target)| work.serves(*target) && !work.is_frozen());
        let Some((app, target)) = aimed else {
            return Self { work, claimant: None, hold: Some(Hold::Firm) };
        };
        let admission = admit(app, target);
        let hold = match &admission {
            _ if app.is_deleting() || work.is_leaving() => Some(Hold::Firm),
            Ok(_) | Err(Refusal::NoProject { .. }) => None,
            Err(_) => Some(Hold::WhileCurrent),
        };
        Self { work, claimant: admission.ok().map(|project| (app, target, project)), hold }
    }
}

/// A Secret that is to be on the cluster.
pub(super) struct Grant {
    pub(super) secret: Secret,
    pub(super) project: String,
    /// The digests of the addresses that it serves.
    pub(super) serves: BTreeSet<String>,
    pub(super) users: BTreeSet<ObjectKey>,
}

#[derive(Default)]
pub(super) struct Needs {
    pub(super) grants: BTreeMap<ObjectKey, Grant>,
    /// By project, and by the digest of an address.
    pub(super) holds: BTreeMap<(ObjectKey, String), Hold>,
    pub(super) troubles: Troubles,
}

impl Needs {
    /// `secrets_of` gives the Secrets that name a project.
    pub(super) fn add(
        &mut self,
        usage: &Use<'_>,
        admit: Admit,
        secrets_of: impl FnOnce(&ObjectKey) -> Vec<Arc<Secret>>,
    ) {
        if let Some((app, target, project)) = &usage.claimant {
            let secrets = secrets_of(&project.key());
            if !secrets.is_empty() {
                let secrets = ProjectSecrets::new(project.name(), secrets);
                self.claim(app, *target, project, &secrets, admit);
            }
        }
        if let Some(hold) = usage.hold
            && let Some((project, copy)) = shipped_project(usage.work).zip(usage.work.manifest())
        {
            for (_, url) in repositories(&copy, &copy.spec_value()) {
                let held = self.holds.entry((project.clone(), digest(&url))).or_insert(hold);
                *held = hold.max(*held);
            }
        }
    }

    fn claim(
        &mut self,
        app: &Application,
        target: Target<'_>,
        project: &AppProject,
        secrets: &ProjectSecrets,
        admit: Admit,
    ) {
        let (key, mut spec) = (app.key(), app.spec_value());
        pull::aim_at_own_cluster(&mut spec, target);
        let repositories = repositories(app, &spec);
        let mut used = Vec::new();
        for (protocol, url) in &repositories {
            used.extend(secrets.serving(*protocol, url).into_iter().map(|secret| (secret, url)));
        }
        if used.is_empty() {
            return;
        }
        let urls: Vec<_> = repositories.iter().map(|(_, url)| url.clone()).collect();
        let admission = admit(Claim {
            project,
            own_repositories: &secrets.repositories(),
            namespace: &key.namespace,
            repositories: &urls,
            cluster: target.cluster,
            destination: spec["destination"]["namespace"].as_str().unwrap_or_default(),
        });
        if let Err(why) = admission {
            self.troubles.insert(key, why);
            return;
        }
        for (secret, url) in used {
            let grant = self.grants.entry(secret.key()).or_insert_with(|| Grant {
                secret: secret.clone(),
                project: project.name().into(),
                serves: BTreeSet::new(),
                users: BTreeSet::new(),
            });
            grant.serves.insert(digest(url));
            grant.users.insert(key.clone());
        }
    }
}

fn digest(url: &str) -> String {
    credential::digest(&normalise(url))
}

fn shipped_project(work: PullWork<'_>) -> Option<ObjectKey> {
    let manifests = work.work().spec.workload.manifests.iter();
    let mut objects = manifests.filter_map(|manifest| manifest.parse::<DynamicObject>().ok());
    let project = objects
        .find(|object| object.types.as_ref().is_some_and(|types| types.kind == AppProject::KIND));
    project.map(|project| project.key())
}

/// The addresses of the sources that are synced, and those that the Application says they read.
fn repositories(app: &Application, spec: &Value) -> Vec<(Protocol, String)> {
    let of_sources = argo::sources(spec).into_iter().filter_map(|source| {
        let url = source["repoURL"].as_str()?.trim();
        let is_git = argo::is_git_source(url, source["chart"].as_str().unwrap_or_default());
        Some((if is_git { Protocol::Git } else { Protocol::Helm }, url.to_owned()))
    });
    let further = app.annotation(ALSO_READS).into_iter().flat_map(|list| list.split(','));
    let further = further
        .flat_map(|url| [Protocol::Git, Protocol::Helm].map(|it| (it, url.trim().to_owned())));
    of_sources.chain(further).filter(|(_, url)| !url.is_empty()).take(MAX_ADDRESSES).collect()
}
