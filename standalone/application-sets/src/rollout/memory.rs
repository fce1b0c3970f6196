//! What the leader remembers of a set between passes. The next leader does without, or reads it
//! from the status.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use tokio::time::Instant;
use towline_rollout::{Member, Readiness};
use towline_schema::rollout::{ApplicationProgress, Change, ProgressStatus, Record};

use crate::spec::Spec;

#[derive(Default)]
pub(super) struct Memory {
    /// The set's spec, by its generation.
    pub(super) spec: Option<(i64, Arc<Spec>)>,
    /// The newest change, by the names of its snapshot and of the current one.
    pub(super) newer: Option<([String; 2], Option<Change>)>,
    /// The snapshots that the record named when the others were last deleted.
    pub(super) tidied: Option<[Option<String>; 2]>,
    pub(super) status_written: Option<Instant>,
    /// In how many passes in a row a write has been refused.
    pub(super) refusals: u32,
    /// The Application that could not be written last time, and why.
    pub(super) refused: Option<(String, String)>,
    pub(super) readiness: Readiness,
    /// By name, since when a failure has awaited its confirmation.
    suspects: HashMap<String, Instant>,
}

impl Memory {
    /// Fills in what only we know. A new leader learns from the `listed` status who has been Ready.
    /// `answered` is when the set's repositories were last asked.
    pub(super) fn recall(
        &mut self,
        members: &mut [Member],
        record: &Record,
        listed: &[ApplicationProgress],
        answered: Option<Instant>,
        real: Timestamp,
    ) {
        // The list may be from before the rollout began.
        let tells_of_readiness = |entry: &ApplicationProgress| {
            let began = record.current.started.as_second();
            entry.status == ProgressStatus::Healthy
                && entry.last_transition_time.is_some_and(|time| time.as_second() >= began)
        };
        self.readiness.recall(members, record.clock.read(real), |name| {
            let found = listed.binary_search_by(|entry| entry.application.as_str().cmp(name));
            found.is_ok_and(|index| tells_of_readiness(&listed[index]))
        });
        for member in members {
            let name = &member.name;
            member.is_confirmed = self.suspects.get(name).is_some_and(|it| Some(*it) <= answered);
            if let Some((_, why)) = self.refused.as_ref().filter(|(refused, _)| refused == name) {
                member.obstacle = Some(why.clone());
            }
        }
    }

    /// Whether any of them is new.
    pub(super) fn note_suspects(&mut self, names: Vec<String>, now: Instant) -> bool {
        let is_news = names.iter().any(|name| !self.suspects.contains_key(name));
        let since = |name: String| (name.clone(), self.suspects.get(&name).copied().unwrap_or(now));
        self.suspects = names.into_iter().map(since).collect();
        is_news
    }
}
