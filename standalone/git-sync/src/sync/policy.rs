//! Deciding whether to sync.

#[cfg(test)]
mod tests;

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;
use towline_schema::rollout::REQUESTER;

use super::{
    hold::{Hold, Prospect},
    removal::Removal,
};
use crate::{
    compare::{ManagedResource, ResourceState},
    fault::Fault,
    json::digest,
    render::Rendered,
    resource::ResourceId,
    spec::{Operation, SyncPolicy},
    status::{OVERTAKEN_MESSAGE, OperationPhase, OperationState, Pinned, ResourceResult, Stage},
};

/// As in Argo CD's `autoSync`, for an automated sync whose policy does not say.
const DEFAULT_RETRIES: u32 = 5;
/// Names the entry of an automated operation's `info` that tells what it set out to deploy.
const INTENT: &str = "Digest of manifests and policy";

/// Why a sync prunes nothing, or not everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoPruning {
    EmptySource,
    SkippedDocument,
    InvalidSetting,
    Overtaken,
    Held,
    DataHeld,
    NotAsked,
}

impl NoPruning {
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::EmptySource => "a source is empty, and allowEmpty is not set",
            Self::SkippedDocument => {
                "a document is not a Kubernetes object, and may be what is left of one"
            }
            Self::InvalidSetting => "a setting that may protect it cannot be read",
            Self::Overtaken => OVERTAKEN_MESSAGE,
            Self::Held => "the prune is held",
            Self::DataHeld => "the prune is held, as a rollback must not lose data unasked",
            Self::NotAsked => "the sync was not asked to prune",
        }
    }

    pub(crate) fn spares(self, id: &ResourceId) -> bool {
        self != Self::DataHeld || id.holds_data()
    }

    fn by(hold: &Hold) -> Option<Self> {
        let why = if hold.is_of_everything() { Self::Held } else { Self::DataHeld };
        matches!(hold, Hold::Held(_)).then_some(why)
    }
}

/// What an automated sync sets out to prune.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Prunes {
    Nothing,
    AllButData,
    All,
}

pub(crate) struct Observed<'a> {
    pub(crate) requested: Option<&'a Operation>,
    pub(crate) state: Option<&'a OperationState>,
    pub(crate) spec: &'a Value,
    pub(crate) policy: &'a SyncPolicy,
    /// `None` unless the sources were rendered and every object was judged.
    pub(crate) rendered: Option<&'a Rendered>,
    pub(crate) rivalry: Option<Fault>,
    pub(crate) hold: &'a Hold,
    pub(crate) pruning: Removal<'a>,
}

pub(crate) enum Decision {
    Nothing,
    /// Starts this operation, in place of any that is running.
    Start(Operation),
    /// Starts this operation to undo drift, unless that has been done too often.
    Heal(Operation),
    Continue,
    Terminate,
}

pub(crate) fn decide(seen: &Observed) -> Decision {
    let Some(state) = seen.running() else {
        return seen.requested.cloned().map_or_else(|| automate(seen), Decision::Start);
    };
    // A dry run changes nothing, so it waits for the running sync and does not end it.
    let requested = seen.requested.filter(|requested| !requested.is_dry_run());
    let is_this_one = requested.is_some_and(|requested| state.answers(requested));
    if state.stage() == Stage::Terminating {
        Decision::Terminate
    } else if is_this_one || state.tasks().iter().any(ResourceResult::is_running_hook) {
        Decision::Continue
    } else if let Some(requested) = requested {
        Decision::Start(requested.clone())
    } else {
        // A sync that waits for a broken rollout must not keep its fix out.
        let is_fix = |rendered: &&Rendered| seen.may_automate() && seen.outdates(state, rendered);
        let fix = seen.rendered.filter(is_fix).map(|rendered| seen.operation(rendered, &[]));
        fix.map_or(Decision::Continue, Decision::Start)
    }
}

fn automate(seen: &Observed) -> Decision {
    let Some(rendered) = seen.rendered else { return Decision::Nothing };
    let Some(automated) = seen.policy.automated() else {
        return approved_prune(seen, rendered).map_or(Decision::Nothing, Decision::Start);
    };
    let work = seen.work(rendered);
    if work.is_empty() || !seen.may_automate() {
        return Decision::Nothing;
    }
    // A sync that a person asked for during a hold does not stand in for the approved one.
    let is_approved = matches!(seen.hold, Hold::Approved(_));
    let counts = |attempt: &&OperationState| attempt.operation.is_automated() || !is_approved;
    match seen.attempt_at(rendered).filter(counts).map(|attempt| attempt.phase) {
        None => Decision::Start(seen.operation(rendered, &[])),
        Some(OperationPhase::Succeeded) if automated.self_heal => {
            Decision::Heal(seen.operation(rendered, &work))
        }
        Some(_) => Decision::Nothing,
    }
}

