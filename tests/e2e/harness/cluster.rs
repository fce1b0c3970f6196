//! A cluster, as its admin sees it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use k8s_openapi::api::core::v1::ServiceAccount;
use parking_lot::Mutex;
use serde_json::{Value, json};
use towline_runtime::{Api, Client, ClientOptions, Scope};
use towline_sandbox::{Error, Kind, Postgres, Request, User};
use towline_schema::meta::ObjectKey;

use super::wait::{RUNTIME, eventually, must};
use super::work_store::{Target, WorkStore, start_postgres};
use super::{Launch, Link, NAMESPACE, Object, WORK, towline, unique};

/// The start of the name of everything that a barrier creates.
pub(super) const BARRIER: &str = "barrier";

#[derive(Debug)]
pub(crate) struct Cluster {
    /// For what is rarely needed. Stop it only if the test has the cluster to itself.
    pub(crate) server: towline_sandbox::Cluster,
    work_store: Mutex<Option<Arc<WorkStore>>>,
    postgres: OnceLock<Postgres>,
}

impl Cluster {
    pub(super) fn new(server: towline_sandbox::Cluster) -> Self {
        Self { server, work_store: Mutex::default(), postgres: OnceLock::new() }
    }

    /// Gives the hubs that start on it from now on an empty database, or none.
    pub(super) fn reset_work_store(&'static self, is_wanted: bool) {
        self.work_store.lock().take();
        let postgres = is_wanted.then(|| self.postgres.get_or_init(start_postgres));
        *self.work_store.lock() = postgres.map(|it| Arc::new(WorkStore::new(it, &self.server)));
    }

    pub(crate) fn work_store(&self) -> Option<Arc<WorkStore>> {
        self.work_store.lock().clone()
    }

    fn store_of(&self, kind: &Kind) -> Option<Arc<WorkStore>> {
        self.work_store().filter(|_| *kind == WORK)
    }

