//! The hub's view of its own switch.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Resource;
use prometheus_client::metrics::{family::Family, gauge::Gauge};
use tokio::{
    runtime::Handle,
    sync::{Mutex, Notify, watch},
    task::JoinSet,
    time::{Instant, timeout},
};
use towline_runtime::{Api, Cache, Client, Error, Events, Scope, backoff, metrics};
use towline_schema::{
    meta::ObjectKey,
    pull::{Model, wire::SWITCH_CONFIG_MAP},
};

use crate::{Doubt, State, States, admin::initial};

const READ_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

/// The switch of a running hub. Clones share one watch, and their live reads.
///
/// The state is always that of the last live read. The watch only prompts one, so a late
/// event can never put an older position in place of a newer.
#[derive(Clone)]
pub struct Switch {
    reader: Arc<Reader>,
    /// Every read runs here. Callers queue up behind one, so it must not wait for a busy caller.
    runtime: Handle,
    _follower: Arc<JoinSet<()>>,
}

impl Switch {
    /// Reads the switch in the hub's namespace and keeps following it. It creates the ConfigMap
    /// whenever that is absent, so only the leader should call this.
    pub async fn start(client: &Client, namespace: &str) -> Self {
        let unread = State::Doubt(Doubt::new("it has not been read yet"));
        let reader = Arc::new(Reader {
            api: Api::new(client),
            key: ObjectKey::new(namespace, SWITCH_CONFIG_MAP),
            events: Events::new(client, "towline-hub"),
            state: watch::Sender::new(unread.clone()),
            states: watch::Sender::new(States::both(unread)),
            last_read: Mutex::new(None),
            stale: Notify::new(),
        });
        reader.read_since(Instant::now()).await;
        let mut follower = JoinSet::new();
        follower.spawn(Arc::clone(&reader).follow());
        Self { reader, runtime: Handle::current(), _follower: Arc::new(follower) }
    }

    /// The hub's namespace, which holds the switch.
    pub fn namespace(&self) -> &str {
        &self.reader.key.namespace
    }

    /// The position for labelled Applications, as last read.
    pub fn state(&self) -> State {
        self.reader.state.borrow().clone()
    }

    /// The position for each model, as last read.
    pub fn states(&self) -> States {
        self.reader.states.borrow().clone()
    }

    /// Tells of each change for either model.
    pub fn subscribe_all(&self) -> watch::Receiver<States> {
        self.reader.states.subscribe()
    }

    /// Tells of each change for labelled Applications.
    pub fn subscribe(&self) -> watch::Receiver<State> {
        self.reader.state.subscribe()
    }

    /// The position by a live read that began no earlier than `event`. Call it before a pass
    /// writes, with the time of the event that caused the pass: a backlog then shares one read.
    pub async fn read_all_since(&self, event: Instant) -> States {
        let reader = Arc::clone(&self.reader);
        let read = self.runtime.spawn(async move { reader.read_since(event).await }).await;
        read.unwrap_or_else(|error| States::both(State::Doubt(Doubt::new(error.to_string()))))
    }

    /// [`Self::read_all_since`], for labelled Applications.
    pub async fn read_since(&self, event: Instant) -> State {
        self.read_all_since(event).await.basic
    }
}

struct Reader {
    api: Api<ConfigMap>,
    key: ObjectKey,
    events: Events,
    state: watch::Sender<State>,
    states: watch::Sender<States>,
    /// Held during a read, so that callers queue up behind it and can share the next.
    last_read: Mutex<Option<Read>>,
    /// Asks the follower for another read.
    stale: Notify,
}

#[derive(Clone, Copy)]
struct Read {
    began: Instant,
    failed: bool,
}

