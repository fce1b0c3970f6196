//! Which of the objects that an Application lists are really its own.
//!
//! A commit can name any object, and the status then lists it. Only the marks on the live object
//! show that the Application has deployed it, and so may tell of it.

use k8s_openapi::api::core::v1::ConfigMap;
use serde::de::IgnoredAny;
use serde_json::Value;
use towline_apply::LiveObject;
use towline_runtime::{Api, Client, Error, off_thread};
use towline_schema::{
    argo::{AppProject, IN_CLUSTER_SERVER},
    meta::ObjectKey,
    sync::{IN_CLUSTER_NAME, SETTINGS},
};

use crate::{
    json::text,
    resource::{Claim, Owner, ResourceId},
    spec::{ArgoCdConfig, ProjectLookup, homes},
};

/// The Argo CD, or towline in its place, that syncs an Application and its children.
pub(super) struct Installation {
    home: String,
    pub(super) argocd_cm: ArgoCdConfig,
}

impl Installation {
    pub(super) async fn of(client: &Client, key: &ObjectKey, app: &Value) -> Result<Self, Error> {
        let home = match text(&app["status"]["controllerNamespace"]) {
            "" => home_of_project(client, key, text(&app["spec"]["project"])).await?,
            argo_cds => argo_cds.into(),
        };
        let stored = Api::<ConfigMap>::new(client).get(&ObjectKey::new(&home, SETTINGS)).await?;
        let read = move || stored.map(|it| ArgoCdConfig::read(&it, &ArgoCdConfig::default()));
        Ok(Self { home, argocd_cm: off_thread(read).await.unwrap_or_default() })
    }

    pub(super) fn claim(&self, app: &ObjectKey, id: &ResourceId, live: &LiveObject) -> Claim {
        let mut owner = Owner::new(app.clone(), &self.home, "");
        // Before version 3, Argo CD tracked by a label unless it was told otherwise.
        owner.tracking = self.argocd_cm.tracking.clone().by_label();
        let tree = live.to_value();
        match owner.claim_on(id, &tree) {
            Claim::Nobodys if owner.inherits(&tree, live.managers()) => Claim::Ours,
            claim => claim,
        }
    }
}

async fn home_of_project(client: &Client, app: &ObjectKey, project: &str) -> Result<String, Error> {
    let projects = Api::<AppProject>::new(client).decoded_as::<IgnoredAny>();
    let lookup = ProjectLookup::new(app, project);
    // The built-in project is always beside its Application.
    for home in homes(app).into_iter().filter(|_| lookup.if_absent().is_err()) {
        if projects.get(&ObjectKey::new(&home, &lookup.own.name)).await?.is_some() {
            return Ok(home);
        }
    }
    Ok(app.namespace.clone())
}

/// Whether an Application's objects are on another cluster than it is, as Argo CD allows.
pub(super) fn deploys_elsewhere(app: &Value) -> bool {
    let destination = &app["spec"]["destination"];
    let server = text(&destination["server"]).trim_end_matches('/');
    // towline syncs only into its own cluster, by whatever name that goes.
    let is_argo_cds = !text(&app["status"]["controllerNamespace"]).is_empty();
    !["", IN_CLUSTER_SERVER].contains(&server)
        || (is_argo_cds && !["", IN_CLUSTER_NAME].contains(&text(&destination["name"])))
}
