//! The strings that agents and hubs exchange through works and applied objects.

/// Keeps a work on the hub until its agent has released the objects.
pub const WORK_FINALIZER: &str = "cluster.open-cluster-management.io/manifest-work-cleanup";

/// The lease that an agent's replicas compete for.
pub const AGENT_LEASE: &str = "work-agent-lock";

/// The agent's field manager, and the prefix of any that a work may choose.
pub const FIELD_MANAGER: &str = "work-agent";

/// Marks a work that delivers no object. It carries a message for another part of towline's agent,
/// which the label's value names.
pub const ERRAND_LABEL: &str = "towline.dev/errand";

/// That label's value on a [`FreezeSignal`](crate::pull::FreezeSignal).
pub(crate) const FREEZE_SIGNAL_ERRAND: &str = "freeze-signal";

/// The errand that gives an agent another image.
pub mod upgrade {
    /// A cluster has one order at a time, in the work of this name.
    pub const WORK: &str = "towline-agent-upgrade";
    /// The value of [`ERRAND_LABEL`](super::ERRAND_LABEL) on that work, and its feedback's name.
    pub const ERRAND: &str = "upgrade";
    /// Holds the order on the work, and the trial on the agent's Deployment.
    pub const ANNOTATION: &str = "towline.dev/upgrade";
}

/// The marks by which other tools show that they manage an object.
pub mod manager {
    /// A label of Flux's Kustomizations.
    pub const FLUX: &str = "kustomize.toolkit.fluxcd.io/name";
    /// An annotation of Helm's releases.
    pub const HELM: &str = "meta.helm.sh/release-name";
    /// A label of OCM's operator.
    pub const KLUSTERLET: &str = "createdByKlusterlet";
    /// Kubernetes' recommended label for the tool.
    pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
}

/// Annotations on applied objects.
pub mod annotation {
    /// OCM's hash of a manifest that has `ignoreFields`.
    pub const CONFIG_HASH: &str = "open-cluster-management.io/config-spec-hash";
    /// OCM's hash of the spec of a Service or CSIDriver.
    pub const SPEC_HASH: &str = "operator.openshift.io/spec-hash";
    /// What the hub last sent for each `OnSpokeChange` field: a JSON map of pointer to hash.
    pub const SENT_FIELDS: &str = "towline.dev/sent-fields";
    /// Set by an operator to stop the agent from writing or deleting an object.
    pub const PAUSED: &str = "towline.dev/paused";
}

/// Condition types of works and their manifests.
pub mod condition {
    /// The manifests have been written.
    pub const APPLIED: &str = "Applied";
    /// The objects exist.
    pub const AVAILABLE: &str = "Available";
    /// The work is being deleted.
    pub const DELETING: &str = "Deleting";
    /// The spoke refuses to let go of an object that the work no longer wants.
    pub const DELETION_FAILED: &str = "DeletionFailed";
    /// A manifest's feedback has been read.
    pub const FEEDBACK_SYNCED: &str = "StatusFeedbackSynced";
    /// From a condition rule: the object has run to its end, and is left alone.
    pub const COMPLETE: &str = "Complete";
    /// From a condition rule: one True manifest makes the work's True.
    pub const PROGRESSING: &str = "Progressing";
    /// From a condition rule: the object has broken.
    pub const DEGRADED: &str = "Degraded";
    /// An operator has paused an object on the spoke.
    pub const PAUSED: &str = "Paused";
    /// The agent may not watch an object's kind, and polls it.
    pub const POLLED: &str = "Polled";
    /// Present, and Unknown, while a condition rule names a type that it cannot set.
    pub const RULES_VALID: &str = "ConditionRulesValid";
}

/// Condition reasons of works and their manifests.
#[expect(missing_docs, reason = "each constant is its own description")]
pub mod reason {
    pub const WORK_APPLIED: &str = "AppliedManifestWorkComplete";
    pub const WORK_APPLY_FAILED: &str = "AppliedManifestWorkFailed";
    pub const WORK_AVAILABLE: &str = "ResourcesAvailable";
    pub const WORK_NOT_AVAILABLE: &str = "ResourcesNotAvailable";
    pub const WORK_STATUS_UNKNOWN: &str = "ResourcesStatusUnknown";
    pub const WORK_DELETING: &str = "WorkDeleting";
    pub const DELETION_REFUSED: &str = "RefusedBySpoke";

    pub const APPLIED: &str = "AppliedManifestComplete";
    /// With the status Unknown: the spoke is slow to answer.
    pub const WAITING: &str = "WaitingForAPIServer";
    pub const APPLY_FAILED: &str = "AppliedManifestFailed";
    /// The agent runs on the hub's own cluster, and the copy would overwrite a hub Application.
    pub const WOULD_OVERWRITE_ORIGINAL: &str = "WouldOverwriteOriginal";
    pub const IGNORE_FIELDS_FAILED: &str = "AppliedManifestSSAIgnoreFieldError";
    pub const AVAILABLE: &str = "ResourceAvailable";
    pub const NOT_AVAILABLE: &str = "ResourceNotAvailable";
    pub const INCOMPLETE_META: &str = "IncompleteResourceMeta";
    pub const FETCH_FAILED: &str = "FetchingResourceFailed";
    pub const FEEDBACK_SYNCED: &str = "StatusFeedbackSynced";
    pub const NO_FEEDBACK: &str = "NoStatusFeedbackSynced";
    pub const FEEDBACK_FAILED: &str = "StatusFeedbackSyncFailed";
    pub const PAUSED: &str = "PausedOnSpoke";
    pub const WATCH_FORBIDDEN: &str = "WatchNotAllowed";

    /// Every reason of a condition that comes from a rule starts with this.
    pub const RULE_PREFIX: &str = "ConditionRule";
    pub const RULE_EVALUATED: &str = "ConditionRuleEvaluated";
    pub const RULE_EXPRESSION_ERROR: &str = "ConditionRuleExpressionError";
    pub const RULE_INVALID: &str = "ConditionRuleInvalid";
    pub const RULE_INTERNAL_ERROR: &str = "ConditionRuleInternalError";
    pub const RULES_AGGREGATED: &str = "ConditionRulesAggregated";
}
