//! An HTTP client for one loopback port, and the tokens to show there.

use http::{Method, Request, request::Builder};
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::*;

pub(super) struct Web {
    port: Port,
}

impl Web {
    pub(super) fn reserve() -> Self {
        Self { port: Port::reserve().unwrap() }
    }

    pub(super) fn address(&self) -> std::net::SocketAddr {
        self.port.address()
    }

    pub(super) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address())
    }

    /// Starts a hub here, and waits until it has listed its objects.
    pub(super) fn start(&self, hub: Launch) -> Daemon {
        let hub = hub.flag("--listen", self.address().to_string()).start();
        eventually("the hub is ready", || self.get("/readyz", &[]).0 == 200);
        hub
    }

    /// The status and body. The status is 0 if nothing answers.
    pub(super) fn get(&self, path: &str, headers: &[(&str, &str)]) -> (u16, String) {
        self.ask(Request::get(path), headers)
    }

    pub(super) fn post(&self, path: &str, headers: &[(&str, &str)]) -> (u16, String) {
        self.ask(Request::post(path), headers)
    }

    fn ask(&self, request: Builder, headers: &[(&str, &str)]) -> (u16, String) {
        let request = headers.iter().fold(request, |it, (k, v)| it.header(*k, *v));
        self.send(request.body(Vec::new()).unwrap())
    }

    pub(super) fn call(&self, method: Method, path: &str, body: &Value) -> (u16, String) {
        let request = Request::builder().method(method).uri(path);
        self.send(request.body(body.to_string().into_bytes()).unwrap())
    }

    #[track_caller]
    pub(super) fn wait_for_metric(&self, line: &str) {
        eventually(&format!("the metrics have {line}"), || match self.get("/metrics", &[]).1 {
            metrics if metrics.lines().any(|it| it == line) => Ok(()),
            metrics => Err(metrics),
        });
    }

    fn send(&self, request: Request<Vec<u8>>) -> (u16, String) {
        let mut config = kube::Config::new(self.url("").parse().unwrap());
        (config.default_retry, config.root_cert) = (false, Some(Vec::new()));
        RUNTIME.block_on(async {
            let client = kube::Client::try_from(config).unwrap();
            let Ok(answer) = client.send(request.map(Into::into)).await else {
                return (0, String::new());
            };
            let status = answer.status().as_u16();
            let body = answer.into_body().collect_bytes().await.unwrap();
            (status, String::from_utf8(body.into()).unwrap())
        })
    }
}

/// A real token of a new service account that may list the tenant's Applications, and no others.
pub(super) fn readers_token(tenant: &Tenant) -> String {
    let (namespace, rbac) = (&tenant.namespace, "rbac.authorization.k8s.io");
    let metadata = json!({"namespace": namespace, "name": "reader"});
    tenant.hub.create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
    tenant.hub.create(json!({
        "apiVersion": format!("{rbac}/v1"), "kind": "Role", "metadata": metadata,
        "rules": [{"apiGroups": ["argoproj.io"], "resources": ["applications"], "verbs": ["list"]}],
    }));
    // To a group, so that the review must carry the groups too.
    let accounts = format!("system:serviceaccounts:{namespace}");
    tenant.hub.create(json!({
        "apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding", "metadata": metadata,
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "reader"},
        "subjects": [{"apiGroup": rbac, "kind": "Group", "name": accounts}],
    }));
    let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/reader/token");
    let request = Request::post(path).header("content-type", "application/json");
    let answer: Value = RUNTIME.block_on(async {
        let file = Kubeconfig::read_from(tenant.hub.kubeconfig()).unwrap();
        let options = KubeConfigOptions::default();
        let mut config = kube::Config::from_custom_kubeconfig(file, &options).await.unwrap();
        config.proxy_url = None;
        let client = kube::Client::try_from(config).unwrap();
        client.request(request.body(br#"{"spec": {}}"#.to_vec()).unwrap()).await.unwrap()
    });
    answer["status"]["token"].as_str().unwrap().to_owned()
}
