//! Deciding what is known. No I/O and no clock.

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::api::coordination::v1::Lease;
use serde_json::Value;
use towline_schema::{
    argo::{Application, PROGRESSING, UNKNOWN},
    cluster::{ClusterCondition, ManagedCluster, NAMESPACE_DELETED, last_heartbeat, rejoin_advice},
    details::{Details, Resources, clip},
    meta::Meta,
    pull::{
        self, Progress, PullWork, Target,
        wire::{condition as hub_condition, feedback},
    },
    report::{
        Problem,
        condition::{ADDITIONAL_STATUS, SPOKE_ERROR, SPOKE_WARNING},
    },
    work::wire::condition,
};

use super::{Operation, Stage, Standing};

/// The objects that bear on one Application.
#[derive(Clone, Copy)]
pub(crate) struct Evidence<'a> {
    /// Whatever is read of it must count in [`is_same_evidence`].
    pub(crate) application: &'a Application,
    pub(crate) target: Target<'a>,
    /// The work that serves the target. One that is left on another cluster tells nothing.
    pub(crate) work: Option<PullWork<'a>>,
    pub(crate) cluster: Option<&'a ManagedCluster>,
    pub(crate) heartbeat: Option<&'a Lease>,
}

/// Whether an Application is the same in all that a standing reads of it: its metadata, its spec, and
/// the conditions that are not written from the standing. Judging it again may unpack its work.
pub(crate) fn is_same_evidence(old: &Application, new: &Application) -> bool {
    let [before, now] = [old, new].map(|app| {
        app.status.conditions.iter().filter(|it| {
            ![ADDITIONAL_STATUS, SPOKE_ERROR, SPOKE_WARNING].contains(&it.type_.as_str())
        })
    });
    new.has_metadata_of(old) && old.spec == new.spec && before.eq(now)
}

/// Since which generation a work has carried its Application's present spec.
///
/// A work also changes for a label, a request, a freeze or its project. What the agent said of
/// an earlier generation then still holds, and the status must not flicker while it catches up.
/// This is lost in a restart, which matters only for agents that send no fingerprint of the spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tenure {
    /// Of the work's UID and the spec.
    fingerprint: u64,
    since: i64,
    /// Whether the work was seen to carry another spec before.
    follows_another: bool,
}

impl Tenure {
    fn of(work: PullWork<'_>, spec: &Value, before: Option<Self>) -> Self {
        let mut hasher = DefaultHasher::new();
        (work.work().uid_str(), spec).hash(&mut hasher);
        let (since, follows_another) = (work.work().generation(), before.is_some());
        let now = Self { fingerprint: hasher.finish(), since, follows_another };
        before.filter(|before| before.fingerprint == now.fingerprint).unwrap_or(now)
    }
}

/// An Application's standing, and the tenure to pass in next time.
pub(crate) fn judge(seen: Evidence<'_>, before: Option<Tenure>) -> (Standing, Option<Tenure>) {
    let mut standing = undelivered(seen);
    let tenure = seen.work.map(|work| {
        let spec = work.copy_spec();
        let tenure = Tenure::of(work, &spec, before);
        follow(&mut standing, seen, work, &spec, tenure);
        tenure
    });
    if seen.work.is_some() {
        heed_silence(&mut standing, seen);
    }
    (standing, tenure)
}

/// Forgets what a cluster has said, if it is silent or no longer registered.
pub(super) fn heed_silence(standing: &mut Standing, seen: Evidence<'_>) {
    match seen.cluster.map(ManagedCluster::availability) {
        None => unregistered(standing),
        Some(Some(it)) if it.status != "True" => silence(standing, it, seen.heartbeat),
        Some(_) => {}
    }
}

pub(super) fn undelivered(Evidence { application, target, .. }: Evidence<'_>) -> Standing {
    let of_the_hub = application.status.conditions.iter().filter(|condition| {
        [hub_condition::ERROR, hub_condition::WARNING].contains(&condition.type_.as_str())
    });
    let refused = of_the_hub
        .clone()
        .find_map(|condition| condition.last_transition_time.as_ref()?.parse().ok());
    let key = application.key();
    Standing {
        namespace: key.namespace,
        name: key.name,
        set: application.application_set().map(str::to_owned),
        cluster: clip(target.cluster),
        work: pull::work_name(application),
        stage: Stage::NoWork,
        sync: UNKNOWN.into(),
        health: UNKNOWN.into(),
        revision: None,
        operation: None,
        reason: Some("The hub has written no work for it.".into()),
        problems: of_the_hub
            .map(|condition| Problem {
                kind: condition.type_.clone(),
                message: clip(&condition.message),
            })
            .collect(),
        symptoms: Vec::new(),
        sync_message: None,
        since: refused,
        frozen: false,
        mirror_of: None,
        resources: Resources::default(),
    }
}

