//! `towline cluster add`: registers a cluster, and hands over its agent's credential.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::{Args, builder::BoolishValueParser};
use http::Uri;
use k8s_openapi::api::{
    admissionregistration::v1::ValidatingAdmissionPolicyBinding, apps::v1::Deployment,
};
use serde_json::json;
use towline_clusters::{
    membership::{
        AgentKubeconfig, ClusterName, Error, HubAddress, allow_mirrors, forbid_mirrors, join,
        leave_grpc, may_mirror, take_up_grpc, wait_until_accepted,
    },
    upgrade::kept_image,
};
use towline_runtime::{Api, Client, Scope, is_loopback};
use towline_schema::{
    cluster::{HOME_LABEL, OWN_NAME_LABEL, TRANSPORT_LABEL},
    counterpart::Counterpart,
    meta::ObjectKey,
    mirror,
};

use crate::{
    commands::{common::Common, terminal::printable},
    flags::{Switch, duration},
    manifests::{self, DEFAULT_IMAGE, Image, Transport},
};

/// What an API server grants at least, and what we ask for at most.
const LIFETIMES: std::ops::RangeInclusive<Duration> =
    Duration::from_mins(10)..=Duration::from_hours(366 * 24);

#[derive(Args)]
#[command(mut_arg("image", |arg| arg.help(format!("The image to run, as built from the Dockerfile and pushed by you [default: the one that `cluster upgrade` gave the agent, or else {DEFAULT_IMAGE}]"))))]
pub(super) struct AddArgs {
    /// The cluster's name, which its namespace on the hub gets too
    name: ClusterName,
    /// A label for placements to select; repeat it, or use commas
    #[arg(short, long, value_parser = label, value_delimiter = ',', value_name = "KEY=VALUE")]
    label: Vec<(String, String)>,
    /// Write only the agent's hub kubeconfig, to this file
    #[arg(long, value_name = "FILE")]
    output_kubeconfig: Option<PathBuf>,
    /// How the agent reaches the hub. With grpc, --hub-server and --hub-ca are those of that port
    #[arg(long, value_enum, default_value = "kube", requires_if("grpc", "hub_server"))]
    transport: Transport,
    /// The hub's address as the cluster sees it [default: your kubeconfig's]
    #[arg(long, value_parser = https_url, value_name = "URL")]
    hub_server: Option<String>,
    /// The certificates that the agent trusts for the hub [default: your kubeconfig's; with grpc, the system's]
    #[arg(long, value_name = "PEM FILE")]
    hub_ca: Option<PathBuf>,
    /// How long a token lasts, which bounds the outage that the agent survives
    #[arg(long, default_value = "30d", value_parser = lifetime, value_name = "DURATION")]
    token_lifetime: Duration,
    /// Have the agent deploy Applications from Git, unless it sees Argo CD on the cluster
    #[arg(long, switch = true)]
    sync_applications: bool,
    /// Let the agent show the cluster's own Applications on the hub, and have it do so. With false,
    /// take that back and delete the mirrors [default: as it was]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true, value_name = "BOOL")]
    mirror_applications: Option<bool>,
    #[command(flatten)]
    image: Image,
}

impl AddArgs {
    pub(super) async fn run(self, common: &Common) -> anyhow::Result<()> {
        let (hub, name) = (common.connect().await?, &self.name);
        let own_way = HubAddress::of(&hub).await?;
        let agents_way = self.address(&hub, &own_way).await?;
        if let Some(file) =
            self.output_kubeconfig.as_deref().filter(|file| self.would_clobber(file))
        {
            common.confirm(&format!("{} holds something else. Replace it?", file.display()))?;
        }

        let mut labels: BTreeMap<_, _> = self.label.iter().cloned().collect();
        if self.transport == Transport::Grpc {
            labels.extend(take_up_grpc(&hub, name).await?);
        } else {
            leave_grpc(&hub, name).await?;
        }
        let token = join(&hub, name, &labels, self.token_lifetime).await?;
        let kubeconfig = agents_way.kubeconfig(name, &token);
        let accepted = match wait_until_accepted(&kubeconfig, name).await {
            // The address may be one that only the spoke's network knows.
            Err(Error::Request(error)) if is_unreachable(&error) && self.hub_server.is_some() => {
                warn(&format!("the agent's way to the hub does not work from here: {error}"));
                wait_until_accepted(&own_way.kubeconfig(name, &token), name).await
            }
            outcome => outcome,
        };
        accepted.context("the new credential does not work; check --hub-server and --hub-ca")?;
        warn_of_ocm(&hub).await;
        match self.mirror_applications {
            Some(true) => {
                allow_mirrors(&hub, name).await?;
                warn_of_missing_policy(&hub).await;
            }
            Some(false) => forbid_mirrors(&hub, name).await?,
            None => {}
        }

        let expires = token.expires();
        if let Some(file) = &self.output_kubeconfig {
            kubeconfig.save(file)?;
            let result = json!({"cluster": name.as_str(), "kubeconfig": file, "expires": expires});
            let driver = match self.transport {
                Transport::Kube => "",
                Transport::Grpc => " and --workload-source-driver=grpc",
            };
            return common.print(&result, || {
                format!(
                    "Added cluster {name}. Start its agent with {}{driver} by {expires}.",
                    file.display()
                )
            });
        }
        if means_this_machine(&agents_way.server) {
            warn(&format!("no pod can reach the hub at {}; pass --hub-server", agents_way.server));
        }
        eprintln!(
            "Added cluster {name}. Apply these manifests on it by {expires}, after `towline crds \
             spoke --apply`. They hold its credential."
        );
        common.print_objects(&manifests::spoke(
            &self.image(&hub).await?,
            name,
            &kubeconfig,
            self.transport,
            self.sync_applications,
            may_mirror(&hub, name).await?,
        )?)
    }

