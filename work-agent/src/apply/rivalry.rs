//! Noticing that someone keeps undoing our repairs, and slowing down.

use std::time::Duration;

use tokio::time::Instant;

/// A person or a script may well edit an object this often.
const PROMPT_REPAIRS: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// A repair that holds for this long ends the streak.
const CALM: Duration = Duration::from_mins(1);
/// A repair must hold for this long to be reported, or the status would flap with the object.
const PROOF: Duration = Duration::from_secs(2);

/// How long to leave an object alone, and who or what is to blame.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Delay {
    pub(super) cause: String,
    pub(super) length: Duration,
}

/// The recent repairs of one object.
#[derive(Default)]
pub(super) struct Rivalry {
    streak: u32,
    last_repair: Option<Instant>,
    /// When the drift that awaits repair was first seen.
    undone_at: Option<Instant>,
    rival: Option<Box<str>>,
}

impl Rivalry {
    /// For an object that `rival` has changed: how long its repair must wait, if at all.
    pub(super) fn backoff(&self, rival: Option<&str>, now: Instant) -> Option<Delay> {
        let last_repair = self.last_repair.filter(|_| !self.has_calmed(now))?;
        let doublings = self.streak.checked_sub(PROMPT_REPAIRS)?.min(16);
        let pause = (FIRST_PAUSE * 2_u32.pow(doublings)).min(LONGEST_PAUSE);
        delay(rival.or(self.rival.as_deref()), last_repair + pause, now)
    }

    pub(super) fn drifted(&mut self, rival: Option<Box<str>>, now: Instant) {
        if self.has_calmed(now) {
            *self = Self::default();
        }
        self.undone_at.get_or_insert(now);
        self.rival = rival.or(self.rival.take());
    }

    pub(super) fn repaired(&mut self, now: Instant) {
        self.streak = self.streak.saturating_add(1);
        (self.last_repair, self.undone_at) = (Some(now), None);
    }

    /// For an object that is right just now: the rival, while it may yet undo the last repair.
    pub(super) fn unproven(&self, now: Instant) -> Option<Delay> {
        let last_repair = self.last_repair.filter(|_| self.streak > PROMPT_REPAIRS)?;
        delay(self.rival.as_deref(), last_repair + PROOF, now)
    }

    fn has_calmed(&self, now: Instant) -> bool {
        self.last_repair.is_some_and(|repair| self.undone_at.unwrap_or(now) > repair + CALM)
    }
}

fn delay(rival: Option<&str>, end: Instant, now: Instant) -> Option<Delay> {
    let cause = || match rival {
        Some(manager) => format!("the field manager {manager:?}"),
        None => "someone who deletes the object or its fields".into(),
    };
    (now < end).then(|| Delay { cause: cause(), length: end - now })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pauses before each of `rounds` repairs, when each is undone after `holds`.
    fn pauses(rounds: usize, holds: Duration) -> Vec<Duration> {
        let (mut rivalry, mut now) = (Rivalry::default(), Instant::now());
        let round = |_| {
            now += holds;
            let pause =
                rivalry.backoff(Some("hpa"), now).map_or(Duration::ZERO, |delay| delay.length);
            rivalry.drifted(Some("hpa".into()), now);
            now += pause;
            assert_eq!(rivalry.backoff(Some("hpa"), now), None, "one pause is enough");
            rivalry.repaired(now);
            pause
        };
        (0..rounds).map(round).collect()
    }

    #[test]
    fn a_fight_slows_down_and_stays_slow() {
        let pauses = pauses(40, Duration::ZERO);
        assert_eq!(pauses[9..13], [0, 250, 500, 1000].map(Duration::from_millis));
        assert_eq!(pauses[30..], [LONGEST_PAUSE; 10]);
    }

    #[test]
    fn occasional_edits_are_always_repaired_at_once() {
        assert_eq!(pauses(40, CALM * 2), [Duration::ZERO; 40]);
    }
}
