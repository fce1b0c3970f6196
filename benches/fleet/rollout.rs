//! One set that is rolled out over very many clusters, and back. The agents are simulated.

use std::{
    collections::HashMap,
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use towline_runtime::{Cache, Scope};
use towline_schema::{
    argo::{self, Application, ApplicationSet},
    meta::{Meta, ObjectKey},
    pull::PullWork,
    rollout::{Phase, annotation::ON_FAILURE},
};

use crate::{
    Setup,
    contender::towline_hub,
    fleet::{Fleet, Sightings, count, follow, follow_in},
    objects::{self, NAMESPACE},
    simulated::{self, Feedback},
    table::Results,
    usage,
};

const SET: &str = "web";
const STEPS: [&str; 3] = ["canary", "early", "rest"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many clusters there are. The first step has one, and the second a tenth
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(20..))]
    clusters: u16,
}

/// By revision and Application, when a cluster began to send its first answer.
#[derive(Default)]
pub(crate) struct Answers(Mutex<HashMap<(String, String), Instant>>);

impl Answers {
    /// What a healthy cluster says of a work. The time is noted if that is the rolled set's.
    pub(crate) fn give(&self, work: PullWork<'_>) -> Feedback {
        if work.application_set().is_none_or(|set| set.name != SET) {
            return Feedback::healthy();
        }
        let revision = target_revision(&work.copy_spec());
        let answer = (revision.clone(), work.application().name);
        self.0.lock().entry(answer).or_insert_with(Instant::now);
        Feedback { health: argo::HEALTHY, revision }
    }
}

pub(crate) async fn run(setup: &Setup, args: &Args) -> anyhow::Result<Value> {
    eprintln!("Measuring a rollout over {} clusters, whose agents are simulated", args.clusters);
    let clusters: Vec<_> =
        (0..args.clusters).map(|number| format!("cluster-{number:05}")).collect();
    let fleet = Fleet::start(setup, &clusters, 0).await?;
    let hub = towline_hub(setup, &fleet)?;
    let (answers, mut results) = (Answers::default(), Results::default());
    let rollout = Rollout::new(&fleet, &clusters, &answers).await?;
    // Change 3 breaks the canary, and change 4 one cluster amid the writes of the last step.
    let [canary, _, rest] = rollout.steps;
    let victims = [(commit(3), &canary[0]), (commit(4), &rest[rest.len() / 10])];
    let agents = simulated::agents(follow(&fleet.hub).await?, |work: PullWork<'_>| {
        let feedback = answers.give(work);
        let is_broken = victims.contains(&(feedback.revision.clone(), &work.application().name));
        if is_broken { Feedback { health: "Degraded", ..feedback } } else { feedback }
    });
    let steps = async {
        rollout.create().await?;
        rollout.forward(&mut results).await?;
        let delay = rollout.backward(3, victims[0].1).await?;
        results.note("A rollback begins, after a failure in the first step (ms)", delay);
        let delay = rollout.backward(4, victims[1].1).await?;
        results.note("The same, amid the writes of the last step (ms)", delay);
        anyhow::Ok(())
    };
    tokio::select! {
        outcome = Box::pin(steps) => outcome?,
        () = agents => {}
    }
    results.note("The hub's peak memory (MiB)", usage::peak_mib(&hub)?);
    let figures = results.show(&format!("{} clusters, simulated agents", args.clusters));
    Ok(json!({"agents": "simulated", "clusters": args.clusters, "figures": figures}))
}

pub(crate) async fn rehearse(setup: &Setup) -> anyhow::Result<()> {
    Box::pin(run(setup, &Args { clusters: 20 })).await.map(drop)
}

/// The sources name commits, so that no repository is needed.
fn commit(change: u64) -> String {
    format!("{change:040}")
}

fn manifest(steps: [&[String]; 3]) -> Value {
    let of_step = |(step, clusters): (&str, &[String])| -> Vec<_> {
        clusters.iter().map(|name| json!({"name": name, "step": step})).collect()
    };
    let elements: Vec<_> = STEPS.into_iter().zip(steps).flat_map(of_step).collect();
    let selecting =
        |step| json!({"matchExpressions": [{"key": "step", "operator": "In", "values": [step]}]});
    let mut set = objects::application_set(SET);
    set["metadata"]["annotations"] = json!({ON_FAILURE: "rollback"});
    let spec = &mut set["spec"];
    spec["generators"] = json!([{"list": {"elements": elements}}]);
    spec["strategy"] =
        json!({"type": "RollingSync", "rollingSync": {"steps": STEPS.map(selecting)}});
    let template = &mut spec["template"];
    template["metadata"] = objects::pulled_to("{{name}}");
    template["metadata"]["name"] = json!("{{name}}");
    template["metadata"]["labels"]["step"] = json!("{{step}}");
    template["spec"]["source"]["targetRevision"] = json!(commit(1));
    set
}

