//! What keeps an Application from being synced.

use std::fmt::Display;

/// A cause and its way out, in words for the Application's author.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Fault(pub(crate) String);

impl Fault {
    pub(crate) fn unsupported(what: impl Display) -> Self {
        Self(format!("{what} is not supported; remove it, or sync with Argo CD"))
    }

    /// Says where it is.
    pub(crate) fn at(self, place: impl Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}

impl From<towline_git::Error> for Fault {
    fn from(error: towline_git::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        towline_git::Error::from(error).into()
    }
}

/// Why a step cannot go on.
pub(crate) enum Halt {
    /// The failure says nothing about the Application, so the pass is simply repeated.
    Retry(towline_runtime::Error),
    Fault(Fault),
}

impl Halt {
    /// Separates a fault, which is reported, from an error that fails the pass.
    pub(crate) fn split<T>(
        result: Result<T, Self>,
    ) -> Result<Result<T, Fault>, towline_runtime::Error> {
        match result {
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

impl From<towline_runtime::Error> for Halt {
    fn from(error: towline_runtime::Error) -> Self {
        use towline_runtime::Error::{Malformed, Refused};
        match error {
            Refused { code: 401 | 409 | 429, .. } => Self::Retry(error),
            Refused { .. } | Malformed { .. } => Self::Fault(Fault(error.to_string())),
            _ => Self::Retry(error),
        }
    }
}
