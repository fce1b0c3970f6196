//! The race: a hub and two spokes, single Applications and then a burst of them.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::ensure;
use clap::ValueEnum;
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::sleep;
use towline_runtime::Cache;
use towline_sandbox::Kind;
use towline_schema::{
    argo::{self, Application},
    report::MulticlusterApplicationSetReport as Report,
};

use crate::{
    Setup,
    contender::{Contender, Running, UPSTREAM_PROGRAMS},
    fleet::{CLIENTS, Fleet, Sightings, count, follow, in_parallel},
    floor::Floor,
    objects::{App, NAMESPACE},
    table, usage,
};

const SINGLES: usize = 12;
/// Long enough for one single to be over, and out of step with any tick.
const BETWEEN_SINGLES: Duration = Duration::from_millis(370);

/// Each figure's key in the JSON, and its heading.
const FIGURES: [(&str, &str); 10] = [
    ("deliveryMs", "One Application to its spoke, median (ms)"),
    ("statusMs", "Spoke status to the report, median (ms)"),
    ("burstDeliveredSeconds", "A burst delivered (s)"),
    ("burstReportedSeconds", "Its statuses reported (s)"),
    ("burstRequests", "API requests for both bursts"),
    ("idleRequestsPerMinute", "Idle requests a minute"),
    ("cpuSeconds", "CPU time, hub and agents (s)"),
    ("agentPeakMib", "Agent's peak memory (MiB)"),
    ("hubPeakMib", "Hub's peak memory (MiB)"),
    ("postgresCpuSeconds", "CPU time, PostgreSQL (s)"),
];

type Figures = [Option<f64>; FIGURES.len()];

#[derive(clap::Args)]
#[group(id = "race")]
pub(crate) struct Args {
    /// Also race `work`, `propagation` and `multiclusterstatusaggregation` from this directory
    #[arg(long, value_name = "DIR")]
    upstream: Option<PathBuf>,
    /// Run only these
    #[arg(long, value_delimiter = ',')]
    only: Vec<Contender>,
    /// How many sets the burst has, each with an Application for both spokes
    #[arg(long, default_value_t = 250, value_parser = clap::value_parser!(u16).range(1..))]
    sets: u16,
    /// For how many seconds idle requests are counted
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u16).range(1..))]
    idle: u16,
    /// How many times each contender runs. The figures are then medians
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
}

pub(crate) async fn run(setup: &Setup, args: &Args) -> anyhow::Result<Value> {
    let can_run = |contender: &Contender| args.upstream.is_some() || !contender.is_upstream();
    ensure!(
        args.only.iter().all(can_run),
        "racing upstream needs its programs; name their directory with --upstream"
    );
    for program in args.upstream.iter().flat_map(|dir| UPSTREAM_PROGRAMS.map(|it| dir.join(it))) {
        usage::evict(&program)?;
    }
    let is_chosen = |contender: &Contender| args.only.is_empty() || args.only.contains(contender);
    let chosen = Contender::value_variants().iter().copied().filter(can_run).filter(is_chosen);
    let mut all: Vec<_> = chosen.map(|contender| (contender, Vec::new())).collect();
    let mut json = json!({});
    // In turns, so that a slow spell of the machine does not fall on one contender alone.
    for run in 1..=args.runs {
        for (contender, runs) in &mut all {
            eprintln!("Measuring {}, run {run} of {}", contender.name(), args.runs);
            let (figures, requests) = Box::pin(measure(setup, args, *contender)).await?;
            eprintln!("{}", by_key(figures));
            runs.push(figures);
            let entry = &mut json[contender.name()];
            *entry = by_key(medians(runs));
            entry["runs"] = runs.iter().copied().map(by_key).collect();
            entry["burstRequestsByKind"] = json!(requests);
        }
    }
    let results: Vec<_> = all.iter().map(|(contender, runs)| (*contender, medians(runs))).collect();

    let mut header: Vec<_> =
        std::iter::once(String::new()).chain(results.iter().map(|(it, _)| it.name())).collect();
    header.extend(
        ["towline / upstream's best", "towline / floor", "towline-postgres / towline"]
            .map(String::from),
    );
    let row = |(index, (_, heading)): (usize, &(&str, &str))| {
        let best = |among: fn(Contender) -> bool| {
            results
                .iter()
                .filter(|(it, _)| among(*it))
                .filter_map(|(_, figures)| figures[index])
                .reduce(f64::min)
        };
        let towline = best(|it| it == Contender::Towline);
        let shares = [
            (towline, best(Contender::is_upstream)),
            (towline, best(|it| it == Contender::Floor)),
            (best(|it| it == Contender::TowlinePostgres), towline),
        ];
        let figures = results.iter().map(|(_, figures)| figures[index]);
        let figures = figures.chain(shares.map(|(part, whole)| Some(part? / whole?)));
        std::iter::once((*heading).to_owned()).chain(figures.map(table::figure)).collect()
    };
    table::show(header, FIGURES.iter().enumerate().map(row));
    Ok(json)
}

