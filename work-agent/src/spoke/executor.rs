//! Whether a work's executor may apply a manifest. The spoke's API server decides.

use std::{
    convert::Infallible,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use futures::future::{join_all, try_join_all};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};
use towline_apply::manifest::RBAC;
use towline_runtime::{Api, Client, Endpoint, Error, Outage, Scope};
use towline_schema::{
    meta::ObjectKey,
    work::{Executor, ExecutorType},
};

use crate::{error::Fault, manifest::Location, strategy::intent::Intent};

const RBAC_RESOURCES: [&str; 4] = ["roles", "rolebindings", "clusterroles", "clusterrolebindings"];
const REFUSAL_LIFE: Duration = Duration::from_mins(1);
/// For reporting only: every write is checked afresh.
const PERMISSION_LIFE: Duration = Duration::from_mins(5);
/// Lets the server's authorizer catch up with a change, and gathers a burst of them.
const RBAC_SETTLE: Duration = Duration::from_secs(1);

pub(crate) struct Question<'a> {
    pub(crate) executor: &'a Executor,
    pub(crate) location: &'a Location,
    pub(crate) intent: &'a Intent,
    /// Whether the object goes with the work.
    pub(crate) deletes: bool,
}

/// An answer that is remembered.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    answer: Answer,
    asked_at: Instant,
    rbac_changes: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Allowed,
    Refused,
    /// The executor may write roles, but not one that grants more than it has.
    Escalation,
}

impl Access {
    pub(crate) fn allows(self) -> bool {
        self.answer == Answer::Allowed
    }

    pub(crate) fn expires_in(self) -> Duration {
        let life = if self.allows() { PERMISSION_LIFE } else { REFUSAL_LIFE };
        life.saturating_sub(self.asked_at.elapsed())
    }
}

pub(crate) struct Executors {
    spoke: Client,
    rbac_changes: AtomicU64,
}

impl Executors {
    pub(crate) fn new(spoke: &Client) -> Self {
        Self { spoke: spoke.clone(), rbac_changes: AtomicU64::new(0) }
    }

    /// Answers from `access` if that is still good and no older than `since`; otherwise renews it.
    pub(crate) async fn check(
        &self,
        question: &Question<'_>,
        access: &mut Option<Access>,
        since: Option<Instant>,
    ) -> Result<(), Fault> {
        let (asked_at, rbac_changes) = (Instant::now(), self.rbac_changes.load(Ordering::Relaxed));
        let is_good = |known: &Access| {
            known.rbac_changes == rbac_changes
                && !known.expires_in().is_zero()
                && since.is_none_or(|since| known.asked_at >= since)
        };
        let current = match access.take().filter(is_good) {
            Some(current) => current,
            None => Access { answer: self.ask(question).await?, asked_at, rbac_changes },
        };
        match access.insert(current).answer {
            Answer::Allowed => Ok(()),
            answer => Err(Fault::NotAllowed {
                id: Box::new(question.location.id.clone()),
                escalation: answer == Answer::Escalation,
            }),
        }
    }

    async fn ask(&self, question: &Question<'_>) -> Result<Answer, Fault> {
        let subject = question.executor.subject.as_ref();
        let subject = subject.filter(|subject| subject.type_ == ExecutorType::ServiceAccount);
        let Some(account) = subject.and_then(|subject| subject.service_account.as_ref()) else {
            let why = "spec.executor.subject must have the type ServiceAccount, and name one";
            return Err(Fault::Executor(why.into()));
        };
        let user = format!("system:serviceaccount:{}:{}", account.namespace, account.name);
        let groups = [
            "system:serviceaccounts".into(),
            format!("system:serviceaccounts:{}", account.namespace),
            "system:authenticated".into(),
        ];

        let Location { id, endpoint } = question.location;
        let verbs = ["create", "update", "patch", "get"]
            .into_iter()
            .chain(question.deletes.then_some("delete"));
        let reviews = verbs.map(|verb| {
            let attributes = json!({
                "verb": verb, "group": id.group, "version": endpoint.version,
                "resource": id.resource, "namespace": id.namespace, "name": id.name,
            });
            self.review(json!({"user": user, "groups": groups, "resourceAttributes": attributes}))
        });
        if try_join_all(reviews).await?.contains(&false) {
            return Ok(Answer::Refused);
        }
        if id.group != RBAC {
            return Ok(Answer::Allowed);
        }
        let client = self.spoke.impersonating(&user, &groups).await;
        let client = client.map_err(|cause| Fault::Executor(cause.to_string()))?;
        let api = Api::<Value>::at(&client, endpoint.clone());
        match api.create_dry_run(&question.location.key(), &question.intent.object()).await {
            Err(error) if error.is_forbidden() => Ok(Answer::Escalation),
            Err(error) if !error.is_conflict() => Err(error.into()),
            _ => Ok(Answer::Allowed),
        }
    }

    async fn review(&self, spec: Value) -> Result<bool, Error> {
        let api = Api::<SubjectAccessReview>::new(&self.spoke);
        let review = api
            .create(&ObjectKey::cluster_scoped("for an executor"), &json!({"spec": spec}))
            .await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }

    /// Voids all answers whenever a role or binding changes, and then calls `on_change`.
    pub(crate) async fn follow_rbac(&self, on_change: impl Fn()) {
        let changed = Notify::new();
        let watches = RBAC_RESOURCES.map(async |resource| {
            let endpoint =
                Endpoint { group: RBAC.into(), version: "v1".into(), resource: resource.into() };
            let (api, mut outage) = (Api::at(&self.spoke, endpoint), Outage::default());
            loop {
                let Err(error) = notify_of_changes(&api, &changed).await;
                outage.endure(&error).await;
            }
        });
        let voiding = async {
            loop {
                changed.notified().await;
                tokio::time::sleep(RBAC_SETTLE).await;
                self.rbac_changes.fetch_add(1, Ordering::Relaxed);
                on_change();
            }
        };
        tokio::select! {
            _ = join_all(watches) => {}
            () = voiding => {}
        }
    }
}

async fn notify_of_changes(api: &Api<Value>, changed: &Notify) -> Result<Infallible, Error> {
    let mut watch = api.watch(&Scope::all(), &api.current_version(&Scope::all()).await?).await?;
    loop {
        // The first time, for whatever happened before the watch began.
        changed.notify_one();
        watch.next().await?;
    }
}
