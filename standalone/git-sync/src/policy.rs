//! Deciding whether to sync.

#[cfg(test)]
mod tests;

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    application::SyncPolicy,
    entry::{Entry, Standing},
    fault::Fault,
    hold::{Hold, Prospect},
    json::{digest, list, text},
    removal::Removal,
    render::Target,
    status::{OperationState, Outcome, Pinned, TaskResult},
};

/// As in Argo CD, for an automated sync whose policy does not say.
const DEFAULT_RETRIES: u32 = 5;
/// Names the entry of an automated operation's `info` that tells what it set out to deploy.
const INTENT: &str = "Digest of manifests and policy";
const OVERTAKEN: &str = "the sources or the policy have changed since the sync began";

pub(crate) struct Seen<'a> {
    /// The Application's `operation`; null if it has none.
    pub(crate) requested: &'a Value,
    pub(crate) state: Option<&'a OperationState>,
    pub(crate) spec: &'a Value,
    pub(crate) policy: &'a SyncPolicy,
    /// `None` unless the sources were rendered and every object was judged.
    pub(crate) target: Option<&'a Target>,
    pub(crate) rivalry: Option<Fault>,
    pub(crate) hold: &'a Hold,
    pub(crate) pruning: Removal<'a>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Decision {
    Nothing,
    /// Starts this operation, in place of any that is running.
    Start(Value),
    /// Starts this operation to undo drift, unless that has been done too often.
    Heal(Value),
    Continue,
    Terminate,
}

pub(crate) fn decide(seen: &Seen) -> Decision {
    let Some(state) = seen.state.filter(|state| state.is_running()) else {
        return if seen.requested.is_null() {
            automate(seen)
        } else {
            Decision::Start(seen.requested.clone())
        };
    };
    // A request stays on the Application until the first pass of its sync has been recorded.
    let is_this_one = *seen.requested == state.operation
        && state.tasks().is_empty()
        && state.finished_at.is_none();
    if state.phase == Outcome::Terminating {
        Decision::Terminate
    } else if is_this_one || state.tasks().iter().any(TaskResult::is_running_hook) {
        Decision::Continue
    } else if !seen.requested.is_null() {
        Decision::Start(seen.requested.clone())
    } else {
        // A sync that waits for a broken rollout must not keep its fix out.
        let successor =
            seen.target.filter(|target| seen.may_automate() && seen.outdates(state, target));
        successor.map_or(Decision::Continue, |target| Decision::Start(seen.operation(target, &[])))
    }
}

fn automate(seen: &Seen) -> Decision {
    let (Some(target), Some(automated)) = (seen.target, seen.policy.automated()) else {
        return Decision::Nothing;
    };
    let work = seen.work(target);
    if work.is_empty() || !seen.may_automate() {
        return Decision::Nothing;
    }
    // A sync that a person asked for during a hold does not stand in for the approved one.
    let is_approved = matches!(seen.hold, Hold::Approved(_));
    let attempt = seen.attempt_at(target).filter(|attempt| attempt.is_automated() || !is_approved);
    match attempt.map(|attempt| attempt.phase) {
        None => Decision::Start(seen.operation(target, &[])),
        Some(Outcome::Succeeded) if automated.self_heal => {
            Decision::Heal(seen.operation(target, &work))
        }
        Some(_) => Decision::Nothing,
    }
}

/// What the policy would prune, if nothing held it.
pub(crate) fn prospect<'s>(seen: &'s Seen) -> Prospect<'s> {
    if !seen.policy.automated().is_some_and(|automated| automated.prune) {
        return Prospect::Nothing;
    }
    let Some(target) = seen.trusted_target() else { return Prospect::Unknown };
    let is_under_way = seen.state.is_some_and(|state| {
        state.is_running() && intent_of(state) == Some(&seen.intent_with(target, true))
    });
    if is_under_way { Prospect::UnderWay } else { Prospect::Due(&seen.pruning) }
}

