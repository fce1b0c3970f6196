//! Argo CD's three conditions on a set.

use jiff::Timestamp;
use serde_json::{Value, json};
use towline_schema::argo::{
    ApplicationSet, HEALTHY, PROGRESSING,
    set::{Condition, ERROR_OCCURRED, PARAMETERS_GENERATED, RESOURCES_UP_TO_DATE, reason},
};
use towline_schema::{condition, rollout};

use crate::Problem;

const ALL_DONE: &str = "All applications have been generated successfully";

/// How a pass left a set.
pub(crate) enum State {
    UpToDate,
    /// Nothing is wrong, and something is still to come.
    Waiting(String),
    /// A generator has not got its input yet.
    Reading(String),
    /// It was generated, and not all of that was carried out.
    Incomplete(Problem),
    NotGenerated(Problem),
}

impl State {
    /// The set's `status.health`, which is about generating alone.
    pub(crate) fn health(&self) -> Value {
        let (status, message) = match self {
            Self::UpToDate => (HEALTHY, ALL_DONE),
            Self::Waiting(why) | Self::Reading(why) => (PROGRESSING, why.as_str()),
            Self::Incomplete(problem) | Self::NotGenerated(problem) => {
                ("Degraded", problem.message.as_str())
            }
        };
        json!({"status": status, "message": message})
    }
}

/// The set's conditions, unless it has them already.
pub(crate) fn changes(
    set: &ApplicationSet,
    state: &State,
    now: Timestamp,
) -> Option<Vec<Condition>> {
    const GENERATED: &str = "Successfully generated parameters for all Applications";
    let generated = (true, reason::PARAMETERS_GENERATED, GENERATED);
    let failed = |problem| {
        let Problem { reason, message, .. }: &Problem = problem;
        ((true, *reason, message.as_str()), (false, reason::ERROR_OCCURRED, message.as_str()))
    };
    let (parameters, (error, resources)) = match state {
        State::UpToDate => (
            generated,
            ((false, reason::UP_TO_DATE, ALL_DONE), (true, reason::UP_TO_DATE, ALL_DONE)),
        ),
        State::Waiting(why) => {
            let waiting = (false, reason::MODIFIED, why.as_str());
            (generated, (waiting, waiting))
        }
        State::Reading(why) => {
            let waiting = (false, reason::MODIFIED, why.as_str());
            (waiting, (waiting, waiting))
        }
        State::Incomplete(problem) => (generated, failed(problem)),
        State::NotGenerated(problem) => (failed(problem).1, failed(problem)),
    };
    let all = [
        (ERROR_OCCURRED, error),
        (PARAMETERS_GENERATED, parameters),
        (RESOURCES_UP_TO_DATE, resources),
    ];
    let mut conditions = set.status.conditions.clone();
    let is_of_rollouts = |type_: &str| rollout::condition::TYPES.contains(&type_);
    conditions.retain(|old| is_of_rollouts(&old.type_) || all.iter().any(|it| old.type_ == it.0));
    for (type_, (holds, reason, message)) in all {
        condition::set(&mut conditions, Condition::new(type_, holds, reason, message.into(), now));
    }
    (set.status.conditions != conditions || set.is_status_stale()).then_some(conditions)
}
