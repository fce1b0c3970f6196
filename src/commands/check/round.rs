//! Checking the entries of the inventory, until it and the settings have stopped changing.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::ensure;
use futures::{StreamExt, stream};
use kube::core::DynamicObject;
use serde_json::{Value, json};
use towline_application_sets::{Previewer, Site};
use towline_git_sync::{CheckCache, Checker, Finding, Surroundings};
use towline_runtime::Client;
use towline_schema::meta::Meta;

use super::{
    CheckArgs,
    inventory::{Inventory, Outcome, Outcomes},
    object::{Object, Role},
};
use crate::commands::{
    input::{all, decode},
    terminal::printable,
};

/// A level of an app of apps takes one round, and a change of the settings another.
const MAX_ROUNDS: usize = 30;
const MAX_ENTRIES: usize = 20_000;
const AT_ONCE: usize = 8;
const NO_APPLICATIONS: &str = "it generates no Application, so its template was not checked; \
    if it selects clusters, pass a file with their Secrets";

pub(super) struct Rounds<'a> {
    args: &'a CheckArgs,
    cluster: Option<Client>,
    git: towline_git::Options,
}

/// What checks Applications and sets under one version of the settings.
struct Round {
    settings: Vec<DynamicObject>,
    checker: Checker,
    previewer: Previewer,
}

impl<'a> Rounds<'a> {
    pub(super) fn new(
        args: &'a CheckArgs,
        cluster: Option<Client>,
        git: towline_git::Options,
    ) -> Self {
        Self { args, cluster, git }
    }

    pub(super) async fn run(&self, written: &[Object]) -> anyhow::Result<Outcomes> {
        let (mut outcomes, mut caches) = (Outcomes::new(), HashMap::<_, CheckCache>::new());
        let (mut last, mut up_to_date) = (None::<Round>, HashSet::new());
        for number in 1..=MAX_ROUNDS {
            let inventory = Inventory::new(written, &outcomes);
            let (settings, total) = (merged(inventory.settings), inventory.entries.len());
            ensure!(total <= MAX_ENTRIES, "there are over {MAX_ENTRIES} Applications; check fewer");
            let round = if let Some(last) = last.take().filter(|last| last.settings == settings) {
                last
            } else {
                up_to_date.clear();
                self.prepare(settings).await?
            };
            let due = inventory.entries.into_iter();
            let due = due.filter(|entry| !up_to_date.contains(&entry.identity));
            let due: Vec<_> = due
                .map(|entry| {
                    let cache = caches.remove(&entry.identity).unwrap_or_default();
                    (entry.identity, entry.object.clone(), cache)
                })
                .collect();
            if due.is_empty() {
                return Ok(outcomes);
            }
            let (mut done, of) = (0, due.len());
            let mut checks = stream::iter(due)
                .map(async |(identity, object, mut cache)| {
                    let outcome = self.check(&round, &object, &mut cache).await;
                    (identity, outcome, cache)
                })
                .buffer_unordered(AT_ONCE);
            while let Some((identity, outcome, cache)) = checks.next().await {
                done += 1;
                let (kind, name) = (identity.role, printable(&identity.name));
                eprintln!("[round {number}, {done}/{of}] {kind:?} {name}");
                up_to_date.insert(identity.clone());
                caches.insert(identity.clone(), cache);
                outcomes.insert(identity, outcome);
            }
            drop(checks);
            last = Some(round);
        }
        anyhow::bail!(
            "the Applications still bring new ones, or other settings, after {MAX_ROUNDS} rounds; \
             look for one that deploys itself under ever new names"
        )
    }

    async fn prepare(&self, settings: Vec<DynamicObject>) -> anyhow::Result<Round> {
        let mut surroundings = Surroundings::default();
        surroundings.projects = all(&settings)?;
        surroundings.config_maps = all(&settings)?;
        surroundings.secrets = all(&settings)?;
        surroundings.has_all_projects = self.cluster.is_some();
        let capabilities = self.args.capabilities(self.cluster.as_ref());
        let mut rendering = self.args.rendering.options();
        // A cluster's Applications may hold values that the reader's terminal should not.
        rendering.quotes_failures = !self.args.paths.is_empty();
        let checker = Checker::new(surroundings, capabilities, self.git.clone(), rendering).await;

        let mut options = self.args.generators.options(self.git.clone());
        options.site = Site::Spoke;
        let previewer = Previewer::new(self.cluster.clone(), settings.clone(), options);
        Ok(Round { settings, checker, previewer })
    }

    async fn check(&self, round: &Round, object: &Object, cache: &mut CheckCache) -> Outcome {
        let (mut outcome, manifests) = if object.role == Role::Application {
            let checked = Box::pin(round.checker.check(&json!(object.manifest), cache)).await;
            let (failure, warnings) = (checked.failure, checked.warnings);
            (Outcome { failure, warnings, children: Vec::new() }, checked.manifests)
        } else {
            Box::pin(generate(&round.previewer, &object.manifest)).await
        };
        // A cluster holds the children already.
        if !self.args.paths.is_empty() {
            let children = manifests.into_iter().filter_map(|child| Object::of(child, None));
            outcome.children = children.map(|child| child.within(self.args.home())).collect();
        }
        outcome
    }
}

async fn generate(previewer: &Previewer, set: &DynamicObject) -> (Outcome, Vec<Value>) {
    let preview = match decode(set) {
        Ok(set) => previewer.preview(&set).await.map_err(|problem| problem.to_string()),
        Err(error) => Err(format!("{error:#}")),
    };
    let (failure, generated) = match preview {
        Ok(preview) => {
            let generated = preview.applications.into_iter().filter_map(|each| each.after);
            (preview.obstacle.map(|problem| problem.to_string()), generated.collect())
        }
        Err(failure) => (Some(failure), Vec::new()),
    };
    let is_idle = failure.is_none() && generated.is_empty();
    let warnings = Vec::from_iter(is_idle.then(|| Finding::new(NO_APPLICATIONS)));
    (Outcome { failure: failure.map(Finding::new), warnings, children: Vec::new() }, generated)
}

/// One object for each kind and name. A later ConfigMap adds its keys, as a patch of it would.
fn merged(settings: Vec<DynamicObject>) -> Vec<DynamicObject> {
    let mut merged = BTreeMap::<_, DynamicObject>::new();
    for mut object in settings {
        let kind = object.types.as_ref().map(|types| types.kind.clone());
        if let Some(mut earlier) = merged.remove(&(kind.clone(), object.key()))
            && let Some(Value::Object(mut data)) = earlier.data.get_mut("data").map(Value::take)
        {
            data.extend(object.data["data"].as_object().cloned().unwrap_or_default());
            object.data["data"] = data.into();
        }
        merged.insert((kind, object.key()), object);
    }
    merged.into_values().collect()
}
