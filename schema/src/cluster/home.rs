//! Where the works that the hub makes for a cluster are kept.

use super::ManagedCluster;
use crate::meta::Meta;

/// On a cluster whose agent was told to use the hub's gRPC port, with the value [`GRPC`].
pub const TRANSPORT_LABEL: &str = "towline.dev/transport";
/// The value of [`TRANSPORT_LABEL`].
pub const GRPC: &str = "grpc";
/// On a cluster: its [`WorkHome`]. It is set before the first of its works enters the database.
pub const HOME_LABEL: &str = "towline.dev/work-store";
/// Selects the clusters that may have works in the database, and the hub's
/// [note](crate::work::StoreNote) while it has any.
pub const STORED_SELECTOR: &str = "towline.dev/work-store in (postgres,leaving-postgres)";

/// Where a cluster's new works go. Any that it has elsewhere are delivered all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WorkHome {
    /// To the API server.
    Kube,
    /// To the database.
    Postgres,
    /// To the API server, while the database may still have some.
    LeavingPostgres,
}

impl WorkHome {
    /// The value of [`HOME_LABEL`].
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Kube => "kube",
            Self::Postgres => "postgres",
            Self::LeavingPostgres => "leaving-postgres",
        }
    }
}

impl ManagedCluster {
    /// Whether its agent was told to use the hub's gRPC port.
    pub fn uses_grpc(&self) -> bool {
        self.label(TRANSPORT_LABEL) == Some(GRPC)
    }

    /// Its home, once one has been chosen.
    pub fn work_home(&self) -> Option<WorkHome> {
        let all = [WorkHome::Kube, WorkHome::Postgres, WorkHome::LeavingPostgres];
        all.into_iter().find(|home| self.label(HOME_LABEL) == Some(home.as_str()))
    }

    /// Whether the database may have works of it.
    pub fn has_stored_works(&self) -> bool {
        self.work_home().is_some_and(|home| home != WorkHome::Kube)
    }

    /// Whether a hub that has a database puts the cluster's new works there.
    pub fn stores_new_works(&self) -> bool {
        self.work_home().map_or(self.uses_grpc(), |home| home == WorkHome::Postgres)
    }
}
