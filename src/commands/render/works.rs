//! The works that would deliver the previewed Applications.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::core::PartialObjectMeta;
use towline_propagation::{AgentModePreview, Options, preview_work};
use towline_runtime::{Api, Client, Scope};
use towline_schema::{
    argo::{self, AppProject, Application},
    cluster::PlacementDecision,
    gitops::{CLUSTER_SECRET_SELECTOR, GitOpsCluster},
    meta::{Meta, ObjectKey},
    pull,
};

use super::{files::Files, report::Report};
use crate::commands::survey::why_unselected;

/// A work's name ends in a part of its Application's UID, which only the hub can give.
const NO_UID: &str = "xxxxx";

pub(super) struct Wrapper<'a> {
    hub: Option<&'a Client>,
    options: Options,
    given_projects: Vec<AppProject>,
    given_decisions: Vec<PlacementDecision>,
    /// The hub's namespaces that have a Deployment of Argo CD.
    installations: Vec<String>,
    namespaces: HashMap<String, Namespace>,
    agent_mode: AgentModePreview,
}

/// What the files and the hub have in one namespace.
struct Namespace {
    projects: Vec<AppProject>,
    permitted: BTreeSet<String>,
}

impl<'a> Wrapper<'a> {
    pub(super) fn new(
        hub: Option<&'a Client>,
        files: &Files,
        options: Options,
    ) -> anyhow::Result<Self> {
        let (given_projects, given_decisions) = (files.all()?, files.all()?);
        let mut agent_mode = AgentModePreview::default();
        agent_mode.add_registrations(&files.all::<GitOpsCluster>()?);
        Ok(Self {
            agent_mode,
            hub,
            options,
            given_projects,
            given_decisions,
            installations: Vec::new(),
            namespaces: HashMap::new(),
        })
    }

    pub(super) async fn wrap_all(mut self, report: &mut Report) -> anyhow::Result<()> {
        if let Some(hub) = self.hub {
            let argo_cd = Scope::all().labels(argo::INSTALLATION_SELECTOR);
            let deployments =
                readable(Api::<PartialObjectMeta<Deployment>>::new(hub).list(&argo_cd).await)?;
            self.installations = deployments.iter().map(|found| found.key().namespace).collect();
            self.agent_mode.add_registrations(&registrations(hub, &Scope::all()).await?);
        }
        for manifest in &report.applications {
            let mut app: Application = serde_json::from_str(&manifest.to_string())?;
            app.metadata.uid = Some(NO_UID.into());
            let (key, project) = (app.key(), app.project().unwrap_or_default());
            if !pull::is_labelled(&app) {
                self.namespace(&key.namespace).await?;
            }
            if let Err(refusal) = self.agent_mode.route(&mut app) {
                report.warnings.insert(format!("{key} gets no work: {refusal}."));
                continue;
            }
            let Some(target) = pull::target(&app) else {
                let why = why_unselected(&app).unwrap_or_default();
                let is_remote = app.spec.as_ref().and_then(pull::Destination::of).is_some();
                let unless = if is_remote
                    && !pull::is_labelled(&app)
                    && !self.agent_mode.covers(&key.namespace)
                {
                    ", unless agent mode delivers it"
                } else {
                    ""
                };
                report.warnings.insert(format!("{key} gets no work{unless}. {why}"));
                continue;
            };
            let (cluster, has_hub) = (target.cluster, self.hub.is_some());
            if has_hub && !self.namespace(&key.namespace).await?.permitted.contains(cluster) {
                report.warnings.insert(format!(
                    "No PlacementDecision in {} lists cluster {cluster}, so nothing is delivered there yet.",
                    key.namespace
                ));
            }
            let found = self.project(&key.namespace, &project).await?;
            let found = found.map(|project| self.agent_mode.project(project, &app, target));
            let found = match found.transpose() {
                Ok(found) => found,
                Err(refusal) => {
                    report.errors.push(format!("Application {key}: {refusal}"));
                    continue;
                }
            };
            let project = found.unwrap_or_else(|| {
                report.warnings.insert(format!(
                    "AppProject {project:?} was not found, so the works show an empty one."
                ));
                let mut empty = AppProject::default();
                (empty.metadata.namespace, empty.metadata.name) =
                    (Some(key.namespace.clone()), Some(project));
                Arc::new(empty)
            });
            match preview_work(&app, target, &project, self.options) {
                Ok(work) => report.works.push(work),
                Err(refusal) => report.errors.push(format!("Application {key}: {refusal}")),
            }
        }
        Ok(())
    }

    async fn project(&mut self, own: &str, name: &str) -> anyhow::Result<Option<AppProject>> {
        for namespace in pull::project_namespaces(self.installations.clone(), own) {
            let key = ObjectKey::new(&namespace, name);
            let projects = &self.namespace(&namespace).await?.projects;
            if let Some(found) = projects.iter().find(|project| project.key() == key) {
                return Ok(Some(found.clone()));
            }
        }
        Ok(None)
    }

    async fn namespace(&mut self, name: &str) -> anyhow::Result<&Namespace> {
        if !self.namespaces.contains_key(name) {
            let (mut projects, mut decisions) =
                (self.given_projects.clone(), self.given_decisions.clone());
            decisions.retain(|decision| decision.key().namespace == name);
            if let Some(hub) = self.hub {
                projects.extend(readable(Api::new(hub).list(&Scope::namespace(name)).await)?);
                decisions.extend(readable(Api::new(hub).list(&Scope::namespace(name)).await)?);
                // For one who may list them in this namespace only.
                self.agent_mode
                    .add_registrations(&registrations(hub, &Scope::namespace(name)).await?);
                if self.agent_mode.covers(name) {
                    let scope = Scope::namespace(name).labels(CLUSTER_SECRET_SELECTOR);
                    let secrets = Api::<Secret>::new(hub).decoded_as().list(&scope).await;
                    self.agent_mode.add_secrets(readable(secrets)?);
                }
            }
            let permitted = decisions.iter().flat_map(PlacementDecision::clusters).map(Into::into);
            self.namespaces
                .insert(name.into(), Namespace { projects, permitted: permitted.collect() });
        }
        Ok(&self.namespaces[name])
    }
}

/// A hub that does without GitOpsClusters need not have their CRD.
async fn registrations(hub: &Client, scope: &Scope) -> anyhow::Result<Vec<GitOpsCluster>> {
    match Api::new(hub).list(scope).await {
        Err(towline_runtime::Error::NotServed { .. }) => Ok(Vec::new()),
        listed => readable(listed),
    }
}

/// These lists only refine the preview, so a check that may not read them still passes.
fn readable<T>(listed: Result<Vec<T>, towline_runtime::Error>) -> anyhow::Result<Vec<T>> {
    match listed {
        Err(error) if error.is_forbidden() => Ok(Vec::new()),
        listed => Ok(listed?),
    }
}
