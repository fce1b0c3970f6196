//! Where the switch stands, as far as this replica can tell.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use tokio::sync::watch;
use towline_runtime::{Api, Cache, Client, Scope};
use towline_schema::{
    meta::ObjectKey,
    pull::{self, wire::SWITCH_CONFIG_MAP},
};
use towline_switch::{State, States, Switch};

use crate::Board;

/// The switch, for showing and never for deciding. A standby only watches its ConfigMap, as a
/// [`Switch`] also writes. Clones share it.
#[derive(Clone)]
pub struct Position {
    pub(crate) state: watch::Sender<Option<State>>,
    pub(crate) states: watch::Sender<Option<States>>,
    standby: Arc<Mutex<Option<Cache<ConfigMap>>>>,
}

impl Position {
    /// Starts to watch the switch in the hub's namespace.
    pub fn watch(client: &Client, namespace: &str) -> Self {
        let scope = Scope::object(&ObjectKey::new(namespace, SWITCH_CONFIG_MAP));
        let (configs, state) = (Cache::start(Api::new(client), scope), watch::Sender::new(None));
        let states = watch::Sender::new(None);
        let (of_basic, of_both) = (state.clone(), states.clone());
        configs.subscribe(move |_, new| {
            of_basic.send_replace(new.map(State::from));
            of_both.send_replace(new.map(States::from));
        });
        Self { state, states, standby: Arc::new(Mutex::new(Some(configs))) }
    }

    /// Shows what the leader acts on instead, until the future is dropped.
    pub async fn follow(&self, switch: &Switch) {
        self.standby.lock().take();
        let mut states = switch.subscribe_all();
        states.mark_changed();
        while states.changed().await.is_ok() {
            let now = states.borrow_and_update().clone();
            self.state.send_replace(Some(now.basic.clone()));
            self.states.send_replace(Some(now));
        }
    }

    /// The position that bears on the board's Applications.
    pub(crate) fn beside(&self, board: &Board) -> Option<State> {
        let states = self.states.borrow().clone()?;
        if states.basic == states.agent {
            return Some(states.basic);
        }
        let applications = board.sources().applications.all();
        Some(states.bearing_on(applications.iter().filter_map(|app| pull::model(app))).clone())
    }

    pub(crate) fn get(&self) -> Option<State> {
        self.state.borrow().clone()
    }
}
