//! Deciding whether to sync.

#[cfg(test)]
mod tests;

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    hold::{Hold, Prospect},
    removal::Removal,
};
use crate::{
    compare::managed::{ManagedResource, ResourceState},
    fault::Fault,
    json::{digest, list, text},
    render::Rendered,
    spec::application::SyncPolicy,
    status::operation::{OperationPhase, OperationState, Pinned, ResourceResult},
};

/// As in Argo CD, for an automated sync whose policy does not say.
const DEFAULT_RETRIES: u32 = 5;
/// Names the entry of an automated operation's `info` that tells what it set out to deploy.
const INTENT: &str = "Digest of manifests and policy";
const OVERTAKEN: &str = "the sources or the policy have changed since the sync began";

pub(crate) struct Observed<'a> {
    /// The Application's `operation`; null if it has none.
    pub(crate) requested: &'a Value,
    pub(crate) state: Option<&'a OperationState>,
    pub(crate) spec: &'a Value,
    pub(crate) policy: &'a SyncPolicy,
    /// `None` unless the sources were rendered and every object was judged.
    pub(crate) rendered: Option<&'a Rendered>,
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

pub(crate) fn decide(seen: &Observed) -> Decision {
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
    if state.phase == OperationPhase::Terminating {
        Decision::Terminate
    } else if is_this_one || state.tasks().iter().any(ResourceResult::is_running_hook) {
        Decision::Continue
    } else if !seen.requested.is_null() {
        Decision::Start(seen.requested.clone())
    } else {
        // A sync that waits for a broken rollout must not keep its fix out.
        let successor =
            seen.rendered.filter(|rendered| seen.may_automate() && seen.outdates(state, rendered));
        successor
            .map_or(Decision::Continue, |rendered| Decision::Start(seen.operation(rendered, &[])))
    }
}

fn automate(seen: &Observed) -> Decision {
    let (Some(rendered), Some(automated)) = (seen.rendered, seen.policy.automated()) else {
        return Decision::Nothing;
    };
    let work = seen.work(rendered);
    if work.is_empty() || !seen.may_automate() {
        return Decision::Nothing;
    }
    // A sync that a person asked for during a hold does not stand in for the approved one.
    let is_approved = matches!(seen.hold, Hold::Approved(_));
    let attempt =
        seen.attempt_at(rendered).filter(|attempt| attempt.is_automated() || !is_approved);
    match attempt.map(|attempt| attempt.phase) {
        None => Decision::Start(seen.operation(rendered, &[])),
        Some(OperationPhase::Succeeded) if automated.self_heal => {
            Decision::Heal(seen.operation(rendered, &work))
        }
        Some(_) => Decision::Nothing,
    }
}

/// What the policy would prune, if nothing held it.
pub(crate) fn prospect<'s>(seen: &'s Observed) -> Prospect<'s> {
    if !seen.policy.automated().is_some_and(|automated| automated.prune) {
        return Prospect::Nothing;
    }
    let Some(rendered) = seen.trusted_render() else { return Prospect::Unknown };
    let is_under_way = seen.state.is_some_and(|state| {
        state.is_running() && intent_of(state) == Some(&seen.intent_with(rendered, true))
    });
    if is_under_way { Prospect::UnderWay } else { Prospect::Due(&seen.pruning) }
}

/// Whether objects that have left Git may go to other Applications now, outside any sync.
pub(crate) fn ready_to_hand_over(seen: &Observed) -> bool {
    let Some(rendered) = seen.trusted_render() else { return false };
    // A sync of another revision may still want them.
    let mut running = seen.state.into_iter().filter(|state| state.is_running());
    seen.policy.automated().is_some()
        && running.all(|state| state.pinned() == Some(&Pinned::new(seen.spec, &rendered.revisions)))
}

/// Why something that the policy asks for is not being done.
pub(crate) fn objection(seen: &Observed) -> Option<String> {
    let rendered = seen.rendered?;
    let has_leftovers = seen.pruning.doomed().next().is_some();
    if let Some(document) = rendered.skipped.first().filter(|_| has_leftovers) {
        return Some(format!(
            "nothing is pruned, because {document} is not a Kubernetes object and may be \
             what is left of one; repair or remove it, or name its file in directory.exclude"
        ));
    }
    if let Some(source) = emptiness(seen.policy, rendered).filter(|_| has_leftovers) {
        return Some(format!(
            "nothing is pruned, because the source {source:?} is empty; \
             if that is intended, set spec.syncPolicy.automated.allowEmpty"
        ));
    }
    if let Some(retrying) =
        seen.state.filter(|state| state.is_running() && state.finished_at.is_some())
    {
        return Some(retrying.message.clone());
    }
    seen.policy.automated()?;
    if let Some(Fault(rivalry)) = &seen.rivalry {
        return Some(format!("not synced: {rivalry}"));
    }
    let failed = seen
        .attempt_at(rendered)
        .filter(|state| matches!(state.phase, OperationPhase::Failed | OperationPhase::Error))?;
    (!seen.work(rendered).is_empty()).then(|| {
        format!(
            "the last sync failed; push a commit or run `towline sync` for another: {}",
            failed.message
        )
    })
}