    /// Joining again must not undo an upgrade by accident.
    async fn image(&self, hub: &Client) -> anyhow::Result<Image> {
        let (named, kept) = (self.image.image.clone(), kept_image(hub, self.name.as_str()).await?);
        match (&named, &kept) {
            (Some(named), Some(kept)) if named != kept => warn(&format!(
                "its agent was upgraded to {kept}, and these manifests run {named}; to keep the \
                 upgrade, leave out --image and TOWLINE_IMAGE"
            )),
            (_, Some(kept)) => eprintln!("They run {kept}, which its agent was upgraded to."),
            (_, None) => {}
        }
        Ok(Image { image: named.or(kept) })
    }

    async fn address(&self, hub: &Client, own_way: &HubAddress) -> anyhow::Result<HubAddress> {
        let mut address = own_way.clone();
        if let Some(server) = &self.hub_server {
            (address.server, address.tls_server_name) = (server.clone(), None);
        }
        let is_grpc = self.transport == Transport::Grpc;
        ensure!(
            !is_grpc
                || address.server.trim_end_matches('/') != own_way.server.trim_end_matches('/'),
            "{} is the API server; with --transport grpc, name the port of `hub --grpc-listen`",
            address.server
        );
        if let Some(file) = &self.hub_ca {
            let pem = fs::read_to_string(file)
                .with_context(|| format!("cannot read {}", file.display()))?;
            ensure!(
                pem.contains("BEGIN CERTIFICATE") && !pem.contains("PRIVATE KEY"),
                "{} must hold PEM certificates, and no key",
                file.display()
            );
            address.authority = Some(pem.trim_start_matches('\u{feff}').into());
        } else if is_grpc {
            // The API server's authority has not signed that port's certificate.
            address.authority = None;
        } else {
            ensure!(
                !hub.config().await?.accept_invalid_certs,
                "your kubeconfig does not verify the hub, but an agent must; pass --hub-ca"
            );
        }
        Ok(address)
    }

    fn would_clobber(&self, file: &Path) -> bool {
        let is_filled =
            file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0);
        is_filled && !AgentKubeconfig::read(file).is_ok_and(|old| old.token(&self.name).is_some())
    }
}

/// It is only advice, so an admin who may not list Deployments goes without.
async fn warn_of_ocm(hub: &Client) {
    let registration = Scope::all().labels(Counterpart::Registration.selector());
    if Api::<Deployment>::new(hub).list(&registration).await.is_ok_and(|found| !found.is_empty()) {
        warn("OCM judges heartbeats on this hub, and will take this cluster for unreachable");
    }
}

async fn warn_of_missing_policy(hub: &Client) {
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::new(hub);
    if let Ok(None) = bindings.get(&ObjectKey::cluster_scoped(mirror::POLICY)).await {
        warn(&format!(
            "the hub lacks the admission policy {}, so the agent could write an Application that \
             an Argo CD on the hub would deploy; apply the output of `towline install hub`",
            mirror::POLICY
        ));
    }
}

fn warn(message: &str) {
    eprintln!("warning: {}", printable(message));
}

/// A server that shows a certificate has been reached, and the agent would distrust it too.
fn is_unreachable(error: &towline_runtime::Error) -> bool {
    error.code().is_none() && !error.to_string().contains("invalid peer certificate")
}

fn means_this_machine(url: &str) -> bool {
    let url = url.parse::<Uri>().unwrap_or_default();
    url.host().is_some_and(|host| is_loopback(host) || matches!(host, "0.0.0.0" | "[::]"))
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
        None | Some(("", _)) => Err("write it like env=prod"),
        Some((OWN_NAME_LABEL, _)) => Err("this label always holds the cluster's name"),
        Some((TRANSPORT_LABEL, _)) => Err("--transport sets this label"),
        Some((HOME_LABEL, _)) => Err("`towline works move` sets this label"),
        Some((key, value)) => Ok((key.into(), value.into())),
    }
}

fn https_url(text: &str) -> Result<String, &'static str> {
    let is_valid = text.trim().parse::<Uri>().is_ok_and(|url| url.scheme_str() == Some("https"));
    is_valid.then(|| text.trim().into()).ok_or("write it like https://hub.example.com:6443")
}

fn lifetime(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|lifetime| LIFETIMES.contains(lifetime))
        .ok_or("choose from 10m to 366d".into())
}
