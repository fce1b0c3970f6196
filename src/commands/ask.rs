//! Putting a question to the running hub, through its API server.

use anyhow::{anyhow, bail};
use clap::Args;
use futures::TryStreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, de::DeserializeOwned};
use towline_questions::ask_hub;
use towline_runtime::{Api, Client, Scope, shutdown_on_signal};
use towline_schema::{
    argo::Application,
    meta::ObjectKey,
    question::{Cause, Refusal, Request, Selection},
};

use super::{common::Common, suggest::nearest};

#[derive(Args)]
pub(super) struct SelectionArgs {
    /// An Application or an ApplicationSet
    name: String,
    /// Only what is delivered to this cluster
    #[arg(long)]
    cluster: Option<String>,
}

impl SelectionArgs {
    pub(super) fn resolve(&self, common: &Common, client: &Client) -> anyhow::Result<Selection> {
        Ok(Selection {
            subject: common.subject(client, &self.name)?,
            cluster: self.cluster.clone(),
        })
    }
}

/// Hands each reply to `take`, until it wants no more. However that ends, the question is withdrawn.
pub(super) async fn follow<T: DeserializeOwned + Send + 'static>(
    common: &Common,
    client: &Client,
    request: &Request,
    mut take: impl FnMut(T) -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    let (interruption, about) = (shutdown_on_signal()?, subject_of(request));
    let namespace = about.map_or(common.asking_namespace(client), |key| &key.namespace);
    let mut call = ask_hub(client, namespace, request).await?;
    let read = async {
        while let Some(reply) = call.replies.try_next().await?
            && take(reply)?
        {}
        Ok(())
    };
    let outcome: Option<anyhow::Result<()>> = interruption.run_until_cancelled(read).await;
    call.close().await;
    let error = match (outcome, request) {
        (Some(Err(error)), _) => error,
        // That is the usual way to stop following a log.
        (Some(Ok(())), _) | (None, Request::Logs { .. }) => return Ok(()),
        (None, _) => bail!("interrupted"),
    };
    let is_missing = error.downcast_ref().is_some_and(|it: &Refusal| it.cause == Cause::NotFound);
    match about.filter(|_| is_missing) {
        Some(key) => Err(with_hint(client, key, error).await),
        None => Err(error),
    }
}

/// The reply to a question that has just one.
pub(super) async fn ask<T: DeserializeOwned + Send + 'static>(
    common: &Common,
    client: &Client,
    request: &Request,
) -> anyhow::Result<T> {
    let mut only = None;
    follow(common, client, request, |reply| Ok(only.replace(reply).is_some())).await?;
    only.ok_or_else(|| anyhow!("the hub's answer was empty"))
}

fn subject_of(request: &Request) -> Option<&ObjectKey> {
    match request {
        Request::Tree { selection }
        | Request::Logs { selection, .. }
        | Request::Diff { selection, .. } => Some(&selection.subject.key),
        Request::History { subject, .. } => Some(&subject.key),
        Request::Evictions { .. } | Request::Decide { .. } => None,
    }
}

/// Adds the name that was perhaps meant, if the caller may list any.
async fn with_hint(client: &Client, key: &ObjectKey, error: anyhow::Error) -> anyhow::Error {
    #[derive(Deserialize)]
    struct Named {
        metadata: ObjectMeta,
    }
    let applications = Api::<Application>::new(client).decoded_as::<Named>();
    let listed = applications.list(&Scope::namespace(&key.namespace)).await.unwrap_or_default();
    let names = listed.iter().flat_map(|Named { metadata }| {
        let sets = metadata.owner_references.iter().flatten().map(|owner| owner.name.as_str());
        sets.chain(metadata.name.as_deref())
    });
    match nearest(&key.name, names) {
        Some(name) if name == key.name => error,
        Some(name) => anyhow!("{error}; did you mean {name}?"),
        None => anyhow!("{error}; `towline status -A` lists what there is"),
    }
}
