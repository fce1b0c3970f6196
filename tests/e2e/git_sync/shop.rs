//! A namespace with a project, a repository and an agent that syncs its Applications.

#![expect(clippy::needless_pass_by_value, reason = "callers pass `json!` literals")]

use std::env;

use tempfile::TempDir;
use towline_sandbox::Tool;

use crate::harness::*;

pub(super) const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
pub(super) const OPTIONS: &str = "argocd.argoproj.io/sync-options";
pub(super) const WAVE: &str = "argocd.argoproj.io/sync-wave";
pub(super) const HOOK: &str = "argocd.argoproj.io/hook";
pub(super) const PHASE: &str = "/status/operationState/phase";
pub(super) const SYNC: &str = "/status/sync/status";

pub(super) struct Shop {
    pub(super) agent: Daemon,
    pub(super) site: Site,
    pub(super) repo: Repo,
    _state: TempDir,
}

impl Shop {
    pub(super) fn open() -> Self {
        Self::with(|agent| agent)
    }

    pub(super) fn with_tools() -> Self {
        Self::with(with_tools)
    }

    pub(super) fn with(adjust: impl FnOnce(Launch) -> Launch) -> Self {
        Self::on(Site::new(), adjust)
    }

    pub(super) fn on(site: Site, adjust: impl FnOnce(Launch) -> Launch) -> Self {
        site.spoke.apply(json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "AppProject",
            "metadata": {"namespace": site.name, "name": "default"},
            "spec": {
                "sourceRepos": ["*"],
                "destinations": [{"server": "*", "namespace": "*"}],
                "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
            },
        }));
        let state = TempDir::new().unwrap();
        let agent = site
            .agent()
            .flag("--sync-applications", "true")
            .flag("--application-namespaces", &site.name)
            .flag("--allow-local-repositories", "true")
            .flag("--git-poll-interval", "200ms")
            .flag("--state-dir", state.path());
        Self { agent: adjust(agent).start(), site, repo: Repo::new(), _state: state }
    }

    pub(super) fn namespace(&self) -> &str {
        &self.site.name
    }

    pub(super) fn object(&self, kind: Kind, name: &str) -> Object {
        self.site.spoke.object(kind, self.namespace(), name)
    }

    pub(super) fn config(&self, name: &str) -> Object {
        self.object(CONFIG_MAP, name)
    }

    /// Applies an object to the namespace.
    pub(super) fn put(&self, mut object: Value) -> Object {
        object["metadata"]["namespace"] = self.namespace().into();
        self.site.spoke.apply(object)
    }

    /// An Application of the directory `name`, automated in every way, with `changes` to its spec.
    pub(super) fn manifest(&self, name: &str, changes: Value) -> Value {
        let mut spec = json!({
            "project": "default",
            "source": {"repoURL": self.repo.url(), "path": name},
            "destination": {"server": "https://kubernetes.default.svc", "namespace": self.namespace()},
            "syncPolicy": {"automated": {"prune": true, "selfHeal": true}, "retry": {"limit": 0}},
        });
        json_patch::merge(&mut spec, &changes);
        let metadata = json!({"name": name});
        json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": metadata, "spec": spec})
    }

    pub(super) fn app(&self, name: &str, changes: Value) -> Object {
        self.put(self.manifest(name, changes))
    }

    /// Makes sure that the agent knows of a new project or setting before the next Application.
    /// Each kind has a watch of its own, but an agent lists them all before its first pass.
    pub(super) fn catch_up(&mut self) {
        self.agent.restart();
    }

    /// Runs `trial`, which counts writes, until no pass in it has been slow. On a busy machine one
    /// may be, and it then rightly says in the status what it waits for.
    #[track_caller]
    pub(super) fn without_a_slow_pass<T>(&mut self, mut trial: impl FnMut(&mut Self) -> T) -> T {
        let slow_passes = |shop: &Self| shop.agent.logs().matches("a pass is waiting for").count();
        eventually("no pass is slow", || {
            let (before, outcome) = (slow_passes(self), trial(self));
            (slow_passes(self) == before).then_some(outcome)
        })
    }

    /// Lets the Pod of a Deployment of [`PENDING_IMAGE`] become Ready.
    #[track_caller]
    pub(super) fn make_available(&self, deployment: &Object) {
        self.site.spoke.start_pod(deployment, IMAGE);
    }

    /// Ends the Pod of a [`job`].
    #[track_caller]
    pub(super) fn finish(&self, job: &Object, succeeds: bool) {
        self.site.spoke.start_pod(job, if succeeds { IMAGE } else { CRASHING_IMAGE });
    }
}

