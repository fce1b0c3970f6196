//! What one Application needs to know of the others on its cluster.

use std::{collections::BTreeSet, fmt, sync::Arc};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use towline_runtime::{Api, Cache, Client, Endpoint, Error, Index, Scope};
use towline_schema::meta::{Meta, ObjectKey};

use super::declarations::Declarations;
use crate::{
    fault::{Fault, Halt},
    resource::{Claim, Owner, ResourceId},
    spec::{Application, Destination, homes, is_original},
};

/// What is looked for in a Namespace whose Applications are gone: whatever runs, or holds data.
const WORKLOAD_KINDS: [(&str, &str); 5] = [
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("apps", "DaemonSet"),
    ("batch", "CronJob"),
    ("", "PersistentVolumeClaim"),
];

pub(crate) struct Neighbours {
    client: Client,
    pub(crate) declarations: Arc<Mutex<Declarations>>,
    applications: Cache<Application>,
    by_name: Index<String, Application>,
    by_used_namespace: Index<String, Application>,
}

/// Why deleting a Namespace could harm another Application.
#[derive(Clone, Debug)]
pub(crate) enum Occupant {
    Application(ObjectKey),
    /// An object that another Application deployed, though that Application is not there now.
    Workload(ResourceId),
    /// What is in it cannot be listed.
    Unknown(Fault),
}

impl fmt::Display for Occupant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Application(app) => write!(f, "the Application {app} uses it"),
            Self::Workload(id) => write!(f, "it holds {id}, which another Application deployed"),
            Self::Unknown(fault) => write!(f, "it may hold other Applications: {fault}"),
        }
    }
}

impl Neighbours {
    pub(crate) fn new(
        client: &Client,
        applications: &Cache<Application>,
        declarations: Declarations,
    ) -> Self {
        Self {
            declarations: Arc::new(Mutex::new(declarations)),
            client: client.clone(),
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

    /// What speaks against `owner` deleting a namespace. It also asks the server, because the cache
    /// may cover only one namespace, and a workload can outlive its Application.
    pub(crate) async fn occupant_of(
        &self,
        namespace: &String,
        owner: &Owner,
    ) -> Result<Option<Occupant>, Error> {
        if let Some(user) = self.user_of(namespace, &owner.key) {
            return Ok(Some(Occupant::Application(user)));
        }
        let found = Halt::split(self.search(&Scope::namespace(namespace), owner).await)?;
        Ok(found.unwrap_or_else(|fault| Some(Occupant::Unknown(fault))))
    }

    async fn search(&self, inside: &Scope, owner: &Owner) -> Result<Option<Occupant>, Error> {
        let applications = self.applications.api().list(inside).await?;
        if let Some(other) = applications.iter().map(Meta::key).find(|app| *app != owner.key) {
            return Ok(Some(Occupant::Application(other)));
        }
        for (group, kind) in WORKLOAD_KINDS {
            let resource = format!("{}s", kind.to_lowercase());
            let endpoint = Endpoint { group: group.into(), version: "v1".into(), resource };
            for live in Api::<Value>::at(&self.client, endpoint).list(inside).await? {
                let field = |name| live["metadata"][name].as_str().unwrap_or_default().to_owned();
                let id = ResourceId {
                    group: group.into(),
                    kind: kind.into(),
                    namespace: field("namespace"),
                    name: field("name"),
                };
                let is_anothers = match owner.claim_on(&id, &live) {
                    Claim::Ours => false,
                    Claim::Theirs(_) | Claim::Abandoned(_) => true,
                    Claim::Nobodys => {
                        let labelled = owner.tracking.instance_in_label(&live);
                        labelled.is_some_and(|instance| instance != owner.instance)
                    }
                };
                if is_anothers && field("deletionTimestamp").is_empty() {
                    return Ok(Some(Occupant::Workload(id)));
                }
            }
        }
        Ok(None)
    }

    /// Whether an object is marked as that of an existing `instance`, or is declared by any
    /// Application other than `except`.
    pub(crate) fn deploy(
        &self,
        id: &ResourceId,
        instance: Option<&str>,
        except: &ObjectKey,
    ) -> bool {
        let name = instance.and_then(|instance| instance.rsplit('_').next());
        name.is_some_and(|name| !self.by_name.keys(name).is_empty())
            || self.declarations.lock().receiver(id, except).is_some()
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
    let mut namespaces = BTreeSet::from([app.key().namespace]);
    if !is_original(app) {
        // The destination stands in for the objects of an Application that has lost its status.
        let spec = app.spec.as_ref().and_then(|spec| spec.parse::<Spec>().ok());
        namespaces.extend(spec.map(|spec| spec.destination.namespace));
        namespaces.extend(app.listed_objects().into_iter().map(|id| id.namespace));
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
