//! Fetching the sources of Applications and ApplicationSets.
//!
//! | Module | Job |
//! |---|---|
//! | `credentials` | [`Access`] turns the address of a Git or Helm repository into a [`Remote`] |
//! | `git` | [`Repositories`] has one clone and one poll for each remote, whatever its users. [`Ancestry`] tells which commit contains which |
//! | `registry` | A [`Registry`] has `oras` fetch the artifacts of an OCI repository |
//! | `charts` | [`highest_chart`] resolves a range of a chart's versions |
//! | `workspace` | A [`Checkout`] holds files, and a [`Program`] runs on them within limits |
//! | `glob` | A [`Glob`] picks paths and addresses as Argo CD does |
//! | `pattern` | A [`Pattern`] is a project's glob, and a [`DestinationRule`] one of its destinations |
//! | `http` | [`Http`] asks a web server, within limits |
//! | `versions` | A [`VersionRange`] picks among tags as Argo CD does |

mod charts;
mod credentials;
mod error;
mod git;
mod glob;
mod http;
mod pattern;
mod registry;
#[cfg(test)]
mod tests;
mod versions;
mod workspace;

pub use charts::highest_chart;
pub use credentials::{
    access::{Access, Protocol},
    address::{holds_password, normalise},
    for_git::sign_in_git,
    for_registries::RegistryLogin,
    github_app::GitHubApp,
    remote::{Credentials, Remote},
    scoped::ProjectSecrets,
};
pub use error::Error;
pub use git::{
    ancestry::Ancestry,
    refs::{Commit, PushedRef, Resolution, is_hash},
    repository::{Options, Repositories, Repository},
    snapshot::Snapshot,
};
pub use glob::Glob;
pub use http::{Http, Response, header};
pub use pattern::{ClusterNames, DestinationRule, Pattern};
pub use registry::{Registry, is_digest, registry_failure};
pub use versions::{Version, VersionRange};
pub use workspace::{checkout::Checkout, program::Program};
