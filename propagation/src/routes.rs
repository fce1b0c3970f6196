//! Agent mode: which cluster an Application's destination names, and whether it may go there.
//!
//! The answer is worked out afresh in every pass, and recorded as the Application's
//! [`Route`] before anything else is done. A route that someone else wrote is thus never acted on.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock, OnceLock},
    time::Duration,
};

use k8s_openapi::api::core::v1::Secret;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::Notify;
use towline_runtime::{
    Api, Cache, Client, DispatcherWatch, Error, Index, Priority, Scope, metrics,
};
use towline_schema::{
    argo::Application,
    cluster::{ManagedCluster, PlacementDecision},
    gitops::{AgentMode, CLUSTER_SECRET_SELECTOR, ClusterSecret, GitOpsCluster, Rival, label},
    meta::{Meta, ObjectKey},
    mirror,
    placement::label::PLACEMENT,
    pull::{self, Destination, Route},
};

use crate::{
    Caches,
    notice::{self, Refusal},
    triggers::Agenda,
};

/// Any news may bear on all Applications of a namespace, so the events of this long share a round.
const GATHER: Duration = Duration::from_millis(50);

/// What agent mode makes of an Application.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Routing {
    /// It is not agent mode's to deliver.
    Outside,
    /// An Argo CD on the hub would push it.
    Aside(Rival),
    To {
        destination: String,
        cluster: String,
    },
    /// It cannot be delivered as it stands. Its route and its work stay as they are.
    Refused(Refusal),
    /// Not everything has been read that bears on it, so nothing may change.
    Unread,
    /// Nobody has looked, and the recorded route is taken for right.
    Unchecked,
}

impl Routing {
    /// The route that the Application should have. One that is being deleted keeps what it has, as
    /// its work is removed by that.
    pub(crate) fn route<'a>(&'a self, app: &'a Application) -> Option<Route<'a>> {
        let recorded = Route::of(app);
        match self {
            _ if app.is_deleting() && recorded.is_some() => recorded,
            Self::Outside | Self::Aside(_) => None,
            Self::To { destination, cluster } => Some(Route { destination, cluster }),
            Self::Refused(_) | Self::Unread | Self::Unchecked => recorded,
        }
    }

    pub(crate) fn refusal(&self) -> Option<Refusal> {
        match self {
            Self::Refused(refusal) => Some(refusal.clone()),
            Self::Unread => Some(Refusal::RoutesUnread),
            _ => None,
        }
    }
}

pub(crate) struct Routes {
    client: Client,
    registrations: Cache<GitOpsCluster>,
    /// By Argo namespace, those that may be meant to deliver. All are filed under `None` as well.
    delivering: Index<Option<String>, GitOpsCluster>,
    /// By placement and cluster.
    placed: Index<(ObjectKey, String), PlacementDecision>,
    clusters: Cache<ManagedCluster>,
    /// Started on first use, so that a hub without agent mode needs no right to read them.
    claims: OnceLock<Claims>,
}

struct Claims {
    secrets: Cache<ClusterSecret>,
    by_name: Index<ObjectKey, ClusterSecret>,
    by_server: Index<ObjectKey, ClusterSecret>,
    dispatchers: DispatcherWatch,
}

/// The Argo namespace of a GitOpsCluster that delivers, or whose mode is mistyped.
pub(crate) fn delivers_from(registration: &GitOpsCluster) -> Option<&str> {
    let is_meant = !matches!(registration.agent_mode(), None | Some(Ok(AgentMode::Autonomous)));
    registration.argo_namespace().filter(|_| is_meant && !registration.is_deleting())
}

/// The destination that agent mode goes by, unless the Application is kept out of that.
pub(crate) fn destination_of(app: &Application) -> Option<Destination> {
    let is_exempt = pull::is_labelled(app)
        || mirror::is_mirror(app)
        || app.label(label::IGNORE_SYNC).is_some_and(pull::is_true);
    app.spec.as_ref().filter(|_| !is_exempt).and_then(Destination::of)
}

impl Routes {
    pub(crate) fn start(client: &Client, caches: &Caches) -> Self {
        let registrations: Cache<GitOpsCluster> = Cache::start(Api::new(client), Scope::all());
        Self {
            client: client.clone(),
            delivering: registrations.index(|it| {
                delivers_from(it)
                    .map_or_else(Vec::new, |namespace| vec![Some(namespace.into()), None])
            }),
            registrations,
            placed: caches.decisions.index(|decision| {
                let placement = decision.label(PLACEMENT).unwrap_or_default();
                let placement = ObjectKey::new(decision.key().namespace, placement);
                decision.clusters().map(|it| (placement.clone(), it.to_owned())).collect::<Vec<_>>()
            }),
            clusters: caches.clusters.clone(),
            claims: OnceLock::new(),
        }
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.delivering.count(&None) > 0
    }

