//! What to do about an AppliedManifestWork, or "record", whose work is missing. Nothing here reads
//! a clock or a server.

use std::time::Duration;

use towline_schema::work::ResourceIdentifier;

/// More works than this missing at once look like an accident on the hub.
const MOST_MISSING: usize = 10;
/// A hub that has just come back may still be filling up.
const RECONNECTION_GRACE: Duration = Duration::from_mins(1);

#[derive(Clone, Debug)]
pub(super) struct Observed {
    /// `None` if eviction is turned off.
    pub(super) grace: Option<Duration>,
    pub(super) has_brake: bool,
    /// `None` while the hub is away.
    pub(super) connected_for: Option<Duration>,
    /// `None` until the record has been stamped.
    pub(super) missing_for: Option<Duration>,
    pub(super) is_held: bool,
    pub(super) is_approved: bool,
    pub(super) census: Census,
    pub(super) loss: Loss,
}

/// How many of the agent's records have no work, and how many it has in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Census {
    pub(super) missing: usize,
    pub(super) total: usize,
}

/// What evicting a record would delete.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Loss {
    /// Nothing, because other works have taken over all its objects.
    Superseded,
    /// Nothing, because its objects are orphaned, frozen or gone.
    Nothing,
    Objects,
    /// This Application, which Argo CD would then take apart.
    Workload(ResourceIdentifier),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Takes the stamp and the hold off the record.
    Cancel,
    /// Until this time has passed, or else until something changes.
    Wait(Option<Duration>),
    Stamp,
    Hold(Doubt),
    Evict,
}

/// Why an eviction waits for a person.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Doubt {
    TooMany(Census),
    Cascades(ResourceIdentifier),
}

pub(super) fn plan(seen: &Observed) -> Step {
    let Some(grace) = seen.grace else { return Step::Cancel };
    let Some(connected_for) = seen.connected_for else { return Step::Wait(None) };
    // A superseded record goes at once, because as a second owner it would block deletions.
    if seen.is_approved || seen.loss == Loss::Superseded {
        return Step::Evict;
    }
    let Some(missing_for) = seen.missing_for else { return Step::Stamp };

    let has_brake = seen.has_brake && seen.loss != Loss::Nothing;
    // A hold does not lapse, or approving a few would let the rest go.
    if has_brake && seen.is_held {
        return Step::Wait(None);
    }
    let Census { missing, total } = seen.census;
    if has_brake && (missing > MOST_MISSING || missing * 2 > total) {
        return Step::Hold(Doubt::TooMany(seen.census));
    }
    let to_fill_up = grace.min(RECONNECTION_GRACE).saturating_sub(connected_for);
    match (grace.saturating_sub(missing_for).max(to_fill_up), &seen.loss) {
        (Duration::ZERO, Loss::Workload(id)) if has_brake => {
            Step::Hold(Doubt::Cascades(id.clone()))
        }
        (Duration::ZERO, _) => Step::Evict,
        (rest, _) => Step::Wait(Some(rest)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[expect(clippy::unnecessary_wraps, reason = "every field that it fills is optional")]
    fn seconds(count: u64) -> Option<Duration> {
        Some(Duration::from_secs(count))
    }

    fn census(missing: usize, total: usize) -> Census {
        Census { missing, total }
    }

    #[test]
    fn an_eviction_waits_out_its_grace_and_is_held_when_in_doubt() {
        let due = || Observed {
            grace: seconds(3600),
            has_brake: true,
            connected_for: seconds(4000),
            missing_for: seconds(4000),
            is_held: false,
            is_approved: false,
            census: census(1, 2),
            loss: Loss::Objects,
        };
        let too_many = |missing, total| Step::Hold(Doubt::TooMany(census(missing, total)));
        let (workload, id) = (|| Loss::Workload(ResourceIdentifier::default()), Default::default);
        let cases = [
            (due(), Step::Evict),
            (Observed { grace: None, ..due() }, Step::Cancel),
            (Observed { connected_for: None, is_approved: true, ..due() }, Step::Wait(None)),
            (Observed { missing_for: None, ..due() }, Step::Stamp),
            (Observed { missing_for: seconds(600), ..due() }, Step::Wait(seconds(3000))),
            (Observed { connected_for: seconds(10), ..due() }, Step::Wait(seconds(50))),
            (
                Observed { connected_for: seconds(2), grace: seconds(5), ..due() },
                Step::Wait(seconds(3)),
            ),
            (Observed { census: census(1, 1), ..due() }, too_many(1, 1)),
            (Observed { census: census(10, 20), ..due() }, Step::Evict),
            (Observed { census: census(10, 19), ..due() }, too_many(10, 19)),
            (Observed { census: census(11, 500), ..due() }, too_many(11, 500)),
            (Observed { census: census(11, 11), loss: Loss::Nothing, ..due() }, Step::Evict),
            (Observed { loss: workload(), ..due() }, Step::Hold(Doubt::Cascades(id()))),
            (Observed { loss: workload(), has_brake: false, ..due() }, Step::Evict),
            (Observed { is_held: true, ..due() }, Step::Wait(None)),
            (Observed { is_held: true, is_approved: true, ..due() }, Step::Evict),
            (Observed { is_held: true, loss: Loss::Superseded, ..due() }, Step::Evict),
            (Observed { missing_for: None, loss: Loss::Superseded, ..due() }, Step::Evict),
        ];
        for (seen, expected) in cases {
            assert_eq!(plan(&seen), expected, "{seen:?}");
        }
    }
}
