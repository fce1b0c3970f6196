//! The loop. Each pass covers one set: generate, plan, write, and prune what two reads agree on.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::watch, time::Instant};
use towline_runtime::{
    Api, Cache, Client, Error, Index, Next, Priority, Queue, Shutdown, off_thread, telling_if_slow,
};
use towline_schema::{
    argo::{self, Application, ApplicationSet, set::REFRESH},
    meta::{Meta, ObjectKey},
    patch::{guarded, without_finalizers},
    rollout::{
        Record,
        annotation::{MARK, PAUSED},
    },
    sync::annotation::{PRUNE_APPROVED, PRUNE_LIMIT},
};

use crate::{
    Problem,
    conditions::{self, State},
    execute::{Executor, Failed},
    feeds::{Feeds, Reading, Subscriptions},
    generate::{Generated, generate},
    options::Options,
    plan::{Plan, orphan_survivors, plan},
    problem::some_of,
    pruning::{self, Candidates, Pruning},
    resources::{self, generated_by},
    rollout::{Fleet, Proposal, Rollouts, deletion},
    spec::Spec,
    waits,
};

const WORKERS: usize = 8;
/// How soon an input that could not be read is tried again.
const RETRY: Duration = Duration::from_secs(15);

/// Generates Applications until shutdown, whatever the switch says.
pub async fn run(
    client: &Client,
    applications: &Cache<Application>,
    options: impl Into<Options>,
    shutdown: &Shutdown,
) {
    Box::pin(control(client, applications, options.into(), None, shutdown)).await;
}

/// As [`run`], where rollouts go by what the clusters of a `fleet` report.
pub async fn run_on_hub(
    client: &Client,
    applications: &Cache<Application>,
    options: Options,
    fleet: Fleet,
    shutdown: &Shutdown,
) {
    Box::pin(control(client, applications, options, Some(fleet), shutdown)).await;
}

async fn control(
    client: &Client,
    applications: &Cache<Application>,
    options: Options,
    fleet: Option<Fleet>,
    shutdown: &Shutdown,
) {
    let shared = fleet.as_ref().and_then(|fleet| fleet.sets.clone());
    let sets = shared.unwrap_or_else(|| Cache::start(Api::new(client), options.scope()));
    let queue = Queue::new("application-sets");
    let listed = async { tokio::join!(sets.synced(), applications.synced()) };
    if shutdown.run_until_cancelled(listed).await.is_none() {
        return;
    }
    let by_set = applications.index(generated_by);
    let controller = Controller {
        rollouts: Rollouts::new(client, &sets, applications, &by_set, &queue, &options, fleet),
        feeds: Feeds::new(client, &queue, &sets, &options),
        by_set,
        applications: applications.clone(),
        sets,
        options,
        memories: Mutex::default(),
    };
    controller.follow(&queue);
    let listing = resources::queue(&controller.sets, applications, &controller.by_set);
    tokio::join!(
        queue.run(WORKERS, shutdown, |key| controller.reconcile(key)),
        listing.run(WORKERS, shutdown, |key| controller.list_resources(key)),
        controller.rollouts.run(shutdown),
    );
}

struct Controller {
    sets: Cache<ApplicationSet>,
    applications: Cache<Application>,
    by_set: Index<ObjectKey, Application>,
    feeds: Feeds,
    rollouts: Rollouts,
    options: Options,
    /// By key. A pass takes its set's out, and puts it back.
    memories: Mutex<HashMap<ObjectKey, Memory>>,
}

#[derive(Default)]
struct Memory {
    subscriptions: Subscriptions,
    pruning: Pruning,
    /// How soon the set wants its inputs looked at again.
    interval: Option<Duration>,
}

struct Look {
    spec: Arc<Spec>,
    plan: Plan,
}

