//! The Kustomize bases in `config/`, filled in for one installation.

use anyhow::Context;
use clap::{Args, ValueEnum};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use towline_clusters::{
    membership::{AgentKubeconfig, ClusterName},
    upgrade,
};
use towline_schema::yaml;

use crate::flags::Switch;

/// The namespace that the hub's base is written for.
pub(crate) const HUB_NAMESPACE: &str = "towline";

const ARGS: &str = "/spec/template/spec/containers/0/args";
const HUB: [&str; 7] = [
    include_str!("../config/hub/namespace.yaml"),
    include_str!("../config/hub/cluster-role.yaml"),
    include_str!("../config/hub/account.yaml"),
    include_str!("../config/hub/askers.yaml"),
    include_str!("../config/hub/freeze-signal.yaml"),
    include_str!("../config/hub/admission.yaml"),
    include_str!("../config/hub/hub.yaml"),
];
const GRPC: [&str; 1] = [include_str!("../config/hub/grpc.yaml")];
const SPOKE: [&str; 2] =
    [include_str!("../config/spoke/account.yaml"), include_str!("../config/spoke/agent.yaml")];

pub(crate) const DEFAULT_IMAGE: &str = concat!("towline:", env!("CARGO_PKG_VERSION"));

#[derive(Args)]
pub(crate) struct Image {
    #[arg(
        long,
        env = "TOWLINE_IMAGE",
        help = format!("The image to run, as built from the Dockerfile and pushed by you [default: {DEFAULT_IMAGE}]")
    )]
    pub(crate) image: Option<upgrade::Image>,
}

#[derive(Args)]
pub(crate) struct HubOptions {
    #[command(flatten)]
    image: Image,
    /// Give the history's volume to this group, where only root may write to a new volume. Leave
    /// it out on OpenShift, which assigns one
    #[arg(long, env = "TOWLINE_FS_GROUP", value_name = "ID", value_parser = clap::value_parser!(i32).range(1..))]
    fs_group: Option<i32>,
    /// Have the hub send repository Secrets to the clusters that need them
    #[arg(long, env = "TOWLINE_DELIVER_CREDENTIALS", switch = false)]
    deliver_credentials: bool,
    /// Open port 8090 for clusters that cannot reach the API server, with the certificate in the
    /// TLS Secret towline-grpc
    #[arg(long, env = "TOWLINE_GRPC", switch = false)]
    grpc: bool,
    /// Keep the works of those clusters, and the history, in PostgreSQL. The Secret
    /// towline-work-store must have its `url` and `password`. It implies --grpc
    #[arg(long, env = "TOWLINE_POSTGRES", switch = false)]
    postgres: bool,
}

/// How an agent reaches the hub.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Transport {
    /// Through its API server
    Kube,
    /// Through the one port of `hub --grpc-listen`
    Grpc,
}

pub(crate) fn hub(options: &HubOptions, namespace: &str) -> anyhow::Result<Vec<Value>> {
    let mut objects = read(&HUB, &options.image)?;
    if options.grpc || options.postgres {
        objects.iter_mut().for_each(open_grpc_port);
        objects.extend(read(&GRPC, &options.image)?);
    }
    if options.postgres {
        objects.iter_mut().for_each(add_work_store);
    }
    // Any other namespace is the user's, and applying a bare one would strip its labels.
    objects.retain(|object| object["kind"] != "Namespace" || namespace == HUB_NAMESPACE);
    for object in &mut objects {
        for pointer in ["/metadata/namespace", "/subjects/0/namespace"] {
            set(object, pointer, namespace);
        }
        if let Some(Value::Array(args)) = object.pointer_mut(ARGS) {
            args.extend(options.deliver_credentials.then(|| "--deliver-credentials".into()));
        }
        if let Some(group) = options.fs_group
            && let Some(context) = object.pointer_mut("/spec/template/spec/securityContext")
        {
            context["fsGroup"] = group.into();
        }
    }
    Ok(objects)
}

fn open_grpc_port(object: &mut Value) {
    let mount = json!({"name": "grpc", "mountPath": "/etc/towline/grpc", "readOnly": true});
    let items = [
        ("containers/0/args", json!("--grpc-listen=:8090")),
        ("containers/0/args", json!("--grpc-tls-cert-file=/etc/towline/grpc/tls.crt")),
        ("containers/0/args", json!("--grpc-tls-key-file=/etc/towline/grpc/tls.key")),
        ("containers/0/ports", json!({"name": "grpc", "containerPort": 8090})),
        ("containers/0/volumeMounts", mount),
        ("volumes", json!({"name": "grpc", "secret": {"secretName": "towline-grpc"}})),
    ];
    extend_pod(object, items);
}

/// The Secret is mounted whole, so a new password needs no restart, and it can hold a `ca.crt`.
fn add_work_store(object: &mut Value) {
    let (secret, dir) = ("towline-work-store", "/etc/towline/work-store");
    let url = json!({"secretKeyRef": {"name": secret, "key": "url"}});
    let items = [
        ("containers/0/args", json!(format!("--work-store-password-file={dir}/password"))),
        ("containers/0/env", json!({"name": "TOWLINE_WORK_STORE", "valueFrom": url})),
        (
            "containers/0/volumeMounts",
            json!({"name": "work-store", "mountPath": dir, "readOnly": true}),
        ),
        ("volumes", json!({"name": "work-store", "secret": {"secretName": secret}})),
    ];
    extend_pod(object, items);
}

/// Adds each item to a list of the object's pod, if it has one.
fn extend_pod(object: &mut Value, items: impl IntoIterator<Item = (&'static str, Value)>) {
    for (list, item) in items {
        if let Some(Value::Array(list)) = object.pointer_mut(&format!("/spec/template/spec/{list}"))
        {
            list.push(item);
        }
    }
}

pub(crate) fn spoke(
    image: &Image,
    cluster: &ClusterName,
    kubeconfig: &AgentKubeconfig,
    transport: Transport,
    sync_applications: bool,
    mirror_applications: bool,
) -> anyhow::Result<Vec<Value>> {
    let mut objects = read(&SPOKE, image)?;
    for object in &mut objects {
        if let Some(Value::Array(args)) = object.pointer_mut(ARGS) {
            args.retain(|arg| sync_applications || arg != "--sync-applications");
            let is_grpc = transport == Transport::Grpc;
            args.extend(is_grpc.then(|| "--workload-source-driver=grpc".into()));
            args.extend(mirror_applications.then(|| "--mirror-applications".into()));
        }
    }
    let encoded = |text: &str| ByteString(text.into());
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": "towline-agent", "name": "hub-kubeconfig"},
        "data": {"cluster-name": encoded(cluster.as_str()), "kubeconfig": encoded(kubeconfig.as_str())},
    });
    // After its namespace, and before the pod that needs it.
    objects.insert(1, secret);
    Ok(objects)
}

fn read(files: &[&str], image: &Image) -> anyhow::Result<Vec<Value>> {
    let image = image.image.as_ref().map_or(DEFAULT_IMAGE, upgrade::Image::as_str);
    let mut objects = Vec::new();
    for file in files {
        for document in yaml::documents(file.as_bytes()).context("a built-in manifest is broken")? {
            let mut object = document.value;
            set(&mut object, "/spec/template/spec/containers/0/image", image);
            objects.push(object);
        }
    }
    Ok(objects)
}

/// Changes a field, if the object has it.
fn set(object: &mut Value, pointer: &str, value: &str) {
    if let Some(field) = object.pointer_mut(pointer) {
        *field = value.into();
    }
}
