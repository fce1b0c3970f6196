//! Why a request to an API server failed.

use std::{fmt::Display, time::Duration};

/// A failed request. The message names the request, the cause and, where known, the way out.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server answered with an error.
    #[error("cannot {action}: {message}{}", way_out(*.code, .message))]
    #[non_exhaustive]
    Refused {
        /// What was attempted.
        action: String,
        /// The HTTP status.
        code: u16,
        /// Kubernetes' reason, such as `AlreadyExists`.
        reason: String,
        /// The server's own words.
        message: String,
        /// Kubernetes' finer reasons, such as `NamespaceTerminating`.
        causes: Box<[String]>,
        /// How long the server asked us to wait.
        retry_after: Option<Duration>,
    },
    /// The server does not know the kind. This is never read as "the object is absent".
    #[error(
        "cannot {action}: the server does not serve this kind; install its CRD \
         (`towline crds hub` and `towline crds spoke` print those that towline needs)"
    )]
    NotServed {
        /// What was attempted.
        action: String,
    },
    /// No complete answer came. A write may still have happened.
    #[error("cannot {action}: no answer from {server}: {cause}")]
    Unreachable {
        /// What was attempted.
        action: String,
        /// The server's address.
        server: String,
        /// What went wrong on the way.
        cause: String,
    },
    /// The request could not be encoded, or the answer decoded.
    #[error("cannot {action}: {cause}")]
    Malformed {
        /// What was attempted.
        action: String,
        /// What is wrong.
        cause: String,
    },
    /// This process no longer holds its lease, so the write was not sent.
    #[error("cannot {action}: this replica is no longer the leader")]
    NotLeader {
        /// What was attempted.
        action: String,
    },
}

impl Error {
    /// The HTTP status, if the server refused.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// The object, or the namespace to create it in, does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// The object changed since it was read, or exists already.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// The server will go on refusing until someone changes something, so a person should be told.
    /// An outage, a lost race, an object that has just gone and a busy server all pass by themselves.
    pub fn is_lasting(&self) -> bool {
        self.code().is_some_and(|code| !matches!(code, 401 | 404 | 409 | 429))
    }

    /// The same for a step that creates objects, which a missing namespace or a taken name also stops.
    pub fn blocks_creation(&self) -> bool {
        let is_taken = matches!(self, Self::Refused { reason, .. } if reason == "AlreadyExists");
        self.is_lasting() || self.is_not_found() || is_taken
    }

    /// The caller lacks the permission.
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// An object could not be created because its namespace is being deleted.
    pub fn is_namespace_terminating(&self) -> bool {
        matches!(self, Self::Refused { causes, .. } if causes.iter().any(|cause| cause == "NamespaceTerminating"))
    }

    pub(crate) fn malformed(action: &str, cause: impl Display) -> Self {
        Self::Malformed { action: action.to_owned(), cause: cause.to_string() }
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused { retry_after, .. } => *retry_after,
            _ => None,
        }
    }
}

fn way_out(code: u16, message: &str) -> &'static str {
    match code {
        401 => "; renew the credentials in the kubeconfig",
        // Admission also answers 403, and a role would not help there.
        403 if message.contains(" cannot ") => "; grant that user this permission with a role",
        _ => "",
    }
}

/// An error that a [`Queue`](crate::Queue) logs and retries.
pub trait Failure: Display {
    /// The failed request behind it, so that `Retry-After` is honoured and conflicts stay quiet.
    fn request_error(&self) -> Option<&Error>;
}

impl Failure for Error {
    fn request_error(&self) -> Option<&Error> {
        Some(self)
    }
}

/// The innermost cause, which is the one that tells a reader something.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
