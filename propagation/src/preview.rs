//! What the controller would write, for a hub that is only being tried.

use std::{collections::BTreeSet, fmt, sync::Arc};

use json_patch::PatchOperation;
use serde_json::{Value, json};
use towline_runtime::Client;
use towline_schema::{
    argo::{AppProject, Application},
    gitops::{ClusterSecret, GitOpsCluster},
    meta::{Meta, ObjectKey},
    pull::{self, PullWork, Route, Target},
    work::ManifestWork,
};
use towline_switch::{State, States};

use crate::{
    Caches, Options,
    brake::Clearance,
    fleet::Fleet,
    observed::{Observed, Presence},
    plan::{Action, plan},
    project,
    render::{Parts, Position},
    requests::Handoff,
    routes::{self, Routes},
};

/// The work that would first deliver an Application, or the reason why none could.
pub fn preview_work(
    app: &Application,
    target: Target<'_>,
    project: &AppProject,
    options: Options,
) -> Result<ManifestWork, impl std::error::Error + use<>> {
    Parts { app, target, position: Position::Apart, project, handoff: &Handoff::default() }
        .render(options.manifest_limit)
}

/// What agent mode would make of Applications, by these objects alone. It knows nothing of
/// placements, or of anyone to stand aside for.
#[derive(Default)]
pub struct AgentModePreview {
    namespaces: BTreeSet<String>,
    secrets: Vec<Arc<ClusterSecret>>,
}

impl AgentModePreview {
    /// Takes in the Argo namespaces that these deliver from.
    pub fn add_registrations<'a>(&mut self, all: impl IntoIterator<Item = &'a GitOpsCluster>) {
        self.namespaces.extend(all.into_iter().filter_map(routes::delivers_from).map(Into::into));
    }

    /// Takes in cluster Secrets.
    pub fn add_secrets(&mut self, secrets: Vec<ClusterSecret>) {
        self.secrets.extend(secrets.into_iter().map(Arc::new));
    }

    /// Whether agent mode delivers from a namespace.
    pub fn covers(&self, namespace: &str) -> bool {
        self.namespaces.contains(namespace)
    }

    /// Records the route that the hub would give an Application, if it would give it one.
    pub fn route(&self, app: &mut Application) -> Result<(), impl std::error::Error + use<>> {
        let namespace = app.key().namespace;
        let Some(destination) = routes::destination_of(app).filter(|_| self.covers(&namespace))
        else {
            return Ok(());
        };
        let at_server =
            self.secrets(|it| it.key().namespace == namespace && it.server() == destination.server);
        routes::cluster_of(&destination, &at_server).map(|cluster| {
            if !self.secrets_of(app, &cluster).iter().any(|secret| secret.is_local()) {
                let route = Route { destination: destination.as_str(), cluster: &cluster };
                app.status.conditions.push(route.to_condition(jiff::Timestamp::UNIX_EPOCH));
            }
        })
    }

    /// The project as it would be sent along with an Application, or why it does not permit that.
    pub fn project(
        &self,
        project: AppProject,
        app: &Application,
        target: Target<'_>,
    ) -> Result<Arc<AppProject>, impl std::error::Error + use<>> {
        if pull::is_labelled(app) && !self.covers(&app.key().namespace) {
            return Ok(Arc::new(project));
        }
        let servers = routes::servers(&self.secrets_of(app, target.cluster));
        project::for_destination(Arc::new(project), app, target, &servers)
    }

    fn secrets_of(&self, app: &Application, cluster: &str) -> Vec<Arc<ClusterSecret>> {
        let place = Some(ObjectKey::new(app.key().namespace, cluster));
        self.secrets(|secret| secret.place() == place)
    }

    fn secrets(&self, is_wanted: impl Fn(&ClusterSecret) -> bool) -> Vec<Arc<ClusterSecret>> {
        self.secrets.iter().filter(|secret| is_wanted(secret)).cloned().collect()
    }
}

/// Plans from the caches as the controller does, and writes nothing.
pub struct Preview(Fleet);

/// One write that the controller would make. It displays as a sentence, and shows no field's value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    application: ObjectKey,
    what: String,
}

impl Preview {
    /// The caches must have synced before [`Self::changes`] means anything.
    pub fn new(caches: &Caches, options: Options) -> Self {
        Self(Fleet::new(caches.clone(), options.manifest_limit))
    }

