//! Deleting a work: first its objects, then its record (the AppliedManifestWork), and only then the
//! work's finalizer. Each step's own event asks for the next pass.

use std::{sync::Arc, time::Duration};

use towline_runtime::Next;
use towline_schema::{
    meta::Meta,
    work::{ManifestWork, wire::WORK_FINALIZER},
};

use super::{
    copy,
    objects::{Leaving, Remover},
    plan::Cause,
};
use crate::{
    error::Error,
    key::Key,
    spoke::{records::Record, succession},
    status::work::deleting,
};

struct Observed {
    /// Whether the work has records from earlier addresses of the hub.
    has_predecessors: bool,
    record: Option<Record>,
}

enum Step {
    Inherit,
    DeleteRecord(Record),
    RemoveObjects(Record),
    RemoveFinalizer,
}

fn plan(seen: Observed) -> Step {
    match seen.record {
        _ if seen.has_predecessors => Step::Inherit,
        Some(record) if record.is_deleting() => Step::RemoveObjects(record),
        Some(record) => Step::DeleteRecord(record),
        None => Step::RemoveFinalizer,
    }
}

/// One pass over a work that is being deleted.
pub(crate) async fn pass(
    remover: &Remover,
    key: &Key,
    work: Arc<ManifestWork>,
    leaving: &mut Leaving,
) -> Result<Next, Error> {
    let Remover { works, records, objects, .. } = remover;
    if !work.has_finalizer(WORK_FINALIZER) {
        return Ok(Next::Idle);
    }
    works.connected_since().ok_or(Error::Unconfirmed)?;
    let work = works.set_status(&work, &deleting(&work, None)).await?;

    let record = match records.get(key) {
        // Its absence ends the work, so the cache's word is not enough.
        None => records.cache.api().get(&records.name(key)).await?.map(Arc::new),
        cached => cached,
    };
    match plan(Observed { has_predecessors: !records.predecessors(&work).is_empty(), record }) {
        Step::Inherit => {
            let record = records.ensure(key, &work, &objects.manifests(&work).await).await?;
            succession::inherit(records, objects, key, &work, record).await?;
            return Ok(Next::After(Duration::ZERO));
        }
        Step::DeleteRecord(record) => records.delete(record).await?,
        Step::RemoveObjects(record) => {
            let cause = Cause::WorkDeleted(&work, &objects.manifests(&work).await);
            let remainder = remover.finalize(key, &record, cause, leaving).await;
            let mut status = deleting(&work, Some(&remainder.obstacles));
            let contact = copy::keep_in_touch(&work, leaving, &mut status).await;
            works.set_status(&work, &status).await?;
            remainder.failure.map_or(Ok(()), Err)?;
            contact?;
        }
        Step::RemoveFinalizer => {
            leaving.clear();
            works.remove_finalizer(&work).await?;
        }
    }
    Ok(Next::Idle)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_finalizer_goes_only_when_no_record_is_left() {
        let record = |metadata: Value| {
            let spec = json!({"hubHash": "a", "agentID": "a", "manifestWorkName": "web"});
            Some(
                serde_json::from_value::<Record>(json!({"metadata": metadata, "spec": spec}))
                    .unwrap(),
            )
        };
        let deleted = || record(json!({"deletionTimestamp": "2020-01-01T00:00:00Z"}));
        let cases = [
            (true, None, "inherit"),
            (true, deleted(), "inherit"),
            (false, record(json!({})), "delete the record"),
            (false, deleted(), "remove the objects"),
            (false, None, "remove the finalizer"),
        ];
        for (has_predecessors, record, expected) in cases {
            let step = match plan(Observed { has_predecessors, record }) {
                Step::Inherit => "inherit",
                Step::DeleteRecord(_) => "delete the record",
                Step::RemoveObjects(_) => "remove the objects",
                Step::RemoveFinalizer => "remove the finalizer",
            };
            assert_eq!(step, expected);
        }
    }
}
