//! `towline agent`: everything that runs on a spoke, in one process.

mod credential;
mod flags;
mod questions;
mod sets;
mod sharing;
mod source;
mod sync;
mod upgrades;

use std::{future::pending, path::PathBuf, time::Duration};

use anyhow::bail;
pub(crate) use flags::AgentArgs;
use futures::future::join3;
use towline_clusters::{send_heartbeats_with, upgrade::Upgrader};
use towline_runtime::{Client, Server, own_namespace, probes, shutdown_on_signal, when_woken};
use towline_schema::{meta::ObjectKey, work::wire::AGENT_LEASE};
use towline_work_agent::WorkAgent;

use crate::{
    flags::{Renewal, default_listen_address},
    task::in_own_task,
};

/// Where OCM's operator points its probes.
const DEFAULT_PORT: u16 = 8443;
const FILE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) async fn run(args: AgentArgs) -> anyhow::Result<()> {
    let exit = shutdown_on_signal()?;
    // During an upgrade the controllers stop first, and the process stays to watch the new pod.
    let shutdown = exit.child_token();
    args.warn_of_inert_flags();
    let file_changed = first_change(&args.terminate_on_files);
    let (hub, has_api) = args.source.connect(&args.spoke_cluster_name, args.hub_client()).await?;
    let spoke = Client::connect(args.spoke_client()).await?;
    let syncer = Client::connect(args.sync_client()).await?;
    let home = match args.home_client() {
        Some(options) => Client::connect(options).await?,
        None => spoke.clone(),
    };
    let server = listen(&args).await?;
    let options = args.work_agent();
    tracing::info!(
        cluster = options.cluster,
        hub = hub.server(),
        spoke = spoke.server(),
        "starting the agent"
    );

    // A standby fills its caches too, so that it can take over at once.
    let agent = WorkAgent::new(&hub, &spoke, options);
    let routes = probes({
        let agent = agent.clone();
        move || agent.unready().map_or(Ok(()), Err)
    });
    let serving = async {
        match server {
            Some(server) => server.serve(routes).await,
            None => pending().await,
        }
    };
    let stopping = async {
        tracing::info!(
            "{} has changed; exiting, as --terminate-on-files asks",
            file_changed.await.display()
        );
        exit.cancel();
        pending().await
    };

    let namespace = args.namespace.clone().or_else(own_namespace);
    let lease =
        ObjectKey::new(namespace.as_deref().unwrap_or(home.default_namespace()), AGENT_LEASE);
    let own_namespace = lease.namespace.clone();
    let (cluster, kubeconfig) = (&args.spoke_cluster_name, &args.source.file);
    let renewing = args.credential.keep_renewed(&hub, cluster, kubeconfig, (&home, &own_namespace));
    let upgrader = Upgrader::new(&hub, agent.works(), cluster, (&home, &own_namespace))
        .refusing(args.upgrades.refusal(&args.election));
    let controllers = async {
        upgrader.begin_leading();
        let (inspector, state_dir) = (args.sync.inspector(&syncer), args.state_dir.as_deref());
        let argo_cd = args.sync.watch_argo_cd(&spoke);
        let syncs = args.sync.run(
            &syncer,
            (&inspector, &argo_cd),
            cluster,
            &own_namespace,
            state_dir,
            &shutdown,
        );
        let sharing =
            args.sharing.run(&agent, cluster, [&hub, &spoke], (&home, &own_namespace), &shutdown);
        let (worker, stopping) = (agent.clone(), shutdown.clone());
        let works = in_own_task(async move { worker.run(&stopping).await });
        tokio::select! {
            _ = join3(works, when_woken(syncs), when_woken(sharing)) => Ok(()),
            never = when_woken(args.questions.answer(&agent, &inspector)) => match never {},
            never = when_woken(send_heartbeats_with(&hub, &spoke, cluster, &argo_cd)) => match never {},
        }
    };
    let writers = [&hub, &spoke, &syncer];
    let leading = async {
        Box::pin(args.election.lead(
            &home,
            &writers,
            lease,
            Renewal::Inline,
            &shutdown,
            controllers,
        ))
        .await?;
        exit.cancelled().await;
        Ok(())
    };
    tokio::select! {
        result = leading => result,
        () = when_woken(upgrader.run(&shutdown)) => bail!("no upgrade needs this pod to stand aside any more; exiting, so that a restart can lead again"),
        result = stopping => result,
        never = when_woken(renewing), if has_api => match never {},
        never = when_woken(agent.follow_freeze_signal(&hub)), if args.source.is_api_server() => match never {},
        () = when_woken(serving) => bail!("stopped listening"),
        () = hub.moved() => bail!("the hub's kubeconfig now names another server; exiting, so that a restart can follow it"),
        () = spoke.moved() => bail!("the spoke's kubeconfig now names another server; exiting, so that a restart can follow it"),
    }
}

/// Several agents may share a machine, so a default port that is taken does not stop one.
async fn listen(args: &AgentArgs) -> anyhow::Result<Option<Server>> {
    match Server::bind(args.listen.unwrap_or_else(|| default_listen_address(DEFAULT_PORT))).await {
        Err(error) if args.listen.is_none() => {
            tracing::warn!("{error}; running without probes and metrics");
            Ok(None)
        }
        server => Ok(Some(server?.with_self_signed_tls()?)),
    }
}

/// Reads the files now, and completes when one has other content, appears or goes.
fn first_change(files: &[PathBuf]) -> impl Future<Output = &PathBuf> {
    let originals: Vec<_> = files.iter().map(|file| std::fs::read(file).ok()).collect();
    async move {
        while !files.is_empty() {
            tokio::time::sleep(FILE_CHECK_INTERVAL).await;
            for (file, original) in files.iter().zip(&originals) {
                if tokio::fs::read(file).await.ok() != *original {
                    return file;
                }
            }
        }
        pending().await
    }
}
