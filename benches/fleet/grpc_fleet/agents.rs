//! All the simulated agents: their accounts, their tasks, and what they have seen.

use std::{convert::Infallible, sync::Arc};

use anyhow::Context;
use http::HeaderValue;
use k8s_openapi::api::{authentication::v1::TokenRequest, core::v1::ServiceAccount};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::Notify, task::JoinSet};
use towline_runtime::Api;
use towline_schema::{cluster::AGENT_ACCOUNT, meta::ObjectKey, pull::PullWork};

use super::{agent::Agent, book::Record, link::Dialer};
use crate::{
    fleet::{CLIENTS, Fleet, connect, in_parallel},
    gateway::Gateway,
    objects,
    simulated::Feedback,
};

/// Longer than any run, as these agents renew none.
const TOKEN_SECONDS: u32 = 7 * 24 * 3600;

type FeedbackSource = Box<dyn Fn(PullWork<'_>) -> Feedback + Send + Sync>;

pub(super) struct Shared {
    pub(super) dialer: Dialer,
    pub(super) feedback: FeedbackSource,
    pub(super) watches_leases: bool,
    /// Makes every agent hang up.
    pub(super) cut: Notify,
    pub(super) faults: Faults,
}

/// The connections and calls that have failed, and were tried again.
#[derive(Default)]
pub(super) struct Faults(Mutex<(u32, String)>);

impl Faults {
    pub(super) fn note(&self, fault: &anyhow::Error) {
        let mut faults = self.0.lock();
        *faults = (faults.0 + 1, format!("{fault:#}"));
    }

    /// How many there have been, and the last.
    pub(super) fn read(&self) -> (u32, String) {
        self.0.lock().clone()
    }
}

pub(super) struct Agents {
    all: Vec<Arc<Agent>>,
    pub(super) shared: Arc<Shared>,
}

impl Agents {
    /// Gives each cluster an account and a token. No agent runs yet.
    pub(super) async fn enrol(
        fleet: &Fleet,
        gateway: &Gateway,
        clusters: &[String],
        watches_leases: bool,
        feedback: FeedbackSource,
    ) -> anyhow::Result<Self> {
        for manifest in objects::rights_of_all_agents() {
            fleet.hub.client().create(&manifest).await?;
        }
        let (dialer, cut, faults) = (Dialer::new(gateway)?, Notify::new(), Faults::default());
        let shared = Arc::new(Shared { dialer, feedback, watches_leases, cut, faults });
        let accounts = Api::<ServiceAccount>::new(&connect(&fleet.hub).await?);
        let tokens = accounts.decoded_as::<TokenRequest>();
        let all = in_parallel(CLIENTS, clusters, async |cluster| {
            let key = ObjectKey::new(cluster, AGENT_ACCOUNT);
            accounts.create(&key, &json!({"metadata": {"name": AGENT_ACCOUNT}})).await?;
            let request = json!({"spec": {"expirationSeconds": TOKEN_SECONDS}});
            let issued = tokens.create_subresource(&key, "token", &request).await?.status;
            let token = issued.context("the API server has issued no token")?.token;
            let authorization = HeaderValue::try_from(format!("Bearer {token}"))?;
            Ok(Arc::new(Agent::new(cluster.clone(), authorization, Arc::clone(&shared))))
        });
        Ok(Self { all: all.await?, shared })
    }

    /// They run until the result is dropped.
    pub(super) fn start(&self) -> JoinSet<Infallible> {
        self.all.iter().map(|agent| Arc::clone(agent).run()).collect()
    }

    pub(super) fn records(&self) -> impl Iterator<Item = Record> {
        self.all.iter().map(|agent| agent.book.lock().record)
    }

    /// The latest of a time that every agent has, or `None` while one lacks it.
    pub(super) fn last<T: Ord>(&self, time: impl Fn(Record) -> Option<T>) -> Option<T> {
        self.records().try_fold(None, |last, record| Some(last.max(Some(time(record)?))))?
    }
}
