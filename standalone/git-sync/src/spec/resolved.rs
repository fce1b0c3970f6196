//! An Application's spec, with the project and the `argocd-cm` that govern it.

use std::sync::Arc;

use serde_json::Value;
use towline_git::holds_password;
use towline_schema::{
    argo::IN_CLUSTER_SERVER,
    meta::{Meta, ObjectKey},
    pull::wire::annotation::ORIGINAL_NAME,
    sync::{self, IN_CLUSTER_NAME},
};

use super::{
    application::{Application, Destination, Spec},
    argocd_cm::ArgoCdConfig,
    ignore::Rule,
    project::Project,
    source::Sources,
    sync_options::SyncOptions,
};
use crate::{fault::Fault, json::Read, resource::Owner};

const MAX_SOURCES: usize = 20;

pub(crate) struct ResolvedSpec {
    pub(crate) spec: Spec,
    /// The spec as it is stored, for the status to quote.
    pub(crate) written: Value,
    pub(crate) sources: Sources,
    pub(crate) owner: Owner,
    /// Whose name charts and variables see: the original's, if this copy had to take another.
    pub(crate) rendered_as: Owner,
    pub(crate) project: Project,
    pub(crate) argocd_cm: ArgoCdConfig,
    pub(crate) options: SyncOptions,
    pub(crate) ignore: Vec<Arc<Rule>>,
    /// The field manager whose client-side applies are taken over, beside Argo CD's.
    pub(crate) predecessor: String,
    /// What forbids a sync, but leaves enough known for a deletion.
    pub(crate) refusal: Option<Fault>,
}

impl ResolvedSpec {
    pub(crate) async fn new(
        app: &Application,
        written: Value,
        spec: Read<Spec>,
        project: Read<Project>,
        argocd_cm: ArgoCdConfig,
    ) -> Result<Self, Fault> {
        let unsupported =
            spec.unsupported.or(project.unsupported).or(argocd_cm.unsupported.clone());
        let (spec, project, key): (_, _, ObjectKey) = (spec.value, project.value, app.key());
        project.permit_application(&key.namespace)?;
        require_this_cluster(&spec.destination)?;

        let options = spec.sync_policy.sync_options.iter().map(String::as_str);
        let (options, unknown_option) = SyncOptions::salvage(options);
        let ignore = Rule::compile_all(&spec.ignore_differences).await;
        let predecessor = app.annotation(sync::annotation::MIGRATION_MANAGER);
        let original = app.annotation(ORIGINAL_NAME).filter(|name| !name.is_empty());
        let original = ObjectKey::new(&key.namespace, original.unwrap_or(&key.name));
        let mut resolved = Self {
            rendered_as: Owner::new(original, &project.key.namespace, &spec.destination.namespace),
            refusal: unsupported.or(unknown_option).or(ignore.as_ref().err().cloned()),
            sources: Sources::new(spec.source.as_ref(), &spec.sources),
            owner: Owner::new(key, &project.key.namespace, &spec.destination.namespace),
            ignore: ignore.unwrap_or_default(),
            predecessor: predecessor.unwrap_or(sync::KUBECTL_FIELD_MANAGER).into(),
            spec,
            written,
            project,
            argocd_cm,
            options,
        };
        resolved.refusal =
            resolved.refusal.take().or_else(|| resolved.permit(&resolved.sources).err());
        Ok(resolved)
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
        }
        match self.spec.destination.namespace.as_str() {
            "" => Ok(()),
            namespace => self.project.permit_destination(namespace),
        }
    }
}

fn require_this_cluster(destination: &Destination) -> Result<(), Fault> {
    match (destination.server.trim_end_matches('/'), destination.name.as_str()) {
        (IN_CLUSTER_SERVER, "" | IN_CLUSTER_NAME) | ("", IN_CLUSTER_NAME) => Ok(()),
        _ => Err(Fault::Invalid(format!(
            "spec.destination: towline syncs only into its own cluster; \
             set server to {IN_CLUSTER_SERVER}, or name to {IN_CLUSTER_NAME}"
        ))),
    }
}
