//! Why a manifest was not applied, and why a pass must be repeated.

use towline_runtime::Failure;
use towline_schema::{
    json::MAX_DEPTH,
    work::{ResourceIdentifier, wire::annotation::PAUSED},
};

/// Why one manifest is not applied. The text ends up in its `Applied` condition.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the manifest has no {0}; add it. Until then, no object of this work is removed")]
    Unidentified(&'static str),
    #[error(
        "the manifest is nested more than {MAX_DEPTH} levels deep; flatten it. Until then, no object of this work is removed"
    )]
    TooDeep,
    #[error("the server doesn't have a resource type {0:?}")]
    UnknownKind(String),
    #[error("this kind lives in a namespace, and the manifest names none; set metadata.namespace")]
    NoNamespace,
    #[error("manifest {0} of this work is the same object; remove one of the two")]
    Duplicate(i32),
    #[error("its update strategy or ignoreFields condition is unknown to this agent; upgrade it")]
    UnknownStrategy,
    #[error("{0}")]
    IgnoreFields(String),
    #[error(transparent)]
    Secret(#[from] towline_apply::secret::Malformed),
    #[error(transparent)]
    Request(#[from] towline_runtime::Error),
    #[error("{0}; set serverSideApply.force to take these fields, or list them in ignoreFields")]
    FieldConflict(String),
    #[error(
        "not allowed to apply the resource {} {}, {} {}{}, will try again in 1m0s",
        .id.group, .id.resource, .id.namespace, .id.name,
        if *.escalation { ", error: permission escalation" } else { "" }
    )]
    NotAllowed { id: Box<ResourceIdentifier>, escalation: bool },
    #[error("cannot check the executor: {0}")]
    Executor(String),
    #[error(
        "the work {0} wants this object otherwise, and was changed later; \
         make the two agree, or remove the manifest from one"
    )]
    Overridden(String),
    #[error(
        "{0} keeps undoing the agent's writes, so they are slowed down; \
         stop it, or leave it those fields with ignoreFields"
    )]
    Rival(String),
    #[error(
        "the {kind} {name:?} does not exist, so the binding keeps its old role and subjects; \
         create that role, or correct roleRef"
    )]
    MissingRole { kind: String, name: String },
    #[error("the object differs from the manifest, but is paused; remove its annotation {PAUSED}")]
    Paused,
    #[error("the object is being deleted, and will be created again once its finalizers are done")]
    Terminating,
    #[error(
        "this cluster is the hub itself, and the copy would overwrite an Application there; a \
         towline hub now gives the copy another name, and with any other hub, choose another \
         target namespace"
    )]
    WouldOverwriteOriginal,
}

impl Fault {
    /// Whether trying again soon may help. Other faults wait for an event or a timer of their own.
    pub(crate) fn may_pass(&self) -> bool {
        matches!(self, Self::Request(_) | Self::UnknownKind(_) | Self::MissingRole { .. })
    }
}

/// Why a pass is repeated, with backoff.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Request(#[from] towline_runtime::Error),
    #[error("cannot apply manifest {ordinal}: {message}")]
    Manifest { ordinal: i32, message: String, fault: Fault },
    #[error(
        "the hub has not confirmed what the agent knows of the work, so nothing is deleted yet"
    )]
    Unconfirmed,
    #[error("the work {0} may want this object too, and goes first")]
    Contested(std::sync::Arc<str>),
}

impl Failure for Error {
    fn request_error(&self) -> Option<&towline_runtime::Error> {
        match self {
            Self::Request(error) | Self::Manifest { fault: Fault::Request(error), .. } => {
                Some(error)
            }
            _ => None,
        }
    }
}
