//! Telling the hub of held evictions, and taking a person's word on them from there.

use towline_runtime::Error;
use towline_schema::{
    applied::annotation::{EVICTION_APPROVED, EVICTION_HELD},
    details::clip,
    meta::Meta,
    question::{Decision, Fate, HeldEviction},
};

use super::{AFTER_DOUBT, BEFORE_DOUBT, held_objects};
use crate::spoke::records::{Record, Records};

impl Records {
    pub(crate) fn held_evictions(&self) -> Vec<HeldEviction> {
        let told = |record: Record| HeldEviction {
            work: record.spec.manifest_work_name.clone(),
            uid: record.uid_str().into(),
            message: doubt(record.annotation(EVICTION_HELD).unwrap_or_default()),
            missing_since: record
                .status
                .as_ref()
                .and_then(|it| Some(it.eviction_start_time.as_ref()?.0)),
            objects: Vec::from_iter(held_objects(&record)),
        };
        let mut held: Vec<_> = self.held().map(told).collect();
        held.sort_unstable_by(|a, b| a.work.cmp(&b.work));
        held
    }

    /// Returns the UIDs of the records that were still held. Each write holds only for the version
    /// that was seen to be held, so a work that has just come back loses nothing.
    pub(crate) async fn decide(&self, decision: &Decision) -> Result<Vec<String>, Error> {
        let mut decided = Vec::new();
        for record in self.held().filter(|it| decision.uids.iter().any(|uid| uid == it.uid_str())) {
            decided.push(record.uid_str().into());
            match decision.fate {
                Fate::Delete => {
                    self.annotate(&record, EVICTION_APPROVED, Some("true")).await?;
                }
                Fate::Keep => self.forget(record).await?,
            }
        }
        Ok(decided)
    }

    fn held(&self) -> impl Iterator<Item = Record> {
        self.cache.all().into_iter().filter(|record| {
            self.is_ours(record)
                && !record.is_deleting()
                && record.annotation(EVICTION_HELD).is_some()
        })
    }
}

/// The reason for a hold, without the ways out.
fn doubt(message: &str) -> String {
    let start = message.split(AFTER_DOUBT).next().unwrap_or(message);
    clip(start.trim_start_matches(BEFORE_DOUBT))
}
