//! What generating a set yields for its rollouts.
//!
//! Clusters join and leave whichever change is under way. So besides the newest change, the current
//! and the last good one are generated again, for the clusters that are there now.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use serde_json::Value;
use towline_runtime::off_thread;
use towline_schema::{
    argo::{Application, ApplicationSet},
    json::RawJson,
    meta::Meta,
    pull::wire::annotation::CLUSTER,
    rollout::{Phase, Record},
};

use super::{
    Strategy, pinned,
    pins::{generate_at, with_pins},
    snapshot::{Content, Snapshot},
    store::Store,
};
use crate::{Problem, generate::Generated, inputs::Source, plan::Live, spec::Spec};

pub(crate) struct Proposal {
    /// What the set generates now.
    pub(super) head: Arc<Snapshot>,
    doubt: Option<String>,
    /// By the name of a stored snapshot, the one that is to take its place.
    pub(super) amended: HashMap<String, Arc<Snapshot>>,
    /// The names of the snapshots that are known to hold no Application that has left.
    vetted: BTreeSet<String>,
    record: Option<Record>,
    current: Option<Arc<Snapshot>>,
    good: Option<Arc<Snapshot>>,
}

pub(super) async fn propose(
    set: &Arc<ApplicationSet>,
    spec: &Arc<Spec>,
    store: &Store,
    source: &mut impl Source,
) -> Result<Proposal, Problem> {
    let (Generated { applications, doubt }, pins) = pinned(spec, source).await?;
    let head = pack(set, Content::new(set, pins, applications)).await?;
    let (amended, vetted) = Default::default();
    let mut proposal =
        Proposal { head, doubt, amended, vetted, record: None, current: None, good: None };
    // An empty set may be a generator's passing mistake, which must not cost the stored changes.
    let Some(record) = set.rollouts().filter(|_| !proposal.is_empty()) else { return Ok(proposal) };

    let (key, head) = (set.key(), Arc::clone(&proposal.head));
    let name = &record.current.change.snapshot;
    proposal.current = match store.get(&key, name).await.map_err(Problem::unreadable)? {
        Some(stored) if stored.is_same_change(&head) && stored.names().eq(head.names()) => {
            Some(proposal.vet(name, stored))
        }
        // With the same pins, no commit can have dropped an Application, so it has left.
        Some(stored)
            if stored.is_same_change(&head) && stored.content.pins() == head.content.pins() =>
        {
            Some(proposal.vet(name, head))
        }
        Some(stored) => {
            let amended = proposal.amend(stored, set, spec, source).await?;
            Some(if amended.grows_into(&head) { proposal.vet(name, head) } else { amended })
        }
        None => head.could_be(name).then(|| proposal.vet(name, head)),
    };
    if let Some(good) = record.good.as_ref().filter(|_| record.current.phase != Phase::Completed)
        && let Some(stored) = store.get(&key, &good.snapshot).await.map_err(Problem::unreadable)?
    {
        proposal.good = Some(proposal.amend(stored, set, spec, source).await?);
    }
    proposal.record = Some(record);
    Ok(proposal)
}

async fn pack(set: &Arc<ApplicationSet>, content: Content) -> Result<Arc<Snapshot>, Problem> {
    let set = Arc::clone(set);
    off_thread(move || Snapshot::new(&set, content)).await
}

impl Proposal {
    pub(super) fn is_empty(&self) -> bool {
        self.head.content.applications.is_empty()
    }

    /// The newest change's Applications.
    pub(crate) fn generated(&self) -> Generated {
        Generated {
            applications: self.head.content.applications.clone(),
            doubt: self.doubt.clone(),
        }
    }