impl Controller {
    fn follow(&self, queue: &Queue<ObjectKey>) {
        let edits = queue.clone();
        self.sets.subscribe(move |old, new| {
            let intent = |set: &ApplicationSet| {
                let uid = set.metadata.uid.clone();
                let asks = [REFRESH, PRUNE_APPROVED, PRUNE_LIMIT, PAUSED];
                let asks = asks.into_iter().chain(towline_rollout::Annotations::KEYS);
                let asks: Vec<_> = asks.map(|key| set.annotation(key).map(str::to_owned)).collect();
                // What may be pruned depends on how far a rollout has come.
                let rollout = set.rollouts().map(|Record { current, good, turn, .. }| {
                    let is_handed_out = turn.is_some_and(|turn| turn.is_handed_out);
                    (current.change, current.phase, current.step, is_handed_out, good)
                });
                let finalizers = set.metadata.finalizers.clone();
                (uid, set.generation(), set.is_deleting(), finalizers, asks, rollout)
            };
            if let Some(set) = new.or(old).filter(|_| old.map(intent) != new.map(intent)) {
                let is_edit = old.is_some();
                edits
                    .add_with(set.key(), if is_edit { Priority::Urgent } else { Priority::Normal });
            }
        });

        let failing = self.sets.index(|set| set.error().and(set.metadata.namespace.clone()));
        let queue = queue.clone();
        self.applications.subscribe(move |old, new| {
            if old.zip(new).is_some_and(|(old, new)| is_same_to_its_set(old, new)) {
                return;
            }
            old.into_iter().chain(new).filter_map(generated_by).for_each(|set| queue.add(set));
            // It may have had a name that another set is waiting for.
            if let (Some(gone), None) = (old, new) {
                failing.keys(&gone.key().namespace).into_iter().for_each(|set| queue.add(set));
            }
        });
    }

    /// `None` also for a set in a namespace that is not ours.
    fn set(&self, key: &ObjectKey) -> Option<Arc<ApplicationSet>> {
        self.sets.get(key).filter(|_| self.options.covers(&key.namespace))
    }

    async fn list_resources(&self, key: ObjectKey) -> Result<Next, Error> {
        let changes =
            self.set(&key).and_then(|set| resources::changes(&set, self.by_set.get(&key)));
        if let Some(status) = changes {
            let patch = json!({"status": status});
            self.sets.merge_patch_status(&key, &patch).await?;
        }
        Ok(Next::Idle)
    }

    async fn reconcile(&self, key: ObjectKey) -> Result<Next, Error> {
        let mut memory = self.memories.lock().remove(&key).unwrap_or_default();
        match self.set(&key) {
            // Its Applications are the garbage collector's to delete: absence is not intent.
            None => Ok(Next::Idle),
            Some(set) if set.is_deleting() => self.let_go(&set).await,
            Some(set) => {
                let next = Box::pin(self.pass(set, &mut memory)).await;
                self.memories.lock().insert(key, memory);
                next
            }
        }
    }

    async fn pass(&self, mut set: Arc<ApplicationSet>, memory: &mut Memory) -> Result<Next, Error> {
        let (key, began) = (set.key(), Instant::now());
        let needs_news = self.rollouts.needs_news(&set).then_some(began);
        let mut look = self.look(&set, memory, needs_news).await;
        let would_prune = look.as_ref().is_ok_and(|look| !look.plan.doomed.is_empty());
        if would_prune || set.annotation(REFRESH).is_some() {
            let live = self.read_again(&set).await.inspect_err(|_| memory.pruning.reset())?;
            let Some(live) = live else { return Ok(Next::Idle) };
            set = self.sets.record(live);
            look = self.look(&set, memory, Some(began)).await;
        }
        // They may have been orphaned a moment ago, so that they outlive the set.
        let would_adopt = look.as_ref().is_ok_and(|look| look.plan.adopts(&set));
        if would_adopt && self.read_again(&set).await?.is_none() {
            return Ok(Next::Idle);
        }

        let (state, wake, failure) = match look {
            Ok(look) => {
                let why = "Waiting for the API server to accept its Applications";
                let tell = self.show_wait(&set, State::Waiting(why.into()));
                telling_if_slow(self.carry_out(&key, look, memory, began), tell).await
            }
            Err(problem) => {
                memory.pruning.reset();
                let wake = problem.may_pass.then_some(RETRY);
                (Some(State::NotGenerated(problem)), wake, None)
            }
        };
        if let Some(state) = state {
            let shown = self.show(&set, &state).await?;
            if let Some(shown) = shown.filter(|_| set.annotation(REFRESH).is_some()) {
                let patch = json!({"metadata": {"annotations": {REFRESH: null}}});
                self.sets.api().merge_patch(&key, &guarded(&shown.metadata, patch)).await?;
            }
        }
        match failure {
            Some(error) => Err(error),
            None => {
                Ok(wake.into_iter().chain(memory.interval).min().map_or(Next::Idle, Next::After))
            }
        }
    }