/// A rollout asks for one sync only, so the agent itself repeats that once its prune is approved.
fn approved_prune(seen: &Observed, rendered: &Rendered) -> Option<Operation> {
    let is_due = matches!(seen.hold, Hold::Approved(_))
        && seen.rivalry.is_none()
        && seen.prunes(rendered) == Prunes::All
        && seen.state.and_then(intent_of) != Some(&seen.intent(rendered));
    let mut operation = is_due.then(|| seen.operation(rendered, &[]))?.written;
    operation["initiatedBy"]["username"] = REQUESTER.into();
    Some(operation.into())
}

/// What the policy would prune, if nothing held it.
pub(crate) fn prospect<'s>(seen: &'s Observed) -> Prospect<'s> {
    if !seen.means_to_prune() {
        return Prospect::Nothing;
    }
    let Some(rendered) = seen.trusted_render() else { return Prospect::Unknown };
    let is_pruning = |running: &OperationState| match intent_of(running) {
        Some(intent) => intent == seen.intent_with(rendered, Prunes::All),
        // A rollout's request tells nothing of holds, and prunes as soon as one is approved.
        None => {
            is_rollouts_prune(&running.operation)
                && matches!(seen.hold, Hold::Approved(_))
                && seen.is_at(running, rendered)
        }
    };
    let is_under_way = seen.running().is_some_and(is_pruning);
    if is_under_way { Prospect::UnderWay(&seen.pruning) } else { Prospect::Due(&seen.pruning) }
}

fn is_rollouts_prune(operation: &Operation) -> bool {
    operation.is_of_rollout() && operation.asks_to_prune()
}

/// Whether objects that have left Git may go to other Applications now, outside any sync.
pub(crate) fn ready_to_hand_over(seen: &Observed) -> bool {
    let Some(rendered) = seen.trusted_render() else { return false };
    // A sync of another revision may still want them.
    let mut running = seen.running().into_iter();
    seen.policy.automated().is_some() && running.all(|state| seen.is_at(state, rendered))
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
    if let Some(Stage::AwaitingRetry(_)) = seen.state.map(OperationState::stage) {
        return seen.state.map(|state| state.message.clone());
    }
    seen.policy.automated()?;
    if let Some(rivalry) = &seen.rivalry {
        return Some(format!("not synced: {rivalry}"));
    }
    let OperationState { phase, message, .. } = seen.attempt_at(rendered)?;
    let way_out = "push a commit or run `towline sync` for another";
    (matches!(phase, OperationPhase::Failed | OperationPhase::Error)
        && !seen.work(rendered).is_empty())
    .then(|| format!("the last sync failed; {way_out}: {message}"))
}

/// Why a sync of `rendered` may not prune. `current` is what the sources hold by now, if known.
pub(crate) fn reason_not_to_prune(
    policy: &SyncPolicy,
    hold: &Hold,
    operation: &Operation,
    rendered: &Rendered,
    current: Option<&Rendered>,
) -> Option<NoPruning> {
    let is_asked = operation.asks_to_prune();
    let is_still_meant = policy.says_prune()
        && (policy.automated().is_some() || operation.is_of_rollout())
        && current.is_some_and(|current| current.digest == rendered.digest);
    doubt(policy, rendered).or(match (operation.is_automated(), NoPruning::by(hold)) {
        (true, _) if is_asked && !is_still_meant => Some(NoPruning::Overtaken),
        (true, Some(why)) if is_asked || why == NoPruning::Held => Some(why),
        _ => (!is_asked).then_some(NoPruning::NotAsked),
    })
}

/// Why an object's absence from `rendered` may be an accident.
fn doubt(policy: &SyncPolicy, rendered: &Rendered) -> Option<NoPruning> {
    let skipped = rendered.skipped.first().map(|_| NoPruning::SkippedDocument);
    let setting = policy.suspension.holds_for(&rendered.manifests);
    let skipped = skipped.or(setting.then_some(NoPruning::InvalidSetting));
    skipped.or(emptiness(policy, rendered).map(|_| NoPruning::EmptySource))
}

/// The source whose emptiness forbids pruning.
fn emptiness<'t>(policy: &SyncPolicy, rendered: &'t Rendered) -> Option<&'t str> {
    rendered.empty_source.as_deref().filter(|_| !policy.allows_empty())
}

