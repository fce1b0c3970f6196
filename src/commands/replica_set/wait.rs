//! `towline wait` for a replica set.

use std::time::Duration;

use anyhow::{bail, ensure};
use serde::Serialize;
use tokio::time::timeout;
use towline_runtime::Client;
use towline_schema::{meta::ObjectKey, replica_set::ManifestWorkReplicaSet, rollout::Members};

use super::status::Brief;
use crate::commands::{common::Common, followed::Followed};

#[derive(Serialize)]
struct Outcome {
    ready: bool,
    /// Whether its change has been halted or rolled back, so that more waiting would not help.
    failed: bool,
    #[serde(flatten)]
    set: Brief,
}

/// Waits until every cluster is Ready on the set's present template.
pub(crate) async fn until_ready(
    common: &Common,
    client: &Client,
    key: ObjectKey,
    patience: Duration,
) -> anyhow::Result<()> {
    let followed = Followed::<ManifestWorkReplicaSet>::start(client, key.clone()).await?;
    let look = || {
        let live = followed.get()?;
        let set = Brief::of(&live);
        let ready = live.is_rolled_out() && set.rollout.is_complete();
        anyhow::Ok(Outcome {
            ready,
            failed: set.rollout.has_failed() && live.error().is_none(),
            set,
        })
    };
    let settled = async {
        while look().is_ok_and(|it| !it.ready && !it.failed) {
            followed.changed().await;
        }
    };
    drop(timeout(patience, settled).await);

    let outcome = look()?;
    let Outcome { ready, failed, set } = &outcome;
    let not = if *ready { "" } else { "not " };
    common.print(&outcome, || format!("{key} is {not}ready. {}", set.message))?;
    if *failed {
        bail!("{key} will not become ready. {}", set.rollout.in_full());
    }
    ensure!(
        ready,
        "{key} is not ready after {}: {} Try `towline status {}`.",
        humantime::format_duration(patience),
        set.rollout.account(),
        Members::Clusters.argument(&key),
    );
    Ok(())
}
