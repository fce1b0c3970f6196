//! The objects that a check reads, and where each was written.

use std::{fmt, path::PathBuf};

use k8s_openapi::{
    Resource,
    api::core::v1::{ConfigMap, Secret},
};
use kube::core::DynamicObject;
use serde::Serialize;
use serde_json::Value;
use towline_apply::secret::{self, OnConflict};
use towline_schema::{argo, gitops::label::SECRET_TYPE, meta::Meta};

use crate::commands::input::decode;

/// What an object is to a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub(super) enum Role {
    Application,
    ApplicationSet,
    /// Something that those depend on: a project, a setting, a credential or a cluster.
    Setting,
    /// A setting that no API server would take, as it is encrypted or has placeholders.
    Unreadable,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Place {
    pub(super) file: PathBuf,
    pub(super) line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

#[derive(Clone)]
pub(super) struct Object {
    pub(super) role: Role,
    pub(super) manifest: DynamicObject,
    /// `None` for one from a cluster, or from another's render.
    pub(super) place: Option<Place>,
}

/// Tells two definitions apart. A repository may define one name differently for each environment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    pub(super) role: Role,
    pub(super) name: String,
    namespace: String,
    spec: String,
}

impl Object {
    /// `None` for an object that does not bear on a check.
    pub(super) fn of(mut manifest: Value, place: Option<Place>) -> Option<Self> {
        let is_folded = secret::fold(&mut manifest, OnConflict::PreferStringData).is_ok();
        let manifest: DynamicObject = serde_json::from_value(manifest).ok()?;
        let is_readable = || match manifest.types.as_ref().map(|types| types.kind.as_str()) {
            Some(Secret::KIND) => is_folded && decode::<Secret>(&manifest).is_ok(),
            Some(ConfigMap::KIND) => decode::<ConfigMap>(&manifest).is_ok(),
            _ => true,
        };
        let role = role_of(&manifest)?;
        Some(Self { role: if is_readable() { role } else { Role::Unreadable }, manifest, place })
    }

    pub(super) fn within(mut self, namespace: &str) -> Self {
        self.manifest.metadata.namespace = Some(namespace.into());
        self
    }

    /// The directories that an Application's sources name.
    pub(super) fn source_paths(&self) -> impl Iterator<Item = &str> {
        let spec = &self.manifest.data["spec"];
        let sources = spec["sources"].as_array().into_iter().flatten().chain([&spec["source"]]);
        let paths = sources.filter_map(|source| source["path"].as_str());
        paths.map(|path| path.trim_start_matches('.').trim_start_matches('/'))
    }

    pub(super) fn identity(&self) -> Identity {
        let (name, spec) = (self.manifest.name().into(), self.manifest.data["spec"].to_string());
        Identity { role: self.role, name, namespace: self.manifest.key().namespace, spec }
    }
}

fn role_of(object: &DynamicObject) -> Option<Role> {
    let types = object.types.as_ref()?;
    let is_argo_cds = types.api_version == argo::Application::API_VERSION;
    let is_setting = match types.kind.as_str() {
        argo::Application::KIND if is_argo_cds => return Some(Role::Application),
        argo::ApplicationSet::KIND if is_argo_cds => return Some(Role::ApplicationSet),
        argo::AppProject::KIND => is_argo_cds,
        Secret::KIND => object.label(SECRET_TYPE).is_some(),
        // The second is how a generator finds its PlacementDecisions, and the third its plugin.
        ConfigMap::KIND => {
            let has = |key| object.data["data"].get(key).is_some();
            object.name().starts_with("argocd-") || has("statusListKey") || has("baseUrl")
        }
        kind => kind == "PlacementDecision",
    };
    is_setting.then_some(Role::Setting)
}
