//! The time that counts toward deadlines and soaks.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// A clock that stands still while a rollout is held up, and so falls behind the real time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Clock {
    behind: SignedDuration,
    #[serde(skip_serializing_if = "Option::is_none")]
    stopped_at: Option<Timestamp>,
    /// On this clock, when it last began to run again.
    #[serde(skip_serializing_if = "Option::is_none")]
    resumed: Option<Timestamp>,
}

impl Clock {
    /// What it shows when the real time is `now`.
    pub fn read(self, now: Timestamp) -> Timestamp {
        let real = self.stopped_at.unwrap_or(now);
        real.checked_sub(self.behind).unwrap_or(real)
    }

    /// The real time at which it will show `time`, if it keeps running.
    pub fn real(self, time: Timestamp) -> Timestamp {
        time.checked_add(self.behind).unwrap_or(time)
    }

    /// What it showed when it last began to run again.
    pub fn resumed(self) -> Option<Timestamp> {
        self.resumed
    }

    /// Stops it, unless it stands already.
    pub fn stop(&mut self, now: Timestamp) {
        self.stopped_at.get_or_insert(now);
    }

    /// Lets it run on from what it shows.
    pub fn run(&mut self, now: Timestamp) {
        if let Some(stopped_at) = self.stopped_at.take() {
            self.behind = self.behind.saturating_add(now.duration_since(stopped_at));
            self.resumed = Some(self.read(now));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_does_not_pass_while_it_stands() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut clock = Clock::default();
        clock.stop(at(10));
        clock.stop(at(20));
        assert_eq!(clock.read(at(30)), at(10));
        clock.run(at(40));
        clock.run(at(41));
        assert_eq!((clock.read(at(45)), clock.resumed()), (at(15), Some(at(10))));
        assert_eq!(clock.real(at(20)), at(50));
    }
}