/// Whether objects that have left Git may go to other Applications now, outside any sync.
pub(crate) fn ready_to_hand_over(seen: &Seen) -> bool {
    let Some(target) = seen.trusted_target() else { return false };
    // A sync of another revision may still want them.
    let mut running = seen.state.into_iter().filter(|state| state.is_running());
    seen.policy.automated().is_some()
        && running.all(|state| state.pinned() == Some(&Pinned::new(seen.spec, &target.revisions)))
}

/// Why something that the policy asks for is not being done.
pub(crate) fn objection(seen: &Seen) -> Option<String> {
    let target = seen.target?;
    let has_leftovers = seen.pruning.doomed().next().is_some();
    if let Some(document) = target.skipped.first().filter(|_| has_leftovers) {
        return Some(format!(
            "nothing is pruned, because {document} is not a Kubernetes object and may be \
             what is left of one; repair or remove it, or name its file in directory.exclude"
        ));
    }
    if let Some(source) = emptiness(seen.policy, target).filter(|_| has_leftovers) {
        return Some(format!(
            "nothing is pruned, because the source {source:?} is empty; \
             if that is intended, set spec.syncPolicy.automated.allowEmpty"
        ));
    }
    if let Some(retrying) = seen.state.filter(|it| it.is_running() && it.finished_at.is_some()) {
        return Some(retrying.message.clone());
    }
    seen.policy.automated()?;
    if let Some(Fault(rivalry)) = &seen.rivalry {
        return Some(format!("not synced: {rivalry}"));
    }
    let failed = seen
        .attempt_at(target)
        .filter(|it| matches!(it.phase, Outcome::Failed | Outcome::Error))?;
    (!seen.work(target).is_empty()).then(|| {
        format!(
            "the last sync failed; push a commit or run `towline sync` for another: {}",
            failed.message
        )
    })
}

/// Why a sync of `target` may not prune, even if it was asked to. `current` is what the sources
/// hold by now, if that is known.
pub(crate) fn reason_not_to_prune(
    policy: &SyncPolicy,
    operation: &Value,
    target: &Target,
    current: Option<&Target>,
) -> Option<&'static str> {
    let is_still_meant = policy.automated().is_some_and(|it| it.prune)
        && current.is_some_and(|it| it.digest == target.digest);
    let was_meant =
        operation["initiatedBy"]["automated"] == true && operation["sync"]["prune"] == true;
    doubt(policy, target).or((was_meant && !is_still_meant).then_some(OVERTAKEN))
}

/// Why an object's absence from `target` may be an accident.
fn doubt(policy: &SyncPolicy, target: &Target) -> Option<&'static str> {
    if target.skipped.is_empty() {
        emptiness(policy, target).map(|_| "a source is empty, and allowEmpty is not set")
    } else {
        Some("a document is not a Kubernetes object, and may be what is left of one")
    }
}

/// The source whose emptiness forbids pruning.
fn emptiness<'t>(policy: &SyncPolicy, target: &'t Target) -> Option<&'t str> {
    target.empty_source.as_deref().filter(|_| !policy.allows_empty())
}

