//! The two kinds of set that have rollouts, as far as the commands must tell them apart.

use kube::Resource;
use serde::de::DeserializeOwned;
use towline_replica_sets::{Row, survey};
use towline_runtime::Client;
use towline_schema::{
    argo::ApplicationSet,
    replica_set::{self, ManifestWorkReplicaSet},
    rollout::{ApplicationProgress, Members, condition},
};

use super::{Summary, require_rolling};

pub(super) trait Staged:
    Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static
{
    const MEMBERS: Members;

    fn summary(&self) -> Summary;

    /// The message of the condition that begins with the record's headline.
    fn account(&self) -> Option<&str>;

    /// How far each member has come.
    async fn progress(&self, client: &Client) -> anyhow::Result<Vec<ApplicationProgress>>;
}

impl Staged for ApplicationSet {
    const MEMBERS: Members = Members::Applications;

    fn summary(&self) -> Summary {
        Summary::of(self)
    }

    fn account(&self) -> Option<&str> {
        let mut conditions = self.status.conditions.iter();
        conditions.find(|it| it.type_ == condition::PROGRESSING).map(|it| it.message.as_str())
    }

    async fn progress(&self, _: &Client) -> anyhow::Result<Vec<ApplicationProgress>> {
        require_rolling(self)?;
        Ok(self.summary().applications)
    }
}

impl Staged for ManifestWorkReplicaSet {
    const MEMBERS: Members = Members::Clusters;

    fn summary(&self) -> Summary {
        Summary::of_replica_set(self)
    }

    fn account(&self) -> Option<&str> {
        self.condition(replica_set::wire::condition::ROLLED_OUT).map(|it| it.message.as_str())
    }

    /// OCM's CRD has no field for this, so it is read from the works.
    async fn progress(&self, client: &Client) -> anyhow::Result<Vec<ApplicationProgress>> {
        let entry = |row: Row| {
            let mut entry = ApplicationProgress::default();
            (entry.application, entry.status) = (row.cluster, row.progress);
            (entry.step, entry.message) = (row.step.to_string(), row.message.unwrap_or_default());
            entry
        };
        Ok(survey(client, self).await?.into_iter().map(entry).collect())
    }
}
