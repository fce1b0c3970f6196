//! The hub's objects as last seen, indexed so that no question costs more in a larger fleet.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use kube::core::PartialObjectMeta;
use towline_runtime::{Api, Cache, Client, Error, Index, Scope, Viewer};
use towline_schema::{
    argo::{self, AppProject, Application},
    cluster::{ManagedCluster, PlacementDecision},
    meta::{Meta, ObjectKey},
    pull::{self, FreezeOrder, Model, PullWork, Route, Target},
    work::ManifestWork,
};
use towline_switch::States;

use crate::{
    brake::Clearance,
    notice::Refusal,
    observed::{Observed, Presence, SeenWork},
    project,
    render::name_beside,
    routes::{Routes, Routing},
};

/// The kinds that propagation follows. Other controllers share the public ones.
#[derive(Clone)]
pub struct Caches {
    /// Every Application, labelled or not.
    pub applications: Cache<Application>,
    /// Every ManifestWork.
    pub works: Cache<ManifestWork>,
    /// Every ManagedCluster.
    pub clusters: Cache<ManagedCluster>,
    /// Every PlacementDecision.
    pub decisions: Cache<PlacementDecision>,
    /// Every AppProject.
    pub projects: Cache<AppProject>,
    pub(crate) argo_deployments: Cache<PartialObjectMeta<Deployment>>,
}

impl Caches {
    /// Starts to list and watch each kind.
    pub fn start(client: &Client) -> Self {
        let argo_cd = Scope::all().labels(argo::INSTALLATION_SELECTOR);
        // The works of a replica set stay decoded, as each of its passes reads them all.
        let is_of_an_application = |work: &ManifestWork| PullWork::new(work).is_some();
        Self {
            applications: Cache::start(Api::new(client), Scope::all()),
            works: Cache::start_packing(Api::new(client), &Scope::all(), is_of_an_application),
            clusters: Cache::start(Api::new(client), Scope::all()),
            projects: Cache::start(Api::new(client), Scope::all()),
            decisions: Cache::start(Api::new(client), Scope::all()),
            argo_deployments: Cache::start(Api::new(client), argo_cd),
        }
    }

    /// A [view](Cache::view) of each kind, for the controllers of this thread.
    pub fn view(&self, client: &Client) -> Self {
        let viewer = Viewer::start();
        Self {
            applications: self.applications.view(&viewer, client),
            works: self.works.view(&viewer, client),
            clusters: self.clusters.view(&viewer, client),
            projects: self.projects.view(&viewer, client),
            decisions: self.decisions.view(&viewer, client),
            argo_deployments: self.argo_deployments.view(&viewer, client),
        }
    }

    /// Waits until every kind has been listed, however long that takes.
    pub async fn synced(&self) {
        self.works.synced().await;
        self.synced_but_for_a_failing_store().await;
    }

    /// The same, but it does not wait for a work store that fails.
    pub async fn synced_but_for_a_failing_store(&self) {
        self.applications.synced().await;
        self.works.synced_but_for_a_failing_store().await;
        self.clusters.synced().await;
        self.projects.synced().await;
        self.decisions.synced().await;
        self.argo_deployments.synced().await;
    }

    /// Waits until every kind has been listed, or one has failed to be.
    pub async fn first_attempt(&self) -> Result<(), Error> {
        self.applications.first_attempt().await?;
        self.works.first_attempt().await?;
        self.clusters.first_attempt().await?;
        self.projects.first_attempt().await?;
        self.decisions.first_attempt().await?;
        self.argo_deployments.first_attempt().await
    }
}

/// A hub namespace, and a cluster that its Applications may use.
pub(crate) type Permit = (String, String);
/// A cluster, and a copy's namespace and name there.
pub(crate) type Place = (String, ObjectKey);

pub(crate) fn permits(decision: &PlacementDecision) -> Vec<Permit> {
    let namespace = decision.key().namespace;
    decision.clusters().map(|cluster| (namespace.clone(), cluster.into())).collect()
}

