//! How a rollout is told, in conditions, commands, pages and notifications alike.

use std::fmt;

use super::{Change, Failure, Members, Names, Phase, Record, Rollout, Wait};
use crate::{meta::ObjectKey, replica_set, text::short_revision};

impl Phase {
    /// Whether its change has been halted, or is being rolled back, or has been.
    pub fn has_failed(self) -> bool {
        self == Self::Halted || self.is_backward()
    }

    /// Whether its change is being rolled back, or has been.
    pub fn is_backward(self) -> bool {
        matches!(self, Self::RollingBack | Self::RolledBack)
    }

    /// Whether there is more for the hub to do.
    pub fn is_under_way(self) -> bool {
        matches!(self, Self::Progressing | Self::RollingBack)
    }

    /// Its name, as in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Progressing => "Progressing",
            Self::Completed => "Completed",
            Self::Halted => "Halted",
            Self::RollingBack => "RollingBack",
            Self::RolledBack => "RolledBack",
            Self::Replaced => "Replaced",
        }
    }

    pub(super) fn predicate(self) -> &'static str {
        match self {
            Self::Progressing => "is rolling out",
            Self::Completed => "has completed",
            Self::Halted => "has halted",
            Self::RollingBack => "is being rolled back",
            Self::RolledBack => "was rolled back",
            Self::Replaced => "was replaced",
        }
    }
}

impl Change {
    /// Its revisions, as short as Git prints them.
    pub fn short_revisions(&self) -> String {
        let short: Vec<_> = self.revisions.iter().map(|it| short_revision(it)).collect();
        short.join(", ")
    }
}

/// Such as `7 (1a2b3c4)`.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.short_revisions().as_str() {
            "" => write!(f, "{}", self.number),
            revisions => write!(f, "{} ({revisions})", self.number),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { application, cluster, step, reason } = self;
        let on = if cluster.is_empty() { "" } else { " on " };
        write!(f, "{application}{on}{cluster}, in step {step}: {}", reason.trim_end_matches('.'))
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.first.join(", "))?;
        match self.count.saturating_sub(self.first.len()) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

/// What follows "waits for".
impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Applications => f.write_str("its Applications to become Ready"),
            Self::Soak { until } => write!(f, "the soak to end at {until:.0}"),
            Self::Approval => f.write_str("approval"),
            Self::Answer => f.write_str("any of its Applications to answer"),
            Self::Held { application, reason } => {
                write!(f, "{application}: {}", reason.trim_end_matches('.'))
            }
            Self::Resume => f.write_str("a person to resume it"),
            Self::Switch => f.write_str("the pull model to be enabled"),
            Self::Error => f.write_str("the set's error to pass"),
        }
    }
}

impl Members {
    /// What one of them is called.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Applications => "Application",
            Self::Clusters => "cluster",
        }
    }

    /// How a command names the set that they belong to, as in `web -n shop`.
    pub fn argument(self, ObjectKey { namespace, name }: &ObjectKey) -> String {
        match self {
            Self::Applications => format!("{name} -n {namespace}"),
            Self::Clusters => format!("{}/{name} -n {namespace}", replica_set::SHORT_NAME),
        }
    }
}

impl Wait {
    fn told_of(&self, members: Members) -> String {
        match (self, members) {
            (Self::Applications, Members::Clusters) => "its clusters to become Ready".into(),
            (Self::Answer, Members::Clusters) => "a cluster that answers".into(),
            _ => self.to_string(),
        }
    }
}

impl Record {
    /// How the current rollout stands, in one sentence.
    pub fn headline(&self) -> String {
        let Self { current, good, waiting, steps, .. } = self;
        let (change, step) = (&current.change, current.step);
        let to = good.as_ref().filter(|_| current.phase.is_backward());
        let to = to.map(|good| format!(" to change {good}")).unwrap_or_default();
        let how = format!("Change {change} {}{to}", current.phase.predicate());
        match (current.phase, waiting.as_ref().map(|wait| wait.told_of(self.members))) {
            (phase, Some(wait)) if phase.is_under_way() => {
                format!("{how}: step {step} of {steps} waits for {wait}.")
            }
            (_, Some(wait)) => format!("{how}, and the set waits for {wait}."),
            (Phase::Halted, None) => format!("{how} at step {step} of {steps}."),
            (_, None) => format!("{how}."),
        }
    }

    /// What has become of one of its rollouts, and why.
    pub fn outcome_of(&self, rollout: &Rollout) -> String {
        let mut told = Self { current: rollout.clone(), steps: self.steps, ..Self::default() };
        if *rollout != self.current {
            // What was good or skipped in its time is no longer known.
            let failures = rollout.failures.iter().map(|failure| format!("Failed: {failure}."));
            return [vec![told.headline()], failures.collect()].concat().join(" ");
        }
        (told.good, told.skipped) = (self.good.clone(), self.skipped.clone());
        [vec![told.headline()], told.remarks()].concat().join(" ")
    }

    /// What else a person should know, in a sentence each.
    pub fn remarks(&self) -> Vec<String> {
        let Self { current, skipped, unselected, .. } = self;
        let failed = current.failures.iter().map(|failure| format!("Failed: {failure}."));
        let stuck = current.unrecovered.iter().map(|failure| format!("Not recovered: {failure}."));
        let queued = self.queued.clone().map(|revisions| Change::new(String::new(), revisions));
        let others = [
            current.undone.then(|| "A person asked for the rollback.".into()),
            (current.phase == Phase::Halted && self.good.is_none())
                .then(|| "There is no earlier change to roll back to.".into()),
            current.phase.is_backward().then(|| match self.members {
                Members::Applications => {
                    "A rollback runs hooks again, and restores no data.".into()
                }
                Members::Clusters => "A rollback restores no data.".into(),
            }),
            (skipped.count > 0).then(|| format!("Skipped until their clusters answer: {skipped}.")),
            (unselected.count > 0)
                .then(|| format!("Waiting, as no step selects them: {unselected}.")),
            queued.map(|next| format!("A newer change ({}) is queued.", next.short_revisions())),
        ];
        failed.chain(stuck).chain(others.into_iter().flatten()).collect()
    }

    /// The commands that move the rollout of `set` on, where that takes a person. A request names
    /// its change, as it may be pasted long after a newer one has come.
    pub fn commands(&self, set: &ObjectKey) -> Vec<String> {
        let (ObjectKey { namespace, name }, argument) = (set, self.members.argument(set));
        let rollout = |verb: &str| format!("towline rollout {verb} {argument}");
        let request = |verb| format!("{} --change {}", rollout(verb), self.current.change.number);
        let explain = |name: &str| match self.members {
            Members::Applications => format!("towline explain {name} -n {namespace}"),
            Members::Clusters => format!("towline status {argument}"),
        };
        match (&self.waiting, self.current.phase) {
            (Some(Wait::Approval), _) => vec![request("approve")],
            (Some(Wait::Resume), _) => vec![rollout("resume")],
            (Some(Wait::Switch), _) => vec!["towline pull-model enable --thaw".into()],
            (Some(Wait::Held { application, .. }), _) => vec![explain(application)],
            (Some(Wait::Error), _) => vec![explain(name)],
            (_, Phase::Halted) if self.good.is_some() => vec![request("undo"), request("retry")],
            (_, Phase::Halted | Phase::RolledBack) => vec![request("retry")],
            _ => Vec::new(),
        }
    }
}
