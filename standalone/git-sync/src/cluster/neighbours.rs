//! What one Application needs to know of the others on its cluster.

use std::{collections::BTreeSet, fmt, sync::Arc};

use parking_lot::Mutex;
use serde::Deserialize;
use towline_runtime::{Cache, Error, Index, Scope};
use towline_schema::meta::{Meta, ObjectKey};

use super::{declarations::Declarations, projects::homes};
use crate::{
    fault::{Fault, Halt},
    resource::ResourceId,
    spec::{Application, Destination, is_original},
};

pub(crate) struct Neighbours {
    pub(crate) declarations: Arc<Mutex<Declarations>>,
    applications: Cache<Application>,
    by_name: Index<String, Application>,
    by_used_namespace: Index<String, Application>,
}

/// Why deleting a Namespace could harm another Application.
#[derive(Clone, Debug)]
pub(crate) enum Occupant {
    Application(ObjectKey),
    /// The Applications in it cannot be listed.
    Unknown(Fault),
}

impl fmt::Display for Occupant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Application(app) => write!(f, "the Application {app} uses it"),
            Self::Unknown(fault) => write!(f, "it may hold other Applications: {fault}"),
        }
    }
}

impl Neighbours {
    pub(crate) fn new(applications: &Cache<Application>, declarations: Declarations) -> Self {
        Self {
            declarations: Arc::new(Mutex::new(declarations)),
            applications: applications.clone(),
            by_name: applications.index(|app| [app.name().to_owned()]),
            by_used_namespace: applications.index(used_namespaces),
        }
    }

    /// A known Application, other than `except`, that is in the namespace or deploys to it.
    pub(crate) fn user_of(&self, namespace: &String, except: &ObjectKey) -> Option<ObjectKey> {
        let stored = self.by_used_namespace.keys(namespace).into_iter().find(|app| app != except);
        stored.or_else(|| self.declarations.lock().user_of(namespace, except))
    }

    /// Also asks the server, as the cache may cover only one namespace.
    pub(crate) async fn occupant_of(
        &self,
        namespace: &String,
        except: &ObjectKey,
    ) -> Result<Option<Occupant>, Error> {
        if let Some(user) = self.user_of(namespace, except) {
            return Ok(Some(Occupant::Application(user)));
        }
        let inside = self.applications.api().list(&Scope::namespace(namespace)).await;
        Ok(match Halt::split(inside)? {
            Ok(apps) => {
                apps.iter().map(Meta::key).find(|app| app != except).map(Occupant::Application)
            }
            Err(fault) => Some(Occupant::Unknown(fault)),
        })
    }

    /// The Applications that a tracking annotation may mean to `reader`. Argo CD leaves out the
    /// namespace for those in its own, wherever it was installed.
    pub(crate) fn meant_by(&self, named: &ObjectKey, reader: &ObjectKey) -> Vec<ObjectKey> {
        if !named.namespace.is_empty() {
            return vec![named.clone()];
        }
        let usual = homes(reader).into_iter().map(|home| ObjectKey::new(home, &named.name));
        self.by_name.keys(&named.name).into_iter().chain(usual).collect()
    }
}

/// The namespaces whose deletion would take the Application, or an object of it, along.
fn used_namespaces(app: &Application) -> BTreeSet<String> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Spec {
        destination: Destination,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Status {
        resources: Vec<ResourceId>,
    }
    let mut namespaces = BTreeSet::from([app.key().namespace]);
    if !is_original(&app.metadata) {
        // The destination stands in for the objects of an Application that has lost its status.
        let spec = app.spec.as_ref().and_then(|spec| spec.parse::<Spec>().ok());
        namespaces.extend(spec.map(|spec| spec.destination.namespace));
        let status = app.status.as_ref().and_then(|status| status.parse::<Status>().ok());
        namespaces.extend(status.unwrap_or_default().resources.into_iter().map(|id| id.namespace));
    }
    namespaces
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_schema::pull::wire::label::PULL;

    use super::*;

    #[test]
    fn an_application_uses_its_own_namespace_and_those_that_it_deploys_to() {
        let cases = [("false", &["argocd", "data", "shop"][..]), ("true", &["argocd"])];
        for (pulled, expected) in cases {
            let app = json!({
                "metadata": {"namespace": "argocd", "labels": {PULL: pulled}},
                "spec": {"destination": {"namespace": "shop"}},
                "status": {"resources": [{"namespace": "data", "status": "Synced"}]},
            });
            let used = used_namespaces(&serde_json::from_str(&app.to_string()).unwrap());
            assert_eq!(Vec::from_iter(used), expected, "{pulled}");
        }
    }
}
