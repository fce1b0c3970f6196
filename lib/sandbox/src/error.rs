//! What can go wrong in a sandbox.

use std::io;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

/// A failure to set up or use a sandbox.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages document the variants and their fields")]
pub enum Error {
    #[error("cannot {action}")]
    Io { action: String, source: io::Error },
    #[error(
        "cannot install etcd, kube-apiserver and kube-controller-manager:\n  {}\n\
         Put all three on PATH, or set KUBEBUILDER_ASSETS to a directory that holds them",
        .attempts.join("\n  ")
    )]
    Install { attempts: Vec<String> },
    #[error("cannot make a certificate")]
    Certificate(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error("{name} ended ({status}); its log ends:\n{log}")]
    Exited { name: String, status: ExitStatus, log: String },
    #[error("{name} is not ready after {} s; its log ends:\n{log}", .waited.as_secs())]
    NotReady { name: String, waited: Duration, log: String },
    #[error("{request} failed")]
    Unanswered { request: String, source: Box<dyn std::error::Error + Send + Sync> },
    #[error("{request} was refused ({code}): {message}")]
    Refused { request: String, code: u16, message: String },
    #[error("{0}")]
    Invalid(String),
    /// The stand-in kubelet has no server for its logs.
    #[error("cannot serve the logs of simulated Pods: {0}")]
    Logs(towline_runtime::ServerError),
}

impl Error {
    /// For `map_err`: says what was being done, and to which file.
    pub(crate) fn io(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Self + use<> {
        let action = format!("{verb} {}", path.display());
        |source| Self::Io { action, source }
    }
}

/// An error and its causes, on one line.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
