//! Since when each Application has been failing, however often its failure has changed.

use std::collections::HashMap;

use jiff::Timestamp;
use towline_schema::{
    argo::{PROGRESSING, UNKNOWN},
    meta::ObjectKey,
};

use super::{Change, Event};
use crate::{Standing, Verdict};

/// The time of the first failure of each Application that has not recovered since.
#[derive(Default)]
pub(super) struct Onsets(HashMap<ObjectKey, Timestamp>);

impl Onsets {
    pub(super) fn get(&self, application: &ObjectKey) -> Option<Timestamp> {
        self.0.get(application).copied()
    }

    pub(super) fn applications(&self) -> Vec<ObjectKey> {
        self.0.keys().cloned().collect()
    }

    pub(super) fn note(&mut self, old: Option<&Standing>, new: Option<&Standing>, now: Timestamp) {
        match (old, new) {
            (_, Some(new)) if new.verdict() == Verdict::Failing => {
                // A time that has not moved is that of the state before the failure.
                let since = new.since.filter(|_| old.is_none_or(|old| old.since != new.since));
                self.0.entry(new.key()).or_insert(since.unwrap_or(now));
            }
            (_, Some(new)) if is_undecided(&new.health) => {}
            (Some(old), _) => drop(self.0.remove(&old.key())),
            (None, _) => {}
        }
    }

    /// Takes in what an earlier process has recorded of an Application that is failing now.
    pub(super) fn recall(&mut self, application: &ObjectKey, events: &[Event]) {
        let Some(onset) = self.0.get_mut(application) else { return };
        // A set may have the same name.
        let is_own =
            |event: &&Event| event.delivery.as_ref().is_some_and(|it| it.name == application.name);
        for event in events.iter().rev().filter(is_own) {
            match &event.change {
                Change::Status { verdict: Verdict::Failing, .. } => *onset = event.at.min(*onset),
                Change::Status { health, .. } if !is_undecided(health) => break,
                Change::Gone => break,
                _ => {}
            }
        }
    }
}

/// An attempt at a fix passes through these, and so does a silence. Neither is a recovery.
fn is_undecided(health: &str) -> bool {
    [UNKNOWN, PROGRESSING].contains(&health)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{history::event::Sighting, testing::reported};

    #[test]
    fn a_failure_dates_from_the_first_since_the_last_recovery() {
        let cases: [(&[&str], i64); 5] = [
            (&["Healthy", "Degraded", "Degraded"], 1),
            (&["Degraded", "Progressing", "Unknown", "Degraded"], 0),
            (&["Progressing", "Degraded"], 1),
            (&["Degraded", "Healthy", "Degraded", "Degraded"], 2),
            (&["Degraded", "Suspended", "Degraded"], 2),
        ];
        for (course, expected) in cases {
            let (mut running, mut restarted) = (Onsets::default(), Onsets::default());
            let (mut last, mut events) = (None, Vec::new());
            for (second, health) in (0..).zip(course) {
                let now = Timestamp::from_second(second).unwrap();
                let new =
                    Standing { since: Some(now), ..reported("web", "east", "Synced", health) };
                running.note(last.as_ref(), Some(&new), now);
                events.push(Sighting::of_standing(&new, now).event);
                last = Some(new);
            }
            let key = ObjectKey::new("team", "web");
            restarted.note(None, last.as_ref(), Timestamp::MAX);
            restarted.recall(&key, &events);
            let found = [&running, &restarted].map(|it| it.get(&key).map(Timestamp::as_second));
            assert_eq!(found, [Some(expected); 2], "{course:?}");

            running.note(last.as_ref(), None, Timestamp::MAX);
            assert_eq!(running.get(&key), None);
        }
    }
}
