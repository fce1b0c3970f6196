//! Finding what governs an Application, among objects that may come from a cluster or from files.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use towline_schema::{
    argo::{AppProject, DEFAULT_PROJECT, IN_CLUSTER_SERVER},
    meta::{Meta, ObjectKey},
    sync::{ARGO_CD_NAMESPACES, IN_CLUSTER_NAME},
};

use super::{
    application::{Destination, tree},
    argocd_cm::ArgoCdConfig,
    notice::{Gravity, Notice},
    project::{Inheritance, Project},
};
use crate::{
    fault::Fault,
    json::{Read, list, text},
};

/// The namespaces in which an Application's project is looked for, in order.
pub(crate) fn homes(app: &ObjectKey) -> Vec<String> {
    let usual = ARGO_CD_NAMESPACES.into_iter().filter(|home| *home != app.namespace);
    [app.namespace.as_str()].into_iter().chain(usual).map(str::to_owned).collect()
}

/// The search for one Application's project.
pub(crate) struct ProjectLookup {
    /// The project in the Application's own namespace, which is the first choice.
    pub(crate) own: ObjectKey,
}

impl ProjectLookup {
    pub(crate) fn new(app: &ObjectKey, project: &str) -> Self {
        let name = if project.is_empty() { DEFAULT_PROJECT } else { project };
        Self { own: ObjectKey::new(&app.namespace, name) }
    }

    pub(crate) fn among(
        &self,
        stored: impl Fn(&ObjectKey) -> Option<Arc<AppProject>>,
    ) -> Option<Arc<AppProject>> {
        if self.is_built_in() {
            return stored(&self.own);
        }
        homes(&self.own).iter().find_map(|home| stored(&ObjectKey::new(home, &self.own.name)))
    }

    /// What holds if no such project is stored.
    pub(crate) fn if_absent(&self) -> Result<Arc<AppProject>, Fault> {
        if !self.is_built_in() {
            let (name, homes) = (&self.own.name, homes(&self.own).join(" or "));
            let why = format!("there is no AppProject {name:?} in {homes}; create it");
            return Err(Fault::Invalid(why));
        }
        Ok(self.unrestricted())
    }

    /// The project, as if it permitted everything.
    pub(crate) fn unrestricted(&self) -> Arc<AppProject> {
        let ObjectKey { namespace, name } = self.own.clone();
        let unrestricted = json!({
            "sourceRepos": ["*"],
            "destinations": [{"server": "*", "namespace": "*"}],
            "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
        });
        let mut project = AppProject::default();
        (project.metadata.namespace, project.metadata.name) = (Some(namespace), Some(name));
        project.spec = Some(unrestricted.into());
        Arc::new(project)
    }

    /// Argo CD would create this one, and only in its own namespace.
    fn is_built_in(&self) -> bool {
        self.own.name == DEFAULT_PROJECT
            && ARGO_CD_NAMESPACES.contains(&self.own.namespace.as_str())
    }
}

/// What a cluster Secret says of the cluster that it is stored on.
#[derive(Clone, Default)]
pub(crate) struct Registration {
    pub(super) name: String,
    pub(super) project: String,
    /// All of them, if there are none.
    pub(super) namespaces: Vec<String>,
}

impl Registration {
    /// `None` for the Secret of any other cluster.
    pub(crate) fn of(secret: &Secret) -> Option<Self> {
        let field = |name: &str| {
            let bytes = secret.data.as_ref().and_then(|data| data.get(name));
            bytes.and_then(|bytes| str::from_utf8(&bytes.0).ok()).unwrap_or_default().trim()
        };
        let namespaces = field("namespaces").split(',').map(str::trim);
        (field("server").trim_end_matches('/') == IN_CLUSTER_SERVER).then(|| Self {
            name: field("name").into(),
            project: field("project").into(),
            namespaces: namespaces.filter(|name| !name.is_empty()).map(Into::into).collect(),
        })
    }
}

/// An Application's project, and what is stored beside it.
pub(crate) struct Installation {
    project: Arc<AppProject>,
    /// Those that it inherits from, each with its key in case it is absent.
    global_projects: Vec<(ObjectKey, Option<Arc<AppProject>>)>,
    pub(super) argocd_cm: Arc<ArgoCdConfig>,
    /// The addresses of the repositories whose Secrets name the project.
    pub(crate) repositories: Vec<String>,
    pub(crate) registrations: Vec<Registration>,
}

impl Installation {
    /// It has no Secrets until they are filled in.
    pub(crate) fn new(
        project: Arc<AppProject>,
        argocd_cm: Arc<ArgoCdConfig>,
        stored: impl Fn(&ObjectKey) -> Option<Arc<AppProject>>,
    ) -> Self {
        let global_projects = argocd_cm.global_projects_of(&project).map(|name| {
            let key = ObjectKey::new(project.key().namespace, name);
            (key.clone(), stored(&key))
        });
        let (global_projects, repositories) = (global_projects.collect(), Vec::new());
        Self { project, global_projects, argocd_cm, repositories, registrations: Vec::new() }
    }

    pub(crate) fn project_key(&self) -> ObjectKey {
        self.project.key()
    }

    /// Whether a destination is some other cluster than the one that this is stored on.
    pub(crate) fn is_elsewhere(&self, destination: &Destination) -> bool {
        let mut names = self.registrations.iter().map(|registration| registration.name.as_str());
        match (destination.server.trim_end_matches('/'), destination.name.as_str()) {
            ("", "" | IN_CLUSTER_NAME) => false,
            ("", name) => !names.any(|own| own == name),
            (server, _) => server != IN_CLUSTER_SERVER,
        }
    }

    /// Whether cluster Secrets could make a difference. They make none if no cluster is named, and
    /// the project permits every destination.
    pub(crate) fn needs_registrations(&self, destination: &Destination) -> bool {
        let spec = tree(self.project.spec.as_ref());
        let is_anywhere = |rule: &Value| {
            rule["server"] == "*"
                && rule["namespace"] == "*"
                && matches!(text(&rule["name"]), "" | "*")
        };
        !matches!(destination.name.as_str(), "" | IN_CLUSTER_NAME)
            || spec["permitOnlyProjectScopedClusters"] == true
            || !matches!(list(&spec["destinations"]), [only] if is_anywhere(only))
            || !self.global_projects.is_empty()
    }

    /// The project with all that it is given, and a notice for each global one that it must miss.
    pub(super) fn effective_project(
        &self,
        inheritance: Inheritance,
    ) -> Result<(Read<Project>, Vec<Notice>), Fault> {
        let read = |stored: &AppProject| Project::read(stored.key(), &tree(stored.spec.as_ref()));
        let (mut project, mut notices) = (read(&self.project)?, Vec::new());
        project.value.add_scoped(&self.repositories, &self.registrations);
        for (key, stored) in &self.global_projects {
            if let Some(stored) = stored {
                project.value.inherit_windows(key, &tree(stored.spec.as_ref()));
            }
            let absent = || {
                Fault::Invalid(format!(
                    "there is no AppProject {key}; create it, or take it out of globalProjects \
                     in argocd-cm"
                ))
            };
            match stored.as_deref().ok_or_else(absent).and_then(read).and_then(Read::whole) {
                Ok(global) => project.value.inherit(global, inheritance),
                Err(fault) => notices.push(Notice::new(Gravity::Unknown, fault)),
            }
        }
        Ok((project, notices))
    }
}
