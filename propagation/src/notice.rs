//! What the hub tells people: each refusal, wait and hold, with its way out.

use jiff::Timestamp;
use towline_schema::{
    argo::{Application, ApplicationCondition},
    cluster,
    gitops::Rival,
    json::RawJson,
    meta::ObjectKey,
    pull::{
        HoldReason, Model, PullWork,
        wire::{annotation, condition},
    },
    text::{MAX_MESSAGE_BYTES, clip},
};
use towline_switch::Doubt;

/// Why an Application is not delivered as it stands. Any work that it has stays as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error(
        "it has the pull label but names no cluster; set the annotation {}",
        annotation::CLUSTER
    )]
    NoCluster,
    #[error(
        "there is no ManagedCluster {0:?}; register that cluster, or correct the annotation {key}",
        key = annotation::CLUSTER
    )]
    UnknownCluster(String),
    #[error("{}", cluster::rejoin_advice(.0))]
    NoClusterNamespace(String),
    #[error(
        "cluster {cluster} is not permitted: no PlacementDecision in namespace {namespace} lists \
         it; add the cluster to a Placement there"
    )]
    NotPermitted { cluster: String, namespace: String },
    #[error(
        "there is no AppProject {project:?} in any of the namespaces {}; create it, or correct \
         spec.project", .searched.join(", ")
    )]
    NoProject { project: String, searched: Vec<String> },
    #[error("{field} must be {expected}; correct it")]
    Malformed { field: &'static str, expected: &'static str },
    #[error(
        "the target namespace {0:?} is not a valid name; set the annotation {key} to at most 63 \
         lower-case letters, digits and dashes",
        key = annotation::TARGET_NAMESPACE
    )]
    BadNamespace(String),
    #[error(
        "its manifests are too large: {size} bytes, and the limit is {limit}; move inline values \
         into the repository"
    )]
    TooLarge { size: usize, limit: usize },
    #[error(
        "its target namespace changed from {from} to {to}, and following that would delete the \
         workload. Set it back, or move it: run `towline release -n {} {}`, which keeps the old \
         copy and lets the new one be delivered, then delete the old copy on the cluster without \
         cascade", .app.namespace, .app.name
    )]
    NamespaceChanged { app: ObjectKey, from: String, to: String },
    #[error(
        "Application {0} already delivers a copy of this name to that cluster and namespace; \
         rename one, give it another target namespace, or release the other"
    )]
    Collision(ObjectKey),
    #[error(
        "its namespace is kept for the mirrors of cluster {0}, whose agent may write there; \
         create the Application in another namespace"
    )]
    AmongMirrors(String),
    #[error(
        "its destination {0:?} names no ManagedCluster; correct spec.destination, or register that \
         cluster"
    )]
    UnknownDestination(String),
    #[error(
        "cluster {0} is not in the Placement of a GitOpsCluster that has agent mode for this \
         namespace; add it there, or correct spec.destination"
    )]
    NotPlaced(String),
    #[error(
        "AppProject {project} does not permit the namespace {namespace:?} on cluster {cluster}; add \
         that to its destinations, or correct spec.destination"
    )]
    DestinationNotPermitted {
        project: ObjectKey,
        cluster: String,
        namespace: String,
        /// The project's spec for that cluster. A work gets it all the same, so that its copy stops.
        narrowed: Option<RawJson>,
    },
    #[error("the destinations of AppProject {project} cannot be read: {cause}")]
    UnreadableDestinations { project: ObjectKey, cause: String },
    #[error("GitOpsCluster {0} has an unknown argoCDAgent.mode; set it to managed or autonomous")]
    UnknownMode(ObjectKey),
    #[error("{0}")]
    Contested(Rival),
    #[error(
        "two clusters claim its destination's server, {:?} and {:?}; delete the Secret of one, or \
         use destination.name", .0[0], .0[1]
    )]
    SharedAddress([String; 2]),
    #[error(
        "its destination's server was cluster {before}'s, and is now {now}'s; correct the cluster \
         Secrets, or name one of the two in destination.name"
    )]
    AddressReassigned { before: String, now: String },
    #[error("the hub cannot list GitOpsClusters, cluster Secrets or workloads; its log says why")]
    RoutesUnread,
}