    pub(crate) fn covers(&self, app: &Application) -> bool {
        self.delivering.count(&app.metadata.namespace) > 0 && app.metadata.namespace.is_some()
    }

    /// Waits until all that is needed has been listed, or something has failed to be.
    pub(crate) async fn first_attempt(&self) -> Result<(), Error> {
        self.registrations.first_attempt().await?;
        if self.is_in_use() {
            self.claims().secrets.first_attempt().await?;
            self.claims().dispatchers.first_attempt().await?;
        }
        Ok(())
    }

    /// Whether a live read shows the same GitOpsClusters delivering from a namespace as the cache.
    pub(crate) async fn confirm(&self, namespace: &str) -> Result<bool, Error> {
        let live = match self.registrations.api().list(&Scope::all()).await {
            Err(Error::NotServed { .. }) => Vec::new(),
            listed => listed?,
        };
        let live = live.iter().filter(|it| delivers_from(it) == Some(namespace)).map(Meta::key);
        let cached = self.delivering.keys(&Some(namespace.to_owned()));
        Ok(live.collect::<BTreeSet<_>>() == cached.into_iter().collect())
    }

    pub(crate) fn routing(&self, app: &Application) -> Routing {
        let Some(destination) = destination_of(app) else { return Routing::Outside };
        if !self.registrations.is_synced() {
            return Routing::Unread;
        } else if !self.covers(app) {
            return Routing::Outside;
        }
        let (namespace, claims) = (app.key().namespace, self.claims());
        let dispatchers = claims.dispatchers.of(&namespace).filter(|_| claims.secrets.is_synced());
        let Some(dispatchers) = dispatchers else { return Routing::Unread };
        // The principal writes the whole status, so not even a condition could stay.
        if dispatchers.principal.is_some() {
            return Routing::Outside;
        }
        let at_server = claims.by_server.get(&ObjectKey::new(&namespace, &destination.server));
        let cluster = match cluster_of(&destination, &at_server) {
            Ok(cluster) => cluster,
            Err(refusal) => return Routing::Refused(refusal),
        };
        let secrets = claims.by_name.get(&ObjectKey::new(&namespace, &cluster));
        let registration = self.clusters.get(&ObjectKey::cluster_scoped(&cluster));
        // Whatever syncs on the hub takes the Application as it is.
        if registration.as_ref().map_or_else(
            || secrets.iter().any(|secret| secret.is_local()),
            |registration| registration.is_local(),
        ) {
            return Routing::Outside;
        }
        let destination = destination.as_str().to_owned();
        let recorded = Route::of(app).filter(|it| it.destination == destination);
        let refusal = match (
            self.placement_refusal(&namespace, &cluster),
            dispatchers.rival(&cluster, &secrets),
        ) {
            (Some(_), Some(Rival::Push { .. })) => return Routing::Outside,
            (None, Some(push @ Rival::Push { .. })) => return Routing::Aside(push),
            _ if registration.is_none() => Refusal::UnknownDestination(destination),
            (Some(refusal), _) => refusal,
            (None, Some(rival)) => Refusal::Contested(rival),
            // An edited Secret must not move a workload.
            (None, None) => match recorded.filter(|it| it.cluster != cluster) {
                Some(Route { cluster: before, .. }) => {
                    Refusal::AddressReassigned { before: before.into(), now: cluster }
                }
                None => return Routing::To { destination, cluster },
            },
        };
        Routing::Refused(refusal)
    }

    /// The addresses that the Secrets of a namespace give to a cluster's name.
    pub(crate) fn servers_of(&self, cluster: &ObjectKey) -> Vec<String> {
        self.claims.get().map(|claims| servers(&claims.by_name.get(cluster))).unwrap_or_default()
    }

    fn placement_refusal(&self, namespace: &str, cluster: &str) -> Option<Refusal> {
        let mut registrations = self.delivering.get(&Some(namespace.to_owned()));
        registrations.retain(|it| {
            it.placement().is_some_and(|placement| {
                let placement = ObjectKey::new(it.key().namespace, placement);
                self.placed.count(&(placement, cluster.to_owned())) > 0
            })
        });
        match registrations.first() {
            _ if registrations.iter().any(|it| matches!(it.agent_mode(), Some(Ok(_)))) => None,
            Some(mistyped) => Some(Refusal::UnknownMode(mistyped.key())),
            None => Some(Refusal::NotPlaced(cluster.into())),
        }
    }