/// One real set over all clusters, in steps of one, a tenth and the rest.
pub(crate) struct Rollout<'a> {
    fleet: &'a Fleet,
    sets: Cache<ApplicationSet>,
    /// Only the set's own.
    applications: Cache<Application>,
    /// The names of each step's Applications.
    steps: [&'a [String]; 3],
    answers: &'a Answers,
}

impl<'a> Rollout<'a> {
    /// Starts to watch. The agents must get their feedback from `answers`.
    pub(crate) async fn new(
        fleet: &'a Fleet,
        clusters: &'a [String],
        answers: &'a Answers,
    ) -> anyhow::Result<Self> {
        let (canary, others) = clusters.split_at(1);
        let (early, rest) = others.split_at(clusters.len() / 10);
        Ok(Self {
            sets: follow(&fleet.hub).await?,
            applications: follow_in(&fleet.hub, Scope::all().labels("step")).await?,
            steps: [canary, early, rest],
            fleet,
            answers,
        })
    }

    /// Creates the set, and returns when it had reached every cluster.
    pub(crate) async fn create(&self) -> anyhow::Result<Instant> {
        self.fleet.hub.client().create(&manifest(self.steps)).await?;
        self.until(1, Phase::Completed).await
    }

    /// Takes one change through all steps.
    pub(crate) async fn forward(&self, results: &mut Results) -> anyhow::Result<()> {
        let (writes, started) = (self.spec_writes(), Instant::now());
        self.edit(2).await?;
        let ended = self.until(2, Phase::Completed).await?;
        let writes = writes.lock().clone();
        let mut slowest = Duration::ZERO;
        for pair in self.steps.windows(2) {
            let passed = pair[0].iter().filter_map(|name| self.answered(2, name)).max();
            let opened = writes.iter().find(|write| pair[1].contains(&write.application));
            let (passed, opened) = passed.zip(opened).ok_or_else(missed)?;
            slowest = slowest.max(opened.at - passed);
        }
        results.note("A change reaches every cluster (s)", (ended - started).as_secs_f64());
        results.note("Writes of an Application's spec in that", count(&writes));
        results.note("A step opens after the one before, at worst (ms)", millis(slowest));
        Ok(())
    }

    /// The milliseconds from the victim's answer to the first write of the last good change.
    async fn backward(&self, change: u64, victim: &str) -> anyhow::Result<f64> {
        let writes = self.spec_writes();
        self.edit(change).await?;
        self.until(change, Phase::RolledBack).await?;
        let returned =
            writes.lock().iter().find(|write| write.revision == commit(2)).map(|it| it.at);
        let (returned, failed) = returned.zip(self.answered(change, victim)).ok_or_else(missed)?;
        Ok(millis(returned - failed))
    }

    async fn edit(&self, change: u64) -> anyhow::Result<()> {
        let spec = json!({"template": {"spec": {"source": {"targetRevision": commit(change)}}}});
        self.sets
            .api()
            .merge_patch(&ObjectKey::new(NAMESPACE, SET), &json!({"spec": spec}))
            .await?;
        Ok(())
    }

    async fn until(&self, change: u64, phase: Phase) -> anyhow::Result<Instant> {
        let is_there = move |set: &ApplicationSet| {
            set.rollouts()
                .is_some_and(|it| (it.current.change.number, it.current.phase) == (change, phase))
        };
        Sightings::of(slice::from_ref(&self.sets), is_there).of_all([SET.to_owned()]).await
    }

    fn answered(&self, change: u64, application: &str) -> Option<Instant> {
        self.answers.0.lock().get(&(commit(change), application.into())).copied()
    }

    /// Every change of an Application's spec from now on, in order.
    fn spec_writes(&self) -> Arc<Mutex<Vec<SpecWrite>>> {
        let writes = Arc::<Mutex<Vec<_>>>::default();
        let seen = Arc::clone(&writes);
        self.applications.subscribe(move |old, new| {
            let Some((_, new)) = old.zip(new).filter(|(old, new)| old.spec != new.spec) else {
                return;
            };
            let spec: Value = new.spec.as_ref().and_then(|it| it.parse().ok()).unwrap_or_default();
            let revision = target_revision(&spec);
            seen.lock().push(SpecWrite {
                application: new.name().into(),
                revision,
                at: Instant::now(),
            });
        });
        writes
    }
}

#[derive(Clone)]
struct SpecWrite {
    application: String,
    revision: String,
    at: Instant,
}

fn target_revision(spec: &Value) -> String {
    spec["source"]["targetRevision"].as_str().unwrap_or_default().into()
}

fn millis(duration: Duration) -> f64 {
    1000.0 * duration.as_secs_f64()
}

fn missed() -> anyhow::Error {
    anyhow::anyhow!("the rollout ended without a write or an answer that it should have had")
}