/// The one condition that propagation keeps on a hub Application.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Notice {
    #[error("Not delivered: {0}")]
    Refused(#[from] Refusal),
    #[error("Waiting for the hub's API server to accept its work; check its admission webhooks")]
    WriteIsSlow,
    #[error("The hub did not accept a change to its work, which is being retried: {0}")]
    WriteFailed(String),
    #[error("Cluster {cluster} could not apply it: {cause}")]
    NotApplied { cluster: String, cause: String },
    #[error("Delivered, but cluster {cluster} could not apply its {kind} {name}: {cause}")]
    PartlyApplied { cluster: String, kind: String, name: String, cause: String },
    #[error(
        "Not delivered: {} is disabled; `towline pull-model enable --thaw` resumes it", .0.title()
    )]
    Disabled(Model),
    #[error("Not delivered: {0}")]
    StandsAside(Rival),
    #[error("Not delivered: the switch is in doubt: {0}. See `towline pull-model status`")]
    Doubt(Doubt),
    #[error(
        "Not delivered: its work is frozen; `towline thaw -n {} {}` delivers the changes",
        .0.namespace, .0.name
    )]
    Frozen(ObjectKey),
    #[error(
        "Waiting for the agent of cluster {} to finish with work {}; check that it is running, \
         and that the copy's finalizers can complete", .0.namespace, .0.name
    )]
    AwaitingAgent(ObjectKey),
    #[error(
        "Its {0} request is queued until the cluster has finished the one before it; \
         if this lasts, check that its agent runs, or end that sync with `towline terminate`"
    )]
    Queued(&'static str),
    #[error(
        "Its sync is not terminated: cluster {0} has OCM's agent, which cannot do that. Run \
         towline's agent there"
    )]
    CannotTerminate(String),
    #[error("Moving: the copy on cluster {from} stays until the one on {to} is Synced and Healthy")]
    Moving { from: String, to: String },
    #[error("The deletion of its work {0} is held; see `towline deletions list -A`")]
    Held(ObjectKey),
    #[error("A repository credential is not delivered for it: {0}")]
    NoCredential(String),
}

impl Notice {
    fn type_(&self) -> &'static str {
        match self {
            Self::Refused(_) | Self::WriteFailed(_) | Self::NotApplied { .. } => condition::ERROR,
            _ => condition::WARNING,
        }
    }
}

fn is_ours(condition: &ApplicationCondition) -> bool {
    [condition::ERROR, condition::WARNING].contains(&condition.type_.as_str())
}

/// The type of our condition on an Application, if it has one.
pub(crate) fn shown_type(app: &Application) -> Option<&str> {
    app.status.conditions.iter().find(|shown| is_ours(shown)).map(|shown| shown.type_.as_str())
}

/// The Application's conditions with ours set to `notice`, unless they are that already.
pub(crate) fn conditions(
    app: &Application,
    notice: Option<&Notice>,
    now: Timestamp,
) -> Option<Vec<ApplicationCondition>> {
    let wanted = notice.map(|notice| {
        let message = clip(&notice.to_string(), MAX_MESSAGE_BYTES);
        let last_transition_time = Some(format!("{now:.0}"));
        ApplicationCondition { type_: notice.type_().into(), message, last_transition_time }
    });
    let all = &app.status.conditions;
    let shown = all
        .iter()
        .filter(|condition| is_ours(condition))
        .map(|condition| (&condition.type_, &condition.message));
    if shown.eq(wanted.iter().map(|condition| (&condition.type_, &condition.message))) {
        return None;
    }
    Some(all.iter().filter(|condition| !is_ours(condition)).cloned().chain(wanted).collect())
}

/// Why a deletion is held, and the ways out.
pub(crate) fn hold_message(reason: HoldReason, work: PullWork<'_>) -> String {
    let cause = match reason {
        HoldReason::Brake => "too many Applications of its namespace were deleted or moved at once",
        HoldReason::Frozen => "its work is frozen",
        HoldReason::ClusterUnreachable => "the cluster is unreachable, or no longer registered",
        HoldReason::FoundGone => "the Application vanished while the hub was not watching",
        HoldReason::SecondWork => "it is a second work, and the Application is aimed elsewhere",
        HoldReason::FinalizersNotApplied => {
            "the cluster could not apply its last finalizers, which decide whether the workload goes too"
        }
        _ => "a person has to decide",
    };
    let (cluster, ObjectKey { namespace, name }) = (work.cluster(), work.application());
    format!(
        "Deleting Application {namespace}/{name} from cluster {cluster} is held: {cause}. \
         `towline deletions approve -n {namespace} {name} --cluster {cluster}` deletes it \
         there; `towline release -n {namespace} {name} --cluster {cluster}` keeps it."
    )
}