/// Puts Helm, Kustomize, ORAS and Git LFS on an agent's `PATH`.
pub(crate) fn with_tools(agent: Launch) -> Launch {
    let tools = [Tool::Helm, Tool::Kustomize, Tool::Oras, Tool::GitLfs];
    let dirs = tools.map(|name| tool(name).parent().unwrap().to_owned());
    let path = env::var_os("PATH").unwrap();
    agent.env("PATH", env::join_paths(dirs.into_iter().chain(env::split_paths(&path))).unwrap())
}

#[track_caller]
pub(super) fn wait_until_synced(app: &Object, revision: &str) -> Value {
    app.wait(&format!("synced at {revision}"), |app| {
        let (sync, operation) = (&app["status"]["sync"], &app["status"]["operationState"]);
        sync["status"] == "Synced"
            && sync["revision"] == revision
            && operation["phase"] != "Running"
    })
}

/// Waits for a condition whose message has `text` in it, and returns the message. A hub shows
/// those of a cluster as lines of two conditions of its own.
#[track_caller]
pub(super) fn wait_for_notice(app: &Object, kind: &str, text: &str) -> String {
    let message = |app: &Value| {
        let said = |kind: &str| condition(app, kind)?["message"].as_str();
        let relayed = ["SpokeError", "SpokeWarning"].into_iter().filter_map(said);
        let relayed = relayed.flat_map(str::lines);
        let relayed = relayed.filter_map(|line| line.strip_prefix(kind)?.strip_prefix(": "));
        said(kind).into_iter().chain(relayed).find(|said| said.contains(text)).map(str::to_owned)
    };
    message(&app.wait(&format!("{kind} says {text:?}"), |app| message(app).is_some())).unwrap()
}

/// Waits for a sync that is in `phase`, and whose message has `text` in it.
#[track_caller]
pub(super) fn wait_for_sync(app: &Object, phase: &str, text: &str) -> Value {
    app.wait(&format!("its sync is {phase} and says {text:?}"), |app| {
        let state = &app["status"]["operationState"];
        state["phase"] == phase && state["message"].as_str().is_some_and(|said| said.contains(text))
    })
}

/// Has the agent make a whole pass that begins after now, and returns the Application.
#[track_caller]
pub(super) fn refresh(app: &Object, kind: &str) -> Value {
    app.patch(json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": kind}}}));
    app.wait_for("/metadata/annotations/argocd.argoproj.io~1refresh", Value::Null)
}

/// Asks for a sync, and returns the Application once that has been taken up.
#[track_caller]
pub(super) fn request(app: &Object, sync: Value) -> Value {
    app.patch(json!({"operation": {"initiatedBy": {"username": "test"}, "sync": sync}}));
    app.wait_for("/operation", Value::Null)
}

pub(super) fn config(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}})
}

pub(super) fn annotated(mut object: Value, annotations: Value) -> Value {
    object["metadata"]["annotations"] = annotations;
    object
}

pub(super) fn deployment(name: &str, image: &str) -> Value {
    let container = json!({"name": "main", "image": image, "resources": {"limits": {"cpu": 0.5}}});
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

/// A Job that runs until [`Shop::finish`] ends it.
pub(super) fn job(name: &str, annotations: Value) -> Value {
    let pod =
        json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": PENDING_IMAGE}]});
    let metadata = json!({"name": name, "annotations": annotations});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"backoffLimit": 0, "template": {"spec": pod}}})
}
