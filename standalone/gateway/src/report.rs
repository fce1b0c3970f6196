//! Writing what an agent says of a work: its status and the agent's finalizer, and nothing else.

use tonic::{Code, Status};
use towline_cloudevents::codec::Report;
use towline_schema::{
    meta::Meta,
    work::{
        ManifestWork, ManifestWorkStatus,
        wire::{ERRAND_LABEL, WORK_FINALIZER},
    },
};

use crate::works::{Work, Works};

const ATTEMPTS: usize = 3;

#[derive(Debug, PartialEq)]
enum Step {
    AddFinalizer,
    SetStatus,
    RemoveFinalizer,
}

/// Returns the work as it then is, if anything was written.
pub(crate) async fn write(works: &Works, report: &Report) -> Result<Option<Work>, Status> {
    // The cache saves a read only where it leads to a write, which the store then guards.
    let mut seen = works.cache.get(&report.key);
    seen = seen.filter(|work| plan(Some(work), report).is_ok_and(|steps| !steps.is_empty()));
    for _ in 0..ATTEMPTS {
        let work = match seen.take() {
            Some(work) => Some(work),
            None => works.get(&report.key).await?,
        };
        let steps = plan(work.as_deref(), report)?;
        let Some(work) = work.filter(|_| !steps.is_empty()) else { return Ok(None) };
        match execute(works, work, report, steps).await {
            Err(refusal) if refusal.code() == Code::Aborted => {}
            outcome => return outcome.map(Some),
        }
    }
    Err(Status::aborted("the work keeps changing"))
}

fn plan(work: Option<&ManifestWork>, report: &Report) -> Result<Vec<Step>, Status> {
    let work = work.filter(|work| work.uid_str() == report.uid);
    if report.is_deleted {
        let waits = work.is_some_and(|it| it.is_deleting() && it.has_finalizer(WORK_FINALIZER));
        return Ok(Vec::from_iter(waits.then_some(Step::RemoveFinalizer)));
    }
    let work = work.ok_or_else(|| Status::not_found("the hub has no such work"))?;
    if work.generation() != report.version {
        return Err(Status::aborted("the status is for another generation of the work"));
    }
    // An errand delivers nothing, and must be free to go while its agent is away.
    let needs_finalizer = !work.has_finalizer(WORK_FINALIZER)
        && !work.is_deleting()
        && work.label(ERRAND_LABEL).is_none();
    // An agent asks for its finalizer with an empty status, which must not erase an earlier one.
    let empty = ManifestWorkStatus::default();
    let is_claim = needs_finalizer && report.status == empty;
    let is_news = !is_claim && *work.status.as_ref().unwrap_or(&empty) != report.status;
    let steps = [(needs_finalizer, Step::AddFinalizer), (is_news, Step::SetStatus)];
    Ok(steps.into_iter().filter_map(|(is_due, step)| is_due.then_some(step)).collect())
}

async fn execute(
    works: &Works,
    mut work: Work,
    report: &Report,
    steps: Vec<Step>,
) -> Result<Work, Status> {
    for step in steps {
        work = match step {
            Step::AddFinalizer => works.add_finalizer(&work).await?,
            Step::SetStatus => works.set_status(&work, &report.status).await?,
            Step::RemoveFinalizer => works.remove_finalizer(&work).await?,
        };
    }
    Ok(work)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use towline_schema::{meta::ObjectKey, work::ManifestStatus};

    use super::{Step::*, *};

    #[test]
    fn a_report_changes_only_the_status_and_finalizer_of_its_own_work() {
        let mut status = ManifestWorkStatus::default();
        status.resource_status.manifests.push(ManifestStatus::default());
        let key = ObjectKey::new("east", "web");
        let news = Report { key, uid: "1".into(), version: 2, status, is_deleted: false };
        let claim = Report { status: ManifestWorkStatus::default(), ..news.clone() };
        let done = Report { is_deleted: true, ..news.clone() };
        let (held, time) = (json!([WORK_FINALIZER]), "2026-01-01T00:00:00Z");
        let cases: [(Value, _, Result<Vec<Step>, Code>); 10] = [
            (json!({}), &news, Ok(vec![AddFinalizer, SetStatus])),
            (json!({}), &claim, Ok(vec![AddFinalizer])),
            (json!({"finalizers": held}), &news, Ok(vec![SetStatus])),
            (json!({"labels": {ERRAND_LABEL: "question"}}), &news, Ok(vec![SetStatus])),
            (json!({"deletionTimestamp": time}), &news, Ok(vec![SetStatus])),
            (json!({"generation": 3}), &news, Err(Code::Aborted)),
            (json!({"uid": "2"}), &news, Err(Code::NotFound)),
            (json!({"finalizers": held}), &done, Ok(vec![])),
            (
                json!({"finalizers": held, "deletionTimestamp": time}),
                &done,
                Ok(vec![RemoveFinalizer]),
            ),
            (json!({"finalizers": held, "deletionTimestamp": time, "uid": "2"}), &done, Ok(vec![])),
        ];
        for (mut metadata, report, expected) in cases {
            for (field, usual) in [("uid", json!("1")), ("generation", json!(2))] {
                metadata.as_object_mut().unwrap().entry(field).or_insert(usual);
            }
            let work = json!({"metadata": metadata, "spec": {}}).to_string();
            let steps = plan(Some(&serde_json::from_str(&work).unwrap()), report);
            assert_eq!(steps.map_err(|refusal| refusal.code()), expected, "{work}");
        }
    }
}