    /// Takes out of `live` the Applications that the newest change lacks, and that must not be
    /// pruned yet.
    pub(crate) fn spare(&self, live: &mut Live, strategy: &Strategy) {
        // One that is renamed stays until its new self exists, which may be any on its cluster.
        let unborn = self.head.content.applications.iter().filter(|it| !live.contains_key(it.0));
        let awaiting: BTreeSet<_> =
            unborn.map(|(_, body)| body.annotations.get(CLUSTER).map(String::as_str)).collect();
        live.retain(|name, app| {
            self.is_empty()
                || self.head.get(name).is_some()
                || !(awaiting.contains(&app.annotation(CLUSTER)) || self.awaits_turn(app, strategy))
        });
    }

    fn awaits_turn(&self, app: &Application, strategy: &Strategy) -> bool {
        let has_it = |snapshot: &Arc<Snapshot>| snapshot.get(app.name()).is_some();
        let (Some(record), Some(current)) = (&self.record, &self.current) else { return true };
        let step = strategy.selecting(&app.metadata.labels.clone().unwrap_or_default()).next();
        has_it(current) || (self.good.as_ref().is_none_or(has_it) && !record.has_reached(step))
    }

    /// Whether an Application of a snapshot may be created, which one that has left may not.
    pub(super) fn admits(&self, snapshot: &Snapshot, application: &str) -> bool {
        self.head.get(application).is_some() || self.vetted.contains(&snapshot.name)
    }

    fn vet(&mut self, name: &str, snapshot: Arc<Snapshot>) -> Arc<Snapshot> {
        self.vetted.insert(snapshot.name.clone());
        self.amended.insert(name.into(), Arc::clone(&snapshot));
        snapshot
    }

    /// Adds to a stored change those that have joined, and drops those that have left.
    ///
    /// What its own template and commits give for today's generators tells them apart from the
    /// Applications that a later change adds or drops.
    async fn amend(
        &mut self,
        stored: Arc<Snapshot>,
        set: &Arc<ApplicationSet>,
        spec: &Spec,
        source: &mut impl Source,
    ) -> Result<Arc<Snapshot>, Problem> {
        let name = stored.name.clone();
        if stored.names().eq(self.head.names()) {
            return Ok(self.vet(&name, stored));
        }
        let mut content = stored.content.clone();
        let pins = content.pins();
        let mut then = ApplicationSet::clone(set);
        then.spec = with_generators(stored.content.spec.as_ref(), set.spec.as_ref());
        let again =
            async { generate_at(&Arc::new(Spec::of(&then, spec.site)?), &pins, source).await };
        // The old template may not fit the new generators. Joiners then wait for their step.
        let again = again.await.ok().filter(|again| again.doubt.is_none());
        if let Some(Generated { applications, .. }) = &again {
            let is_there = |name: &String| self.head.get(name).is_some();
            content
                .applications
                .retain(|name, _| is_there(name) || applications.contains_key(name));
            let joined =
                applications.iter().filter(|(it, _)| is_there(it) && stored.get(it).is_none());
            let pin = |(name, body): (&String, _)| Some((name.clone(), with_pins(body, &pins)?));
            content.applications.extend(joined.filter_map(pin));
        }
        let is_same = content.applications.keys().eq(stored.names());
        let amended = if is_same { stored } else { pack(set, content).await? };
        self.amended.insert(name, Arc::clone(&amended));
        self.vetted.extend(again.map(|_| amended.name.clone()));
        Ok(amended)
    }
}

/// The spec `then`, with the generators of `now`. A generator's own template is part of a change.
fn with_generators(then: Option<&RawJson>, now: Option<&RawJson>) -> Option<RawJson> {
    fn templates(spec: &Value) -> Vec<&Value> {
        let entries = spec["generators"].as_array().into_iter().flatten();
        let generators = entries.filter_map(Value::as_object).flat_map(|entry| entry.values());
        generators.filter_map(|generator| generator.get("template")).collect()
    }
    let (mut spec, now) = (then?.parse::<Value>().ok()?, now?.parse::<Value>().ok()?);
    if templates(&spec) == templates(&now) {
        spec.as_object_mut()?.insert("generators".into(), now["generators"].clone());
    }
    Some(spec.into())
}