    /// Also looks for the Applications that agent mode would take up or let go.
    pub async fn with_agent_mode(mut self, client: &Client) -> Self {
        let routes = Routes::start(client, &self.0.caches);
        // The caches report their own failures.
        drop(routes.first_attempt().await);
        self.0.routes = Some(routes);
        self
    }

    /// [`Self::changes_under`] one position for both models.
    pub fn changes(&self, switch: &State) -> BTreeSet<Change> {
        self.changes_under(&States::both(switch.clone()))
    }

    /// The next step for every Application. Deletions are shown as if no brake held them.
    pub fn changes_under(&self, switch: &States) -> BTreeSet<Change> {
        let is_covered = |app: &_| self.0.routes.as_ref().is_some_and(|routes| routes.covers(app));
        let covered = self.0.caches.applications.each().filter(|app| is_covered(app));
        let keys: BTreeSet<_> = self.0.applications().chain(covered.map(|app| app.key())).collect();
        let mut changes = BTreeSet::new();
        for key in keys {
            let seen = self.0.observe(&key, switch, Presence::Missing, |_| Clearance::Go);
            let change =
                |action| Change { application: key.clone(), what: describe(&seen, action) };
            changes.extend(plan(&seen).actions.iter().map(change));
        }
        changes
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Application {}: would {}", self.application, self.what)
    }
}

fn describe(seen: &Observed, action: &Action) -> String {
    match action {
        Action::Create(work) => format!("create work {}", work.key()),
        Action::Update(work) => {
            let live = seen.works.iter().find(|seen| seen.work.key() == work.key());
            let fields = live.map(|live| differences(&live.work, work)).unwrap_or_default();
            format!("update work {}: {}", work.key(), fields.join(", "))
        }
        Action::Hold(work) => {
            let because = PullWork::new(work).and_then(PullWork::hold).map(|hold| hold.message);
            format!("hold work {} for a person: {}", work.key(), because.unwrap_or_default())
        }
        Action::Arm(work) => format!("DELETE work {}, after arming it", work.key()),
        Action::Delete(work) => format!("DELETE work {work}"),
        Action::Take(work, _) => format!("hand its sync or refresh over to work {work}"),
        Action::LetGo(_) => "remove Argo CD's finalizer, and so let it be deleted".into(),
        Action::SetConditions(conditions)
            if Route::among(conditions) != seen.app.stored().and_then(Route::of) =>
        {
            match Route::among(conditions) {
                Some(route) => format!("deliver it to cluster {}, in agent mode", route.cluster),
                None => "take it out of agent mode".into(),
            }
        }
        Action::SetConditions(conditions) => {
            let ours = [pull::wire::condition::ERROR, pull::wire::condition::WARNING];
            match conditions.iter().find(|condition| ours.contains(&condition.type_.as_str())) {
                Some(condition) => format!("report: {}", condition.message),
                None => "clear its condition".into(),
            }
        }
    }
}

/// The fields that differ, as `+added`, `-removed` and `~changed` JSON Pointers.
fn differences(live: &ManifestWork, wanted: &ManifestWork) -> Vec<String> {
    let tree =
        |work: &ManifestWork| -> Value { json!({"metadata": work.metadata, "spec": work.spec}) };
    let sign = |operation: &PatchOperation| match operation {
        PatchOperation::Add(_) => '+',
        PatchOperation::Remove(_) => '-',
        _ => '~',
    };
    let patch = json_patch::diff(&tree(live), &tree(wanted));
    patch.iter().map(|operation| format!("{}{}", sign(operation), operation.path())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn where_agent_mode_delivers_the_pull_label_evades_no_denial_in_a_preview_either() {
        let destinations = json!([{"server": "*", "namespace": "*"}, {"name": "!prod-*"}]);
        let project = json!({"spec": {"destinations": destinations}}).to_string();
        let preview = AgentModePreview { namespaces: ["covered".into()].into(), secrets: vec![] };
        let target = Target { cluster: "prod-1", namespace: "argocd" };
        for (namespace, is_sent) in [("covered", false), ("other", true)] {
            let app = json!({
                "metadata": {"namespace": namespace, "labels": {pull::wire::label::PULL: "true"}},
                "spec": {"destination": {"namespace": "shop"}},
            });
            let app = serde_json::from_str(&app.to_string()).unwrap();
            let sent = preview.project(serde_json::from_str(&project).unwrap(), &app, target);
            assert_eq!(sent.is_ok(), is_sent, "{namespace}");
        }
    }
}
