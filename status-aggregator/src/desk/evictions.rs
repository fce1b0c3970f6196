//! Listing and deciding the evictions that agents hold. No Application is left to go by, so the
//! rights are those on the cluster's works.

use futures::{StreamExt, stream};
use towline_schema::{
    meta::{Meta, ObjectKey},
    question::{Cause, Decision, FleetEvictions, HeldEviction, Question, Refusal},
    work::ManifestWork,
};

use super::{CLUSTERS_AT_ONCE, Caller, Desk, rights::Right};

impl Desk {
    pub(super) async fn evictions(
        &self,
        caller: &Caller,
        cluster: Option<String>,
    ) -> Result<FleetEvictions, Refusal> {
        let _turn = self.admit(caller)?;
        self.require_on_works(caller, "list", cluster.as_deref()).await?;
        let all =
            || self.0.board.sources().clusters.all().iter().map(|it| it.name().into()).collect();
        let ask = async |cluster: String| {
            let held = self.ask_once::<Vec<HeldEviction>>(&cluster, &Question::Evictions).await;
            (cluster, held)
        };
        let clusters: Vec<String> = cluster.map_or_else(all, |one| vec![one]);
        let mut answers = stream::iter(clusters).map(ask).buffer_unordered(CLUSTERS_AT_ONCE);
        let mut fleet = FleetEvictions::default();
        while let Some((cluster, held)) = answers.next().await {
            match held {
                Ok(held) => fleet.held.extend((!held.is_empty()).then_some((cluster, held))),
                Err(refusal) => fleet.unanswered.extend([(cluster, refusal)]),
            }
        }
        Ok(fleet)
    }

    pub(super) async fn decide(
        &self,
        caller: &Caller,
        cluster: &str,
        decision: Decision,
    ) -> Result<Vec<String>, Refusal> {
        let _turn = self.admit(caller)?;
        self.require_on_works(caller, "delete", Some(cluster)).await?;
        let (fate, count) = (decision.fate, decision.uids.len());
        tracing::info!(cluster, ?fate, count, by = caller.name(), "deciding held evictions");
        let decided = self.ask_once(cluster, &Question::Decide { decision }).await;
        decided.map_err(|refusal| refusal.about(format!("cluster {cluster}")))
    }

    async fn require_on_works(
        &self,
        caller: &Caller,
        verb: &str,
        cluster: Option<&str>,
    ) -> Result<(), Refusal> {
        let right = Right::to::<ManifestWork>(verb, cluster.unwrap_or_default());
        if !self.0.rights.allow(caller, right).await? {
            let of = cluster.map_or("all clusters".into(), |name| format!("cluster {name}"));
            return Err(caller.may_not(&format!("{verb} the manifestworks of {of}")));
        }
        let clusters = &self.0.board.sources().clusters;
        match cluster.filter(|&name| clusters.get(&ObjectKey::cluster_scoped(name)).is_none()) {
            None => Ok(()),
            Some(name) => Err(Cause::NotFound
                .because(format!("there is no cluster {name}; `towline cluster list` shows them"))),
        }
    }
}
