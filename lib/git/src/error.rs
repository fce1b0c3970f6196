//! Why a repository cannot be read.

use std::{io, time::Duration};

/// A failure, in words for the author of an Application. It never holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An address, revision, path or Secret cannot be used as it is written.
    #[error("{0}")]
    Invalid(String),
    /// A path names nothing.
    #[error("{0} does not exist")]
    NoSuchPath(String),
    /// A program is not installed.
    #[error("{0} is not on towline's PATH; install it there")]
    NotInstalled(&'static str),
    /// A program reported a failure.
    #[error("{program} failed: {message}")]
    Failed {
        /// Which.
        program: &'static str,
        /// The end of what it printed.
        message: String,
    },
    /// A program was stopped at its deadline.
    #[error("{program} did not finish within {} s", .limit.as_secs())]
    TooSlow {
        /// Which.
        program: &'static str,
        /// The time that it had.
        limit: Duration,
    },
    /// A server did not answer, or not as it should.
    #[error("{server}: {why}")]
    Server {
        /// Its address, which holds no credential.
        server: String,
        /// What went wrong.
        why: String,
    },
    /// Something is past a limit of size.
    #[error("{what} is larger than the limit of {} MiB; split it, or make it smaller", .limit >> 20)]
    TooLarge {
        /// What.
        what: String,
        /// The limit, in bytes.
        limit: u64,
    },
    /// The working directory failed.
    #[error("cannot use towline's working directory: {0}")]
    Disk(String),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Disk(error.to_string())
    }
}
