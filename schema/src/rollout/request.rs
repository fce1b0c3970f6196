//! What a person can ask of a rollout. The hub and the commands judge it by the same rules.

use std::{fmt, str::FromStr};

use jiff::Timestamp;

use super::{Phase, Record, annotation};
use crate::meta::Meta;

/// Each names the change that it was meant for, and does nothing to a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Request {
    /// `approve CHANGE step STEP` lets a step open.
    Approve {
        /// The number of the change.
        change: u64,
        /// The step, from 1.
        step: usize,
    },
    /// `retry CHANGE` rolls a failed change out again, from the first step.
    Retry {
        /// The number of the change.
        change: u64,
    },
    /// `undo CHANGE`, or `undo CHANGE to EARLIER`, rolls a change back.
    Undo {
        /// The number of the change.
        change: u64,
        /// Which to return to, if not the last good one.
        to: Option<u64>,
    },
}

/// Why a request does nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

impl Request {
    /// The one that waits on a set, if any does.
    pub fn of(set: &impl Meta) -> Option<Result<Self, Refusal>> {
        set.annotation(annotation::REQUEST).map(str::parse)
    }
}

impl Record {
    /// Carries a request out, or else leaves the record as it is.
    pub fn grant(&mut self, request: Request, now: Timestamp) -> Result<(), Refusal> {
        let (Request::Approve { change, .. }
        | Request::Retry { change }
        | Request::Undo { change, .. }) = request;
        let (number, phase) = (self.current.change.number, self.current.phase);
        let refuse = |why: String| Err(Refusal(why));
        match request {
            _ if change != number => {
                return refuse(format!("the current change is {number}, and not {change}"));
            }
            Request::Approve { step, .. } if phase == Phase::Progressing => {
                if !(self.current.step..=self.steps).contains(&step) {
                    return refuse(format!("change {number} has no step {step} ahead of it"));
                }
                self.current.approved.insert(step);
            }
            Request::Retry { .. } if phase.has_failed() => {
                self.begin(self.current.change.clone(), now);
            }
            Request::Undo { to, .. } if to.is_some() || !phase.is_backward() => {
                let is_meant = |earlier: &&super::Change| to.is_none_or(|to| to == earlier.number);
                let Some(earlier) = self.completed().find(is_meant).cloned() else {
                    return refuse(match to {
                        Some(to) => format!("change {to} is not among the earlier, completed ones"),
                        None => "no earlier change has completed; commit a fix instead".into(),
                    });
                };
                (self.good, self.current.undone) = (Some(earlier), true);
                self.current.unrecovered.clear();
                self.roll_back();
            }
            _ => return refuse(format!("change {number} {}", phase.predicate())),
        }
        Ok(())
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Approve { change, step } => write!(f, "approve {change} step {step}"),
            Self::Retry { change } => write!(f, "retry {change}"),
            Self::Undo { change, to: None } => write!(f, "undo {change}"),
            Self::Undo { change, to: Some(to) } => write!(f, "undo {change} to {to}"),
        }
    }
}

impl FromStr for Request {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let read = || {
            let words: Vec<_> = text.split_whitespace().collect();
            let change = words.get(1)?.parse().ok()?;
            Some(match words[..] {
                ["approve", _, "step", step] => Self::Approve { change, step: step.parse().ok()? },
                ["retry", _] => Self::Retry { change },
                ["undo", _] => Self::Undo { change, to: None },
                ["undo", _, "to", to] => Self::Undo { change, to: Some(to.parse().ok()?) },
                _ => return None,
            })
        };
        let forms = "write `approve 7 step 3`, `retry 7`, `undo 7` or `undo 7 to 5`";
        read().ok_or_else(|| Refusal(format!("it is not a request; {forms}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rollout::Change;

    /// Changes 1 and 2 have completed, and change 3 is at the second of three steps.
    fn record(phase: Phase) -> Record {
        let mut record = Record { steps: 3, ..Record::default() };
        for phase in [Phase::Completed, Phase::Completed, phase] {
            record.begin(Change::default(), Timestamp::UNIX_EPOCH);
            (record.current.phase, record.current.step) = (phase, 2);
        }
        record
    }

    #[test]
    fn a_request_counts_only_for_its_change_and_in_its_phase() {
        use Phase::*;
        let cases = [
            ("approve 3 step 3", Progressing, Some((3, Progressing, 2))),
            ("approve 3 step 1", Progressing, None),
            ("approve 3 step 4", Progressing, None),
            ("approve 2 step 3", Progressing, None),
            ("approve 3 step 3", Halted, None),
            ("retry 3", RolledBack, Some((4, Progressing, 2))),
            ("retry 3", Completed, None),
            ("undo 3", Completed, Some((3, RollingBack, 2))),
            ("undo 3", RolledBack, None),
            ("undo 3 to 1", RolledBack, Some((3, RollingBack, 1))),
            ("undo 3 to 3", Completed, None),
        ];
        for (text, phase, expected) in cases {
            let (request, mut after) = (text.parse::<Request>().unwrap(), record(phase));
            assert_eq!(request.to_string(), text);
            let granted = after.grant(request, Timestamp::UNIX_EPOCH).is_ok();
            assert_eq!(granted, after != record(phase), "{text}");
            let seen =
                (after.current.change.number, after.current.phase, after.good.unwrap().number);
            assert_eq!(granted.then_some(seen), expected, "{text} {phase:?}");
        }
        for text in ["", "undo", "undo -1", "approve 1 3", "retry 1 2"] {
            assert!(text.parse::<Request>().is_err(), "{text}");
        }
    }
}