    /// Names an object, which need not exist. The namespace of a cluster-scoped one is "".
    pub(crate) fn object(&self, kind: Kind, namespace: &str, name: &str) -> Object {
        Object(match self.store_of(&kind) {
            Some(store) => Target::Work(store, ObjectKey::new(namespace, name)),
            None => Target::Server(self.server.client().object(kind, namespace, name)),
        })
    }

    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "callers pass `json!` literals")]
    pub(crate) fn create(&self, manifest: Value) -> Object {
        Object(Target::Server(must(self.server.client().create(&manifest))))
    }

    /// Has admission refuse the requests of a `rule` that fail a CEL `expression`, and returns the
    /// policy's binding. The policy takes a moment to come into force.
    #[track_caller]
    pub(crate) fn deny_unless(&self, name: &str, rule: &Value, expression: &str) -> Object {
        self.validate(name, &json!({"resourceRules": [rule]}), &json!({"expression": expression}))
    }

    /// The same, with the policy's `matchConstraints` and its one validation written out.
    #[track_caller]
    pub(crate) fn validate(&self, name: &str, constraints: &Value, validation: &Value) -> Object {
        let api = "admissionregistration.k8s.io/v1";
        self.create(json!({
            "apiVersion": api, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": name},
            "spec": {"matchConstraints": constraints, "validations": [validation]},
        }));
        self.create(json!({
            "apiVersion": api, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": name},
            "spec": {"policyName": name, "validationActions": ["Deny"]},
        }))
    }

    #[expect(clippy::needless_pass_by_value, reason = "callers pass `json!` literals")]
    pub(crate) fn try_create(&self, manifest: Value) -> Result<Object, Error> {
        RUNTIME.block_on(self.server.client().create(&manifest)).map(Target::Server).map(Object)
    }

    /// A forced server-side apply, by the field manager `towline-sandbox`.
    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "callers pass `json!` literals")]
    pub(crate) fn apply(&self, manifest: Value) -> Object {
        Object(Target::Server(must(self.server.client().apply(&manifest))))
    }

    /// The objects in one namespace, or in all if it is "".
    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "callers pass constants")]
    pub(crate) fn list(&self, kind: Kind, namespace: &str) -> Vec<Value> {
        must(self.try_list(&kind, namespace))
    }

    pub(crate) async fn try_list(&self, kind: &Kind, namespace: &str) -> Result<Vec<Value>, Error> {
        match self.store_of(kind) {
            Some(store) => store.list(namespace).await,
            None => self.server.client().list(kind, namespace).await,
        }
    }

    /// The same, but for works that are in a database.
    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "callers pass constants")]
    pub(crate) fn list_served(&self, kind: Kind, namespace: &str) -> Vec<Value> {
        must(self.server.client().list(&kind, namespace))
    }

    /// Creates a namespace with a unique name, and returns the name.
    #[track_caller]
    pub(crate) fn namespace(&self, prefix: &str) -> String {
        let name = unique(prefix);
        self.ensure_namespace(&name);
        name
    }

    #[track_caller]
    pub(crate) fn ensure_namespace(&self, name: &str) {
        self.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    }

    /// Deletes a namespace, and waits until it is gone. Kubernetes takes at least five seconds.
    #[track_caller]
    pub(crate) fn delete_namespace(&self, name: &str) {
        let namespace = self.object(NAMESPACE, "", name);
        namespace.delete();
        namespace.wait_until_gone();
    }

    /// Waits until the garbage collector has dealt with a new object whose owner is gone, by which
    /// time it has most likely dealt with earlier deletions too.
    #[track_caller]
    pub(crate) fn collector_barrier(&self) {
        let metadata = json!({"namespace": "default", "name": unique(BARRIER)});
        self.collector_barrier_of(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}),
        );
    }

    /// The same with an object of another kind. The collector sees each kind's changes in order.
    #[track_caller]
    pub(crate) fn collector_barrier_of(&self, mut manifest: Value) {
        manifest["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "none", "uid": "none"}]);
        self.create(manifest).wait_until_gone();
    }

    /// The admin's kubeconfig.
    pub(crate) fn kubeconfig(&self) -> &Path {
        self.server.kubeconfig()
    }

    pub(crate) fn kubeconfig_for(&self, user: &User) -> PathBuf {
        self.server.kubeconfig_for(user).unwrap()
    }

    /// Creates a service account, and writes a kubeconfig that signs in with a real token of it.
    pub(crate) fn service_account(&self, namespace: &str, name: &str) -> PathBuf {
        let file = self.kubeconfig_for(&User::unprivileged(name));
        let mut config: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        config["users"][0]["user"] = json!({"token": self.token(namespace, name)});
        fs::write(&file, config.to_string()).unwrap();
        file
    }

    /// Creates a service account, and returns a token of it.
    pub(super) fn token(&self, namespace: &str, name: &str) -> Value {
        let metadata = json!({"namespace": namespace, "name": name});
        self.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
        let mut answer: Value = RUNTIME.block_on(async {
            let admin = ClientOptions::new("test", Some(self.kubeconfig().into()));
            let accounts = Api::<ServiceAccount>::new(&Client::connect(admin).await.unwrap());
            let (key, request) = (ObjectKey::new(namespace, name), json!({"spec": {}}));
            accounts.decoded_as().create_subresource(&key, "token", &request).await.unwrap()
        });
        answer["status"]["token"].take()
    }

    /// Gives a user these RBAC rules in all namespaces, in place of any granted before.
    #[track_caller]
    pub(crate) fn grant(&self, user: &str, rules: Value) {
        let group = "rbac.authorization.k8s.io";
        let object = |kind| json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": user}});
        let (mut role, mut binding) = (object("ClusterRole"), object("ClusterRoleBinding"));
        role["rules"] = rules;
        binding["roleRef"] = json!({"apiGroup": group, "kind": "ClusterRole", "name": user});
        binding["subjects"] = json!([{"apiGroup": group, "kind": "User", "name": user}]);
        self.apply(role);
        self.apply(binding);
    }

    /// Waits until a [grant](Self::grant) is in force that keeps a user from listing a kind.
    #[track_caller]
    pub(crate) fn wait_until_refused<K>(&self, user: &str)
    where
        K: kube::Resource<DynamicType = ()>,
    {
        let options =
            ClientOptions::new("hub", Some(self.kubeconfig_for(&User::unprivileged(user))));
        let api = Api::<K>::new(&RUNTIME.block_on(Client::connect(options)).unwrap());
        eventually("the grant is in force", || {
            RUNTIME.block_on(api.current_version(&Scope::all())).is_err_and(|it| it.is_forbidden())
        });
    }

    /// A `towline` command that finds this cluster through `KUBECONFIG`, as the admin.
    pub(crate) fn towline<S: AsRef<str>>(&self, args: impl IntoIterator<Item = S>) -> Launch {
        towline(args).env("KUBECONFIG", self.kubeconfig())
    }

    /// A new way to this cluster, which the test can cut.
    pub(crate) fn link(&'static self) -> Link {
        Link::to(self, self.server.address())
    }

    /// Starts to record requests. To show that nothing happens: start this, act, pass a barrier
    /// ([`super::Site::barrier`], [`super::Tenant::barrier`]), and find no writes.
    pub(crate) fn audit(&self) -> Audit {
        Audit(self.server.audit())
    }

    /// Makes the garbage collector see new CRDs now. Only for a cluster that the test has to itself.
    #[track_caller]
    pub(crate) fn restart_controllers(&self) {
        must(self.server.start_controllers());
    }

    /// Kills the API server and the controllers, and starts them again. Only for a cluster that the
    /// test has to itself.
    #[track_caller]
    pub(crate) fn restart(&self) {
        must(self.server.restart());
    }
}

/// The requests that a cluster has received since [`Cluster::audit`], except those of
/// barriers and heartbeats.
pub(crate) struct Audit(towline_sandbox::Audit);

impl Audit {
    pub(crate) fn requests_by(&self, user: &str) -> Vec<Request> {
        let mut requests = self.0.requests().unwrap();
        requests.retain(|request| {
            request.user == user
                && !request.name.contains(BARRIER)
                && !request.namespace.contains(BARRIER)
                && !is_heartbeat(request)
        });
        requests
    }

    pub(crate) fn writes_by(&self, user: &str) -> Vec<Request> {
        self.requests_by(user).into_iter().filter(Request::is_write).collect()
    }
}

/// A renewal, or the hub's verdict on it. Both come at their own pace, whatever a test does.
fn is_heartbeat(request: &Request) -> bool {
    request.name == "managed-cluster-lease"
        || (request.resource == "managedclusters" && request.subresource == "status")
}
