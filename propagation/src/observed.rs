//! Everything that a plan for one Application depends on.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use towline_schema::{
    argo::{AppProject, Application},
    meta::ObjectKey,
    pull::{FreezeOrder, Model},
    work::ManifestWork,
};
use towline_switch::State;

use crate::{brake::Clearance, notice::Refusal, routes::Routing};

#[derive(Clone, Debug)]
pub(crate) struct Observed {
    pub(crate) key: ObjectKey,
    pub(crate) now: Timestamp,
    /// The model whose key in the switch governs it, and the position of that.
    pub(crate) model: Model,
    pub(crate) switch: State,
    pub(crate) app: Presence,
    pub(crate) routing: Routing,
    /// Every work that names this Application, on any cluster.
    pub(crate) works: Vec<SeenWork>,
    /// By cluster, the freeze orders that stand where it has or wants a work.
    pub(crate) orders: BTreeMap<String, FreezeOrder>,
    /// The project to ship, or why the Application may not go to its target.
    pub(crate) admission: Result<Arc<AppProject>, Refusal>,
    /// Whether its cluster is named or labelled as the hub's own.
    pub(crate) is_aimed_at_hub: bool,
    pub(crate) manifest_limit: usize,
    /// Why a repository Secret that it needs has not reached its cluster.
    pub(crate) credential_trouble: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Presence {
    Stored(Arc<Application>),
    /// The watch saw it go, in this final state.
    SeenDeleted(Arc<Application>),
    /// It is not there, and nobody saw why.
    Missing,
}

impl Presence {
    pub(crate) fn stored(&self) -> Option<&Application> {
        match self {
            Self::Stored(app) => Some(app),
            Self::SeenDeleted(_) | Self::Missing => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct SeenWork {
    pub(crate) work: Arc<ManifestWork>,
    /// Whether its cluster is registered, and not known to be down.
    pub(crate) reachable: bool,
    /// What the brake would say to deleting it now.
    pub(crate) brake: Clearance,
}
