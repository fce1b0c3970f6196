//! Taking a cluster out of the fleet. Each step may be repeated.

use std::{collections::HashSet, time::Duration};

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::ServiceAccount,
    rbac::v1::{Role, RoleBinding},
};
use kube::{Resource, core::PartialObjectMeta};
use tokio::time::{Instant, sleep};
use towline_runtime::{Api, Client, Preconditions, Scope};
use towline_schema::{
    cluster::{HEARTBEAT_LEASE, ManagedCluster},
    credential::{Answer, Contents, Parcel},
    meta::{Meta, ObjectKey},
    mirror,
    pull::{PullWork, wire::annotation::ARMED_UNTIL},
    replica_set::Replica,
    work::{
        ManifestWork,
        wire::{ERRAND_LABEL, WORK_FINALIZER},
    },
};

use super::{ClusterName, Error, forbid_mirrors, is_registered_by_ocm, rights::loses_right};
use crate::works::{arm, disarm, remove_agents_finalizer};

/// How long an agent may take to answer, where a removal can do without that.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
pub(super) const POLL: Duration = Duration::from_millis(250);

/// Whether a cluster's agent takes part in the removal of its works.
#[derive(Clone, Copy, PartialEq)]
enum Agent {
    Obeys,
    IsGone,
}

/// A cluster of the fleet, or what is left of one.
pub struct Member {
    hub: Client,
    name: ClusterName,
    is_revocable: bool,
}

impl Member {
    /// `None` if the hub has never known a cluster of this name.
    pub async fn find(hub: &Client, name: &ClusterName) -> Result<Option<Self>, Error> {
        let cluster = Api::<ManagedCluster>::new(hub).get(&name.key()).await?;
        let has_joined = name.has_joined(hub).await?;
        let is_revocable = has_joined && !cluster.as_ref().is_some_and(is_registered_by_ocm);
        let member = Self { hub: hub.clone(), name: name.clone(), is_revocable };
        // A removal that timed out has left only works that are being deleted.
        let is_known =
            has_joined || cluster.is_some() || member.works().await?.iter().any(Meta::is_deleting);
        Ok(is_known.then_some(member))
    }

    /// Whether its agent signs in with a credential that [`Self::remove`] revokes.
    pub fn is_revocable(&self) -> bool {
        self.is_revocable
    }

    /// The works that deliver something to it, as they are now.
    pub async fn works(&self) -> Result<Vec<ManifestWork>, Error> {
        let mut works = self.works_and_errands().await?;
        works.retain(|work| work.label(ERRAND_LABEL).is_none());
        Ok(works)
    }

    async fn works_and_errands(&self) -> Result<Vec<ManifestWork>, Error> {
        Ok(Api::new(&self.hub).list(&Scope::namespace(self.name.as_str())).await?)
    }

    /// Has the agent delete all that its works delivered, and waits for as long as that takes.
    pub async fn delete_workloads(&self) -> Result<(), Error> {
        // First, because OCM deletes a cluster's works along with its ManagedCluster.
        while !self.arm_all().await? {
            sleep(POLL).await;
        }
        // The ManagedCluster is what keeps the hub from delivering what the agent writes.
        forbid_mirrors(&self.hub, &self.name).await?;
        // Without it, the hub makes no new works.
        delete::<ManagedCluster>(&self.hub, &self.name.key()).await?;
        self.drain(Agent::Obeys).await?;
        // Last, because a deletion may run hooks from a private repository.
        self.withdraw_credentials().await
    }

