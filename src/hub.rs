//! `towline hub`: every controller of the hub, in one process.

mod dashboard;
mod dry_run;
mod flags;
mod fleet;
mod grpc;
mod sets;
mod store;
mod threads;
mod upstream;
mod webhooks;

use anyhow::{Context, bail};
pub(crate) use flags::{HubArgs, ManifestLimit};
use futures::{
    FutureExt,
    future::{OptionFuture, join3, join4},
};
use towline_clusters::Heartbeats;
use towline_propagation::Caches;
use towline_pushes::Receiver;
use towline_runtime::{
    Api, Cache, Client, Scope, Shutdown, own_namespace, probes, shutdown_on_signal, when_woken,
};
use towline_schema::{meta::ObjectKey, pull::wire::HUB_LEASE};
use towline_status_aggregator::{Aggregator, Board, Dashboard, Position, Sources};

use self::{store::WorkStore, threads::Threads};
use crate::{flags::Renewal, task::in_own_task};

pub(crate) async fn run(args: HubArgs) -> anyhow::Result<()> {
    let shutdown = shutdown_on_signal()?;
    args.warn_of_inert_flags();
    let notifier = args.webhooks.notifier().await?;
    let receiver = args.webhooks.receiver().await?.filter(|_| !args.dry_run);
    let client = Client::connect(args.client()).await?;
    let namespace = args.namespace.clone().or_else(own_namespace).context(
        "the hub's namespace, which holds its switch and lease, is not known; \
         pass --namespace or set POD_NAMESPACE",
    )?;
    let server = args.dashboard.bind(args.listen()).await?;
    tracing::info!(server = client.server(), namespace, listen = %server.address(), "starting the hub");

    let store = shutdown.run_until_cancelled(WorkStore::add_to(&client, &namespace, &args)).await;
    let Some(store) = store.transpose()? else { return Ok(()) };
    let threads = Threads::start(&client).await?;
    let Threads { watched, caches, .. } = &threads;
    let gateway = args.grpc.serve(&client, &namespace, &watched.works).await?;
    let Caches { applications, works, clusters, .. } = caches.clone();
    let all_sets = Cache::start(Api::new(&client), Scope::all());
    let mut sources = Sources::new(&client, applications, works, clusters);
    sources.store_note = store.note();
    let board = Board::new(sources.with_sets(all_sets.clone()));
    let history =
        store.history(args.dashboard.retention(args.state_dir.clone().filter(|_| !args.dry_run)));
    let position = Position::watch(&client, &namespace);
    let access = args.dashboard.access(&server);
    let dashboard = Dashboard::new(&client, &board, &history, &position, access);
    let probes = probes({
        let caches = caches.clone();
        move || match caches.first_attempt().now_or_never() {
            // A replica whose database fails must still be sent its agents' heartbeats.
            _ if caches.synced_but_for_a_failing_store().now_or_never().is_some() => Ok(()),
            Some(listed) => listed.map_err(|error| error.to_string()),
            None => Err("still listing the hub's objects".into()),
        }
    });

    let lease = ObjectKey::new(&namespace, HUB_LEASE);
    let push_routes = receiver.as_ref().map(Receiver::routes).unwrap_or_default();
    let serve = server.serve_with_private(probes, dashboard.routes().merge(push_routes));
    let pushes =
        receiver.as_ref().map(|it| it.run(&client, &caches.applications, &all_sets, &shutdown));
    let notify = notifier.as_ref().map(|it| it.run(&client, &namespace, &board, &shutdown));
    let controllers = control(&args, &client, &namespace, &threads, &board, &position, &shutdown);
    // If they fail, the rest must end too, or this leader would keep its lease and do nothing.
    let controllers = controllers.inspect(|_| shutdown.cancel());
    let answer = shutdown.run_until_cancelled(when_woken(dashboard.desk().run(access)));
    let answer_for_store = shutdown.run_until_cancelled(when_woken(store.answer_commands(access)));
    let controllers =
        Box::pin(join4(controllers, OptionFuture::from(notify), answer, answer_for_store));
    let controllers = async {
        history.lead();
        controllers.await.0
    };
    let controllers = upstream::in_its_absence(&client, &shutdown, Box::pin(controllers));
    let lead = async {
        if args.dry_run {
            let preview = dry_run::run(&client, &namespace, caches, args.propagation(), args.once);
            return shutdown.run_until_cancelled(preview).await.unwrap_or(Ok(()));
        }
        Box::pin(args.election.lead(&client, &[], lease, Renewal::Apart, &shutdown, controllers))
            .await
    };
    let lead = lead.inspect(|_| shutdown.cancel());
    let record = history.run(&board, &position, &shutdown);
    let (tend, pushes) = (store.tend(watched, &board, &shutdown), OptionFuture::from(pushes));
    tokio::select! {
        biased;
        error = store.blindness(caches) => Err(error),
        (result, ..) = join4(lead, when_woken(record), when_woken(tend), when_woken(pushes)) => result,
        _ = join3(when_woken(serve), when_woken(dashboard.follow()), when_woken(gateway)) => bail!("stopped listening"),
        () = client.moved() => bail!("the kubeconfig now names another server; exiting, so that a restart can follow it"),
    }
}

/// What only the leader does.
async fn control(
    args: &HubArgs,
    client: &Client,
    namespace: &str,
    threads: &Threads,
    board: &Board,
    position: &Position,
    shutdown: &Shutdown,
) -> anyhow::Result<()> {
    let Some(switch) = shutdown.run_until_cancelled(threads.start_switch(namespace)).await else {
        return Ok(());
    };
    let (switch, caches) = (switch?, &threads.caches);
    let (aggregator, stopping) = (Aggregator::new(client, board, &switch), shutdown.clone());
    let heartbeats = Heartbeats::new(caches.clusters.clone(), board.sources().heartbeats.clone());
    let state_dir = args.state_dir.as_deref();
    let sets = args.sets.controller(client, namespace, board, &switch, state_dir, shutdown);
    let others = async {
        tokio::join!(
            when_woken(sets),
            in_own_task(async move { aggregator.run(&stopping).await }),
            shutdown.run_until_cancelled(position.follow(&switch)),
            when_woken(heartbeats.run(client, namespace, args.fleet.judge(), shutdown)),
            when_woken(args.fleet.run(client, namespace, caches, args.propagation(), shutdown)),
        );
        Ok(())
    };
    tokio::try_join!(when_woken(threads.deliver(&switch, args.propagation(), shutdown)), others)
        .map(drop)
}
