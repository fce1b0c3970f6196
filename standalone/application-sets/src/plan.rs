//! Which writes bring a set's Applications in line with what it generates.

mod hold;
mod ignore;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{Resource, apimachinery::pkg::apis::meta::v1::OwnerReference};
use serde_json::Value;
use towline_schema::{
    argo::{
        self, Application, ApplicationSet,
        set::{GENERATED_BY, KEPT_ANNOTATIONS, KEPT_FINALIZERS},
    },
    meta::Meta,
    mirror::is_mirror,
    sync::annotation::PRESERVED,
};

use crate::{
    Problem,
    body::Body,
    generate::Generated,
    options::Site,
    problem::some_of,
    spec::{Spec, SyncPolicy},
};

/// By name, the Applications that a set has marked, and those that have a name which it wants.
pub(crate) type Live = BTreeMap<String, Arc<Application>>;

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub(crate) writes: Vec<Write>,
    /// No longer generated. Deleting them takes more than one look.
    pub(crate) doomed: Vec<Arc<Application>>,
    /// What keeps a part of the set from being carried out. Nothing is doomed beside one.
    pub(crate) obstacle: Option<Problem>,
    /// Wanted, but still being deleted.
    pub(crate) awaited: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Write {
    pub(crate) name: String,
    /// `None` to create it.
    pub(crate) live: Option<Arc<Application>>,
    pub(crate) body: Body,
    pub(crate) owners: Vec<OwnerReference>,
    /// A sync to request of one that exists.
    pub(crate) operation: Option<Value>,
}

pub(crate) fn plan(
    set: &ApplicationSet,
    spec: &Spec,
    generated: Generated,
    live: &Live,
) -> Result<Plan, Problem> {
    let Generated { applications, doubt } = generated;
    let (mut plan, mut foreign) = (Plan::default(), Vec::new());
    let is_unwanted = |app: &&Arc<Application>| !applications.contains_key(app.name());
    let doomed = live.values().filter(|app| spec.policy.deletes() && is_owned(set, app));
    plan.doomed = doomed.filter(is_unwanted).cloned().collect();

    for (name, mut body) in applications {
        body.mark(set.name());
        match live.get(&name) {
            None => plan.writes.push(Write {
                name,
                live: None,
                body,
                owners: vec![owner(set)],
                operation: None,
            }),
            Some(app) if app.is_deleting() => plan.awaited.push(name),
            Some(app) if !is_ours(set, app) => foreign.push(name),
            Some(app) => {
                let body = updated(set, spec, body, app)?;
                let mut owners = other_owners(app);
                owners.push(owner(set));
                if !body.is_on(app) || !has_owner(app, set) {
                    plan.writes.push(Write {
                        name,
                        live: Some(Arc::clone(app)),
                        body,
                        owners,
                        operation: None,
                    });
                }
            }
        }
    }

    let may_be_held = spec.site == Site::Spoke && !spec.preserves_workloads();
    let doubt = doubt.or_else(|| hold::reason(set, &plan.doomed).filter(|_| may_be_held));
    if !foreign.is_empty() {
        plan.obstacle = Some(Problem::invalid(format!(
            "these Applications exist, and towline did not generate them from this set: {}. \
             They are left alone, and nothing is pruned. Rename them, or hand each over with \
             `kubectl annotate application -n {} NAME {GENERATED_BY}={}`",
            some_of(foreign.iter().map(String::as_str)),
            set.key().namespace,
            set.name(),
        )));
    } else if let Some(doubt) = doubt.filter(|_| !plan.doomed.is_empty()) {
        let doomed = some_of(plan.doomed.iter().map(|app| app.name()));
        plan.obstacle = Some(Problem::invalid(format!("not pruning {doomed}, as {doubt}")));
    }
    if plan.obstacle.is_some() {
        plan.doomed.clear();
    }
    Ok(plan)
}

