//! Taking a database back into use after it was restored or emptied.
//!
//! Nothing in it is known to be current. So each Application's work is kept frozen, which changes
//! nothing on its cluster until a person thaws it. The hub makes all other works anew.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::{Connection, query, query_as, query_scalar};
use towline_runtime::{
    Api, Client, Scope,
    store::{Fault, Write},
};
use towline_schema::{
    cluster::{ManagedCluster, WorkHome},
    json::RawJson,
    meta::{Meta, ObjectKey},
    pull::{self, PullWork, wire::annotation},
    work::ManifestWork,
};

use crate::{
    Database,
    database::{Trouble, connect, migrate},
    edit::{self, Outcome},
    homes::unavailable,
    moving::afresh,
};

const PAGE: i64 = 200;

/// What a recovery has done.
#[derive(Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Recovery {
    /// How many works are kept, and wait for a thaw.
    pub frozen: usize,
    /// How many were dropped.
    pub dropped: usize,
}

pub(crate) async fn recover(hub: &Client, database: &Database) -> Result<Recovery, Fault> {
    let shared = &database.shared;
    if !shared.is_in_doubt() {
        let healthy = || format!("the hub trusts the work store at {}", shared.address);
        let state = shared.complaint().unwrap_or_else(healthy);
        return Err(Fault::Invalid(format!("{state}, so there is nothing to recover")));
    }
    // Their old works would hide those that they have in the API server by now.
    let has_left =
        |it: ManagedCluster| (it.work_home() == Some(WorkHome::Kube)).then(|| it.name().to_owned());
    let left = Api::new(hub).list_where(&Scope::all(), has_left).await.map_err(unavailable)?;
    let done = start_anew(database, &HashSet::from_iter(left)).await;
    done.map_err(|trouble| shared.fault(&trouble))?.ok_or_else(|| {
        Fault::Invalid(format!("the work store at {} has the works of another hub", shared.address))
    })
}

/// One transaction, so a recovery that is cut short has changed no work. `None` if the works are
/// not this hub's.
async fn start_anew(
    database: &Database,
    left: &HashSet<String>,
) -> Result<Option<Recovery>, Trouble> {
    const IS_FOREIGN: &str =
        "SELECT EXISTS (SELECT FROM work_head WHERE id != $1) AND EXISTS (SELECT FROM works)";
    // Above every version so far, even if the server's clock has been set back.
    const BASE: &str = "SELECT greatest((extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
        $1 + 1, (SELECT max(version) + 1 FROM work_head))";
    const READ: &str = "SELECT cluster, name, object FROM works WHERE (cluster, name) > ($1, $2)
        ORDER BY cluster, name LIMIT $3";
    const WRITE: &str = "
        WITH page AS (SELECT * FROM unnest($1::text[], $2::text[], $3::text[]) AS page (c, n, kept)),
        dropped AS (DELETE FROM works USING page WHERE (cluster, name) = (c, n) AND kept IS NULL)
        UPDATE works SET object = kept FROM page WHERE (cluster, name) = (c, n) AND kept IS NOT NULL";
    const HEAD: &str = "INSERT INTO work_head (id, base, version, works)
        SELECT coalesce($2, $1), $1, $1, count(*) FROM works";
    let mut connection = connect(&database.shared.address).await?;
    migrate(&mut connection).await?;
    let mut all = connection.begin().await?;
    query("LOCK work_head, works, work_changes IN EXCLUSIVE MODE").execute(&mut *all).await?;
    let (id, seen) = database.shared.seen.lock().map(|mark| (mark.id, mark.version)).unzip();
    if query_scalar(IS_FOREIGN).bind(id).fetch_one(&mut *all).await? {
        return Ok(None);
    }
    let base: i64 = query_scalar(BASE).bind(seen).fetch_one(&mut *all).await?;
    let (mut recovery, mut after) = (Recovery::default(), ObjectKey::new("", ""));
    loop {
        let read = query_as(READ).bind(after.namespace).bind(after.name).bind(PAGE);
        let rows: Vec<(String, String, String)> = read.fetch_all(&mut *all).await?;
        let Some((cluster, name, _)) = rows.last() else { break };
        after = ObjectKey::new(cluster, name);
        let rows = rows.into_iter().map(|(cluster, name, old)| {
            let kept = renewed(&old, base).filter(|_| !left.contains(&cluster));
            (cluster, name, kept)
        });
        let (clusters, names, kept): (Vec<_>, Vec<_>, Vec<_>) = rows.collect();
        recovery.frozen += kept.iter().flatten().count();
        recovery.dropped += kept.iter().filter(|kept| kept.is_none()).count();
        query(WRITE).bind(clusters).bind(names).bind(kept).execute(&mut *all).await?;
    }
    for statement in ["DELETE FROM work_changes", "DELETE FROM work_head"] {
        query(statement).execute(&mut *all).await?;
    }
    query(HEAD).bind(base).bind(id).execute(&mut *all).await?;
    all.commit().await?;
    Ok(Some(recovery))
}

/// Under a new UID, as an agent may know its generations to have meant something else.
fn renewed(old: &str, version: i64) -> Option<String> {
    let kept = salvage(&serde_json::from_str(old).ok()?)?;
    let create = Write::Create(RawJson::of(&kept).ok()?);
    let Ok(Outcome::Stored(mut work)) = edit::apply(None, &kept.key(), &create, Timestamp::now())
    else {
        return None;
    };
    Some(edit::seal(&mut work, version).ok()?.as_str().into())
}

/// What is kept of a work. No deletion, approval or release of the past is taken up again.
fn salvage(old: &ManifestWork) -> Option<ManifestWork> {
    PullWork::new(old).filter(|work| !work.is_leaving())?;
    let mut work = afresh(old);
    pull::disarm(&mut work);
    pull::freeze(&mut work);
    let annotations = work.metadata.annotations.get_or_insert_default();
    for mark in [annotation::DELETION_APPROVED, annotation::ARMED_UNTIL] {
        annotations.remove(mark);
    }
    Some(work)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_schema::pull::wire::label;

    use super::*;

    #[test]
    fn only_an_applications_work_is_kept_and_it_can_delete_nothing() {
        let approved = json!({"labels": {label::HELD: "Brake"}, "annotations": {annotation::DELETION_APPROVED: "true"}});
        let cases = [
            (json!({}), true),
            (approved, true),
            (json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}), false),
            (json!({"annotations": {annotation::RELEASE: "true"}}), false),
            (json!({"labels": null}), false),
        ];
        for (patch, is_kept) in cases {
            let copy = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "web"}});
            let mut old = json!({
                "metadata": {
                    "namespace": "east", "name": "web", "uid": "old",
                    "labels": {label::PULL: "true"}, "annotations": {annotation::HUB_NAME: "web"},
                },
                "spec": {"workload": {"manifests": [copy]}},
            });
            json_patch::merge(&mut old["metadata"], &patch);
            let new = renewed(&old.to_string(), 7);
            assert_eq!(new.is_some(), is_kept, "{patch}");
            if let Some(new) = new {
                let new: ManifestWork = serde_json::from_str(&new).unwrap();
                let pull = PullWork::new(&new).unwrap();
                assert!(pull.is_frozen() && !pull.is_armed() && new.uid_str() != "old");
                assert_eq!(pull.hold().map(|it| it.approved), patch.get("labels").map(|_| false));
            }
        }
        assert_eq!(renewed("not JSON", 7), None);
    }
}
