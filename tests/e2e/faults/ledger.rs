//! What the campaign meant to happen, and what the agents did on the spokes.

use std::{collections::BTreeMap, sync::Arc};

use http::Method;
use parking_lot::Mutex;

use crate::harness::{CRASHING_IMAGE, Cluster, Site, Value, WORK, condition};

/// The Applications of the rolling set, one for each step, and the names of their Deployments.
pub(super) const ROLLED: [&str; 3] = ["rolled-first", "rolled-second", "rolled-third"];

#[derive(Clone, Default)]
pub(super) struct Ledger {
    pub(super) apps: BTreeMap<String, App>,
    /// By site, whether the namespace of its works or of its copies has been deleted.
    pub(super) has_lost_namespace: [bool; 2],
    pub(super) violations: Vec<String>,
}

#[derive(Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "any of these can be true with any other")]
pub(super) struct App {
    /// The index of the site that it should be on.
    pub(super) site: usize,
    pub(super) revision: String,
    pub(super) cascades: bool,
    pub(super) has_moved: bool,
    pub(super) is_deleted: bool,
    /// Its work, record or copy has been deleted by mistake.
    pub(super) had_accident: bool,
    /// The switch went off after it was deleted or moved, which may have stopped a deletion.
    pub(super) may_leave_remains: bool,
    pub(super) requests: Vec<String>,
    /// By site, the UID of its first copy there.
    pub(super) copies: [Option<Value>; 2],
    /// By site, the UID of its first Deployment there.
    pub(super) deployments: [Option<Value>; 2],
    /// By site and resource version, the request that its copy carried.
    pub(super) operations: BTreeMap<(usize, u64), Value>,
}

impl Ledger {
    pub(super) fn live_apps(&self) -> Vec<String> {
        self.apps.iter().filter(|(_, app)| !app.is_deleted).map(|(name, _)| name.clone()).collect()
    }

    /// Whether an accident may have cut the way that the Application's deletion or requests take.
    pub(super) fn is_disturbed(&self, app: &App) -> bool {
        let was_on = |site: usize| app.site == site || app.has_moved;
        app.had_accident || (0..2).any(|site| was_on(site) && self.has_lost_namespace[site])
    }
}

impl App {
    fn may_lose_copy(&self, site: usize) -> bool {
        self.is_deleted || (self.site != site && self.deployments[self.site].is_some())
    }

    pub(super) fn may_lose_workload(&self, site: usize) -> bool {
        self.cascades && self.may_lose_copy(site)
    }

    /// How often a request has appeared on a copy that did not have it.
    pub(super) fn arrivals(&self, request: &str) -> usize {
        let mut states: Vec<_> =
            self.operations.iter().map(|((site, _), carried)| (site, carried)).collect();
        states.dedup();
        states.iter().filter(|(_, carried)| *carried == request).count()
    }
}

/// Sees each write of one site's agent.
pub(super) struct Witness {
    ledger: Arc<Mutex<Ledger>>,
    hub: &'static Cluster,
    cluster: String,
    site: usize,
}

impl Witness {
    pub(super) fn new(ledger: &Arc<Mutex<Ledger>>, site: &Site, index: usize) -> Self {
        Self { ledger: Arc::clone(ledger), hub: site.hub, cluster: site.name.clone(), site: index }
    }

    /// Judges a write before the server sees it.
    pub(super) async fn judge(&self, method: &Method, path: &str, body: &Value) {
        let mut segments = path.rsplit('/');
        let (name, resource) = (segments.next().unwrap(), segments.next().unwrap());
        let app = self.ledger.lock().apps.get(name).cloned();
        let is_meant = match resource {
            "applications" => app.is_some_and(|app| app.may_lose_copy(self.site)),
            "deployments" => app.is_some_and(|app| app.may_lose_workload(self.site)),
            other => other == "appliedmanifestworks",
        };
        if method == Method::DELETE && !is_meant {
            self.object_to(&format!("nobody meant to delete {path}"));
        }
        if ROLLED[1..].contains(&name) && body.to_string().contains(CRASHING_IMAGE) {
            self.object_to(&format!("a bad commit got past the first step, to {path}"));
        }
        // A frozen copy may lose its owner and its resources finalizer, and goes on being synced.
        let enforces = method == Method::DELETE
            || body["spec"].is_object()
            || body["metadata"]["ownerReferences"][0].is_object();
        if resource == "applications" && enforces {
            // While the hub's server is down, there is nobody to ask.
            let works = self.hub.try_list(&WORK, &self.cluster).await.unwrap_or_default();
            if works.iter().any(|work| is_known_frozen(work, name)) {
                self.object_to(&format!("{method} {path} wrote a frozen object"));
            }
        }
    }

    /// Notes an object that the server has stored.
    pub(super) fn note(&self, object: &Value) {
        let (metadata, mut ledger) = (&object["metadata"], self.ledger.lock());
        let Some(app) = metadata["name"].as_str().and_then(|name| ledger.apps.get_mut(name)) else {
            return;
        };
        if object["kind"] == "Deployment" {
            app.deployments[self.site].get_or_insert(metadata["uid"].clone());
        } else if object["kind"] == "Application" {
            app.copies[self.site].get_or_insert(metadata["uid"].clone());
            let version = metadata["resourceVersion"].as_str().unwrap().parse().unwrap();
            app.operations
                .insert((self.site, version), object["operation"]["info"][0]["value"].clone());
        }
    }

    fn object_to(&self, violation: &str) {
        self.ledger.lock().violations.push(format!("on site {}, {violation}", self.site));
    }
}

/// Whether this is the Application's work, and its agent has confirmed that it is frozen.
fn is_known_frozen(work: &Value, application: &str) -> bool {
    let mut configs = work["spec"]["manifestConfigs"].as_array().into_iter().flatten();
    configs.any(|config| {
        config["resourceIdentifier"]["name"] == application
            && config["updateStrategy"]["type"] == "ReadOnly"
    }) && condition(work, "Applied")
        .is_some_and(|applied| applied["observedGeneration"] == work["metadata"]["generation"])
}
