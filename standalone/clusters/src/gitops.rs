//! Giving ApplicationSet generators what they need to use a placement's clusters.

mod access;
mod secrets;

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;
use towline_runtime::{
    Api, Cache, Client, Error, Index, Next, Preconditions, Priority, Queue, Scope, Shutdown,
};
use towline_schema::{
    cluster::{ManagedCluster, PlacementDecision},
    gitops::{GitOpsCluster, PLACEMENT_CONFIG_MAP, condition, label},
    meta::{Meta, ObjectKey},
};

use self::secrets::{Action, ClusterSecret};
use crate::{
    conditions::{Finding, write_status},
    placement::placement_of,
};

/// Keeps each GitOpsCluster's Secrets, ConfigMaps and RBAC, until shutdown.
pub async fn run_gitops_clusters(
    client: &Client,
    clusters: &Cache<ManagedCluster>,
    decisions: &Cache<PlacementDecision>,
    shutdown: &Shutdown,
) {
    let registrations: Cache<GitOpsCluster> = Cache::start(Api::new(client), Scope::all());
    let of_clusters = Scope::all().labels(format!("{}=cluster", label::SECRET_TYPE));
    let secrets = Cache::start(Api::<Secret>::new(client).decoded_as(), of_clusters);
    let config_maps: Cache<ConfigMap> =
        Cache::start(Api::new(client), Scope::object(&ObjectKey::new("", PLACEMENT_CONFIG_MAP)));
    let synced = async {
        tokio::join!(registrations.synced(), secrets.synced());
        tokio::join!(clusters.synced(), decisions.synced());
    };
    if shutdown.run_until_cancelled(synced).await.is_none() {
        return;
    }
    let controller = Controller {
        client: client.clone(),
        registrations,
        secrets_of: secrets.index(ClusterSecret::place),
        secrets,
        clusters: clusters.clone(),
        decisions_of: decisions.index(placement_of),
    };
    let queue = controller.follow(decisions, &config_maps);
    let leftovers = controller.follow_leftovers();
    tokio::join!(
        queue.run(2, shutdown, |key| controller.reconcile(key)),
        leftovers.run(2, shutdown, |key| controller.clear_away(key)),
    );
}

struct Controller {
    client: Client,
    registrations: Cache<GitOpsCluster>,
    secrets: Cache<ClusterSecret>,
    /// By the Secret's namespace and its cluster's name.
    secrets_of: Index<ObjectKey, ClusterSecret>,
    clusters: Cache<ManagedCluster>,
    decisions_of: Index<ObjectKey, PlacementDecision>,
}

impl Controller {
    fn follow(
        &self,
        decisions: &Cache<PlacementDecision>,
        config_maps: &Cache<ConfigMap>,
    ) -> Queue<ObjectKey> {
        let queue = Queue::new("gitops-clusters");
        // Filed under each namespace that it reads or writes, and under `None` with all others.
        let concerned = self.registrations.index(|registration| {
            [
                Some(registration.key().namespace),
                registration.argo_namespace().map(str::to_owned),
                None,
            ]
        });
        let add_all_in = {
            let queue = queue.clone();
            move |namespace: Option<String>| {
                for key in concerned.keys(&namespace) {
                    queue.add_with(key, Priority::Background);
                }
            }
        };
        let add = add_all_in.clone();
        decisions
            .subscribe(move |old, new| add(new.or(old).map(|decision| decision.key().namespace)));
        let add = add_all_in.clone();
        self.secrets
            .subscribe(move |old, new| add(new.or(old).map(|secret| secret.key().namespace)));
        let add = add_all_in.clone();
        config_maps.subscribe(move |old, new| {
            add(new.or(old).map(|config_map| config_map.key().namespace));
        });
        self.clusters.subscribe(move |old, new| {
            if old.map(|cluster| &cluster.metadata.labels)
                != new.map(|cluster| &cluster.metadata.labels)
            {
                add_all_in(None);
            }
        });
        let of_edits = queue.clone();
        self.registrations
            .subscribe(move |_, new| new.into_iter().for_each(|edited| of_edits.add(edited.key())));
        queue
    }

    /// The Secrets that may have outlived their cluster.
    fn follow_leftovers(&self) -> Queue<ObjectKey> {
        let queue = Queue::new("cluster-secrets");
        let ours = self.secrets.index(|secret| secret.made_for().map(str::to_owned));
        let of_clusters = queue.clone();
        self.clusters.subscribe(move |old, new| {
            if let (Some(gone), None) = (old, new) {
                ours.keys(gone.name()).into_iter().for_each(|key| of_clusters.add(key));
            }
        });
        let of_secrets = queue.clone();
        self.secrets.subscribe(move |_, new| {
            if let Some(secret) = new {
                of_secrets.add(secret.key());
            }
        });
        queue
    }

