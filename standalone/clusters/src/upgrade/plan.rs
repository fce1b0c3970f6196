//! What one pod of an agent does next about an upgrade, and what it tells the hub.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    deployment::{Pace, Setting, Trial},
    order::{Order, Report, State},
    successor::Fault,
};

pub(super) struct Seen<'a> {
    pub(super) now: Timestamp,
    pub(super) setting: &'a Setting,
    pub(super) own_image: &'a str,
    pub(super) role: Role,
    /// The order on the hub, if no pod has done more than claim it.
    pub(super) order: Option<&'a Order>,
    /// Whether the hub has recorded that claim.
    pub(super) is_claimed: bool,
    /// Why no trial may begin.
    pub(super) obstacle: Option<String>,
    /// Whether this pod is Ready, and has just read from the hub and written to it.
    pub(super) is_proven: bool,
    /// What an old pod finds wrong with the new one.
    pub(super) fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Standby,
    /// It has led for so long.
    Leader(Duration),
    /// It has left the election to the new pod, and only watches.
    Retired,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Wait,
    /// Answers the order without a trial.
    Answer(State, String),
    /// Tells the hub that a trial will begin, so that the order is not withdrawn as unanswered.
    Claim,
    Write(Box<Setting>),
    Retire,
    /// No other pod will take over, so this one must run for election again.
    Return,
}

pub(super) fn plan(seen: &Seen) -> Step {
    match next_step(seen) {
        // A rollback comes first, so that it does not depend on a restart.
        Step::Wait
            if seen.role == Role::Retired && !seen.setting.has_successor_of(seen.own_image) =>
        {
            Step::Return
        }
        step => step,
    }
}

fn next_step(seen: &Seen) -> Step {
    let Seen { setting, role, .. } = *seen;
    if let Some(trial) = setting.open_trial() {
        return advance(seen, trial);
    }
    if setting.pace == Pace::HELD {
        // `kubectl rollout undo` replaces the annotations, and so loses a trial.
        return Step::Write(Box::new(Setting { pace: Pace::default(), ..setting.clone() }));
    }
    match (seen.order, role) {
        (Some(order), Role::Leader(_)) if setting.trial_of(order).is_none() => begin(seen, order),
        _ => Step::Wait,
    }
}

fn begin(seen: &Seen, order: &Order) -> Step {
    let Seen { setting, own_image, now, .. } = *seen;
    let refusal = if setting.image != own_image {
        format!("its Deployment is still rolling {} out; finish or undo that", setting.image)
    } else if own_image == order.image.as_str() {
        return Step::Answer(State::Unchanged, String::new());
    } else if let Some(obstacle) = &seen.obstacle {
        obstacle.clone()
    } else if now > order.expires {
        format!("the order expired at {:.0}, by the agent's clock; give it again", order.expires)
    } else if !seen.is_claimed {
        return Step::Claim;
    } else {
        let trial = Trial {
            order: order.clone(),
            from: own_image.into(),
            state: State::Starting,
            message: String::new(),
            deadline: now + order.timeout(),
            pace: setting.pace,
        };
        return write(order.image.as_str(), trial);
    };
    Step::Answer(State::Refused, refusal)
}

fn advance(seen: &Seen, trial: &Trial) -> Step {
    let (order, wanted) = (&trial.order, trial.order.image.as_str());
    let end =
        |image, state, message: String| write(image, Trial { state, message, ..trial.clone() });
    if seen.setting.image != wanted {
        return end(seen.setting.image.as_str(), State::Replaced, REPLACED.into());
    }
    let failure = match (seen.fault, trial.state) {
        (Some(Fault::Failing(reason)), _) => Some(format!("the new pod was in {reason}")),
        (Some(Fault::Absent), State::Soaking) => {
            Some("the new pod was removed, or ceased to be Ready, during the soak".into())
        }
        (Some(Fault::NotLeading), State::Soaking) => {
            Some("the new pod let the lease run out during the soak".into())
        }
        _ => None,
    };
    if let Some(message) = failure {
        return end(trial.from.as_str(), State::RolledBack, message);
    }
    if seen.now > trial.deadline {
        let message = match trial.state {
            State::Starting => format!(
                "the new pod did not reach the hub within {:?}; check the image, the agent's \
                 flags and its credential",
                order.timeout()
            ),
            _ => "the new pod reached the hub, but did not keep leading through the soak".into(),
        };
        return end(trial.from.as_str(), State::RolledBack, message);
    }
    let is_new = seen.own_image == wanted;
    match (trial.state, seen.role) {
        (State::Starting, Role::Leader(_) | Role::Standby) if is_new && seen.is_proven => {
            let deadline = seen.now + order.timeout() + order.soak();
            write(wanted, Trial { state: State::Soaking, deadline, ..trial.clone() })
        }
        (State::Soaking, Role::Leader(time))
            if is_new && seen.is_proven && time >= order.soak() =>
        {
            end(wanted, State::Upgraded, String::new())
        }
        (State::Soaking, Role::Leader(_) | Role::Standby) if !is_new => Step::Retire,
        _ => Step::Wait,
    }
}

fn write(image: &str, trial: Trial) -> Step {
    let pace = if trial.state.is_under_way() { Pace::HELD } else { trial.pace };
    Step::Write(Box::new(Setting { image: image.into(), pace, trial: Some(trial) }))
}

const REPLACED: &str = "someone has changed the agent's Deployment on the cluster";

/// What the hub should know of `order`, given what it has been `told`. `leading` is this pod's
/// image, if it leads.
pub(super) fn report(
    setting: &Setting,
    order: &Order,
    told: Option<Report>,
    leading: Option<&str>,
) -> Option<Report> {
    let (trial, wanted) = (setting.trial_of(order), order.image.as_str());
    // Only the leader knows what runs, so another pod would undo its reports.
    let is_left_to_leader = |told: &Report| leading.is_none() && !told.state.is_under_way();
    let known = match (trial, told) {
        (None, Some(told)) if told.is_claim => return Some(told),
        (_, Some(told)) if setting.open_trial().is_none() && is_left_to_leader(&told) => {
            return Some(told);
        }
        (Some(trial), _) => {
            let running = if trial.state == State::Upgraded { wanted } else { &trial.from };
            Report { running: Some(running.into()), ..Report::new(trial.state, &trial.message) }
        }
        (None, told) => told?,
    };
    let running = setting.open_trial().map(|trial| trial.from.as_str()).or(leading);
    let is_elsewhere = setting.image != wanted || running.is_some_and(|image| image != wanted);
    let is_outdated =
        (known.state.is_done() && is_elsewhere) || (known.state.is_under_way() && trial.is_none());
    let running = running.map(Into::into).or_else(|| known.running.clone());
    let known = if is_outdated { Report::new(State::Replaced, REPLACED) } else { known };
    Some(Report { running, ..known })
}

impl Setting {
    pub(super) fn open_trial(&self) -> Option<&Trial> {
        self.trial.as_ref().filter(|trial| trial.state.is_under_way())
    }

    /// Whether a pod with another image has reached the hub, and is still the one that is wanted.
    fn has_successor_of(&self, image: &str) -> bool {
        let is_proven = |trial: &Trial| {
            matches!(trial.state, State::Soaking | State::Upgraded)
                && trial.order.image.as_str() == self.image
        };
        self.image != image && self.trial.as_ref().is_some_and(is_proven)
    }

    fn trial_of(&self, order: &Order) -> Option<&Trial> {
        self.trial.as_ref().filter(|trial| trial.order == *order)
    }
}

#[cfg(test)]
mod tests;