    /// `None` if the watch is about to say that it is going, has gone, or is another.
    async fn read_again(&self, set: &ApplicationSet) -> Result<Option<ApplicationSet>, Error> {
        let live = self.sets.api().get(&set.key()).await?;
        Ok(live.filter(|live| live.uid_str() == set.uid_str() && !live.is_deleting()))
    }

    /// Generates and plans, from caches or else from reads no older than `live_since`.
    async fn look(
        &self,
        set: &Arc<ApplicationSet>,
        memory: &mut Memory,
        live_since: Option<Instant>,
    ) -> Result<Look, Problem> {
        let generated = self.generate(set, memory, live_since).await;
        let proposal = generated.as_ref().ok().and_then(|(.., proposal)| proposal.clone());
        if set.is_rolling() {
            self.rollouts.publish(set, proposal, live_since);
        }
        let (spec, generated, proposal) = generated?;
        let set = Arc::clone(set);
        let mut live = self.rollouts.live(&set.key(), generated.applications.keys());
        off_thread(move || {
            let rollout = proposal.zip(spec.strategy.as_ref());
            if let Some((proposal, strategy)) = &rollout {
                proposal.spare(&mut live, strategy);
            }
            let mut plan = plan(&set, &spec, generated, &live)?;
            // A rollout writes each Application in its turn.
            if rollout.is_some() {
                plan.writes.clear();
                plan.doomed.retain(|_| !set.is_paused());
            }
            Ok(Look { spec, plan })
        })
        .await
    }

    async fn generate(
        &self,
        set: &Arc<ApplicationSet>,
        memory: &mut Memory,
        live_since: Option<Instant>,
    ) -> Result<(Arc<Spec>, Generated, Option<Arc<Proposal>>), Problem> {
        let (key, spec) = (set.key(), Arc::new(Spec::of(set, self.options.site)?));
        let (awaited, waits) = watch::channel(None);
        let mut reading =
            Reading::new(&self.feeds, &key, &mut memory.subscriptions, live_since, awaited);
        let generating = async {
            let outcome = if spec.strategy.is_none() {
                generate(&spec, &mut reading).await.map(|generated| (generated, None))
            } else {
                let proposal = Box::pin(self.rollouts.propose(set, &spec, &mut reading)).await;
                proposal.map(|proposal| (proposal.generated(), Some(proposal)))
            };
            memory.interval = reading.finish(outcome.is_ok());
            outcome
        };
        let tell =
            async |what| self.show_wait(set, State::Reading(format!("Waiting for {what}"))).await;
        let outcome = telling_if_slow(generating, waits::tell_each(waits, tell)).await;
        outcome.map(|(generated, proposal)| (spec, generated, proposal))
    }

    /// The set's new state if that is known, when to look again, and the request to retry.
    async fn carry_out(
        &self,
        set: &ObjectKey,
        Look { spec, plan }: Look,
        memory: &mut Memory,
        began: Instant,
    ) -> (Option<State>, Option<Duration>, Option<Error>) {
        let Candidates { due, waiting } =
            memory.pruning.observe(plan.doomed, began, Instant::now());
        let executor = Executor { applications: &self.applications, namespace: &set.namespace };
        let outcome: Result<(), Failed> = async {
            // A renamed Application's old self stays until its new one exists.
            executor.write_all(&plan.writes).await?;
            executor.prune_all(&due, spec.preserves_workloads()).await
        }
        .await;
        if let Err(failed) = outcome {
            return (failed.problem().map(State::Incomplete), None, Some(failed.error));
        }
        let state = if let Some(obstacle) = plan.obstacle {
            State::Incomplete(obstacle)
        } else if !waiting.is_empty() {
            let names = some_of(waiting.iter().map(|app| app.name()));
            State::Waiting(format!("About to prune {names}, if a second look agrees"))
        } else if !plan.awaited.is_empty() {
            let names = some_of(plan.awaited.iter().map(String::as_str));
            State::Waiting(format!(
                "Waiting for the deletion of {names} to finish; see their finalizers"
            ))
        } else {
            State::UpToDate
        };
        (Some(state), (!waiting.is_empty()).then_some(pruning::DELAY), None)
    }