pub(crate) fn wanted_place(app: &Application) -> Option<Place> {
    let target = pull::target(app)?;
    Some((target.cluster.into(), ObjectKey::new(target.namespace, app.name())))
}

pub(crate) fn occupied_place(work: &ManifestWork) -> Option<Place> {
    let work = PullWork::new(work)?;
    let copy = work.copy()?;
    // A copy beside its original has another name, but takes up the place of the original's.
    let original = work.application().name;
    let name = if copy.name == name_beside(&original) { original } else { copy.name.clone() };
    Some((work.cluster().into(), ObjectKey::new(&copy.namespace, name)))
}

pub(crate) fn application_of(work: &ManifestWork) -> Option<ObjectKey> {
    PullWork::new(work).map(PullWork::application)
}

pub(crate) struct Fleet {
    pub(crate) caches: Caches,
    /// Without this, recorded routes are taken for right.
    pub(crate) routes: Option<Routes>,
    works_by_application: Index<ObjectKey, ManifestWork>,
    works_by_place: Index<Place, ManifestWork>,
    decisions_by_permit: Index<Permit, PlacementDecision>,
    manifest_limit: usize,
}

impl Fleet {
    pub(crate) fn new(caches: Caches, manifest_limit: usize) -> Self {
        Self {
            works_by_application: caches.works.index(application_of),
            works_by_place: caches.works.index(occupied_place),
            decisions_by_permit: caches.decisions.index(permits),
            caches,
            routes: None,
            manifest_limit,
        }
    }

    /// Every Application that is selected or has a work, some of them twice.
    pub(crate) fn applications(&self) -> impl Iterator<Item = ObjectKey> {
        let selected = self.caches.applications.each().filter(|app| pull::model(app).is_some());
        self.works_by_application.terms().into_iter().chain(selected.map(|app| app.key()))
    }

    /// Reads the caches. `absence` says what is known of the Application if it is not in them.
    pub(crate) fn observe(
        &self,
        key: &ObjectKey,
        switch: &States,
        absence: Presence,
        mut brake: impl FnMut(&ManifestWork) -> Clearance,
    ) -> Observed {
        let app = self.caches.applications.get(key).map_or(absence, Presence::Stored);
        let works = self.works_by_application.get(key).into_iter().map(|work| {
            let cluster =
                self.caches.clusters.get(&ObjectKey::cluster_scoped(work.key().namespace));
            SeenWork { reachable: is_reachable(cluster.as_deref()), brake: brake(&work), work }
        });
        let works: Vec<_> = works.collect();
        let model = governing_model(&app, &works);
        let selected = app.stored().and_then(|app| Some((app, pull::target(app)?)));
        let clusters = works.iter().filter_map(|seen| seen.work.metadata.namespace.as_deref());
        let orders = clusters.chain(selected.map(|(_, target)| target.cluster)).filter_map(|it| {
            let carrier = self.caches.works.get(&FreezeOrder::key(it))?;
            Some((it.to_owned(), FreezeOrder::of(&carrier)?))
        });
        Observed {
            orders: orders.collect(),
            key: key.clone(),
            now: Timestamp::now(),
            model,
            switch: switch.of(model).clone(),
            routing: match &app {
                Presence::Stored(app) | Presence::SeenDeleted(app) => self.routing(app),
                Presence::Missing => Routing::Unchecked,
            },
            works,
            admission: selected
                .map_or(Err(Refusal::NoCluster), |(app, target)| self.admit(app, target)),
            is_aimed_at_hub: selected
                .and_then(|(_, target)| {
                    self.caches.clusters.get(&ObjectKey::cluster_scoped(target.cluster))
                })
                .is_some_and(|cluster| cluster.is_local()),
            app,
            manifest_limit: self.manifest_limit,
            credential_trouble: None,
        }
    }