impl Seen<'_> {
    fn may_automate(&self) -> bool {
        self.policy.automated().is_some() && self.rivalry.is_none()
    }

    /// The target, if an object's absence from it can be taken as intended.
    fn trusted_target(&self) -> Option<&Target> {
        self.target.filter(|target| doubt(self.policy, target).is_none())
    }

    fn prunes(&self, target: &Target) -> bool {
        self.policy.automated().is_some_and(|automated| automated.prune)
            && doubt(self.policy, target).is_none()
            && !matches!(self.hold, Hold::Held(_))
    }

    /// The objects that an automated sync would change.
    fn work(&self, target: &Target) -> Vec<&Entry> {
        let differing = self.pruning.entries.iter().filter(|it| it.standing == Standing::OutOfSync);
        let doomed = self.pruning.doomed().filter(|it| self.prunes(target) && !it.is_deleting());
        differing.chain(doomed).collect()
    }

    fn intent(&self, target: &Target) -> String {
        self.intent_with(target, self.prunes(target))
    }

    fn intent_with(&self, target: &Target, prunes: bool) -> String {
        format!("{}/{}", target.digest, self.policy_digest(prunes))
    }

    fn policy_digest(&self, prunes: bool) -> String {
        // Turning on `selfHeal` changes nothing that a sync does.
        let policy = &self.spec["syncPolicy"];
        let options = (&policy["syncOptions"], &policy["managedNamespaceMetadata"]);
        digest(json!([self.spec["destination"]["namespace"], options, prunes]))
    }

    /// The last sync, if it was of just this.
    fn attempt_at(&self, target: &Target) -> Option<&OperationState> {
        self.state.filter(|state| {
            let is_same_revision = self.has_revision_and_policy(state, target);
            if state.phase != Outcome::Succeeded {
                return is_same_revision;
            }
            // A commit that changes no manifest is a reason to try again, but not to repeat.
            (is_same_revision || intent_of(state).is_some_and(|it| it == self.intent(target)))
                && state.tasks().iter().all(|task| task.message != OVERTAKEN)
        })
    }

    /// The manifests are not compared: a chart may render differently each time.
    fn has_revision_and_policy(&self, state: &OperationState, target: &Target) -> bool {
        state.pinned() == Some(&Pinned::new(self.spec, &target.revisions))
            && intent_of(state)
                .is_none_or(|it| it.ends_with(&self.policy_digest(self.prunes(target))))
    }

    fn outdates(&self, running: &OperationState, target: &Target) -> bool {
        let request = &running.operation["sync"];
        let names_revision =
            !text(&request["revision"]).is_empty() || !list(&request["revisions"]).is_empty();
        !self.has_revision_and_policy(running, target)
            && intent_of(running).map_or(!names_revision, |it| it != self.intent(target))
    }

    /// A sync of `only` those objects, or of all if there are none.
    fn operation(&self, target: &Target, only: &[&Entry]) -> Value {
        let retry = self.spec["syncPolicy"].get("retry").filter(|retry| retry.is_object());
        let mut operation = json!({
            "initiatedBy": {"automated": true},
            "info": [{"name": INTENT, "value": self.intent(target)}],
            "retry": retry.cloned().unwrap_or_else(|| json!({"limit": DEFAULT_RETRIES})),
            "sync": {"prune": self.prunes(target)},
        });
        let (sync, pinned) = (&mut operation["sync"], Pinned::new(self.spec, &target.revisions));
        match pinned.revisions.as_slice() {
            [] => sync["revision"] = pinned.revision.into(),
            revisions => sync["revisions"] = revisions.into(),
        }
        if !only.is_empty() {
            sync["resources"] = only.iter().map(|entry| json!(entry.id)).collect();
        }
        operation
    }
}

fn intent_of(state: &OperationState) -> Option<&str> {
    list(&state.operation["info"]).iter().find(|info| info["name"] == INTENT)?["value"].as_str()
}

/// Heals drift at once, but slows down in a fight with another controller.
#[derive(Default)]
pub(crate) struct HealingPace {
    streak: u32,
    last: Option<Instant>,
}

impl HealingPace {
    const AT_ONCE: u32 = 20;
    const LONGEST_DELAY: Duration = Duration::from_mins(5);
    /// A streak ends once nothing has needed healing for this long.
    const PEACE: Duration = Duration::from_mins(1);

    /// Counts a heal, or else says how much longer it must wait.
    pub(crate) fn admit(&mut self, now: Instant) -> Result<(), Duration> {
        let delay = self.streak.checked_sub(Self::AT_ONCE).map_or(Duration::ZERO, |excess| {
            Duration::from_secs(2_u64.saturating_pow(excess)).min(Self::LONGEST_DELAY)
        });
        let passed = self.last.map_or(Duration::MAX, |last| now - last);
        if passed < delay {
            return Err(delay.saturating_sub(passed));
        }
        self.streak = if passed > delay + Self::PEACE { 1 } else { self.streak.saturating_add(1) };
        self.last = Some(now);
        Ok(())
    }
}
