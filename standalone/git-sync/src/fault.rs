//! What keeps an Application from being synced.

use std::fmt::Display;

use towline_runtime::Error;
use towline_schema::{meta::ObjectKey, sync::annotation::TRACKING_ID, text::short_revision};

/// A cause and its way out, in words for the Application's author.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    /// Something that a person wrote cannot be used as it is, or is not permitted.
    #[error("{0}")]
    Invalid(String),
    #[error("{0} is not supported; remove it, or sync with Argo CD")]
    Unsupported(String),
    #[error("{0}: no such field; check its spelling and indentation")]
    UnknownField(String),
    #[error(transparent)]
    Source(#[from] towline_git::Error),
    /// The API server, a program or a deployed object has failed.
    #[error("{0}")]
    Failed(String),
    #[error(
        "{0} belongs to the Application {1}; take it out of one of the two, \
         or remove its annotation {TRACKING_ID} to hand it over"
    )]
    SharedResource(String, ObjectKey),
    /// A renderer has failed for this cause, and that is how to see what it printed.
    #[error("{0}. The full error may quote secret values; to see it, {1}")]
    Render(String, String),
    /// The same, with what it printed, where the reader may see that.
    #[error("{0}. It printed: {1}")]
    Quoted(String, String),
    #[error("{0}: {1}")]
    At(String, Box<Self>),
}

impl Fault {
    pub(crate) fn invalid(why: impl Display) -> Self {
        Self::Invalid(why.to_string())
    }

    pub(crate) fn unsupported(what: impl Display) -> Self {
        Self::Unsupported(what.to_string())
    }

    /// What is wrong, without where.
    pub(crate) fn cause(&self) -> String {
        match self {
            Self::At(_, inner) => inner.cause(),
            Self::Render(cause, _) | Self::Quoted(cause, _) => cause.clone(),
            Self::Source(towline_git::Error::NoSuchPath(_)) => "a path does not exist".into(),
            other => other.to_string(),
        }
    }

    /// The message of a render that has failed at these revisions.
    pub(crate) fn naming(&self, revisions: &[String]) -> String {
        let message = self.to_string();
        // A command that repeats the render names its revision already, and must come last.
        if revisions.is_empty() || self.ends_in_command() {
            return message;
        }
        format!("{message} (at revision {})", short_revision(&revisions.join(",")))
    }

    fn ends_in_command(&self) -> bool {
        match self {
            Self::At(_, inner) => inner.ends_in_command(),
            other => matches!(other, Self::Render(..)),
        }
    }

    pub(crate) fn at(self, place: impl Display) -> Self {
        Self::At(place.to_string(), Box::new(self))
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::Source(error.into())
    }
}

/// Why a step cannot go on.
pub(crate) enum Halt {
    /// The failure says nothing about the Application, so the pass is simply repeated.
    Retry(Error),
    Fault(Fault),
}

impl Halt {
    /// Separates a fault, which is reported, from an error that fails the pass.
    pub(crate) fn split<T>(result: Result<T, impl Into<Self>>) -> Result<Result<T, Fault>, Error> {
        match result.map_err(Into::into) {
            Ok(value) => Ok(Ok(value)),
            Err(Self::Fault(fault)) => Ok(Err(fault)),
            Err(Self::Retry(error)) => Err(error),
        }
    }
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        // An apply is answered with 404 for as long as its namespace is missing.
        let needs_a_person = error.is_lasting()
            || matches!(error, Error::Refused { code: 404, .. } | Error::Malformed { .. });
        if needs_a_person {
            Self::Fault(Fault::Failed(error.to_string()))
        } else {
            Self::Retry(error)
        }
    }
}
