//! One real hub with very many Applications. The agents are simulated: the benchmark writes to
//! the hub what they would, and there are no spokes.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use tokio::time::sleep;
use towline_runtime::{Api, Cache, Scope};
use towline_sandbox::{Kind, Process};
use towline_schema::{
    argo::{self, Application},
    cluster::HEARTBEAT_LEASE,
    meta::{Meta, ObjectKey},
    pull::{FreezeOrder, FreezeSignal, PullWork},
    report::MulticlusterApplicationSetReport as Report,
    work::ManifestWork,
};

use crate::{
    Setup,
    contender::towline_hub,
    fleet::{CLIENTS, Fleet, Meter, Sightings, connect, count, follow, follow_in, in_parallel},
    objects::{App, NAMESPACE},
    render, simulated,
    table::Results,
    usage,
};

/// The hub counts as done once it has sent no request for this long.
const QUIET: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many clusters there are
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..))]
    clusters: u16,
    /// How many sets there are in the end, each with an Application on every cluster
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(2..))]
    sets: u16,
}

pub(crate) async fn run(setup: &Setup, args: &Args) -> anyhow::Result<Value> {
    eprintln!("Measuring one hub with {} clusters, whose agents are simulated", args.clusters);
    usage::allow_open_files(2 * u64::from(args.clusters))?;
    let clusters: Vec<_> = (0..args.clusters).map(|number| format!("cluster-{number}")).collect();
    let fleet = Fleet::start(setup, &clusters, 0).await?;
    let sets =
        try_join_all((0..args.sets).map(|number| fleet.set(format!("set-{number}"), &clusters)))
            .await?;
    let mut run = Run {
        hub: towline_hub(setup, &fleet)?,
        works: follow(&fleet.hub).await?,
        applications: follow(&fleet.hub).await?,
        reports: follow(&fleet.hub).await?,
        results: Results::default(),
        fleet: &fleet,
    };
    let agents = simulated::agents(run.works.clone(), |_| simulated::Feedback::healthy());
    let steps = async {
        let rendering = render::seconds(&setup.towline, fleet.sandbox.dir(), &clusters)?;
        run.results.note("One set over all clusters: `towline render` (s)", rendering);
        run.grow(&sets).await?;
        run.restart(setup).await?;
        run.reconnect(&clusters).await?;
        run.switch_off(&clusters).await
    };
    tokio::select! {
        outcome = Box::pin(steps) => outcome?,
        () = agents => {}
    }
    let figures =
        run.results.show(&format!("{} Applications, simulated agents", sets.concat().len()));
    Ok(
        json!({"agents": "simulated", "clusters": args.clusters, "sets": args.sets, "figures": figures}),
    )
}

struct Run<'a> {
    fleet: &'a Fleet,
    hub: Process,
    works: Cache<ManifestWork>,
    applications: Cache<Application>,
    reports: Cache<Report>,
    results: Results,
}