    /// The model whose key in the switch governs a work, as far as that work alone tells.
    pub(crate) fn model_of(&self, work: PullWork<'_>) -> Model {
        let app = self.caches.applications.get(&work.application());
        app.as_deref().and_then(pull::model).unwrap_or(work.model())
    }

    fn routing(&self, app: &Application) -> Routing {
        self.routes.as_ref().map_or(Routing::Unchecked, |routes| routes.routing(app))
    }

    pub(crate) fn admit(
        &self,
        app: &Application,
        target: Target<'_>,
    ) -> Result<Arc<AppProject>, Refusal> {
        let (key, cluster) = (app.key(), target.cluster.to_owned());
        // An agent may have written it, and left off the mark of a mirror.
        let owner = self.caches.clusters.get(&ObjectKey::cluster_scoped(&key.namespace));
        if owner.as_deref().is_some_and(ManagedCluster::may_mirror) {
            return Err(Refusal::AmongMirrors(key.namespace));
        }
        let routing = self.routing(app);
        if let Some(refusal) = routing.refusal() {
            return Err(refusal);
        }
        // Anyone who may edit an Application can write a route, which its next pass corrects.
        if !pull::is_labelled(app) && routing.route(app).is_none_or(|it| it.cluster != cluster) {
            return Err(Refusal::NotPlaced(cluster));
        }
        let registration = self.caches.clusters.get(&ObjectKey::cluster_scoped(&cluster));
        if registration.is_none_or(|registration| registration.is_deleting()) {
            return Err(Refusal::UnknownCluster(cluster));
        }
        if self.decisions_by_permit.count(&(key.namespace.clone(), cluster.clone())) == 0 {
            return Err(Refusal::NotPermitted { cluster, namespace: key.namespace });
        }
        // Whoever has a work there keeps it, even beside another's: that is not ours to undo.
        let occupants = wanted_place(app).map(|place| self.works_by_place.get(&place));
        let occupants: Vec<_> =
            occupants.iter().flatten().filter_map(|work| application_of(work)).collect();
        if let Some(other) = occupants.first().filter(|_| !occupants.contains(&key)) {
            return Err(Refusal::Collision(other.clone()));
        }
        let malformed =
            Refusal::Malformed { field: "spec.project", expected: "the name of an AppProject" };
        let project = app.project().ok_or(malformed)?;
        let installations = self.caches.argo_deployments.all();
        let installations = installations.iter().map(|deployment| deployment.key().namespace);
        let searched = pull::project_namespaces(installations, &key.namespace);
        let found = searched
            .iter()
            .find_map(|namespace| self.caches.projects.get(&ObjectKey::new(namespace, &project)));
        let found = found.ok_or(Refusal::NoProject { project, searched })?;
        if pull::is_labelled(app) && !self.routes.as_ref().is_some_and(|it| it.covers(app)) {
            return Ok(found);
        }
        let servers = match &self.routes {
            Some(routes) => routes.servers_of(&ObjectKey::new(key.namespace, cluster)),
            None => Vec::from_iter(Route::of(app).map(|route| route.destination.to_owned())),
        };
        project::for_destination(found, app, target, &servers)
    }
}

/// The works decide for an Application that is gone or no longer selected.
fn governing_model(app: &Presence, works: &[SeenWork]) -> Model {
    let selected = match app {
        Presence::Stored(app) | Presence::SeenDeleted(app) => pull::model(app),
        Presence::Missing => None,
    };
    let mut models = works.iter().filter_map(|seen| PullWork::new(&seen.work)).map(PullWork::model);
    let are_agents = !works.is_empty() && models.all(|model| model == Model::Agent);
    selected.unwrap_or(if are_agents { Model::Agent } else { Model::Basic })
}

pub(crate) fn is_reachable(cluster: Option<&ManagedCluster>) -> bool {
    cluster.is_some_and(ManagedCluster::is_reachable)
}
