//! A hub, a cluster and a repository, with the set `web` and its steps dev, staging and prod.

use crate::harness::*;

pub(super) const REVISION: &str = "/spec/source/targetRevision";
pub(super) const DEPLOYED_IMAGE: &str = "/spec/template/spec/containers/0/image";
pub(super) const NEXT_IMAGE: &str = "registry.invalid/web:2";
pub(super) const THREE: [&str; 3] = ["dev", "staging", "prod"];

/// An Application's `env` is its name up to the first dash. Each deploys the directory `web` to a
/// namespace of its own. One whose name ends in `-far` does so on a second cluster.
pub(super) struct Estate {
    pub(super) hub: Daemon,
    _agent: Daemon,
    pub(super) repo: Repo,
    pub(super) near: Site,
    pub(super) far: Site,
    pub(super) tenant: Tenant,
    pub(super) own: OwnHub,
}

impl Estate {
    pub(super) fn open() -> Self {
        Self::with(|hub| hub)
    }

    /// The far cluster's agent is not started.
    pub(super) fn with(adjust: impl FnOnce(Launch) -> Launch) -> Self {
        let own = OwnHub::take();
        let hub = own.hub().flag("--allow-local-repositories", "true");
        let hub = adjust(hub.flag("--git-poll-interval", "200ms")).start();
        let tenant = own.tenant();
        let (near, far) = (tenant.site(), tenant.site_on(second_spoke()));
        let agent = near.agent().syncing(&tenant.namespace).start();
        Self { hub, _agent: agent, repo: Repo::new(), near, far, tenant, own }
    }

    pub(super) fn far_agent(&self) -> Daemon {
        self.far.agent().syncing(&self.tenant.namespace).start()
    }

    fn site(&self, app: &str) -> &Site {
        if app.ends_with("-far") { &self.far } else { &self.near }
    }

    fn namespace_of(&self, app: &str) -> String {
        format!("{}-{app}", self.tenant.namespace)
    }

    /// Commits the Deployment `web` with an image. With [`CRASHING_IMAGE`], it is soon Degraded.
    pub(super) fn commit(&self, image: &str) -> String {
        let mut deployment = deployment_manifest("", "web", image);
        deployment["metadata"] = json!({"name": "web"});
        if image == CRASHING_IMAGE {
            deployment["spec"]["progressDeadlineSeconds"] = json!(1);
        }
        self.repo.write("web/deployment.json", deployment).commit()
    }

    /// The generators for these Applications.
    pub(super) fn generators(&self, apps: &[&str]) -> Value {
        let element = |app: &&str| {
            let (site, namespace) = (self.site(app), self.namespace_of(app));
            site.spoke.ensure_namespace(&namespace);
            json!({"name": app, "env": app.split('-').next(), "cluster": site.name, "namespace": namespace})
        };
        json!([{"list": {"elements": apps.iter().map(element).collect::<Vec<_>>()}}])
    }

