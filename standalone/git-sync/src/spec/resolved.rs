//! An Application's spec, with the project and the `argocd-cm` that govern it.

use std::sync::Arc;

use serde_json::Value;
use towline_git::holds_password;
use towline_schema::{
    argo::{IN_CLUSTER_SERVER, hydrated_source},
    meta::{Meta, ObjectKey},
    pull::wire::annotation::ORIGINAL_NAME,
    sync::{self, IN_CLUSTER_NAME},
};

use super::{
    application::{Application, Destination, Spec, Suspension},
    argocd_cm::ArgoCdConfig,
    ignore::Rule,
    installation::Installation,
    notice::{Gravity, Notice},
    project::{Inheritance, Project},
    source::Sources,
    sync_options::SyncOptions,
};
use crate::{
    fault::Fault,
    json::{self, Read},
    resource::{Owner, ResourceId},
};

const MAX_SOURCES: usize = 20;
const NOT_HYDRATED: &str = "spec.sourceHydrator: its syncSource is synced, but towline hydrates \
    nothing; an Argo CD elsewhere must write that branch";

pub(crate) struct ResolvedSpec {
    pub(crate) spec: Spec,
    /// The spec as it is stored, for the status to quote.
    pub(crate) written: Value,
    pub(crate) sources: Sources,
    pub(crate) owner: Owner,
    /// Whose name charts and variables see: the original's, if this copy had to take another.
    pub(crate) rendered_as: Owner,
    pub(crate) project: Project,
    pub(crate) argocd_cm: Arc<ArgoCdConfig>,
    pub(crate) options: SyncOptions,
    /// Its own rules, and those of `argocd-cm`.
    pub(crate) ignore: Vec<Arc<Rule>>,
    /// The field manager whose client-side applies are taken over, beside Argo CD's.
    pub(crate) predecessor: String,
    /// What forbids a sync, but leaves enough known for a deletion.
    pub(crate) refusal: Option<Fault>,
    /// What forbids a prune or a deletion, and nothing else.
    pub(crate) doubt: Option<Fault>,
    /// Those that are not `argocd-cm`'s.
    notices: Vec<Notice>,
}

impl ResolvedSpec {
    /// It asks no server, so it works as well on what was read from files.
    pub(crate) async fn new(
        app: &Application,
        mut written: Value,
        Read { value: mut spec, unsupported }: Read<Spec>,
        installation: Installation,
    ) -> Result<Self, Fault> {
        let (key, home) = (app.key(), installation.project_key().namespace);
        let mut owner = Owner::new(key.clone(), &home, &spec.destination.namespace);
        owner.tracking = installation.argocd_cm.tracking.clone();
        let (argocd_cm, inheritance, suspension) = match installation.argocd_cm.for_manager(&owner)
        {
            Some(own) => {
                (Arc::new(own), Inheritance::WithoutDenials, Suspension::WhileArgoCdCmIsWanted)
            }
            None => (Arc::clone(&installation.argocd_cm), Inheritance::Whole, Suspension::Full),
        };
        let (project, mut notices) = installation.effective_project(inheritance)?;
        let (unsupported, project) = (unsupported.or(project.unsupported), project.value);
        project.permit_application(&key.namespace)?;
        require_this_cluster(&spec.destination, &project)?;
        argocd_cm
            .permit_own_rights(project.has_service_account_for(&spec.destination.namespace))?;

        if spec.source_hydrator.is_object() {
            // As in Argo CD's `GetSources`, it takes the place of all other sources.
            (written["sources"], spec.sources) = Default::default();
            written["source"] = hydrated_source(&spec.source_hydrator);
            spec.source = Some(json::read("spec.sourceHydrator", &written["source"])?.value);
            notices.push(Notice::new(Gravity::Unsupported, Fault::invalid(NOT_HYDRATED)));
        }
        let options = spec.sync_policy.sync_options.iter().map(String::as_str);
        let (options, _) = SyncOptions::salvage(options);
        let ignore = Rule::compile_all(&spec.ignore_differences).await;
        let predecessor = app.annotation(sync::annotation::MIGRATION_MANAGER);
        let original = app.annotation(ORIGINAL_NAME).filter(|name| !name.is_empty());
        let original = ObjectKey::new(&key.namespace, original.unwrap_or(&key.name));
        let mut resolved = Self {
            rendered_as: Owner::new(original, &home, &spec.destination.namespace),
            refusal: unsupported.or(ignore.as_ref().err().cloned()),
            sources: Sources::new(spec.source.as_ref(), &spec.sources),
            ignore: ignore.iter().flatten().chain(argocd_cm.ignore_rules()).cloned().collect(),
            doubt: None,
            predecessor: predecessor.unwrap_or(sync::KUBECTL_FIELD_MANAGER).into(),
            spec,
            written,
            project,
            argocd_cm,
            options,
            owner,
            notices,
        };
        resolved.refusal =
            resolved.refusal.take().or_else(|| resolved.permit(&resolved.sources).err());
        resolved.doubt = resolved.doubt_about(app);
        if resolved.doubt.is_some() {
            resolved.spec.sync_policy.suspension = suspension;
        }
        Ok(resolved)
    }

