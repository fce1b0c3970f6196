//! Carrying out the removal of works: the brake, the live reads and the writes.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::Resource;
use tokio::time::Instant;
use towline_brake::Clearance;
use towline_runtime::{Error, Preconditions};
use towline_schema::{
    meta::{Meta, ObjectKey},
    replica_set::{ManifestWorkReplicaSet, Replica, wire::condition::DELETION_HELD},
};

use super::{Wake, hand_out::WRITES_AT_ONCE};
use crate::{
    controller::Controller,
    removal::{Cause, Step, Unwanted},
    survey::read_groups,
};

/// When to look again if a live read contradicts the caches, and no event has come by then.
const CACHE_LAG: Duration = Duration::from_millis(250);

impl Controller {
    /// Sees to the works of a set that is gone. Those that towline has never kept are OCM's.
    pub(crate) async fn clear_away(&self, key: &ObjectKey) -> Result<Wake, Error> {
        let works = self.works.get(key);
        let works = works.iter().filter_map(|work| Replica::new(work));
        let ours =
            works.filter(|work| work.is_ours() || work.hold().is_some() || work.is_releasing());
        self.remove(key, None, ours.map(|work| (work, Cause::FoundGone))).await
    }

    /// Takes each work's next step. `set` is `None` if the set of that `key` is gone.
    pub(super) async fn remove<'a>(
        &self,
        key: &ObjectKey,
        set: Option<&'a ManifestWorkReplicaSet>,
        works: impl Iterator<Item = (Replica<'a>, Cause)>,
    ) -> Result<Wake, Error> {
        let unwanted = |(work, cause): (Replica<'a>, Cause)| {
            let cluster = self.hub.clusters.get(&ObjectKey::cluster_scoped(work.cluster()));
            let present_option =
                set.and_then(|set| set.spec.manifest_work_template.delete_option.as_ref());
            Unwanted {
                work,
                cause,
                is_reachable: cluster.is_some_and(|it| it.is_reachable()),
                present_option,
            }
        };
        let works: Vec<_> = works.map(unwanted).collect();
        let (mut steps, mut wake) = (Vec::new(), None);
        for (work, clearance) in works.iter().zip(self.ask_brake(key, &works)) {
            match work.plan(clearance, Timestamp::now()) {
                Step::Wait(delay) => wake = wake.into_iter().chain(delay).min(),
                step => steps.push((work, step)),
            }
        }
        if steps.is_empty() {
            return Ok(wake);
        } else if !self.confirm(key, set, steps.iter().map(|(work, _)| *work)).await? {
            return Ok(Some(CACHE_LAG));
        }
        // Saved first: once a work is gone, nothing else would tell a new leader of it.
        self.save_brake().await?;
        let held = steps.iter().find_map(|(_, step)| match step {
            Step::Hold(work) => Some(Replica::new(work)?.hold()?.message.to_owned()),
            _ => None,
        });
        let writes = stream::iter(steps).map(|(it, step)| self.execute(it.work, step));
        let outcomes: Vec<_> = writes.buffer_unordered(WRITES_AT_ONCE).collect().await;
        if let Some((set, message)) = set.zip(held) {
            self.events.warning(set.object_ref(&()), DELETION_HELD, &message).await;
        }
        outcomes.into_iter().collect::<Result<(), _>>().map(|()| wake)
    }

    /// These works are wanted, so any deletion of theirs that the brake has counted never was one.
    pub(super) async fn cancel_deletions(&self, works: &[Replica<'_>]) -> Result<(), Error> {
        let cancel =
            |it: &&Replica<'_>| self.brake.lock().cancel(&it.set().namespace, it.work().uid_str());
        if works.iter().filter(cancel).count() > 0 {
            self.save_brake().await?;
        }
        Ok(())
    }

    /// All are counted before any is cleared, so that the first of too many is held like the last.
    fn ask_brake(&self, set: &ObjectKey, works: &[Unwanted<'_>]) -> Vec<Clearance> {
        let (mut brake, now) = (self.brake.lock(), Instant::now());
        for work in works.iter().filter(|work| work.is_destructive() && work.work.hold().is_none())
        {
            for caught in brake.count(set, work.work.work().uid_str(), now) {
                self.queue.add(caught);
            }
        }
        if self.braked.count(&set.namespace) > 0 {
            return vec![Clearance::Hold; works.len()];
        }
        let clearance =
            |it: &Unwanted<'_>| brake.clearance(&set.namespace, it.work.work().uid_str(), now);
        works.iter().map(clearance).collect()
    }

    async fn save_brake(&self) -> Result<(), Error> {
        self.brake_store.save(|| self.brake.lock().snapshot(Instant::now())).await
    }

    /// Whether live reads agree that these works are unwanted.
    async fn confirm<'a>(
        &self,
        key: &ObjectKey,
        seen: Option<&ManifestWorkReplicaSet>,
        works: impl Iterator<Item = &'a Unwanted<'a>>,
    ) -> Result<bool, Error> {
        let live = self.sets.api().get(key).await?;
        let version = |set: &ManifestWorkReplicaSet| (set.uid_str().to_owned(), set.generation());
        if live.as_ref().map(version) != seen.map(version) {
            return Ok(false);
        }
        let Some(set) = live.filter(|set| !set.is_deleting()) else { return Ok(true) };
        let Ok(groups) = read_groups(&self.hub.client, &set).await? else { return Ok(false) };
        let is_placed =
            |cluster| groups.iter().flatten().any(|group| group.clusters.contains(cluster));
        Ok(!works.filter(|it| it.cause == Cause::Intended).any(|it| is_placed(it.work.cluster())))
    }

    async fn execute(&self, replica: Replica<'_>, step: Step) -> Result<(), Error> {
        let (works, live, set) = (&self.hub.works, replica.work(), replica.set());
        let (work, told) = (
            live.key(),
            match &step {
                Step::Wait(_) => return Ok(()),
                Step::Update(_) => "disarmed the work",
                Step::Hold(_) => "held the work's deletion",
                Step::Arm(_) => "armed the work for its deletion",
                Step::Delete => "deleted the work",
            },
        );
        if let Step::Update(next) | Step::Hold(next) | Step::Arm(next) = step {
            works.replace(&work, &next).await?;
        } else {
            let resource_version = live.metadata.resource_version.as_deref();
            works
                .api()
                .delete(&work, Preconditions { uid: live.uid_str(), resource_version })
                .await?;
        }
        tracing::info!(%set, %work, "{told}");
        Ok(())
    }
}