impl Reader {
    async fn follow(self: Arc<Self>) {
        let cache = Cache::start(self.api.clone(), Scope::object(&self.key));
        let reader = Arc::clone(&self);
        cache.subscribe(move |_, _| reader.stale.notify_one());
        let mut pauses = backoff(FIRST_RETRY, SLOWEST_RETRY);
        loop {
            self.stale.notified().await;
            if self.last_read.lock().await.is_some_and(|read| read.failed) {
                tokio::time::sleep(pauses.next().unwrap_or(SLOWEST_RETRY)).await;
            } else {
                pauses = backoff(FIRST_RETRY, SLOWEST_RETRY);
            }
            self.read_since(Instant::now()).await;
        }
    }

    async fn read_since(&self, event: Instant) -> States {
        let mut last_read = self.last_read.lock().await;
        if last_read.is_none_or(|read| read.began < event) {
            let began = Instant::now();
            let config = match timeout(READ_TIMEOUT, self.get_or_create()).await {
                Ok(config) => config.map_err(|error| Doubt::new(error.to_string())),
                Err(_) => Err(Doubt::new(format!("the hub gave no answer in {READ_TIMEOUT:?}"))),
            };
            *last_read = Some(Read { began, failed: config.is_err() });
            match config {
                Ok(config) => self.publish(States::from(&config), Some(&config)),
                Err(doubt) => {
                    self.publish(States::both(State::Doubt(doubt)), None);
                    self.stale.notify_one();
                }
            }
        }
        self.states.borrow().clone()
    }

    async fn get_or_create(&self) -> Result<ConfigMap, Error> {
        match self.api.get(&self.key).await? {
            Some(config) => Ok(config),
            None => self.api.create(&self.key, &initial()).await,
        }
    }

    fn publish(&self, states: States, config: Option<&ConfigMap>) {
        type Positions = LazyLock<Family<[(&'static str, &'static str); 1], Gauge>>;
        static BASIC: Positions = LazyLock::new(|| {
            metrics::register("switch_state", "1 for the switch's position", Family::default())
        });
        static AGENT: Positions = LazyLock::new(|| {
            let help = "1 for the switch's position for agent mode";
            metrics::register("agent_switch_state", help, Family::default())
        });
        static DOUBT_LINE: LazyLock<Gauge> = LazyLock::new(|| {
            let help = "The line of the switch's file that is in doubt, or 0";
            metrics::register("switch_doubt_line", help, Gauge::default())
        });
        let before = self.states.borrow().clone();
        if before == states {
            return;
        }
        for (model, gauges) in [(Model::Basic, &BASIC), (Model::Agent, &AGENT)] {
            let state = states.of(model);
            for name in ["enabled", "disabled", "doubt"] {
                gauges.get_or_create(&[("state", name)]).set((name == state.name()).into());
            }
            let is_repeat =
                model == Model::Agent && matches!(state, State::Doubt(_)) && *state == states.basic;
            if state != before.of(model) && !is_repeat {
                self.announce(model, state, config);
            }
        }
        let line = Model::ALL.into_iter().find_map(|model| match states.of(model) {
            State::Doubt(doubt) => doubt.line()?.try_into().ok(),
            _ => None,
        });
        DOUBT_LINE.set(line.unwrap_or(0));
        if before.basic != states.basic {
            self.state.send_replace(states.basic.clone());
        }
        self.states.send_replace(states);
    }

    fn announce(&self, model: Model, state: &State, config: Option<&ConfigMap>) {
        let (switch, title) = (&self.key, model.title());
        match state {
            State::Enabled => tracing::info!(%switch, "{title} is enabled"),
            State::Disabled => {
                tracing::warn!(%switch, "{title} is disabled; freezing every work of it");
            }
            State::Doubt(doubt) => {
                let scope = if model == Model::Agent { " in agent mode" } else { "" };
                let message = format!(
                    "nothing is delivered or frozen{scope} while the switch is in doubt: {doubt}"
                );
                tracing::warn!(%switch, "{message}");
                if let Some(about) = config.map(|config| config.object_ref(&())) {
                    let events = self.events.clone();
                    tokio::spawn(
                        async move { events.warning(about, "SwitchInDoubt", &message).await },
                    );
                }
            }
        }
    }
}