    /// What an Application that deploys these objects should hear of.
    pub(crate) fn notices<'i>(
        &self,
        objects: &(impl Iterator<Item = &'i ResourceId> + Clone),
    ) -> Vec<&Notice> {
        self.all_notices().filter(|notice| notice.bears_on(objects.clone())).collect()
    }

    fn all_notices(&self) -> impl Iterator<Item = &Notice> {
        self.argocd_cm.notices().chain(&self.notices)
    }

    fn doubt_about(&self, app: &Application) -> Option<Fault> {
        let mut unknown = self.all_notices().filter(|notice| notice.gravity == Gravity::Unknown);
        unknown.find(|notice| notice.bears_on(app.listed_objects().iter())).map(Fault::invalid)
    }

    /// Whether `argocd-cm` or the project keeps the Application from even reading an object.
    pub(crate) fn is_off_limits(&self, id: &ResourceId) -> bool {
        self.argocd_cm.excludes(id) || self.project.permit_object(id).is_err()
    }

    /// Checks the spec's sources, or those that an operation brings.
    pub(crate) fn permit(&self, sources: &Sources) -> Result<(), Fault> {
        if !(1..=MAX_SOURCES).contains(&sources.each.len()) {
            return Err(Fault::Invalid(format!(
                "set spec.source, or at most {MAX_SOURCES} spec.sources"
            )));
        }
        for source in &sources.each {
            if holds_password(&source.repo_url) {
                return Err(Fault::invalid(
                    "repoURL holds a password; move it to a repository Secret",
                ));
            }
            let is_only_a_ref = sources.are_several && !source.reference.is_empty();
            let has_content = !source.path.is_empty() || !source.chart.is_empty() || is_only_a_ref;
            if source.repo_url.is_empty() || !has_content {
                let needs = "a source needs a repoURL, and a chart or a path, which may be \".\"";
                return Err(Fault::invalid(needs));
            }
            self.project.permit_source(&source.repo_url)?;
            if source.is_git() {
                self.project.permit_unsigned_commits(&source.repo_url)?;
            }
        }
        match self.spec.destination.namespace.as_str() {
            "" => Ok(()),
            namespace => self.project.permit_destination(namespace),
        }
    }
}

fn require_this_cluster(destination: &Destination, project: &Project) -> Result<(), Fault> {
    let is_named = project.cluster_names().any(|name| name == destination.name);
    match (destination.server.trim_end_matches('/'), destination.name.as_str(), is_named) {
        (IN_CLUSTER_SERVER, "", _) | (IN_CLUSTER_SERVER | "", _, true) => {
            project.permit_this_cluster()
        }
        _ => Err(Fault::Invalid(format!(
            "spec.destination: towline syncs only into its own cluster; \
             set server to {IN_CLUSTER_SERVER}, or name to {IN_CLUSTER_NAME}"
        ))),
    }
}
