//! The tour's staged rollouts: a good commit, and a bad one.

use std::time::Instant;

use anyhow::{Context, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use tokio::time::timeout;
use towline_sandbox::{Cluster, Kind, Object};
use towline_schema::{argo::ApplicationSet, rollout::Phase, text::short_revision};

use super::{DEADLINE, IMAGE, Tour, UID, until};
use crate::commands::demo::{
    objects::{self, NAMESPACE, SHOP},
    repository::CRASHING_TAG,
};

const GOOD_IMAGE: &str = "registry.example.com/web:2";

fn web(spoke: &Cluster) -> Object {
    spoke.client().object(Kind::of::<Deployment>(), SHOP, "web")
}

impl Tour<'_> {
    pub(super) async fn roll_out(&self, first: &Cluster) -> anyhow::Result<()> {
        let (repository, first) = (&self.fleet.repository, first.name());
        self.screen.heading("7. A good commit, in steps");
        self.screen.say(&format!(
            "A second set, {SHOP}, has the strategy RollingSync: {first} goes first, and the others\n\
             follow once it is Ready. We deploy web:1 that way, and then commit web:2."
        ));
        self.fleet.hub.client().apply(&objects::rolling_set(&repository.dir, first)).await?;
        self.until_head("web:1 has passed every step", |phase| phase == Phase::Completed).await?;

        let started = Instant::now();
        repository.release(SHOP, "2").await?;
        self.until_head("the hub has seen web:2", |_| true).await?;
        self.towline(&format!("rollout status {SHOP} -n {NAMESPACE}")).await?;
        ensure!(self.all_are(web, IMAGE, GOOD_IMAGE).await?, "web:2 has not reached every spoke");
        self.screen.timed("web:2 went through the steps to every spoke", started);
        Ok(())
    }

    pub(super) async fn roll_back(&self, first: &Cluster) -> anyhow::Result<()> {
        let (repository, first) = (&self.fleet.repository, first.name());
        self.screen.heading("8. A bad commit");
        self.screen
            .say("We commit an image that crashes. The set has towline.dev/on-failure: rollback.");
        let generations = async || self.everywhere(web, "/metadata/generation").await;
        let (uids, before) = (self.everywhere(web, UID).await?, generations().await?);
        let started = Instant::now();
        repository.release(SHOP, CRASHING_TAG).await?;
        self.until_head("the hub has seen the commit", |_| true).await?;
        let arguments = format!("rollout status {SHOP} -n {NAMESPACE}");
        let followed = timeout(DEADLINE, self.fleet.try_towline(&arguments)).await;
        let (status, output) = followed.context("the bad commit's rollout did not end")??;
        self.screen.command(&format!("towline {arguments}"), &output);
        ensure!(!status.success(), "the bad commit's rollout has not failed");

        self.until_head("it is rolled back", |phase| phase == Phase::RolledBack).await?;
        let is_back = self.all_are(web, IMAGE, GOOD_IMAGE).await?;
        ensure!(is_back && self.everywhere(web, UID).await? == uids, "{first} is not as it was");
        self.screen.timed(&format!("It was stopped at {first}, which is back at web:2"), started);
        ensure!(generations().await?.get(1..) == before.get(1..), "it has reached a later step");
        self.screen.done("No other spoke ever had it");

        self.screen.say("We revert the commit, and wait for that as a pipeline would.");
        repository.revert().await?;
        let revert = short_revision(&repository.head().await?);
        self.towline(&format!("wait {SHOP} -n {NAMESPACE} --revision {revert}")).await
    }

    /// Waits until the current rollout is that of the last commit, and its phase is as asked.
    async fn until_head(&self, fact: &str, holds: impl Fn(Phase) -> bool) -> anyhow::Result<()> {
        let set = self.fleet.hub.client().object(Kind::of::<ApplicationSet>(), NAMESPACE, SHOP);
        let head = self.fleet.repository.head().await?;
        until(fact, async || {
            let set = set.get().await?.context("the set is gone")?;
            let record = serde_json::from_str::<ApplicationSet>(&set.to_string())?.rollouts();
            let current = record.unwrap_or_default().current;
            Ok(current.change.revisions.contains(&head) && holds(current.phase))
        })
        .await
    }
}
