//! The status of a work whose pass is stuck on a server.

use towline_schema::{
    condition::set,
    meta::Meta,
    work::{
        ManifestWork, ManifestWorkStatus, ResourceMeta,
        wire::{condition::APPLIED, reason},
    },
};

use super::{
    conditions::{FALSE, TRUE, UNKNOWN, at_generation, condition, is_complete, is_ours},
    manifest::is_same_object,
};

/// What a pass waits for.
#[derive(Clone, Copy)]
pub(crate) enum Wait<'a> {
    Discovery,
    Start,
    Write(&'a ResourceMeta),
    Removal,
}

/// `previous` with `Applied` unknown, where it would otherwise say too much or nothing.
pub(crate) fn waiting(
    work: &ManifestWork,
    previous: &ManifestWorkStatus,
    wait: Wait,
) -> ManifestWorkStatus {
    const WEBHOOK: &str = "an admission webhook may not be answering";
    let what = match wait {
        Wait::Discovery => "describe the work's kinds; an APIService may not be answering".into(),
        Wait::Start => "record the work and show its objects".into(),
        Wait::Write(meta) => format!("accept the {} {}; {WEBHOOK}", meta.kind, meta.name),
        Wait::Removal => format!("remove what the work dropped; {WEBHOOK}"),
    };
    let unknown = condition(
        APPLIED,
        UNKNOWN,
        reason::WAITING,
        format!("Waiting for the API server to {what}"),
    );
    let mut status = previous.clone();
    status.conditions.retain(is_ours);
    if is_complete(&status.conditions) {
        return status;
    }
    if let Wait::Write(meta) = wait {
        let manifests = status.resource_status.manifests.iter_mut();
        for manifest in manifests.filter(|manifest| is_same_object(&manifest.resource_meta, meta)) {
            // It keeps its generation. A hub takes the current one as the agent's final answer, and
            // may then delete the work.
            let applied = manifest.condition(APPLIED).filter(|applied| applied.status == TRUE);
            if let Some(generation) = applied.and_then(|applied| applied.observed_generation) {
                set(&mut manifest.conditions, at_generation(unknown.clone(), generation));
            }
        }
    }
    // A known failure says more than this would, and only a stuck write casts doubt on a success.
    let current = previous
        .condition(APPLIED)
        .filter(|applied| applied.observed_generation == Some(work.generation()));
    match (current.map(|applied| applied.status.as_str()), wait) {
        (Some(FALSE), _) | (Some(TRUE), Wait::Discovery | Wait::Start | Wait::Removal) => {}
        _ => set(&mut status.conditions, at_generation(unknown, work.generation())),
    }
    status
}

#[cfg(test)]
mod tests {
    use towline_schema::work::{ManifestStatus, ResourceStatus};

    use super::*;

    #[test]
    fn a_wait_takes_back_a_success_but_never_answers_a_generation() {
        let work = serde_json::from_str(r#"{"metadata": {"generation": 2}, "spec": {}}"#).unwrap();
        let meta = ResourceMeta::default();
        let other = ResourceMeta { name: "other".into(), ..meta.clone() };
        // `Applied` before, and then on the work and on its manifest.
        let cases = [
            ((TRUE, 2), Wait::Write(&meta), (UNKNOWN, 2), (UNKNOWN, 2)),
            ((TRUE, 1), Wait::Write(&meta), (UNKNOWN, 2), (UNKNOWN, 1)),
            ((TRUE, 2), Wait::Write(&other), (UNKNOWN, 2), (TRUE, 2)),
            ((FALSE, 2), Wait::Write(&meta), (FALSE, 2), (FALSE, 2)),
            ((TRUE, 2), Wait::Discovery, (TRUE, 2), (TRUE, 2)),
            ((TRUE, 1), Wait::Removal, (UNKNOWN, 2), (TRUE, 1)),
        ];
        for (row, (before, wait, of_work, of_manifest)) in cases.into_iter().enumerate() {
            let conditions = vec![at_generation(condition(APPLIED, before.0, "", ""), before.1)];
            let manifests =
                vec![ManifestStatus { conditions: conditions.clone(), ..Default::default() }];
            let previous =
                ManifestWorkStatus { conditions, resource_status: ResourceStatus { manifests } };
            let status = waiting(&work, &previous, wait);
            let after = [&status.conditions[0], &status.resource_status.manifests[0].conditions[0]];
            let after =
                after.map(|applied| (&*applied.status, applied.observed_generation.unwrap()));
            assert_eq!(after, [of_work, of_manifest], "row {row}");
        }
    }
}