    /// Puts Applications on the agenda whenever their routing may have changed. It never returns.
    pub(crate) async fn follow(&self, caches: &Caches, agenda: &Agenda) {
        static IN_USE: LazyLock<Gauge> = LazyLock::new(|| {
            let help = "1 while a GitOpsCluster has agent mode enabled";
            metrics::register("agent_mode_in_use", help, Gauge::default())
        });
        LazyLock::force(&IN_USE);
        let news = Arc::new(Notify::new());
        let tell = {
            let news = Arc::clone(&news);
            move || news.notify_one()
        };
        self.registrations.synced().await;
        let told = tell.clone();
        self.registrations.subscribe(move |old, new| {
            let version = |it: &GitOpsCluster| (it.metadata.uid.clone(), it.generation());
            if old.map(version) != new.map(version) {
                told();
            }
        });
        let (mut follows_claims, mut announced) = (false, BTreeSet::new());
        loop {
            IN_USE.set(self.registrations.all().iter().any(|it| it.wants_argocd_agent()).into());
            if self.is_in_use() && !std::mem::replace(&mut follows_claims, true) {
                self.follow_claims(caches, tell.clone()).await;
            }
            let principals = self.principals();
            for principal in principals.difference(&announced) {
                tracing::warn!(
                    "agent mode delivers nothing from a namespace: {}",
                    Rival::Principal(principal.clone())
                );
            }
            announced = principals;
            let mut apps = caches.applications.all();
            apps.retain(|app| {
                let has_traces = Route::of(app).is_some() || notice::shown_type(app).is_some();
                !pull::is_labelled(app) && (has_traces || self.covers(app))
            });
            agenda.add(apps.iter().map(|app| app.key()), Priority::Background);
            news.notified().await;
            tokio::time::sleep(GATHER).await;
        }
    }

    /// The principals in the namespaces that agent mode would deliver from.
    fn principals(&self) -> BTreeSet<String> {
        let principal = |registration: &Arc<GitOpsCluster>| {
            self.claims.get()?.dispatchers.of(registration.argo_namespace()?)?.principal
        };
        self.delivering.get(&None).iter().filter_map(principal).collect()
    }

    async fn follow_claims(&self, caches: &Caches, tell: impl Fn() + Clone + Send + 'static) {
        let Claims { secrets, dispatchers, .. } = self.claims();
        tokio::join!(secrets.synced(), dispatchers.synced());
        let [of_secrets, of_decisions, of_clusters] = [(); 3].map(|()| tell.clone());
        dispatchers.subscribe(tell);
        secrets.subscribe(move |_, _| of_secrets());
        caches.decisions.subscribe(move |_, _| of_decisions());
        caches.clusters.subscribe(move |old, new| {
            if old.map(ManagedCluster::is_local) != new.map(ManagedCluster::is_local) {
                of_clusters();
            }
        });
    }

    fn claims(&self) -> &Claims {
        self.claims.get_or_init(|| {
            let secrets: Cache<ClusterSecret> = Cache::start(
                Api::<Secret>::new(&self.client).decoded_as(),
                Scope::all().labels(CLUSTER_SECRET_SELECTOR),
            );
            Claims {
                by_name: secrets.index(ClusterSecret::place),
                by_server: secrets.index(|it| [ObjectKey::new(it.key().namespace, it.server())]),
                secrets,
                dispatchers: DispatcherWatch::start(&self.client),
            }
        })
    }
}

/// The name of the cluster that a destination means, whether or not there is one. `secrets` are
/// those that have its server.
pub(crate) fn cluster_of(
    destination: &Destination,
    secrets: &[Arc<ClusterSecret>],
) -> Result<String, Refusal> {
    let Destination { name, server, .. } = destination;
    if server.is_empty() {
        return Ok(name.clone());
    } else if !name.is_empty() {
        let expected = "either a name or a server, and not both";
        return Err(Refusal::Malformed { field: "spec.destination", expected });
    }
    let mut names: BTreeSet<_> = secrets.iter().filter_map(|it| Some(it.place()?.name)).collect();
    match (names.pop_first(), names.pop_first()) {
        (Some(only), None) => Ok(only),
        (Some(one), Some(other)) => Err(Refusal::SharedAddress([one, other])),
        (None, _) => Err(Refusal::UnknownDestination(server.clone())),
    }
}

pub(crate) fn servers(secrets: &[Arc<ClusterSecret>]) -> Vec<String> {
    secrets.iter().map(|secret| secret.server().to_owned()).filter(|it| !it.is_empty()).collect()
}
