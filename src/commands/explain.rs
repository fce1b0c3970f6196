//! `towline explain`: where one delivery is stuck, and what to do.

mod steps;
mod workload;

use std::fmt::Write;

use anyhow::Context;
use clap::Args;
use serde::Serialize;
use towline_schema::{
    cluster::HEARTBEAT_LEASE,
    details::Symptom,
    meta::{Meta, ObjectKey},
    subject::Kind,
};
use towline_status_aggregator::Verdict;

use self::steps::{Facts, Outcome, Step};
use super::{
    common::Common,
    replica_set,
    survey::{Span, Survey},
};

#[derive(Args)]
pub(crate) struct ExplainArgs {
    /// An Application, or an ApplicationSet, of which the Application that is worst off is taken
    name: String,
    #[command(flatten)]
    common: Common,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    namespace: String,
    name: String,
    cluster: Option<String>,
    /// The first step that has not been passed.
    stuck_at: Option<&'static str>,
    steps: Vec<Step>,
    /// What the cluster last compared, or could not render.
    revision: Option<String>,
    symptoms: Vec<Symptom>,
    /// How many more Applications of the set are not ready.
    others_not_ready: usize,
}

impl ExplainArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let client = self.common.connect().await?;
        if let Some(set) = replica_set::find(&self.common, &client, &self.name).await? {
            // Its status names each cluster's trouble, and there is no chain of steps to walk.
            return replica_set::status::show(&self.common, &client, &set, false).await;
        }
        let survey = Survey::open(&self.common, client, Some(&self.name), Span::Moment).await?;
        let rows = survey.overview().applications;
        let mut unwell = rows.iter().filter(|row| row.verdict != Verdict::Ready);
        let unselected =
            survey.unselected().into_iter().map(|app| ObjectKey::new(app.namespace, app.name));
        let key = (unwell.next().map(|row| row.standing.key()).into_iter())
            .chain(unselected)
            .chain(rows.iter().map(|row| row.standing.key()))
            .chain(survey.applications().iter().map(|app| app.key()))
            .chain(survey.subject.clone())
            .next()
            .context("name an Application or an ApplicationSet")?;

        let (board, sources) = (&survey.board, survey.board.sources());
        let standing = board.get(&key);
        let cluster = standing.as_ref().map(|standing| standing.cluster.clone());
        let place = cluster.as_deref().unwrap_or_default();
        let facts = Facts {
            key: &key,
            application: sources.applications.get(&key),
            standing,
            works: board.works_of(&key),
            switch: survey.switch().await,
            cluster: sources.clusters.get(&ObjectKey::cluster_scoped(place)),
            heartbeat: sources.heartbeats.get(&ObjectKey::new(place, HEARTBEAT_LEASE)),
            now: jiff::Timestamp::now(),
        };
        let rollout = survey.rollouts().pop();
        // What waits for its first change has no delivery to follow.
        let is_unborn = facts.application.is_none()
            && facts.works.is_empty()
            && rollout.as_ref().is_some_and(|rollout| !rollout.applications.is_empty());
        let delivery = if is_unborn { Vec::new() } else { steps::follow(&facts) };
        let set = survey.ungenerated().pop().map(|set| steps::ungenerated(&set));
        let rollout = rollout.map(|rollout| {
            let application =
                Some(&*key.name).filter(|_| !survey.names(Kind::ApplicationSet, &rollout.name));
            steps::rollout(&rollout, application)
        });
        let steps: Vec<_> = set.into_iter().chain(rollout).chain(delivery).collect();
        let standing = facts.standing.as_ref();
        let explanation = Explanation {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            cluster,
            stuck_at: steps.iter().find(|step| step.outcome.is_stop()).map(|step| step.name),
            steps,
            revision: standing.and_then(|standing| standing.revision.clone()),
            symptoms: standing.map(|standing| standing.symptoms.clone()).unwrap_or_default(),
            others_not_ready: unwell.count(),
        };
        self.common.print(&explanation, || explanation.describe())
    }
}

impl Explanation {
    fn describe(&self) -> String {
        let Self { namespace, name, .. } = self;
        let to = self
            .cluster
            .as_ref()
            .map(|cluster| format!(" to cluster {cluster}"))
            .unwrap_or_default();
        let mut text = format!("{namespace}/{name}{to}\n\n");
        for Step { name: step, outcome, detail, advice } in &self.steps {
            let word = match outcome {
                Outcome::Ok => "OK",
                Outcome::Note => "NOTE",
                Outcome::Waiting => "WAITING",
                Outcome::Stuck => "STUCK",
            };
            let indent = format!("\n{:20}", "");
            let advice = advice.iter().map(|advice| format!("What to do: {advice}"));
            let parts: Vec<_> = [detail.trim_end().to_owned()].into_iter().chain(advice).collect();
            let _ = writeln!(text, "{word:9}{step:11}{}", parts.join("\n").replace('\n', &indent));
        }
        if self.others_not_ready > 0 {
            let count = self.others_not_ready;
            let _ = writeln!(
                text,
                "\nNot ready in this set: {count} more. `towline status` lists them."
            );
        }
        text
    }
}
