//! What an agent writes to the hub, for where the benchmark stands in for one.

use serde_json::{Value, json};
use towline_runtime::{Cache, Next, Queue, Shutdown};
use towline_schema::{
    argo,
    meta::{Meta, ObjectKey},
    pull::{
        PullWork,
        wire::{condition::STOPPED, feedback},
    },
    work::{
        ManifestWork,
        wire::{WORK_FINALIZER, condition, reason},
    },
};

use crate::{
    fleet::CLIENTS,
    objects::{NAMESPACE, REVISION, STARTED_AT},
};

pub(crate) fn finalizer() -> Value {
    json!({"metadata": {"finalizers": [WORK_FINALIZER]}})
}

/// What a cluster says of an Application that it has synced.
#[derive(Clone)]
pub(crate) struct Feedback {
    pub(crate) health: &'static str,
    pub(crate) revision: String,
}

impl Feedback {
    pub(crate) fn healthy() -> Self {
        Self { health: argo::HEALTHY, revision: REVISION.into() }
    }
}

/// Answers each generation of each work with Applied, Synced and the `feedback`.
pub(crate) async fn agents(
    works: Cache<ManifestWork>,
    feedback: impl Fn(PullWork<'_>) -> Feedback,
) {
    let queue = Queue::new("simulated agents");
    let events = queue.clone();
    works.subscribe(move |_, new| new.into_iter().for_each(|work| events.add(work.key())));
    let answer = async |key: ObjectKey| {
        let work = works.get(&key);
        if let Some((work, pull)) =
            work.as_deref().and_then(|work| Some((work, PullWork::new(work)?)))
            && !pull.is_confirmed()
        {
            let status =
                work_status(&pull.application().name, work.generation(), Some(feedback(pull)));
            works.merge_patch_status(&key, &status).await?;
        }
        Ok::<_, towline_runtime::Error>(Next::Idle)
    };
    queue.run(CLIENTS, &Shutdown::new(), answer).await;
}

/// The status patch for a work whose Application is applied, and perhaps `synced`.
pub(crate) fn work_status(application: &str, generation: i64, synced: Option<Feedback>) -> Value {
    let holds = |type_, reason| holding(type_, reason, generation);
    let entry = |ordinal: u8, group, kind: &str, namespace, name| {
        let version = if ordinal == 0 { "v1" } else { "v1alpha1" };
        let meta = json!({
            "ordinal": ordinal, "group": group, "version": version, "kind": kind,
            "resource": kind.to_lowercase() + "s", "namespace": namespace, "name": name,
        });
        let conditions = [
            holds(condition::APPLIED, reason::APPLIED),
            holds(condition::AVAILABLE, reason::AVAILABLE),
            holds(condition::FEEDBACK_SYNCED, reason::FEEDBACK_SYNCED),
        ];
        json!({"resourceMeta": meta, "conditions": conditions})
    };
    let mut copy = entry(2, "argoproj.io", "Application", NAMESPACE, application);
    if let Some(Feedback { health, revision }) = synced {
        let values = [
            (feedback::HEALTH, health),
            (feedback::SYNC, argo::SYNCED),
            (feedback::OPERATION_STARTED_AT, STARTED_AT),
            (feedback::OPERATION_PHASE, "Succeeded"),
            (feedback::REVISION, &revision),
        ];
        let values = values.map(
            |(name, text)| json!({"name": name, "fieldValue": {"type": "String", "string": text}}),
        );
        copy["statusFeedback"] = json!({"values": values});
    }
    let manifests = [
        entry(0, "", "Namespace", "", NAMESPACE),
        entry(1, "argoproj.io", "AppProject", NAMESPACE, argo::DEFAULT_PROJECT),
        copy,
    ];
    let conditions = [
        holds(condition::APPLIED, reason::WORK_APPLIED),
        holds(condition::AVAILABLE, reason::WORK_AVAILABLE),
    ];
    json!({"status": {"conditions": conditions, "resourceStatus": {"manifests": manifests}}})
}

/// The status patch for a freeze order that is obeyed.
pub(crate) fn order_status(generation: i64) -> Value {
    json!({"status": {"conditions": [holding(STOPPED, "Obeyed", generation)]}})
}

fn holding(type_: &str, reason: &str, generation: i64) -> Value {
    json!({
        "type": type_, "status": "True", "reason": reason, "message": "",
        "lastTransitionTime": STARTED_AT, "observedGeneration": generation,
    })
}
