//! Giving a cluster its place on the hub, and its agent a way in.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{Namespace, ServiceAccount},
    rbac::v1::{Role, RoleBinding},
};
use kube::Resource;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use towline_runtime::{Api, Client, ClientOptions, Scope, store::is_stored};
use towline_schema::{
    cluster::{
        AGENT_ACCOUNT, GRPC, HEARTBEAT_LEASE, HOME_LABEL, JOINED_LABEL, ManagedCluster,
        OWN_NAME_LABEL, TRANSPORT_LABEL, WorkHome,
    },
    meta::{Meta, ObjectKey},
    patch::guarded,
    work::ManifestWork,
};

use super::{AgentKubeconfig, ClusterName, Error, Token, is_registered_by_ocm};

/// How long the hub's API servers may take to learn of a new account and its role.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

/// Where an agent finds the hub, and how it knows that it has.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HubAddress {
    /// The API server's URL.
    pub server: String,
    /// The certificates to trust, as PEM; the system's if absent.
    pub authority: Option<String>,
    /// The name to expect in the server's certificate, if not the URL's.
    pub tls_server_name: Option<String>,
}

impl HubAddress {
    /// The way that `hub` takes.
    pub async fn of(hub: &Client) -> Result<Self, Error> {
        let config = hub.config().await?;
        let pem = |der: &Vec<u8>| {
            let lines: Vec<_> = der.chunks(48).map(|bytes| STANDARD.encode(bytes)).collect();
            format!(
                "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
                lines.join("\n")
            )
        };
        Ok(Self {
            server: hub.server().into(),
            authority: config.root_cert.map(|roots| roots.iter().map(pem).collect()),
            tls_server_name: config.tls_server_name,
        })
    }

    /// A kubeconfig for the agent of `cluster`.
    pub fn kubeconfig(&self, cluster: &ClusterName, token: &Token) -> AgentKubeconfig {
        let mut hub = json!({"server": self.server});
        if let Some(pem) = &self.authority {
            hub["certificate-authority-data"] = STANDARD.encode(pem).into();
        }
        if let Some(name) = &self.tls_server_name {
            hub["tls-server-name"] = name.as_str().into();
        }
        let context =
            json!({"cluster": "hub", "user": AGENT_ACCOUNT, "namespace": cluster.as_str()});
        let file = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "hub",
            "contexts": [{"name": "hub", "context": context}],
            "clusters": [{"name": "hub", "cluster": hub}],
            "users": [{"name": AGENT_ACCOUNT, "user": {"token": token.secret}}],
        });
        AgentKubeconfig::from_bytes(format!("{file:#}\n").as_bytes())
    }
}

/// Creates whatever the cluster lacks on the hub, and returns a new token for its agent. Earlier
/// tokens and labels stay.
pub async fn join(
    hub: &Client,
    cluster: &ClusterName,
    labels: &BTreeMap<String, String>,
    lifetime: Duration,
) -> Result<Token, Error> {
    let (clusters, key) = (Api::<ManagedCluster>::new(hub), cluster.key());
    let mut labels = labels.clone();
    labels.insert(OWN_NAME_LABEL.into(), cluster.to_string());
    let wanted = json!({"metadata": {"labels": labels}, "spec": {"hubAcceptsClient": true}});
    match clusters.get(&key).await? {
        None => apply::<ManagedCluster>(hub, &key, wanted).await?,
        Some(live) if live.is_deleting() => return Err(Error::BeingDeleted(cluster.clone())),
        Some(live) if is_registered_by_ocm(&live) && !cluster.has_joined(hub).await? => {
            return Err(Error::RegisteredByOcm(cluster.clone()));
        }
        Some(_) => drop(clusters.merge_patch(&key, &wanted).await?),
    }

    let account = cluster.account();
    apply::<Namespace>(hub, &key, json!({"metadata": {"labels": {JOINED_LABEL: "true"}}})).await?;
    apply::<ServiceAccount>(hub, &account, json!({"automountServiceAccountToken": false})).await?;
    apply::<Role>(hub, &account, json!({"rules": agent_rules()})).await?;
    apply::<RoleBinding>(hub, &account, binding(AGENT_ACCOUNT, cluster)).await?;
    Token::request(hub, cluster, lifetime).await
}

/// The labels for a cluster whose agent is to use the gRPC port. An agent that runs already reads
/// the API server until its new manifests are applied, so its works go on being put there.
pub async fn take_up_grpc(
    hub: &Client,
    cluster: &ClusterName,
) -> Result<Vec<(String, String)>, Error> {
    let live = Api::<ManagedCluster>::new(hub).get(&cluster.key()).await?;
    let home = match live {
        Some(live) if live.work_home().is_some() => None,
        _ if !cluster.has_joined(hub).await? => None,
        _ if has_stored_works(hub, cluster).await? => Some(WorkHome::Postgres),
        live => live.filter(|live| !live.uses_grpc()).map(|_| WorkHome::Kube),
    };
    let labels = [(TRANSPORT_LABEL, Some(GRPC)), (HOME_LABEL, home.map(WorkHome::as_str))];
    Ok(labels.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))).collect())
}