    /// Writes the set's conditions, and returns the set. It does neither if the set has been edited
    /// since the pass `read` it, because another pass follows then.
    async fn show(
        &self,
        read: &ApplicationSet,
        state: &State,
    ) -> Result<Option<Arc<ApplicationSet>>, Error> {
        let is_unedited = |set: &Arc<ApplicationSet>| {
            (set.uid_str(), set.generation()) == (read.uid_str(), read.generation())
        };
        let Some(set) = self.sets.get(&read.key()).filter(is_unedited) else { return Ok(None) };
        let Some(conditions) = conditions::changes(&set, state, Timestamp::now()) else {
            return Ok(Some(set));
        };
        if let State::Incomplete(problem) | State::NotGenerated(problem) = state {
            tracing::warn!(set = %set.key(), cause = ?problem.message, "a set is not up to date");
        }
        let status = json!({
            "conditions": conditions,
            "health": state.health(),
            "observedGeneration": set.generation(),
        });
        let patch = guarded(&set.metadata, json!({"status": status}));
        Ok(Some(self.sets.merge_patch_status(&set.key(), &patch).await?))
    }

    /// An error that the set shows stays while it is retried, as it says more than the wait does.
    async fn show_wait(&self, set: &ApplicationSet, wait: State) {
        if set.error().is_none() || set.is_status_stale() {
            // The pass writes its own result afterwards, and retries that.
            let _ = self.show(set, &wait).await;
        }
    }

    /// Argo CD's finalizer on a set gives time to orphan its Applications, or to delete them in
    /// order. Nobody else here would remove it.
    async fn let_go(&self, set: &ApplicationSet) -> Result<Next, Error> {
        if set.has_finalizer(argo::RESOURCES_FINALIZER) {
            let key = set.key();
            let executor = Executor { applications: &self.applications, namespace: &key.namespace };
            let live = self.rollouts.live(&key, []);
            let mut next = deletion::next(set, &live);
            if !next.is_empty() {
                next.retain(|app| !app.is_deleting());
                executor.prune_all(&next, false).await.map_err(|failed| failed.error)?;
                return Ok(Next::Idle);
            }
            let writes = orphan_survivors(set, &live);
            executor.write_all(&writes).await.map_err(|failed| failed.error)?;
            let patch = without_finalizers(&set.metadata, |name| name == argo::RESOURCES_FINALIZER);
            self.sets.api().merge_patch(&key, &patch).await?;
        }
        Ok(Next::Idle)
    }
}

/// Status and requests come and go all day, and are nothing to a set.
fn is_same_to_its_set(old: &Application, new: &Application) -> bool {
    fn lasting(app: &Application) -> impl Iterator<Item = (&String, &String)> {
        app.metadata.annotations.iter().flatten().filter(|(key, _)| *key != argo::REFRESH)
    }
    let (a, b) = (&old.metadata, &new.metadata);
    let is_same_member = (&a.uid, &a.owner_references, old.is_deleting(), generated_by(old))
        == (&b.uid, &b.owner_references, new.is_deleting(), generated_by(new));
    let is_same_body = || {
        (&a.labels, &a.finalizers) == (&b.labels, &b.finalizers)
            && lasting(old).eq(lasting(new))
            && old.spec == new.spec
    };
    // What is in one that has a mark is its rollout's business.
    is_same_member && (new.annotation(MARK).is_some() || is_same_body())
}