impl Run<'_> {
    async fn grow(&mut self, sets: &[Vec<App>]) -> anyhow::Result<()> {
        let (first, rest) = sets.split_first().context("there are no sets")?;
        self.quiet(&self.fleet.meter()).await?;
        let (empty_mib, meter) = (usage::peak_mib(&self.hub)?, self.fleet.meter());
        self.results.note("Peak memory with no Applications (MiB)", empty_mib);

        let (seconds, cpu) = self.burst(first).await?;
        let report_writes: Vec<_> = meter
            .requests()?
            .into_iter()
            .filter(|it| it.is_write() && it.resource.ends_with("reports"))
            .collect();
        self.results.note("One set over all clusters: delivered and reported (s)", seconds);
        self.results.note("One set: writes of its report", count(&report_writes));
        self.results.note("One set: time per Application (ms)", 1000.0 * seconds / count(first));
        self.results.note("One set: hub CPU per Application (ms)", 1000.0 * cpu / count(first));
        self.results.note(
            "One set: memory per Application (KiB)",
            1024.0 * (usage::peak_mib(&self.hub)? - empty_mib) / count(first),
        );

        let rest = rest.concat();
        let ((seconds, cpu), edit) =
            tokio::try_join!(self.burst(&rest), self.edit_midway(&first[0], &rest))?;
        let peak = usage::peak_mib(&self.hub)?;
        self.results
            .note("The other sets: time per Application (ms)", 1000.0 * seconds / count(&rest));
        self.results
            .note("The other sets: hub CPU per Application (ms)", 1000.0 * cpu / count(&rest));
        self.results.note(
            "All sets: memory per Application (KiB)",
            1024.0 * (peak - empty_mib) / (count(first) + count(&rest)),
        );
        self.results.note("All sets: peak memory (MiB)", peak);
        self.results.note("A fresh edit during that burst reaches its work (ms)", 1000.0 * edit);
        Ok(())
    }

    /// The seconds and the hub's CPU seconds until all are Healthy, on the hub and in the reports.
    async fn burst(&self, apps: &[App]) -> anyhow::Result<(f64, f64)> {
        let size = apps.iter().filter(|app| app.set == apps[0].set).count();
        let reflected = Sightings::of(std::slice::from_ref(&self.applications), |it| {
            it.status.health.status == argo::HEALTHY
        });
        let reported = Sightings::of(std::slice::from_ref(&self.reports), move |report| {
            report.statuses.summary.healthy.0 == size
        });
        let (started, cpu) = (Instant::now(), usage::cpu_seconds([&self.hub])?);
        in_parallel(CLIENTS, apps, async |app| {
            Ok(self.fleet.hub.client().create(&app.manifest()).await.map(drop)?)
        })
        .await?;
        let ended = reflected.of_all(apps.iter().map(App::name)).await?;
        let ended = ended.max(reported.of_all(apps.iter().map(|app| app.set.clone())).await?);
        Ok(((ended - started).as_secs_f64(), usage::cpu_seconds([&self.hub])? - cpu))
    }

    async fn edit_midway(&self, app: &App, burst: &[App]) -> anyhow::Result<f64> {
        let exists = Sightings::of(std::slice::from_ref(&self.applications), |_| true);
        exists.of_all([burst[burst.len() / 2].name()]).await?;
        let application = self
            .applications
            .get(&ObjectKey::new(NAMESPACE, app.name()))
            .context("an Application is gone")?;
        let edited = Sightings::of(std::slice::from_ref(&self.works), |work| work.generation() > 1);
        let started = Instant::now();
        let patch = json!({"metadata": {"labels": {"edited": "true"}}});
        self.applications.api().merge_patch(&application.key(), &patch).await?;
        Ok((edited.of_all([towline_schema::pull::work_name(&application)]).await? - started)
            .as_secs_f64())
    }

    async fn restart(&mut self, setup: &Setup) -> anyhow::Result<()> {
        self.quiet(&self.fleet.meter()).await?;
        self.hub.kill();
        let (meter, started) = (self.fleet.meter(), Instant::now());
        self.hub = towline_hub(setup, self.fleet)?;
        let ended = self.quiet(&meter).await?;
        let writes: Vec<_> =
            meter.requests()?.into_iter().filter(towline_sandbox::Request::is_write).collect();
        self.results.note("A restart: until the hub is idle (s)", (ended - started).as_secs_f64());
        self.results.note("A restart: writes", count(&writes));
        self.results.note("A restart: peak memory (MiB)", usage::peak_mib(&self.hub)?);
        Ok(())
    }

    /// Every agent at once lists its works, starts to watch them, and sends a heartbeat.
    async fn reconnect(&mut self, clusters: &[String]) -> anyhow::Result<()> {
        let works = Api::<ManifestWork>::new(&connect(&self.fleet.hub).await?);
        let (meter, started, cpu) =
            (self.fleet.meter(), Instant::now(), usage::cpu_seconds([&self.hub])?);
        in_parallel(200, clusters, async |cluster| {
            Cache::start(works.clone(), Scope::namespace(cluster)).current().await;
            let lease = self.fleet.hub.client().object(
                Kind::new("coordination.k8s.io/v1", "Lease"),
                cluster,
                HEARTBEAT_LEASE,
            );
            let now =
                k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime(jiff::Timestamp::now());
            Ok(lease.patch(&json!({"spec": {"renewTime": now}})).await.map(drop)?)
        })
        .await?;
        self.results.note(
            "All agents reconnect: until all are watching (s)",
            started.elapsed().as_secs_f64(),
        );
        self.quiet(&meter).await?;
        self.results.note("All agents reconnect: requests by the hub", count(&meter.requests()?));
        self.results
            .note("All agents reconnect: hub CPU (s)", usage::cpu_seconds([&self.hub])? - cpu);
        Ok(())
    }

    async fn switch_off(&mut self, clusters: &[String]) -> anyhow::Result<()> {
        // Each agent watches for the signal over a connection of its own.
        let watches = in_parallel(CLIENTS, clusters, async |_| {
            let scope = Scope::object(&FreezeSignal::key());
            let watch = [follow_in::<ConfigMap>(&self.fleet.hub, scope).await?];
            Ok((Sightings::of(&watch, |_| true), watch))
        });
        let watches = watches.await?;
        let frozen = Sightings::of(std::slice::from_ref(&self.works), |work| {
            PullWork::new(work).is_some_and(PullWork::is_frozen)
        });
        let (sent, ordered) = tokio::sync::watch::channel(HashMap::new());
        self.works.subscribe(move |_, new| {
            if let Some(work) = new.filter(|work| FreezeOrder::of(work).is_some()) {
                sent.send_modify(|all| {
                    all.entry(work.key().namespace).or_insert_with(Instant::now);
                });
            }
        });
        let works = self.works.all();
        let started = Instant::now();
        self.fleet.switch_off().await?;
        let ended = frozen.of_all(works.iter().map(|work| work.name().to_owned())).await?;
        let last =
            ordered.borrow().values().max().copied().context("no cluster got a freeze order")?;
        let signalled = watches.iter().map(|(it, _)| it.of_all([FreezeSignal::key().name]));
        let told = try_join_all(signalled).await?.into_iter().max().context("no clusters")?;
        self.results.note(
            "The switch goes off: until every agent has the freeze signal (s)",
            (told - started).as_secs_f64(),
        );
        self.results.note(
            "The switch goes off: until every cluster has its freeze order (s)",
            (last - started).as_secs_f64(),
        );
        self.results.note(
            "The switch goes off: until every work is frozen (s)",
            (ended - started).as_secs_f64(),
        );
        self.results.note("The switch goes off: peak memory (MiB)", usage::peak_mib(&self.hub)?);
        Ok(())
    }

    /// Waits until the hub has stopped sending requests and computing, and returns when that was.
    async fn quiet(&self, meter: &Meter) -> anyhow::Result<Instant> {
        let (mut requests, mut cpu, mut since) = (0, 0.0, Instant::now());
        while since.elapsed() < QUIET {
            sleep(Duration::from_millis(250)).await;
            let (requests_now, cpu_now) =
                (meter.requests()?.len(), usage::cpu_seconds([&self.hub])?);
            if requests_now > requests || cpu_now > cpu + 0.05 {
                since = Instant::now();
            }
            (requests, cpu) = (requests_now, cpu_now);
        }
        Ok(since)
    }
}