/// A short race, in which the hub still has enough works to pack some.
pub(crate) async fn rehearse(setup: &Setup, contender: Contender) -> anyhow::Result<()> {
    let args = Args { upstream: None, only: Vec::new(), sets: 100, idle: 10, runs: 1 };
    Box::pin(measure(setup, &args, contender)).await.map(drop)
}

fn medians(runs: &[Figures]) -> Figures {
    std::array::from_fn(|index| table::median(runs.iter().filter_map(|figures| figures[index])))
}

fn by_key(figures: Figures) -> Value {
    FIGURES.iter().zip(figures).map(|((key, _), figure)| (*key, figure)).collect()
}

async fn measure(
    setup: &Setup,
    args: &Args,
    contender: Contender,
) -> anyhow::Result<(Figures, BTreeMap<String, u32>)> {
    let clusters = ["spoke-1", "spoke-2"].map(String::from);
    let fleet = Fleet::start(setup, &clusters, clusters.len()).await?;
    let upstream =
        args.upstream.as_deref().map(std::path::absolute).transpose()?.unwrap_or_default();
    let mut running = contender.start(setup, &upstream, &fleet).await?;
    let track = Track::new(&fleet, contender).await?;

    let mut sets = Vec::new();
    for (number, cluster) in clusters.chunks(1).cycle().take(clusters.len() + SINGLES).enumerate() {
        sets.extend(fleet.set(format!("single-{number}"), cluster).await?);
    }
    let (warm_up, singles) = sets.split_at(clusters.len());
    let burst = in_parallel(CLIENTS, 0..args.sets, async |number| {
        fleet.set(format!("set-{number}"), &clusters).await
    });
    let burst = burst.await?.concat();
    tokio::select! {
        warmed = track.bursts(warm_up) => drop(warmed?),
        failure = first_exit(&mut running) => return Err(failure),
    }

    let (delivery, status) = track.singles(singles).await?;
    let cpu = || usage::cpu_seconds(running.hub.iter().chain(&running.agents));
    let postgres = running.gateway.as_ref().and_then(|it| it.postgres.as_ref()?.id());
    let postgres_cpu = || postgres.map(usage::cpu_seconds_with_children).transpose();
    let (meter, cpu_before, postgres_before) = (fleet.meter(), cpu()?, postgres_cpu()?);
    let (delivered, reported) = track.bursts(&burst).await?;
    let (requests, cpu) = (meter.requests()?, cpu()? - cpu_before);
    let postgres_cpu = postgres_cpu()?.zip(postgres_before).map(|(now, before)| now - before);
    let mut figures = [delivery, status, delivered, reported].map(Some).to_vec();
    let mut by_kind = BTreeMap::new();
    if contender != Contender::Floor {
        sleep(Duration::from_secs(2)).await;
        let meter = fleet.meter();
        sleep(Duration::from_secs(args.idle.into())).await;
        let idle = count(&meter.requests()?) * 60.0 / f64::from(args.idle);
        let peaks = |processes: &[_]| {
            processes.iter().map(usage::peak_mib).collect::<anyhow::Result<Vec<_>>>()
        };
        let (agent, hub) = (
            peaks(&running.agents)?.into_iter().fold(0.0, f64::max),
            peaks(&running.hub)?.iter().sum(),
        );
        figures.extend([count(&requests), idle, cpu, agent, hub].map(Some));
        figures.push(postgres_cpu);
        for it in requests {
            *by_kind
                .entry(format!("{} {}/{} {}", it.verb, it.resource, it.subresource, it.code))
                .or_default() += 1;
        }
    }
    Ok((std::array::from_fn(|index| figures.get(index).copied().flatten()), by_kind))
}

async fn first_exit(running: &mut Running) -> anyhow::Error {
    loop {
        for process in running.hub.iter_mut().chain(&mut running.agents) {
            if let Some(status) = process.exit_status() {
                return anyhow::anyhow!(
                    "{} ended ({status}):\n{}",
                    process.name(),
                    process.log_tail()
                );
            }
        }
        sleep(Duration::from_secs(1)).await;
    }
}