    /// Has the agent delete the Secrets that it has unsealed. One that does not know of such
    /// works must not keep this from ending.
    async fn withdraw_credentials(&self) -> Result<(), Error> {
        let (api, deadline) = (Api::<ManifestWork>::new(&self.hub), Instant::now() + PATIENCE);
        loop {
            let mut is_done = true;
            for work in &self.works_and_errands().await? {
                let Some(mut parcel) = Parcel::of(work) else { continue };
                if parcel.contents == Contents::Withdrawn {
                    is_done &= Answer::of(work) != Answer::Pending;
                } else {
                    (parcel.contents, is_done) = (Contents::Withdrawn, false);
                    let withdrawn = parcel.to_work(self.name.as_str(), Some(work));
                    unless_overtaken(api.replace(&work.key(), &withdrawn).await)?;
                }
            }
            if is_done || Instant::now() > deadline {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }

    /// Revokes the credential, and then clears the hub without waiting for the agent. An agent
    /// that cannot confirm that its works are gone deletes nothing.
    pub async fn remove(&self) -> Result<(), Error> {
        self.disarm_all().await?;
        let account = self.name.account();
        // First, so that the agent loses this right even if another binding keeps the others.
        let mirroring = ObjectKey::new(self.name.as_str(), mirror::ROLE);
        delete::<RoleBinding>(&self.hub, &mirroring).await?;
        delete::<RoleBinding>(&self.hub, &account).await?;
        delete::<Role>(&self.hub, &account).await?;
        delete::<ServiceAccount>(&self.hub, &account).await?;
        if !loses_right::<ManifestWork>(&self.hub, &self.name, "get").await? {
            return Err(Error::NotRevoked(self.name.user()));
        }
        forbid_mirrors(&self.hub, &self.name).await?;
        delete::<ManagedCluster>(&self.hub, &self.name.key()).await?;
        self.drain(Agent::IsGone).await?;
        delete::<Lease>(&self.hub, &ObjectKey::new(self.name.as_str(), HEARTBEAT_LEASE)).await
    }

    /// Returns whether the agent has confirmed that every work is armed.
    async fn arm_all(&self) -> Result<bool, Error> {
        let mut are_all_armed = true;
        for work in self.works().await? {
            are_all_armed &= unless_overtaken(arm(&Api::new(&self.hub), &work).await)?;
        }
        Ok(are_all_armed)
    }

    /// Takes back what an abandoned [`Self::delete_workloads`] has armed, while the agent can still
    /// hear of it. A cluster that is gone for good must not keep this from ending.
    async fn disarm_all(&self) -> Result<(), Error> {
        let (api, deadline) = (Api::<ManifestWork>::new(&self.hub), Instant::now() + PATIENCE);
        let mut awaited = HashSet::new();
        loop {
            for work in &self.works().await? {
                let is_answered = PullWork::new(work).and_then(PullWork::answer).is_some()
                    || Replica::new(work).and_then(Replica::answer).is_some();
                if work.annotation(ARMED_UNTIL).is_some() && !work.is_deleting() {
                    awaited.insert(work.key());
                    unless_overtaken(disarm(&api, work).await)?;
                } else if is_answered {
                    awaited.remove(&work.key());
                }
            }
            if awaited.is_empty() || Instant::now() > deadline {
                return Ok(());
            }
            sleep(POLL).await;
        }
    }

    /// Deletes works until none is left, which also catches those that a lagging hub creates.
    async fn drain(&self, agent: Agent) -> Result<(), Error> {
        loop {
            sleep(POLL).await;
            let mut works = match agent {
                Agent::Obeys => self.works().await?,
                Agent::IsGone => self.works_and_errands().await?,
            };
            if agent == Agent::IsGone {
                // The finalizers of others are theirs to remove.
                works.retain(|work| !work.is_deleting() || work.has_finalizer(WORK_FINALIZER));
            }
            if works.is_empty() {
                return Ok(());
            }
            for work in &works {
                unless_overtaken(self.delete_work(work, agent).await)?;
            }
        }
    }

    /// Takes the next step toward deleting a work.
    async fn delete_work(
        &self,
        work: &ManifestWork,
        agent: Agent,
    ) -> Result<(), towline_runtime::Error> {
        let api = Api::<ManifestWork>::new(&self.hub);
        let mut preconditions = Preconditions { uid: work.uid_str(), resource_version: None };
        if agent == Agent::IsGone {
            // First, because the agent's watch outlives its rights, and must not see a deletion begin.
            remove_agents_finalizer(&api, work).await?;
        }
        if work.is_deleting() || (agent == Agent::Obeys && !arm(&api, work).await?) {
            return Ok(());
        }
        if agent == Agent::Obeys {
            preconditions.resource_version = work.metadata.resource_version.as_deref();
        }
        api.delete(&work.key(), preconditions).await
    }
}

pub(super) async fn delete<K: Resource<DynamicType = ()>>(
    hub: &Client,
    key: &ObjectKey,
) -> Result<(), Error> {
    let api = Api::<K>::new(hub).decoded_as::<PartialObjectMeta<K>>();
    if let Some(live) = api.get(key).await? {
        api.delete(key, Preconditions { uid: live.uid_str(), resource_version: None }).await?;
    }
    Ok(())
}

/// A work that has changed or gone since it was read is looked at again in the next round.
fn unless_overtaken<T: Default>(outcome: Result<T, towline_runtime::Error>) -> Result<T, Error> {
    match outcome {
        Err(error) if error.is_conflict() || error.is_not_found() => Ok(T::default()),
        outcome => Ok(outcome?),
    }
}