    /// Creates the set. The `annotations` lack `towline.dev/`, and `changes` are merged into its spec.
    pub(super) fn create(&self, apps: &[&str], annotations: Value, changes: Value) -> Object {
        let mut template = self.tenant.syncing_application("web", &self.near, &self.repo);
        let metadata = &mut template["metadata"];
        (metadata["name"], metadata["labels"]["env"]) = (json!("{{name}}"), json!("{{env}}"));
        metadata["annotations"]["apps.open-cluster-management.io/ocm-managed-cluster"] =
            json!("{{cluster}}");
        template["spec"]["destination"]["namespace"] = json!("{{namespace}}");
        template["spec"]["syncPolicy"]["retry"] = json!({"limit": 0});
        let mut spec = json!({
            "generators": self.generators(apps),
            "strategy": {"type": "RollingSync", "rollingSync": {"steps": THREE.map(step)}},
            "template": {"metadata": template["metadata"], "spec": template["spec"]},
        });
        json_patch::merge(&mut spec, &changes);
        self.tenant.hub.apply(json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "ApplicationSet",
            "metadata": {"namespace": self.tenant.namespace, "name": "web", "annotations": ours(&annotations)},
            "spec": spec,
        }))
    }

    /// Creates the set at a good commit, and returns that once it has completed as change 1.
    #[track_caller]
    pub(super) fn running(&self, apps: &[&str], changes: Value) -> String {
        let commit = self.commit(IMAGE);
        self.create(apps, json!({}), changes);
        self.wait_for_phase(1, "Completed");
        commit
    }

    pub(super) fn set(&self) -> Object {
        self.tenant.hub.object(APPLICATION_SET, &self.tenant.namespace, "web")
    }

    /// The keys lack `towline.dev/`.
    pub(super) fn annotate(&self, annotations: Value) {
        self.set().patch(json!({"metadata": {"annotations": ours(&annotations)}}));
    }

    /// Makes a request such as `retry 2`, and waits until the hub has taken it.
    #[track_caller]
    pub(super) fn request(&self, request: &str) {
        self.annotate(json!({"rollout-request": request}));
        self.set().wait_for("/metadata/annotations/towline.dev~1rollout-request", Value::Null);
    }

    pub(super) fn edit(&self, spec: Value) {
        self.set().patch(json!({"spec": spec}));
    }

    pub(super) fn app(&self, name: &str) -> Object {
        self.tenant.hub.object(APPLICATION, &self.tenant.namespace, name)
    }

    /// An object that an Application deploys.
    pub(super) fn deployed(&self, app: &str, kind: Kind, name: &str) -> Object {
        self.site(app).spoke.object(kind, &self.namespace_of(app), name)
    }

    pub(super) fn deployment(&self, app: &str) -> Object {
        self.deployed(app, DEPLOYMENT, "web")
    }

    /// Lets an Application of [`PENDING_IMAGE`] become Ready.
    #[track_caller]
    pub(super) fn release(&self, app: &str) {
        self.site(app).spoke.start_pod(&self.deployment(app), NEXT_IMAGE);
    }

    /// What each is pinned to, or nothing if it does not exist.
    pub(super) fn pins<const N: usize>(&self, apps: [&str; N]) -> [String; N] {
        apps.map(|name| {
            let app = self.app(name).get().unwrap_or_default();
            app.pointer(REVISION).and_then(Value::as_str).unwrap_or_default().to_owned()
        })
    }

    /// Waits for the record of the set's rollouts to pass a check, and returns it.
    #[track_caller]
    pub(super) fn wait(&self, what: &str, check: impl Fn(&Value) -> bool) -> Value {
        record_of(&self.set().wait(what, |set| check(&record_of(set))))
    }

    #[track_caller]
    pub(super) fn wait_for_phase(&self, change: u64, phase: &str) -> Value {
        self.wait(&format!("change {change} is {phase}"), |record| {
            record["current"]["change"]["number"] == change && record["current"]["phase"] == phase
        })
    }

    /// Waits until a step of a change waits for something, such as `Approval`.
    #[track_caller]
    pub(super) fn wait_at(&self, change: u64, step: usize, what: &str) -> Value {
        self.wait(&format!("step {step} of change {change} waits for {what}"), |record| {
            let current = &record["current"];
            current["change"]["number"] == change
                && current["step"] == step
                && record["waiting"]["for"] == what
        })
    }

    /// Waits for a condition of the set to say `words`.
    #[track_caller]
    pub(super) fn wait_until_told(&self, type_: &str, words: &str) -> Value {
        let says = |it: &Value| it["message"].as_str().unwrap().contains(words);
        let what = format!("{type_} says {words:?}");
        condition(&self.set().wait(&what, |set| condition(set, type_).is_some_and(says)), type_)
            .unwrap()
            .clone()
    }

    /// A command, aimed at the hub and the set's namespace.
    pub(super) fn command<const N: usize>(&self, args: [&str; N]) -> Launch {
        self.tenant.hub.towline(args).flag("--namespace", &self.tenant.namespace)
    }
}

pub(super) fn step(env: &str) -> Value {
    json!({"matchExpressions": [{"key": "env", "operator": "In", "values": [env]}]})
}

pub(super) fn record_of(set: &Value) -> Value {
    let record = set["metadata"]["annotations"]["towline.dev/rollout"].as_str();
    record.map(|record| serde_json::from_str(record).unwrap()).unwrap_or_default()
}

pub(super) fn config(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}

fn ours(annotations: &Value) -> Value {
    let pairs = annotations.as_object().unwrap().iter();
    pairs.map(|(key, value)| (format!("towline.dev/{key}"), value.clone())).collect()
}
