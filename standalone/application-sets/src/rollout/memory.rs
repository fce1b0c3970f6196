//! What the leader remembers of a set between passes. The next leader does without, or reads it
//! from the status.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use tokio::time::Instant;
use towline_schema::rollout::{ApplicationProgress, Change, Mark, ProgressStatus, Record};

use super::plan::{Member, Order};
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
    /// When this leader first looked at the set, on the set's clock.
    since: Option<Timestamp>,
    /// By name, the change on which an Application was last seen Ready, and when on the set's clock.
    ready: Option<HashMap<String, (u64, Timestamp)>>,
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
        let now = record.clock.read(real);
        let since = *self.since.get_or_insert(now);
        // The list may be from before the rollout began.
        let tells_of_readiness = |entry: &ApplicationProgress| {
            let began = record.current.started.as_second();
            entry.status == ProgressStatus::Healthy
                && entry.last_transition_time.is_some_and(|time| time.as_second() >= began)
        };
        for member in members {
            let (name, change) = (&member.name, member.mark.as_ref().map(|mark| mark.change));
            member.ready_at = match &self.ready {
                Some(ready) => {
                    ready.get(name).filter(|it| Some(it.0) == change).map(|it| it.1.min(now))
                }
                None => (listed.binary_search_by(|entry| entry.application.cmp(name)))
                    .is_ok_and(|index| tells_of_readiness(&listed[index]))
                    .then_some(now),
            };
            member.known_since = since;
            member.is_confirmed = self.suspects.get(name).is_some_and(|it| Some(*it) <= answered);
            if let Some((_, why)) = self.refused.as_ref().filter(|(refused, _)| refused == name) {
                member.obstacle = Some(why.clone());
            }
        }
    }

    /// Notes who is Ready. It stays so until a pass sees otherwise, however much later that is.
    pub(super) fn note_readiness(&mut self, members: &[Member], orders: &[Order]) {
        let entry = |(member, order): (&Member, &Order)| {
            let Mark { change, .. } = member.mark.as_ref()?;
            let at = if order.is_ready { Timestamp::MAX } else { member.ready_at? };
            Some((member.name.clone(), (*change, at)))
        };
        self.ready = Some(members.iter().zip(orders).filter_map(entry).collect());
    }

    /// Whether any of them is new.
    pub(super) fn note_suspects(&mut self, names: Vec<String>, now: Instant) -> bool {
        let is_news = names.iter().any(|name| !self.suspects.contains_key(name));
        let since = |name: String| (name.clone(), self.suspects.get(&name).copied().unwrap_or(now));
        self.suspects = names.into_iter().map(since).collect();
        is_news
    }
}