impl Observed<'_> {
    fn running(&self) -> Option<&OperationState> {
        self.state.filter(|state| state.stage() != Stage::Ended)
    }

    fn may_automate(&self) -> bool {
        self.policy.automated().is_some() && self.rivalry.is_none()
    }

    /// What was rendered, if an object's absence from it can be taken as intended.
    fn trusted_render(&self) -> Option<&Rendered> {
        self.rendered.filter(|rendered| doubt(self.policy, rendered).is_none())
    }

    /// Whether the policy prunes, or a rollout has asked for a prune of what the sources now hold.
    fn means_to_prune(&self) -> bool {
        let was_asked = |state: &OperationState| {
            is_rollouts_prune(&state.operation)
                && self.rendered.is_none_or(|rendered| self.is_at(state, rendered))
        };
        self.policy.says_prune()
            && (self.policy.automated().is_some()
                || self.requested.is_some_and(is_rollouts_prune)
                || self.state.is_some_and(was_asked))
    }

    fn prunes(&self, rendered: &Rendered) -> Prunes {
        let may_prune = self.means_to_prune() && doubt(self.policy, rendered).is_none();
        match NoPruning::by(self.hold) {
            None if may_prune => Prunes::All,
            Some(NoPruning::DataHeld) if may_prune => Prunes::AllButData,
            _ => Prunes::Nothing,
        }
    }

    fn is_at(&self, state: &OperationState, rendered: &Rendered) -> bool {
        state.pinned() == Some(&Pinned::new(self.spec, &rendered.revisions))
    }

    /// The objects that an automated sync would change.
    fn work(&self, rendered: &Rendered) -> Vec<&ManagedResource> {
        let (resources, prunes) = (self.pruning.resources.iter(), self.prunes(rendered));
        let differing = resources.filter(|resource| resource.state == ResourceState::OutOfSync);
        let goes = |resource: &&ManagedResource| match prunes {
            Prunes::Nothing => false,
            Prunes::AllButData => !resource.id.holds_data(),
            Prunes::All => true,
        };
        let doomed = self.pruning.doomed().filter(goes).filter(|resource| !resource.is_deleting());
        differing.chain(doomed).collect()
    }

    fn intent(&self, rendered: &Rendered) -> String {
        self.intent_with(rendered, self.prunes(rendered))
    }

    fn intent_with(&self, rendered: &Rendered, prunes: Prunes) -> String {
        format!("{}/{}", rendered.digest, self.policy_digest(prunes))
    }

    fn policy_digest(&self, prunes: Prunes) -> String {
        let prunes = match prunes {
            Prunes::AllButData => json!("all but data"),
            _ => json!(prunes == Prunes::All),
        };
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
            // A commit that changes no manifest retries a failed sync, but not a successful one.
            let is_same = is_same_revision || intent_of(state) == Some(&self.intent(rendered));
            is_same && !state.is_overtaken()
        })
    }

    /// The manifests are not compared: a chart may render differently each time.
    fn has_revision_and_policy(&self, state: &OperationState, rendered: &Rendered) -> bool {
        self.is_at(state, rendered)
            && intent_of(state)
                .is_none_or(|intent| intent.ends_with(&self.policy_digest(self.prunes(rendered))))
    }

    fn outdates(&self, running: &OperationState, rendered: &Rendered) -> bool {
        let request = running.operation.fields.sync.as_ref();
        let names_revision =
            request.is_some_and(|sync| !sync.revision.is_empty() || !sync.revisions.is_empty());
        !self.has_revision_and_policy(running, rendered)
            && intent_of(running).map_or(!names_revision, |intent| intent != self.intent(rendered))
    }

    /// A sync of `only` those objects, or of all if there are none.
    fn operation(&self, rendered: &Rendered, only: &[&ManagedResource]) -> Operation {
        let retry = self.spec["syncPolicy"].get("retry").filter(|retry| retry.is_object());
        let mut operation = json!({
            "initiatedBy": {"automated": true},
            "info": [{"name": INTENT, "value": self.intent(rendered)}],
            "retry": retry.cloned().unwrap_or_else(|| json!({"limit": DEFAULT_RETRIES})),
            "sync": {"prune": self.prunes(rendered) != Prunes::Nothing},
        });
        let (sync, pinned) = (&mut operation["sync"], Pinned::new(self.spec, &rendered.revisions));
        match pinned.revisions.as_slice() {
            [] => sync["revision"] = pinned.revision.into(),
            revisions => sync["revisions"] = revisions.into(),
        }
        if !only.is_empty() {
            sync["resources"] = only.iter().map(|resource| json!(resource.id)).collect();
        }
        operation.into()
    }
}

fn intent_of(state: &OperationState) -> Option<&str> {
    state.operation.info(INTENT)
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