/// Why a sync of `rendered` may not prune, even if it was asked to. `current` is what the sources
/// hold by now, if that is known.
pub(crate) fn reason_not_to_prune(
    policy: &SyncPolicy,
    operation: &Value,
    rendered: &Rendered,
    current: Option<&Rendered>,
) -> Option<&'static str> {
    let is_still_meant = policy.automated().is_some_and(|automated| automated.prune)
        && current.is_some_and(|current| current.digest == rendered.digest);
    let was_meant =
        operation["initiatedBy"]["automated"] == true && operation["sync"]["prune"] == true;
    doubt(policy, rendered).or((was_meant && !is_still_meant).then_some(OVERTAKEN))
}

/// Why an object's absence from `rendered` may be an accident.
fn doubt(policy: &SyncPolicy, rendered: &Rendered) -> Option<&'static str> {
    if rendered.skipped.is_empty() {
        emptiness(policy, rendered).map(|_| "a source is empty, and allowEmpty is not set")
    } else {
        Some("a document is not a Kubernetes object, and may be what is left of one")
    }
}

/// The source whose emptiness forbids pruning.
fn emptiness<'t>(policy: &SyncPolicy, rendered: &'t Rendered) -> Option<&'t str> {
    rendered.empty_source.as_deref().filter(|_| !policy.allows_empty())
}

impl Observed<'_> {
    fn may_automate(&self) -> bool {
        self.policy.automated().is_some() && self.rivalry.is_none()
    }

    /// The target, if an object's absence from it can be taken as intended.
    fn trusted_render(&self) -> Option<&Rendered> {
        self.rendered.filter(|rendered| doubt(self.policy, rendered).is_none())
    }

    fn prunes(&self, rendered: &Rendered) -> bool {
        self.policy.automated().is_some_and(|automated| automated.prune)
            && doubt(self.policy, rendered).is_none()
            && !matches!(self.hold, Hold::Held(_))
    }

    /// The objects that an automated sync would change.
    fn work(&self, rendered: &Rendered) -> Vec<&ManagedResource> {
        let differing = self
            .pruning
            .resources
            .iter()
            .filter(|resource| resource.state == ResourceState::OutOfSync);
        let doomed = self
            .pruning
            .doomed()
            .filter(|resource| self.prunes(rendered) && !resource.is_deleting());
        differing.chain(doomed).collect()
    }

    fn intent(&self, rendered: &Rendered) -> String {
        self.intent_with(rendered, self.prunes(rendered))
    }

    fn intent_with(&self, rendered: &Rendered, prunes: bool) -> String {
        format!("{}/{}", rendered.digest, self.policy_digest(prunes))
    }

    fn policy_digest(&self, prunes: bool) -> String {
        // Turning on `selfHeal` changes nothing that a sync does.
        let policy = &self.spec["syncPolicy"];
        let options = (&policy["syncOptions"], &policy["managedNamespaceMetadata"]);
        digest(json!([self.spec["destination"]["namespace"], options, prunes]))
    }

    /// The last sync, if it was of just this.
    fn attempt_at(&self, rendered: &Rendered) -> Option<&OperationState> {
        self.state.filter(|state| {
            let is_same_revision = self.has_revision_and_policy(state, rendered);
            if state.phase != OperationPhase::Succeeded {
                return is_same_revision;
            }
            // A commit that changes no manifest is a reason to try again, but not to repeat.
            (is_same_revision
                || intent_of(state).is_some_and(|intent| intent == self.intent(rendered)))
                && state.tasks().iter().all(|task| task.message != OVERTAKEN)
        })
    }

    /// The manifests are not compared: a chart may render differently each time.
    fn has_revision_and_policy(&self, state: &OperationState, rendered: &Rendered) -> bool {
        state.pinned() == Some(&Pinned::new(self.spec, &rendered.revisions))
            && intent_of(state)
                .is_none_or(|intent| intent.ends_with(&self.policy_digest(self.prunes(rendered))))
    }

    fn outdates(&self, running: &OperationState, rendered: &Rendered) -> bool {
        let request = &running.operation["sync"];
        let names_revision =
            !text(&request["revision"]).is_empty() || !list(&request["revisions"]).is_empty();
        !self.has_revision_and_policy(running, rendered)
            && intent_of(running).map_or(!names_revision, |intent| intent != self.intent(rendered))
    }

    /// A sync of `only` those objects, or of all if there are none.
    fn operation(&self, rendered: &Rendered, only: &[&ManagedResource]) -> Value {
        let retry = self.spec["syncPolicy"].get("retry").filter(|retry| retry.is_object());
        let mut operation = json!({
            "initiatedBy": {"automated": true},
            "info": [{"name": INTENT, "value": self.intent(rendered)}],
            "retry": retry.cloned().unwrap_or_else(|| json!({"limit": DEFAULT_RETRIES})),
            "sync": {"prune": self.prunes(rendered)},
        });
        let (sync, pinned) = (&mut operation["sync"], Pinned::new(self.spec, &rendered.revisions));
        match pinned.revisions.as_slice() {
            [] => sync["revision"] = pinned.revision.into(),
            revisions => sync["revisions"] = revisions.into(),
        }
        if !only.is_empty() {
            sync["resources"] = only.iter().map(|resource| json!(resource.id)).collect();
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
