//! A set's current rollout as steps by clusters, for the pages and the API.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::Serialize;
use towline_schema::{
    meta::ObjectKey,
    rollout::{ApplicationProgress, ProgressStatus, StepState, Wait},
};

use super::{RollingSet, State};
use crate::{Standing, Verdict};

/// Anyone who may edit a set can write any number into its record.
const MAX_STEPS: usize = 1000;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Chart {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) state: State,
    change: u64,
    revisions: Vec<String>,
    pub(crate) started: Timestamp,
    ended: Option<Timestamp>,
    waiting: Option<Wait>,
    pub(crate) headline: String,
    pub(crate) remarks: Vec<String>,
    pub(crate) commands: Vec<String>,
    pub(crate) steps: Vec<Step>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Step {
    pub(crate) number: usize,
    pub(crate) state: StepState,
    /// The worst off first.
    pub(crate) applications: Vec<Member>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Member {
    pub(crate) name: String,
    /// `None` until the Application exists, or if the hub does not deliver it.
    pub(crate) cluster: Option<String>,
    pub(crate) state: MemberState,
    /// What its cluster last reported.
    pub(crate) revision: Option<String>,
}

/// How far an Application has come with the change that its step is to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum MemberState {
    Failed,
    Silent,
    Updating,
    Waiting,
    Ready,
}

impl RollingSet {
    /// `standing_of` finds an Application that the hub delivers.
    pub(crate) fn chart(&self, standing_of: impl Fn(&ObjectKey) -> Option<Arc<Standing>>) -> Chart {
        let progress = self.progress.as_ref().and_then(|list| list.parse().ok());
        let progress: Vec<ApplicationProgress> = progress.unwrap_or_default();
        let mut members = BTreeMap::<usize, Vec<Member>>::new();
        for entry in progress {
            if let Ok(step) = entry.step.parse() {
                let standing =
                    standing_of(&ObjectKey::new(&self.key.namespace, &entry.application));
                members.entry(step).or_default().push(self.member(entry, standing.as_deref()));
            }
        }
        let (record, current) = (&self.record, &self.record.current);
        let step = |number| {
            let mut applications = members.remove(&number).unwrap_or_default();
            applications.sort_by_key(|member| member.state);
            Step { number, state: record.state_of_step(number), applications }
        };
        Chart {
            namespace: self.key.namespace.clone(),
            name: self.key.name.clone(),
            state: self.state(),
            change: current.change.number,
            revisions: current.change.revisions.clone(),
            started: current.started,
            ended: current.ended,
            waiting: record.waiting.clone(),
            headline: record.headline(),
            remarks: record.remarks(),
            commands: record.commands(&self.key),
            steps: (1..=record.steps.min(MAX_STEPS)).map(step).collect(),
        }
    }

    fn member(&self, entry: ApplicationProgress, standing: Option<&Standing>) -> Member {
        let has_failed = self.record.current.lists_as_failed(&entry.application);
        // The list is written after the board has changed, and calls no Application failed.
        let state = match (entry.status, standing.map(Standing::verdict)) {
            (ProgressStatus::Healthy, Some(Verdict::Ready) | None) => MemberState::Ready,
            _ if has_failed => MemberState::Failed,
            (_, Some(Verdict::Silent)) => MemberState::Silent,
            (ProgressStatus::Waiting, _) => MemberState::Waiting,
            (ProgressStatus::Progressing | ProgressStatus::Healthy, Some(Verdict::Failing)) => {
                MemberState::Failed
            }
            _ => MemberState::Updating,
        };
        Member {
            name: entry.application,
            cluster: standing.map(|standing| standing.cluster.clone()),
            state,
            revision: standing.and_then(|standing| standing.revision.clone()),
        }
    }
}