/// Follows the current spec from the work to the spoke's answer, and stops where it has.
fn follow(
    standing: &mut Standing,
    seen: Evidence<'_>,
    work: PullWork<'_>,
    spec: &Value,
    tenure: Tenure,
) {
    let copy = work.copy_status();
    let condition = |type_| copy?.condition(type_);
    let changed = |type_| condition(type_).map(|condition| condition.last_transition_time.0);
    let mut details = copy.map(Details::from_feedback).unwrap_or_default();
    if tenure.follows_another {
        // After a rollback, an old report names this very spec. Yet the cluster may have applied
        // the one between, and fallen silent before it could say so.
        details.spec = None;
    }
    let value = |name| work.feedback(name).filter(|value| !value.is_empty()).map(clip);

    let stop = |stage, reason: &str, since| (stage, Some(clip(reason)), since);
    (standing.stage, standing.reason, standing.since) =
        match work.progress(spec, &details, tenure.since) {
            _ if !pull::is_spec_of(spec, seen.application, seen.target) => {
                stop(Stage::WorkOutdated, "Its work carries an older spec.", standing.since)
            }
            Progress::NotApplied => {
                let created = work.work().metadata.creation_timestamp.as_ref().map(|time| time.0);
                let since = created.filter(|_| copy.is_none());
                stop(Stage::NotApplied, "The agent has not applied the current spec.", since)
            }
            Progress::ApplyFailed(applied) => {
                stop(Stage::ApplyFailed, &applied.message, changed(condition::APPLIED))
            }
            Progress::CopyMissing => {
                let reason = "The agent cannot find the Application on the cluster.";
                stop(Stage::CopyMissing, reason, changed(condition::AVAILABLE))
            }
            Progress::NoStatus => {
                let reason = "Delivered, but nothing on the cluster has synced it yet.";
                stop(Stage::NotCompared, reason, changed(condition::APPLIED))
            }
            Progress::OldStatus => {
                let reason = "Delivered, but the cluster's status is still about an older spec.";
                stop(Stage::NotCompared, reason, changed(condition::APPLIED))
            }
            // Only our agent, which sends details, moves this time along with the values.
            Progress::Reported => {
                let since =
                    changed(condition::FEEDBACK_SYNCED).filter(|_| details != Details::default());
                (Stage::Reported, details.diagnosis.clone(), since)
            }
        };
    work.work().name().clone_into(&mut standing.work);
    standing.frozen = work.is_frozen();
    // These may be the very reason why Argo CD has not compared the new spec.
    standing.problems.extend_from_slice(&details.problems);
    standing.resources = details.resources.clone();
    if standing.stage == Stage::Reported {
        take_report(standing, details, value, work.requests_sync());
    }
}

/// Takes in what the cluster says of the current spec. `value` gives a value of its feedback.
pub(super) fn take_report(
    standing: &mut Standing,
    details: Details,
    value: impl Fn(&'static str) -> Option<String>,
    requests_sync: bool,
) {
    standing.sync = value(feedback::SYNC).unwrap_or_else(|| UNKNOWN.into());
    standing.health = value(feedback::HEALTH).unwrap_or_else(|| UNKNOWN.into());
    standing.revision = value(feedback::REVISION).or(details.revisions);
    let started_at = value(feedback::OPERATION_STARTED_AT).and_then(|time| time.parse().ok());
    standing.operation = value(feedback::OPERATION_PHASE).map(|phase| {
        let mut it = Operation { phase, started_at, finished_at: None, is_last_word: false };
        // Argo CD also sets `finishedAt` between two attempts.
        if it.has_ended() {
            it.finished_at = details.finished_at;
            it.is_last_word = !details.awaits_comparison && !requests_sync;
        }
        it
    });
    (standing.symptoms, standing.sync_message) = (details.symptoms, details.sync_message);
    standing.reason = closer_reason(standing).or(standing.reason.take());
}

/// What says more than an object's health does, unless the reason is that of a failed sync.
fn closer_reason(standing: &Standing) -> Option<String> {
    if standing.operation.as_ref().is_some_and(Operation::has_failed) {
        return None;
    }
    let symptom = standing.symptoms.first().map(|symptom| clip(&symptom.to_string()));
    let is_ailing = [PROGRESSING, "Degraded"].contains(&standing.health.as_str());
    let wait = standing.sync_message.as_ref().filter(|_| !is_ailing);
    symptom.or_else(|| wait.map(|wait| clip(&format!("A sync is running: {wait}"))))
}

fn silence(standing: &mut Standing, outage: &ClusterCondition, heartbeat: Option<&Lease>) {
    // A cluster that reports its own API server down goes on renewing its lease.
    let last_seen = heartbeat.and_then(last_heartbeat).filter(|_| outage.status != "False");
    standing.since = last_seen.or(outage.last_transition_time);
    let mut reason = Standing::silence(&standing.cluster, standing.since);
    if outage.reason == NAMESPACE_DELETED {
        reason = format!("{reason}; {}", rejoin_advice(&standing.cluster));
    }
    lose_sight(standing, reason);
}

/// Without a ManagedCluster nobody judges heartbeats, so the last feedback may be of any age.
fn unregistered(standing: &mut Standing) {
    standing.since = None;
    let unavailable = Standing::silence(&standing.cluster, None);
    lose_sight(standing, format!("{unavailable}; it is no longer registered"));
}

pub(crate) fn lose_sight(standing: &mut Standing, reason: String) {
    standing.reason = Some(reason);
    standing.stage = Stage::ClusterSilent;
    (standing.symptoms, standing.sync_message) = (Vec::new(), None);
    standing.sync = UNKNOWN.into();
    standing.health = UNKNOWN.into();
}
