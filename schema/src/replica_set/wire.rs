//! The strings on a replica set and its works.

/// Keeps a deleted set until its works have been seen to.
pub const FINALIZER: &str = "work.open-cluster-management.io/manifest-work-cleanup";
/// The value of [`MADE_BY_LABEL`](crate::cluster::MADE_BY_LABEL) on a work that towline keeps.
pub const MAKER: &str = "replica-set";
/// The type of the Secrets that hold a set's changes.
pub const CHANGE_SECRET: &str = "towline.dev/change";

/// Labels on a work.
pub mod label {
    /// Its set, as `NAMESPACE.NAME`.
    pub const SET: &str = "work.open-cluster-management.io/manifestworkreplicaset";
    /// The Placement that chose its cluster.
    pub const PLACEMENT: &str = "work.open-cluster-management.io/placementname";
}

/// Annotations on a work.
pub mod annotation {
    /// While it is disarmed: the template's `deleteOption`, as JSON.
    pub const DELETE_OPTION: &str = "towline.dev/delete-option";
    /// How many of its manifests the template has dropped, and are there only to be deleted.
    pub const PRUNING: &str = "towline.dev/pruning";
}

/// The types of a set's conditions. The last two are towline's, and are present only while True.
pub mod condition {
    /// Its placements have chosen clusters.
    pub const VERIFIED: &str = "PlacementVerified";
    /// Every cluster is Ready on its template.
    pub const ROLLED_OUT: &str = "PlacementRolledOut";
    /// The works that have its template are available.
    pub const APPLIED: &str = "ManifestworkApplied";
    /// The hub changes none of its works, until the cause is mended.
    pub const REFUSED: &str = "Refused";
    /// The deletion of some of its works waits for a person.
    pub const DELETION_HELD: &str = "DeletionHeld";
}

/// The reasons of those conditions.
#[expect(missing_docs, reason = "each constant is its own description")]
pub mod reason {
    pub const AS_EXPECTED: &str = "AsExpected";
    pub const NOT_AS_EXPECTED: &str = "NotAsExpected";
    pub const PROCESSING: &str = "Processing";
    pub const PROGRESSING: &str = "Progressing";
    pub const COMPLETE: &str = "Complete";
    pub const DECISION_NOT_FOUND: &str = "PlacementDecisionNotFound";
    pub const DECISION_EMPTY: &str = "PlacementDecisionEmpty";
    pub const INVALID_NAME: &str = "InvalidManifestWorkName";

    pub const INVALID_TEMPLATE: &str = "InvalidTemplate";
    pub const INVALID_STRATEGY: &str = "InvalidStrategy";
    pub const TOO_LARGE: &str = "TooLarge";
    pub const NOT_STORED: &str = "ChangeNotStored";
}