    async fn reconcile(&self, key: ObjectKey) -> Result<Next, Error> {
        let Some(registration) =
            self.registrations.get(&key).filter(|registration| !registration.is_deleting())
        else {
            return Ok(Next::Idle);
        };
        let (ready, outcome) = match self.provide(&registration).await {
            Ok(ready) => (ready, Ok(Next::Idle)),
            Err(error) if error.blocks_creation() => {
                (Finding::no("WriteFailed", error.to_string()), Err(error))
            }
            Err(error) => return Err(error),
        };
        let (mut conditions, generation) =
            (registration.status.conditions.clone(), registration.generation());
        ready.record(condition::READY, generation, &mut conditions);
        unsupported(&registration).record(condition::UNSUPPORTED, generation, &mut conditions);
        if conditions != registration.status.conditions {
            let phase = if ready.holds { "successful" } else { "failed" };
            let status =
                json!({"conditions": conditions, "phase": phase, "message": ready.message});
            write_status(&self.registrations, &registration, status).await?;
        }
        outcome
    }

    async fn provide(&self, registration: &GitOpsCluster) -> Result<Finding, Error> {
        let (Some(namespace), Some(placement)) =
            (registration.argo_namespace(), registration.placement())
        else {
            let message = "Set spec.argoServer.argoNamespace, and name a Placement of this \
                           namespace in spec.placementRef.";
            return Ok(Finding::no("Misconfigured", message));
        };
        access::provide(&self.client, namespace).await?;
        if !registration.wants_blank_secrets() {
            let message = "The hub holds no credentials for clusters. Set \
                           spec.createBlankClusterSecrets to true for Secrets that have none.";
            return Ok(Finding::no("CredentialsNotProvided", message));
        }
        let pages = self.decisions_of.get(&ObjectKey::new(registration.key().namespace, placement));
        if pages.is_empty() {
            let message = format!("Placement {placement} has no decision: create it, or see why.");
            return Ok(Finding::no("NoPlacementDecision", message));
        }

        let (mut taken, mut failure) = (Vec::new(), None);
        let names: BTreeSet<_> = pages.iter().flat_map(|page| page.clusters()).collect();
        let clusters =
            names.iter().filter_map(|&name| self.clusters.get(&ObjectKey::cluster_scoped(name)));
        for cluster in clusters {
            let key = ObjectKey::new(namespace, registration.secret_name(cluster.name()));
            let existing = self.secrets_of.get(&ObjectKey::new(namespace, cluster.name()));
            let written = match secrets::plan(&key.name, &cluster, &existing) {
                None => continue,
                Some(Action::Refuse(secret)) => {
                    taken.push(secret);
                    continue;
                }
                Some(Action::Create(secret)) => self.secrets.api().create(&key, &secret).await,
                Some(Action::Patch(key, patch)) => {
                    self.secrets.api().merge_patch(&key, &patch).await
                }
            };
            match written {
                Ok(secret) => drop(self.secrets.record(secret)),
                Err(error) if error.blocks_creation() => failure = failure.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        if let Some(error) = failure {
            return Err(error);
        }
        Ok(if taken.is_empty() {
            Finding::yes("ClustersRegistered", "Each cluster of the placement has a Secret.")
        } else {
            let message = "Other Secrets already use the names of clusters. Rename or delete";
            Finding::no("ClusterNameTaken", format!("{message}: {}.", taken.join(", ")))
        })
    }

    /// Deletes a Secret that we made for a cluster that is gone.
    async fn clear_away(&self, key: ObjectKey) -> Result<Next, Error> {
        if let Some(secret) = self.secrets.get(&key)
            && let Some(cluster) = secret.made_for().map(ObjectKey::cluster_scoped)
            && self.clusters.get(&cluster).is_none()
            && self.clusters.api().get(&cluster).await?.is_none()
        {
            let resource_version = secret.metadata.resource_version.as_deref();
            let unchanged = Preconditions { uid: secret.uid_str(), resource_version };
            self.secrets.api().delete(&key, unchanged).await?;
        }
        Ok(Next::Idle)
    }
}

fn unsupported(registration: &GitOpsCluster) -> Finding {
    let features = [
        (
            registration.wants_addon(),
            "gitopsAddon: towline installs no Argo CD on clusters. Install it yourself, or let \
             the agent sync Applications.",
        ),
        (registration.wants_argocd_agent(), "argoCDAgent: towline does not set up argocd-agent."),
        (registration.wants_policy(), "createPolicyTemplate: towline creates no Policy."),
    ];
    let asked: Vec<_> =
        features.iter().filter(|(is_asked, _)| *is_asked).map(|feature| feature.1).collect();
    if asked.is_empty() {
        Finding::no("AllProvided", "It asks for nothing that towline lacks.")
    } else {
        Finding::yes("NotProvided", asked.join(" "))
    }
}