/// For a set that is being deleted: takes from the garbage collector what it may not delete.
pub(crate) fn orphan_survivors(set: &ApplicationSet, live: &Live) -> Vec<Write> {
    let may_delete = SyncPolicy::of(set).is_some_and(SyncPolicy::deletes);
    let kept = live.values().filter(|app| !may_delete && is_owned(set, app));
    kept.map(|app| Write { owners: other_owners(app), ..Write::unchanged(app) }).collect()
}

impl Plan {
    /// Whether it makes the set an owner of an Application that exists.
    pub(crate) fn adopts(&self, set: &ApplicationSet) -> bool {
        self.writes.iter().filter_map(|write| write.live.as_ref()).any(|app| !has_owner(app, set))
    }
}

impl Write {
    fn unchanged(app: &Arc<Application>) -> Self {
        Self {
            name: app.name().into(),
            live: Some(Arc::clone(app)),
            body: Body::of(app),
            owners: owners_of(app).cloned().collect(),
            operation: None,
        }
    }

    /// Keeps an Application's deletion from reaching its workload, if it would.
    pub(crate) fn preserving_workload(app: &Arc<Application>) -> Option<Self> {
        let mut write = Some(Self::unchanged(app)).filter(|write| write.body.cascades())?;
        write.body.finalizers.retain(|finalizer| !argo::cascades(finalizer));
        Some(write)
    }
}

/// What a live Application should become.
fn updated(
    set: &ApplicationSet,
    spec: &Spec,
    mut wanted: Body,
    app: &Application,
) -> Result<Body, Problem> {
    if !spec.policy.updates() {
        return Ok(Body::of(app));
    }
    // The hub consumes a refresh, and a template must not ask for it again each time.
    wanted.annotations.remove(argo::REFRESH);
    let preserved = spec.preserved.annotations.iter().map(String::as_str);
    for key in preserved.chain(KEPT_ANNOTATIONS).chain(PRESERVED) {
        wanted.annotations.extend(app.annotation(key).map(|value| (key.into(), value.into())));
    }
    for key in &spec.preserved.labels {
        wanted.labels.extend(app.label(key).map(|value| (key.clone(), value.into())));
    }
    for finalizer in app.metadata.finalizers.iter().flatten() {
        let is_kept = KEPT_FINALIZERS.iter().any(|kept| finalizer.starts_with(kept));
        if is_kept && !wanted.finalizers.contains(finalizer) {
            wanted.finalizers.push(finalizer.clone());
        }
    }
    if !spec.ignored.is_empty() && !wanted.is_on(app) {
        wanted = ignore::keep_live(&wanted, app, &spec.ignored).map_err(|cause| {
            Problem::invalid(format!("Application {}: {cause}", app.name()))
                .at("spec.ignoreApplicationDifferences")
        })?;
        wanted.mark(set.name());
    }
    Ok(wanted)
}

/// Marked by this set or a namesake before it, as after a restore, and controlled by nothing else.
pub(crate) fn is_ours(set: &ApplicationSet, app: &Application) -> bool {
    app.annotation(GENERATED_BY) == Some(set.name())
        && !is_mirror(app)
        && app.application_set().is_none_or(|owner| owner == set.name())
        && !other_owners(app).iter().any(|owner| owner.controller == Some(true))
}

/// One that has been orphaned is taken back if it is wanted, and never deleted.
fn is_owned(set: &ApplicationSet, app: &Application) -> bool {
    is_ours(set, app) && app.application_set().is_some() && !app.is_deleting()
}

pub(crate) fn has_owner(app: &Application, set: &ApplicationSet) -> bool {
    owners_of(app).any(|owner| owner.uid == set.uid_str())
}

fn owners_of(app: &Application) -> impl Iterator<Item = &OwnerReference> {
    app.metadata.owner_references.iter().flatten()
}

fn other_owners(app: &Application) -> Vec<OwnerReference> {
    owners_of(app).filter(|owner| owner.kind != ApplicationSet::KIND).cloned().collect()
}

pub(crate) fn owner(set: &ApplicationSet) -> OwnerReference {
    OwnerReference {
        api_version: ApplicationSet::API_VERSION.into(),
        kind: ApplicationSet::KIND.into(),
        name: set.name().into(),
        uid: set.uid_str().into(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}
