//! Answering the hub's questions about an Application: its objects, their logs, and its diff.
//!
//! The first two go by the Application's status and the live objects alone, so they work as well
//! where Argo CD syncs.

mod facts;
mod logs;
mod ownership;
mod tree;

use futures::{Stream, StreamExt, stream};
use tokio::time::Instant;
use towline_runtime::Client;
use towline_schema::{
    meta::ObjectKey,
    question::{DiffReply, LiveTree, LogEntry, LogOptions, Refusal, Revision},
};

use self::tree::Walk;
use crate::{cluster::Cluster, controller::Syncer, spec::HealthScripts};

/// As many as a question may render side by side. Each may run a program.
const DIFFS_AT_ONCE: usize = 8;

/// Looks at Applications for the hub. It sends no request until it is asked, and stores nothing.
pub struct Inspector {
    cluster: Cluster,
    health_scripts: HealthScripts,
    syncer: Syncer,
}

impl Inspector {
    /// An inspector of the cluster of `client`.
    pub fn new(client: &Client, health_scripts: HealthScripts) -> Self {
        let cluster = Cluster::new(client, HealthScripts::default());
        Self { cluster, health_scripts, syncer: Syncer::default() }
    }

    /// It can tell diffs while a [`run`](crate::run) has this among its options.
    pub fn syncer(&self) -> Syncer {
        self.syncer.clone()
    }

    /// The Application's objects down to pods, with their health and events.
    pub async fn tree(&self, application: &ObjectKey) -> Result<LiveTree, Refusal> {
        let mut walk = Walk::from(self, application).await?;
        walk.add_events().await;
        Ok(walk.finish())
    }

    /// The logs of pods in its tree.
    pub async fn logs(
        &self,
        application: &ObjectKey,
        options: LogOptions,
    ) -> Result<impl Stream<Item = LogEntry> + use<>, Refusal> {
        let tree = Walk::from(self, application).await?.finish();
        logs::read(&self.cluster.client, &tree.root, &options)
    }

    /// What a sync of each Application would change, as soon as that is known.
    pub fn diffs(
        &self,
        applications: Vec<ObjectKey>,
        revision: Option<Revision>,
    ) -> impl Stream<Item = DiffReply> {
        // One time for all, so that each repository is asked once.
        let asked = Instant::now();
        let diff = move |application: ObjectKey| {
            let revision = revision.clone();
            async move {
                let outcome = self.syncer.preview(&application, revision.as_ref(), asked).await;
                DiffReply { application, outcome }
            }
        };
        stream::iter(applications).map(diff).buffer_unordered(DIFFS_AT_ONCE)
    }
}
