//! The labels, annotations and names of the pull model.

/// The ConfigMap, in the hub's namespace, that holds the switch.
pub const SWITCH_CONFIG_MAP: &str = "multicluster-integrations-config";
/// The key in that ConfigMap's data.
pub const SWITCH_KEY: &str = "config.yaml";
/// The ConfigMap, in the hub's namespace, that holds the brake's count of recent deletions.
pub const BRAKE_CONFIG_MAP: &str = "towline-brake";
/// The ConfigMap, in the hub's namespace, that holds digests of the notifications sent.
pub const NOTIFIED_CONFIG_MAP: &str = "towline-notified";
/// The Lease, in the hub's namespace, that its replicas compete for.
pub const HUB_LEASE: &str = "towline-hub";

/// The work that carries a cluster's [`FreezeOrder`](super::FreezeOrder).
pub const FREEZE_WORK: &str = "towline-freeze";
/// The value of [`ERRAND_LABEL`](crate::work::wire::ERRAND_LABEL) on that work.
pub const FREEZE_ERRAND: &str = "freeze";

/// Labels on Applications and works.
pub mod label {
    /// Selects an Application. It also marks the work of one that no set owns.
    pub const PULL: &str = "apps.open-cluster-management.io/pull-to-ocm-managed-cluster";
    /// Marks the work and the spoke copy of an Application that a set owns.
    pub const APPLICATION_SET: &str = "apps.open-cluster-management.io/application-set";
    /// Finds the works of one set.
    pub const APPLICATION_SET_HASH: &str = "apps.open-cluster-management.io/application-set-hash";
    /// On a work whose deletion waits for a person: the reason, as one word.
    pub const HELD: &str = "towline.dev/held";
}

/// Annotations on Applications and works.
pub mod annotation {
    /// On an Application: the cluster to deliver it to.
    pub const CLUSTER: &str = "apps.open-cluster-management.io/ocm-managed-cluster";
    /// On an Application: the namespace of its copy.
    pub const TARGET_NAMESPACE: &str =
        "apps.open-cluster-management.io/ocm-managed-cluster-app-namespace";
    /// On a work: the namespace of its hub Application.
    pub const HUB_NAMESPACE: &str = "apps.open-cluster-management.io/hub-application-namespace";
    /// On a work: the name of its hub Application.
    pub const HUB_NAME: &str = "apps.open-cluster-management.io/hub-application-name";
    /// On a work and a spoke copy: the owning set, as `namespace/name`.
    pub const HOSTING_SET: &str = "apps.open-cluster-management.io/hosting-applicationset";
    /// On a copy that stands beside its original, on the hub's own cluster: the original's name.
    pub const ORIGINAL_NAME: &str = "towline.dev/original-name";
    /// On a copy whose project has sync windows: the name or server of its destination on the hub.
    pub const HUB_DESTINATION: &str = "towline.dev/hub-destination";

    /// On a work whose Application was selected by its destination: `agent`.
    pub const MODEL: &str = "towline.dev/model";
    /// On a work that was thawed or delivered while its cluster had a freeze order: that order's ID.
    pub const EXEMPT_FROM: &str = "towline.dev/exempt-from-freeze";
    /// On a work: the resources finalizer that its copy gets once the work is armed.
    pub const CASCADE: &str = "towline.dev/cascade";
    /// On a work that `cluster remove --delete-workloads` has armed: when, in RFC 3339, the hub is
    /// to disarm it again. The command puts that off for as long as it runs.
    pub const ARMED_UNTIL: &str = "towline.dev/armed-until";
    /// On a held work: the cause and the ways out.
    pub const HELD_BECAUSE: &str = "towline.dev/held-because";
    /// On a held work: since when, in RFC 3339.
    pub const HELD_SINCE: &str = "towline.dev/held-since";
    /// Set to `true` on a held work to have it deleted.
    pub const DELETION_APPROVED: &str = "towline.dev/deletion-approved";
    /// Set to `true` on a work to have it removed while the spoke keeps its copy.
    pub const RELEASE: &str = "towline.dev/release";
    /// On a work whose Application now names another cluster: that cluster.
    pub const MOVING_TO: &str = "towline.dev/moving-to";

    /// On a spoke copy while a request is pending: an ID that feedback echoes once it has arrived.
    pub const REQUEST: &str = "towline.dev/request";
    /// On a work whose newest requests are still to be removed from the hub Application.
    pub const REQUEST_TAKEN: &str = "towline.dev/request-taken";
    /// On a work until its agent has seen that a consumed request is gone from it.
    pub const REQUEST_WITHDRAWN: &str = "towline.dev/request-withdrawn";
    /// On a work while its copy's running sync is to be terminated: when that began, in RFC 3339.
    pub const TERMINATE: &str = "towline.dev/terminate";
}

/// The names of the values that a spoke feeds back about its copy.
pub mod feedback {
    /// The health status.
    pub const HEALTH: &str = "healthStatus";
    /// The sync status.
    pub const SYNC: &str = "syncStatus";
    /// When the last sync began.
    pub const OPERATION_STARTED_AT: &str = "operationStateStartedAt";
    /// The phase of the last sync.
    pub const OPERATION_PHASE: &str = "operationStatePhase";
    /// The revision that the workload was compared with.
    pub const REVISION: &str = "syncRevision";

    /// The rules of every work, as name and path, in order.
    pub const RULES: [(&str, &str); 5] = [
        (HEALTH, ".status.health.status"),
        (SYNC, ".status.sync.status"),
        (OPERATION_STARTED_AT, ".status.operationState.startedAt"),
        (OPERATION_PHASE, ".status.operationState.phase"),
        (REVISION, ".status.sync.revision"),
    ];

    /// While a request is pending: the ID of the last one to arrive.
    pub const REQUEST: &str = "request";
    /// While a sync is pending: present until Argo CD has consumed it.
    pub const PENDING_OPERATION: &str = "pendingOperation";
    /// While a refresh is pending: present until Argo CD has consumed it.
    pub const PENDING_REFRESH: &str = "pendingRefresh";
}

/// The types of the conditions that propagation keeps on a hub Application, and one of a work.
pub mod condition {
    /// On a freeze order: the agent has stopped enforcing the works that it covers.
    pub const STOPPED: &str = "Stopped";
    /// Delivery was refused or has failed.
    pub const ERROR: &str = "PullModelError";
    /// Delivery or deletion is waiting: for the switch, a thaw, a spoke or a person.
    pub const WARNING: &str = "PullModelWarning";
    /// Agent mode delivers it, to the cluster that the message names.
    pub const ROUTE: &str = "PullModelRoute";
}
