//! The Applications that a request is for, and sending it to each.

use std::fmt;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, stream};
use serde::Serialize;
use serde_json::Value;
use towline_runtime::{Api, Client, Scope};
use towline_schema::{
    argo::{Application, ApplicationSet},
    meta::{Meta, ObjectKey},
    mirror,
    pull::{self, wire},
    subject::{Kind, Subject},
};

use crate::commands::{common::Common, suggest::note_namesakes};

const AT_ONCE: usize = 16;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Request {
    Sync,
    Refresh,
    Termination,
}

/// One Application, or all of a set's that are delivered by pull.
pub(super) struct Addressees {
    pub(super) client: Client,
    key: ObjectKey,
    /// Set if the name is a set's.
    pub(super) set: Option<ObjectKey>,
    pub(super) applications: Vec<Application>,
}

#[derive(Serialize)]
struct Requested<'a> {
    request: Request,
    namespace: &'a str,
    application: &'a str,
    cluster: &'a str,
}

#[derive(Serialize)]
struct Refused<'a> {
    application: &'a str,
    reason: String,
}

#[derive(Serialize)]
struct RequestedOfSet<'a> {
    request: Request,
    namespace: &'a str,
    set: &'a str,
    applications: Vec<Requested<'a>>,
    refused: Vec<Refused<'a>>,
}

impl Addressees {
    /// A name that both have is the Application's, which is the smaller thing to act on.
    pub(super) async fn find(common: &Common, name: &str) -> anyhow::Result<Self> {
        let client = common.connect().await?;
        let subject = common.locate(&client, name).await?;
        let (api, key) = (Api::<Application>::new(&client), subject.key.clone());
        let has_set =
            async || matches!(Api::<ApplicationSet>::new(&client).get(&key).await, Ok(Some(_)));
        if subject.may_be(Kind::Application)
            && let Some(app) = api.get(&key).await?
        {
            if subject.kind.is_none() && has_set().await {
                note_namesakes(&key, "this is for the Application alone");
            }
            if let Some(refusal) = mirror::refusal(&app) {
                bail!(refusal);
            }
            return Ok(Self { client, key, set: None, applications: vec![app] });
        }
        let absent = match subject.kind {
            None => "no Application or ApplicationSet".to_owned(),
            Some(kind) => format!("no {kind:?}"),
        };
        let absent = format!("there is {absent} {key}; check the name and -n");
        ensure!(subject.may_be(Kind::ApplicationSet), absent);
        let listed = api.list(&Scope::namespace(&key.namespace)).await;
        let mut applications = listed.with_context(|| format!("cannot look for a set {key}"))?;
        applications.retain(|app| {
            app.application_set() == Some(&key.name)
                && pull::target(app).is_some()
                && !app.is_deleting()
        });
        if applications.is_empty() {
            ensure!(has_set().await, absent);
            bail!(
                "ApplicationSet {key} has no Applications that are delivered by pull; see `towline explain applicationset/{key}`"
            );
        }
        Ok(Self { client, set: Some(key.clone()), key, applications })
    }

    pub(super) fn subject(&self) -> Subject {
        let kind = if self.set.is_some() { Kind::ApplicationSet } else { Kind::Application };
        Subject { key: self.key.clone(), kind: Some(kind) }
    }

    /// Merges a patch into each. In a set, one that fails stops no other.
    pub(super) async fn send(
        &self,
        common: &Common,
        request: Request,
        patch: impl AsyncFn(&Application) -> anyhow::Result<Value>,
    ) -> anyhow::Result<()> {
        let sends = self.applications.iter().map(|app| self.send_to(app, request, &patch));
        let mut outcomes: Vec<_> = stream::iter(sends).buffered(AT_ONCE).collect().await;
        if self.set.is_none()
            && let Some(outcome) = outcomes.pop()
        {
            let requested = outcome?;
            return common.print(&requested, || requested.to_string());
        }
        let ObjectKey { namespace, name } = &self.key;
        let (applications, refused) = (Vec::new(), Vec::new());
        let mut all = RequestedOfSet { request, namespace, set: name, applications, refused };
        for (app, outcome) in self.applications.iter().zip(outcomes) {
            match outcome {
                Ok(requested) => all.applications.push(requested),
                Err(why) => {
                    all.refused
                        .push(Refused { application: app.name(), reason: format!("{why:#}") });
                }
            }
        }
        common.print(&all, || {
            let refused = all.refused.iter().map(|it| format!("Not requested: {}", it.reason));
            let lines: Vec<_> =
                all.applications.iter().map(ToString::to_string).chain(refused).collect();
            lines.join("\n")
        })?;
        let (refused, total) = (all.refused.len(), self.applications.len());
        ensure!(refused == 0, "{refused} of {total} Applications did not get the request");
        Ok(())
    }

    async fn send_to<'a>(
        &'a self,
        app: &'a Application,
        request: Request,
        patch: &impl AsyncFn(&Application) -> anyhow::Result<Value>,
    ) -> anyhow::Result<Requested<'a>> {
        let key = app.key();
        ensure!(!app.is_deleting(), "Application {key} is being deleted");
        let cluster = pull::target(app).map(|target| target.cluster).with_context(|| {
            let (label, annotation) = (wire::label::PULL, wire::annotation::CLUSTER);
            format!("Application {key} is not delivered by pull; it needs agent mode, or the label {label}=true and the annotation {annotation}")
        })?;
        Api::<Application>::new(&self.client).merge_patch(&key, &patch(app).await?).await?;
        Ok(Requested { request, namespace: &self.key.namespace, application: app.name(), cluster })
    }
}

impl fmt::Display for Addressees {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.set {
            Some(set) => write!(f, "the {} Applications of {set}", self.applications.len()),
            None => self.key.fmt(f),
        }
    }
}

impl fmt::Display for Requested<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { request, namespace, application, cluster } = self;
        let what = match request {
            Request::Sync => "a sync",
            Request::Refresh => "a refresh",
            Request::Termination => "the end of the sync",
        };
        write!(f, "Requested {what} of {namespace}/{application} on {cluster}")
    }
}
