//! One pass over a GitOpsCluster: what it asks for, and how far that is in place.

use std::{collections::BTreeSet, sync::Arc};

use towline_runtime::Error;
use towline_schema::{
    cluster::{HEARTBEAT_LEASE, ManagedCluster},
    gitops::{AgentMode, GitOpsCluster, Rival, Syncer},
    meta::{Meta, ObjectKey},
};

use super::{
    Controller, access,
    addon::Ability,
    secrets::{self, Action, Purpose},
};
use crate::conditions::Finding;

type Clusters = Vec<Arc<ManagedCluster>>;

impl Controller {
    pub(super) async fn provide(&self, registration: &GitOpsCluster) -> Result<Finding, Error> {
        let (Some(namespace), Some(placement)) =
            (registration.argo_namespace(), registration.placement())
        else {
            let message = "Set spec.argoServer.argoNamespace, and name a Placement of this \
                           namespace in spec.placementRef.";
            return Ok(Finding::no("Misconfigured", message));
        };
        let mode = match registration.agent_mode().transpose() {
            Ok(mode) => mode,
            Err(value) => {
                let message =
                    format!("Set argoCDAgent.mode to managed or autonomous, not {value}.");
                return Ok(Finding::no("Misconfigured", message));
            }
        };
        access::provide(&self.client, namespace).await?;
        if !registration.wants_blank_secrets() {
            let message = "The hub holds no credentials for clusters. Set \
                           spec.createBlankClusterSecrets to true for Secrets that have none.";
            return Ok(Finding::no("CredentialsNotProvided", message));
        }
        let Some(mut clusters) = self.placed(registration) else {
            let message = format!("Placement {placement} has no decision: create it, or see why.");
            return Ok(Finding::no("NoPlacementDecision", message));
        };
        if mode.is_some() {
            self.dispatchers.first_attempt().await?;
        }
        let mut dispatchers = self.dispatchers.of(namespace).unwrap_or_default();
        if let Some(principal) = dispatchers.principal.take().filter(|_| mode.is_some()) {
            return Ok(Finding::no("StandsAside", format!("{}.", Rival::Principal(principal))));
        }

        if mode.is_some() {
            clusters.retain(|cluster| !cluster.is_local());
            clusters.extend(self.own_clusters(namespace, registration));
        }
        let taken = self.register(registration, namespace, &clusters).await?;
        clusters.retain(|cluster| !cluster.is_local());
        let addon = if registration.wants_addon() {
            Some(self.provide_addon(registration, namespace, &clusters).await?)
        } else {
            None
        };
        let rivals: Vec<_> = (clusters.iter().filter(|_| mode == Some(AgentMode::Managed)))
            .filter_map(|cluster| {
                let secrets = self.secrets_of.get(&ObjectKey::new(namespace, cluster.name()));
                dispatchers.rival(cluster.name(), &secrets)
            })
            .collect();
        if !rivals.is_empty() {
            let is_push = |rival: &Rival| matches!(rival, Rival::Push { .. });
            let reason =
                if rivals.iter().all(is_push) { "StandsAside" } else { "ClusterNameTaken" };
            let sentences: Vec<_> = rivals.iter().map(|rival| format!("{rival}.")).collect();
            return Ok(Finding::no(reason, sentences.join(" ")));
        }
        if mode == Some(AgentMode::Autonomous)
            && let Some(obstacle) = self.mirror(&clusters).await?
        {
            return Ok(obstacle);
        }
        Ok(if !taken.is_empty() {
            let message = "Other Secrets already use the names of clusters. Rename or delete";
            Finding::no("ClusterNameTaken", format!("{message}: {}.", taken.join(", ")))
        } else if let Some(addon) = addon {
            addon
        } else {
            Finding::yes("ClustersRegistered", "Each cluster of the placement has a Secret.")
        })
    }

    /// The clusters of its placement by name, or `None` if that has no decision.
    pub(super) fn placed(&self, registration: &GitOpsCluster) -> Option<Clusters> {
        let placement = ObjectKey::new(registration.key().namespace, registration.placement()?);
        let pages = self.decisions_of.get(&placement);
        let names: BTreeSet<_> = pages.iter().flat_map(|page| page.clusters()).collect();
        let clusters = names.into_iter().map(ObjectKey::cluster_scoped);
        (!pages.is_empty()).then(|| clusters.filter_map(|key| self.clusters.get(&key)).collect())
    }

    /// The hub's own cluster, if any placement nearby has chosen it. Upstream keeps it out of the
    /// GitOpsCluster's, and gives it another.
    fn own_clusters(&self, namespace: &str, registration: &GitOpsCluster) -> Clusters {
        let nearby = [namespace.to_owned(), registration.key().namespace];
        let mut own = self.own_clusters.get(&());
        own.retain(|cluster| {
            nearby.iter().any(|it| self.choices.count(&ObjectKey::new(it, cluster.name())) > 0)
        });
        own
    }

    /// Gives each cluster a Secret. Returns the names of others' Secrets that are in the way.
    async fn register(
        &self,
        registration: &GitOpsCluster,
        namespace: &str,
        clusters: &Clusters,
    ) -> Result<Vec<String>, Error> {
        let (mut taken, mut failure) = (Vec::new(), None);
        for cluster in clusters {
            let key = ObjectKey::new(namespace, registration.secret_name(cluster.name()));
            let existing = self.secrets_of.get(&ObjectKey::new(namespace, cluster.name()));
            let purpose = match registration.agent_mode() {
                None => Purpose::Generators,
                Some(_) if cluster.is_local() => Purpose::OwnCluster,
                Some(_) => Purpose::AgentMode,
            };
            let written = match secrets::plan(&key.name, cluster, purpose, &existing) {
                None => continue,
                Some(Action::Refuse(secret)) => {
                    taken.push(secret);
                    continue;
                }
                Some(Action::Create(secret)) => self.secrets.create(&key, &secret).await,
                Some(Action::Patch(key, patch)) => self.secrets.merge_patch(&key, &patch).await,
            };
            match written {
                Ok(_) => {}
                Err(error) if error.blocks_creation() => failure = failure.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        failure.map_or(Ok(taken), Err)
    }

    /// Turns mirroring on for each cluster. Returns what keeps it off for some.
    async fn mirror(&self, clusters: &Clusters) -> Result<Option<Finding>, Error> {
        let (mut others, mut failure) = (Vec::new(), None);
        for cluster in clusters.iter().filter(|cluster| !cluster.is_deleting()) {
            match self.mirroring.turn_on(cluster).await {
                Ok(other) => others.extend(other.as_ref().map(ObjectKey::to_string)),
                Err(error) if error.blocks_creation() => failure = failure.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        let message = "A cluster's hub namespace is kept for its mirrors. Move these Applications";
        let obstacle =
            || Finding::no(NAMESPACE_IN_USE, format!("{message}: {}.", others.join(", ")));
        failure.map_or(Ok((!others.is_empty()).then(obstacle)), Err)
    }

    pub(super) fn ability(&self, cluster: &ManagedCluster) -> Ability {
        let lease = self.heartbeats.get(&ObjectKey::new(cluster.name(), HEARTBEAT_LEASE));
        Ability::of(lease.as_deref().and_then(Syncer::of), cluster.is_unreachable())
    }
}

/// A reason whose end no watch tells of.
pub(super) const NAMESPACE_IN_USE: &str = "NamespaceInUse";