/// For a cluster with no label of its home. That goes with its ManagedCluster, and its works do not.
async fn has_stored_works(hub: &Client, cluster: &ClusterName) -> Result<bool, Error> {
    let (works, scope) = (Api::<ManifestWork>::new(hub), Scope::namespace(cluster.as_str()));
    Ok(!works.list_where(&scope, |work| is_stored(&work).then_some(())).await?.is_empty())
}

/// For a cluster whose agent is to read the API server: keeps its works from going anywhere else.
pub async fn leave_grpc(hub: &Client, cluster: &ClusterName) -> Result<(), Error> {
    let clusters = Api::<ManagedCluster>::new(hub);
    let is_labelled =
        clusters.get(&cluster.key()).await?.is_some_and(|it| it.work_home().is_some());
    if !is_labelled && cluster.has_joined(hub).await? && has_stored_works(hub, cluster).await? {
        return Err(Error::WorksAreStored(cluster.clone()));
    }
    loop {
        let patch = match clusters.get(&cluster.key()).await? {
            Some(live) if live.has_stored_works() => {
                return Err(Error::WorksAreStored(cluster.clone()));
            }
            // Guarded, as the hub may be about to store the cluster's first work.
            Some(live) if live.uses_grpc() => {
                guarded(&live.metadata, json!({"metadata": {"labels": {TRANSPORT_LABEL: null}}}))
            }
            _ => return Ok(()),
        };
        match clusters.merge_patch(&cluster.key(), &patch).await {
            Err(error) if error.is_conflict() => {}
            outcome => return Ok(outcome.map(drop)?),
        }
    }
}

/// Returns once the hub lets the holder of `kubeconfig` read the cluster's works.
pub async fn wait_until_accepted(
    kubeconfig: &AgentKubeconfig,
    cluster: &ClusterName,
) -> Result<(), Error> {
    let dir = tempfile::tempdir();
    let dir = dir.map_err(|cause| Error::File { path: std::env::temp_dir(), cause })?;
    let file = dir.path().join("agent-kubeconfig");
    kubeconfig.save(&file)?;
    let agent = Client::connect(ClientOptions::new("hub", Some(file))).await?;
    let (works, scope) = (Api::<ManifestWork>::new(&agent), Scope::namespace(cluster.as_str()));
    let deadline = Instant::now() + PATIENCE;
    loop {
        match works.current_version(&scope).await {
            Err(error) if matches!(error.code(), Some(401 | 403)) && Instant::now() < deadline => {
                sleep(POLL).await;
            }
            outcome => return Ok(outcome.map(drop)?),
        }
    }
}

/// All that an agent may do on the hub, within its cluster's namespace, unless it may mirror.
fn agent_rules() -> Value {
    let (works, leases) = (ManifestWork::group(&()), Lease::group(&()));
    json!([
        {"apiGroups": [works], "resources": ["manifestworks"], "verbs": ["get", "list", "watch", "patch"]},
        {"apiGroups": [works], "resources": ["manifestworks/status"], "verbs": ["patch"]},
        {
            "apiGroups": [leases],
            "resources": ["leases"],
            "resourceNames": [HEARTBEAT_LEASE],
            "verbs": ["get", "list", "watch", "update"],
        },
        {
            "apiGroups": [""],
            "resources": ["serviceaccounts/token"],
            "resourceNames": [AGENT_ACCOUNT],
            "verbs": ["create"],
        },
    ])
}

/// Gives a role of the cluster's namespace to its agent.
pub(super) fn binding(role: &str, cluster: &ClusterName) -> Value {
    json!({
        "roleRef": {"apiGroup": Role::group(&()), "kind": "Role", "name": role},
        "subjects": [{"kind": "ServiceAccount", "namespace": cluster.as_str(), "name": AGENT_ACCOUNT}],
    })
}

pub(super) async fn apply<K: Resource<DynamicType = ()>>(
    hub: &Client,
    key: &ObjectKey,
    mut object: Value,
) -> Result<(), Error> {
    object["apiVersion"] = K::api_version(&()).into();
    object["kind"] = K::kind(&()).into();
    object["metadata"]["name"] = key.name.as_str().into();
    let api = Api::<K>::new(hub).decoded_as::<IgnoredAny>();
    api.apply(key, &object, "towline-cluster-add", true).await?;
    Ok(())
}