/// Plays the user and Argo CD, and times what follows by watches.
struct Track<'a> {
    fleet: &'a Fleet,
    floor: Option<Floor<'a>>,
    delivered: Sightings,
    reflected: Sightings,
    reports: Cache<Report>,
    _applications: Vec<Cache<Application>>,
}

impl<'a> Track<'a> {
    async fn new(fleet: &'a Fleet, contender: Contender) -> anyhow::Result<Self> {
        let applications: Vec<Cache<Application>> =
            try_join_all(std::iter::once(&fleet.hub).chain(&fleet.spokes).map(follow)).await?;
        let (on_hub, on_spokes) = applications.split_at(1);
        Ok(Self {
            fleet,
            floor: if contender == Contender::Floor {
                Some(Floor::new(fleet).await?)
            } else {
                None
            },
            delivered: Sightings::of(on_spokes, |_| true),
            reflected: Sightings::of(on_hub, |app| app.status.health.status == argo::HEALTHY),
            reports: follow(&fleet.hub).await?,
            _applications: applications,
        })
    }

    /// Sightings of the reports on `apps`: listing all their Applications, and with all Healthy.
    fn watch_reports(&self, apps: &[App]) -> (Sightings, Sightings) {
        let size = apps.iter().filter(|app| app.set == apps[0].set).count();
        let reports = std::slice::from_ref(&self.reports);
        let all_healthy = move |report: &Report| {
            let entries = report.statuses.cluster_conditions.iter();
            entries
                .filter(|it| it.health_status == argo::HEALTHY && it.sync_status == argo::SYNCED)
                .count()
                == size
        };
        (
            Sightings::of(reports, move |it| it.statuses.cluster_conditions.len() == size),
            Sightings::of(reports, all_healthy),
        )
    }

    /// The median milliseconds to deliver one, and to report its status.
    async fn singles(&self, apps: &[App]) -> anyhow::Result<(f64, f64)> {
        let (listed, healthy) = self.watch_reports(apps);
        let mut deliveries = Vec::new();
        for app in apps {
            sleep(BETWEEN_SINGLES).await;
            let started = Instant::now();
            self.create(app).await?;
            deliveries.push(self.delivered.of_all([app.name()]).await? - started);
        }
        listed.of_all(apps.iter().map(|app| app.set.clone())).await?;

        // These overlap only for a contender that waits for a tick, which all of them then share.
        let statuses = try_join_all((1..).zip(apps).map(async |(turn, app)| {
            sleep(BETWEEN_SINGLES * turn).await;
            let started = Instant::now();
            self.sync(app).await?;
            anyhow::Ok(healthy.of_all([app.set.clone()]).await? - started)
        }));
        let statuses = statuses.await?;
        self.reflected.of_all(apps.iter().map(App::name)).await?;
        Ok((median_ms(&deliveries), median_ms(&statuses)))
    }

    /// The seconds to deliver all, and to report all their statuses.
    async fn bursts(&self, apps: &[App]) -> anyhow::Result<(f64, f64)> {
        let (listed, healthy) = self.watch_reports(apps);
        let (names, sets) =
            (|| apps.iter().map(App::name), || apps.iter().map(|app| app.set.clone()));
        let started = Instant::now();
        in_parallel(CLIENTS, apps, async |app| self.create(app).await).await?;
        let delivered = self.delivered.of_all(names()).await? - started;
        listed.of_all(sets()).await?;

        let started = Instant::now();
        in_parallel(CLIENTS, apps, async |app| self.sync(app).await).await?;
        let reported = healthy.of_all(sets()).await? - started;
        self.reflected.of_all(names()).await?;
        Ok((delivered.as_secs_f64(), reported.as_secs_f64()))
    }

    async fn create(&self, app: &App) -> anyhow::Result<()> {
        self.fleet.hub.client().create(&app.manifest()).await?;
        match &self.floor {
            Some(floor) => floor.deliver(app).await,
            None => Ok(()),
        }
    }

    async fn sync(&self, app: &App) -> anyhow::Result<()> {
        let copy = self.fleet.spoke(&app.cluster)?.client().object(
            Kind::of::<Application>(),
            NAMESPACE,
            &app.name(),
        );
        copy.patch(&app.healthy()).await?;
        match &self.floor {
            Some(floor) => floor.report(app).await,
            None => Ok(()),
        }
    }
}

fn median_ms(samples: &[Duration]) -> f64 {
    1000.0 * table::median(samples.iter().map(Duration::as_secs_f64)).unwrap_or_default()
}
