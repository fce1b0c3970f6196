//! From the hub to an agent: a question is a work that delivers nothing, and its status answers.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use futures::stream;
use parking_lot::Mutex;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;
use tokio::{sync::mpsc, time::sleep};
use towline_runtime::{Api, Cache, Client};
use towline_schema::{
    meta::{Meta, ObjectKey},
    question::{
        Cause, Question, Refusal,
        wire::{ANSWER_FEEDBACK, ERRAND},
    },
    work::{
        FeedbackValue, FieldValue, ManifestStatus, ManifestWork, ManifestWorkStatus,
        wire::ERRAND_LABEL,
    },
};

use crate::{
    Answer, Replies, Turns,
    answer::holding,
    envelope,
    parts::{self, LONGEST_SILENCE, MAX_PART_BYTES, Patience},
    serve::serve,
};

/// An agent that is connected begins within a second.
const FIRST_PART: Duration = Duration::from_secs(5);
/// More than an answer of the greatest size has.
const QUEUED_PARTS: usize = 64;
const QUESTIONS_AT_ONCE: usize = 32;
const QUESTIONS_A_MINUTE: usize = 600;
const ANOTHER_AGENT: &str = "the cluster's agent answers no questions, as it is OCM's or an older \
    towline; run a current `towline agent` there";

type Waiting = Arc<Mutex<HashMap<ObjectKey, mpsc::Sender<Result<String, Refusal>>>>>;

/// The hub's way to its agents. A standby may use it too.
pub struct Agents {
    works: Cache<ManifestWork>,
    api: Api<ManifestWork>,
    waiting: Waiting,
}

impl Agents {
    /// It needs no watch but that of `works`, which must cover every cluster.
    pub fn new(hub: &Client, works: &Cache<ManifestWork>) -> Self {
        let waiting = Waiting::default();
        let askers = Arc::clone(&waiting);
        works.subscribe_to_changes(move |_, new| {
            let Some(work) = new.filter(|work| is_question(work)) else { return };
            if let Some((asker, news)) = askers.lock().get(&work.key()).zip(news(work)) {
                // An asker that has fallen so far behind learns that a part is missing.
                drop(asker.try_send(news));
            }
        });
        Self { works: works.clone(), api: Api::new(&hub.unrestrained()), waiting }
    }

    /// Puts a question to one cluster's agent. No refusal names the cluster.
    pub async fn ask<T: DeserializeOwned + Send + 'static>(
        &self,
        cluster: &str,
        question: &Question,
    ) -> Result<Replies<T>, Refusal> {
        let (metadata, key) = envelope::wrap(question, cluster, (ERRAND_LABEL, ERRAND))?;
        let work = ManifestWork::errand(metadata);
        let (sender, mut parts) = mpsc::channel(QUEUED_PARTS);
        self.waiting.lock().insert(work.key(), sender);
        let (api, waiting) = (self.api.clone(), Arc::clone(&self.waiting));
        let mut open = OpenQuestion { api, waiting, key: work.key(), uid: None };
        let created = self.api.create(&open.key, &work).await.map_err(Refusal::failed)?;
        open.uid = created.metadata.uid;
        let parts = holding(open, stream::poll_fn(move |context| parts.poll_recv(context)));
        let silence = Cause::Silent.because(format!(
            "the cluster's agent has not answered within {FIRST_PART:?}; \
             `towline cluster list` shows when it was last seen"
        ));
        let patience = Patience { first: FIRST_PART, silence, time_limit: question.time_limit() };
        Ok(parts::receive(parts, key, patience))
    }

    /// Deletes the questions that outlive their askers, as when a replica dies. Only the leader
    /// runs it.
    pub async fn sweep(&self) -> Infallible {
        serve(&self.works, is_question, async |work: Arc<ManifestWork>| {
            let question = envelope::unwrap(&*work, "the hub");
            sleep(question.as_ref().map_or(Question::LONGEST, Question::time_limit)).await;
            // Its deletion ends this.
            loop {
                sleep(LONGEST_SILENCE).await;
                envelope::withdraw(&self.api, &work.key(), work.uid_str()).await;
            }
        })
        .await
    }
}

/// Withdraws its question when it is dropped.
struct OpenQuestion {
    api: Api<ManifestWork>,
    waiting: Waiting,
    key: ObjectKey,
    uid: Option<String>,
}

impl Drop for OpenQuestion {
    fn drop(&mut self) {
        self.waiting.lock().remove(&self.key);
        if let Some(uid) = self.uid.take() {
            let (api, key) = (self.api.clone(), self.key.clone());
            tokio::spawn(async move { envelope::withdraw(&api, &key, &uid).await });
        }
    }
}

fn is_question(work: &ManifestWork) -> bool {
    work.label(ERRAND_LABEL) == Some(ERRAND)
}

/// What the agent has made of a question so far.
fn news(work: &ManifestWork) -> Option<Result<String, Refusal>> {
    let status = work.status.as_ref()?;
    if !status.conditions.is_empty() {
        // Only an agent that takes it for an ordinary work sets any.
        return Some(Err(Cause::Unsupported.because(ANOTHER_AGENT)));
    }
    let part = status.resource_status.manifests.first()?.feedback(ANSWER_FEEDBACK)?.as_str()?;
    (part.len() <= MAX_PART_BYTES).then(|| Ok(part.into()))
}

/// Answers the questions among one cluster's `works`, until the future is dropped.
pub async fn answer_hub<'a>(
    works: &Cache<ManifestWork>,
    answer: impl Fn(Question) -> Answer<'a>,
) -> Infallible {
    let (api, turns) =
        (works.api().decoded_as(), Turns::new(QUESTIONS_AT_ONCE, QUESTIONS_A_MINUTE));
    serve(works, is_question, async |work: Arc<ManifestWork>| {
        // With a status, an earlier process has begun to answer, and the asker has given up on it.
        let Some(key) = envelope::answer_key(&*work).filter(|_| work.status.is_none()) else {
            return;
        };
        let admitted = admit(&work).and_then(|question| Ok((question, turns.take("the hub")?)));
        let (time_limit, answer, _turn) = match admitted {
            Ok((question, turn)) => (question.time_limit(), answer(question), Some(turn)),
            Err(refusal) => (FIRST_PART, Answer::refused(refusal), None),
        };
        let write = async |part| report(&api, &work.key(), part).await;
        match parts::send(answer, &key, time_limit, write).await {
            Err(error) if !error.is_not_found() => tracing::warn!("{error}"),
            _ => {}
        }
    })
    .await
}

fn admit(work: &ManifestWork) -> Result<Question, Refusal> {
    // Someone who may write only works with an executor must not borrow the agent's own rights.
    if work.spec.executor.is_some() {
        return Err(Cause::Forbidden.because("a question cannot have an executor"));
    }
    envelope::unwrap(work, "the agent")
}

async fn report(
    works: &Api<IgnoredAny>,
    key: &ObjectKey,
    part: String,
) -> Result<(), towline_runtime::Error> {
    let value =
        FeedbackValue { name: ANSWER_FEEDBACK.into(), field_value: FieldValue::String(part) };
    let (mut status, mut entry) = (ManifestWorkStatus::default(), ManifestStatus::default());
    entry.status_feedback.values.push(value);
    status.resource_status.manifests.push(entry);
    works.merge_patch_status(key, &json!({"status": status})).await.map(drop)
}
