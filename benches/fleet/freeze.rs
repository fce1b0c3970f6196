//! The switch goes off over one real agent with very many works.

use std::{path::Path, slice, time::Instant};

use serde_json::{Value, json};
use towline_propagation::admin::is_freeze_confirmed;
use towline_schema::{
    pull::{FreezeOrder, PullWork, wire::FREEZE_WORK, work_name},
    work::ManifestWork,
};

use crate::{
    Setup,
    contender::Contender,
    fleet::{CLIENTS, Fleet, Sightings, follow, in_parallel},
    table::Results,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many works the agent has
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(200..))]
    works: u16,
}

pub(crate) async fn run(setup: &Setup, args: &Args) -> anyhow::Result<Value> {
    eprintln!("Measuring the freeze of one agent with {} works", args.works);
    let clusters = ["cluster-0".to_owned()];
    let fleet = Fleet::start(setup, &clusters, 1).await?;
    let _running = Contender::Towline.start(setup, Path::new(""), &fleet).await?;
    let works = follow::<ManifestWork>(&fleet.hub).await?;
    let sightings =
        |is_there: fn(&ManifestWork) -> bool| Sightings::of(slice::from_ref(&works), is_there);
    let applied = sightings(|work| PullWork::new(work).is_some_and(PullWork::is_confirmed));
    let names = in_parallel(CLIENTS, 0..args.works, async |number| {
        let set = fleet.set(format!("set-{number}"), &clusters).await?;
        let app = fleet.hub.client().create(&set[0].manifest()).await?.get().await?;
        Ok(work_name(&serde_json::from_str(&app.unwrap_or_default().to_string())?))
    })
    .await?;
    applied.of_all(names.clone()).await?;

    let stopped = sightings(|work| FreezeOrder::obeyed(work).is_some());
    let confirmed = sightings(|work| PullWork::new(work).is_some_and(is_freeze_confirmed));
    let (started, mut results) = (Instant::now(), Results::default());
    fleet.switch_off().await?;
    let ended = stopped.of_all([FREEZE_WORK.to_owned()]).await?;
    results.note("Until the agent says that it has stopped (s)", (ended - started).as_secs_f64());
    let ended = confirmed.of_all(names).await?;
    results.note("Until every work is frozen and confirmed (s)", (ended - started).as_secs_f64());
    let figures = results.show(&format!("One agent, {} works", args.works));
    Ok(json!({"works": args.works, "figures": figures}))
}
