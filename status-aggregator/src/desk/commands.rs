//! Answering the `towline` commands that reach the hub through its API server.

use std::convert::Infallible;

use towline_questions::{Answer, answer_commands};
use towline_schema::{
    argo::Application,
    question::{Cause, Refusal, Request},
    subject::Subject,
};

use super::{Caller, Desk, rights::Right};
use crate::{Access, Timeline, history::Topic};

impl Desk {
    /// Answers commands, and clears away the questions that were left, until the future is dropped.
    /// Only the leader runs it.
    pub async fn run(&self, access: Access) -> Infallible {
        self.0.board.fill().await;
        let answer = |user, request| self.answer(Caller::User(user), request);
        tokio::select! {
            never = answer_commands(&self.0.client, access.askers(), answer) => never,
            never = self.0.agents.sweep() => never,
        }
    }

    fn answer(&self, caller: Caller, request: Request) -> Answer<'_> {
        match request {
            Request::Tree { selection } => {
                Answer::one(async move { self.trees(&caller, &selection).await })
            }
            Request::Logs { selection, options } => {
                Answer::many(async move { self.logs(&caller, &selection, options).await })
            }
            Request::Diff { selection, revision } => {
                Answer::one(async move { self.diff(&caller, &selection, revision).await })
            }
            Request::History { subject, limit, only_rollouts } => {
                let topic = subject.kind.map_or(Topic::Everything, Topic::Only);
                let topic = if only_rollouts { Topic::Rollouts } else { topic };
                Answer::one(async move { self.timeline(&caller, &subject, topic, limit).await })
            }
            Request::Evictions { cluster } => {
                Answer::one(async move { self.evictions(&caller, cluster).await })
            }
            Request::Decide { cluster, decision } => {
                Answer::one(async move { self.decide(&caller, &cluster, decision).await })
            }
        }
    }

    /// A history also tells of Applications that are gone, so it takes the dashboard's right.
    async fn timeline(
        &self,
        caller: &Caller,
        Subject { key, .. }: &Subject,
        topic: Topic,
        limit: u16,
    ) -> Result<Timeline, Refusal> {
        let (_turn, namespace, board) = (self.admit(caller)?, &key.namespace, &self.0.board);
        if !self.0.rights.allow(caller, Right::to::<Application>("list", namespace)).await? {
            return Err(caller.may_not(&format!("list applications in {namespace}")));
        }
        let timeline = self.0.history.timeline(key, topic, limit.clamp(1, Timeline::MAX_EVENTS));
        let timeline = timeline.await.map_err(Refusal::failed)?;
        if timeline.events.is_empty() && board.get(key).is_none() && board.of_set(key).is_empty() {
            return Err(Cause::NotFound.because(format!(
                "there is no history of anything named {} in namespace {namespace}",
                key.name
            )));
        }
        Ok(timeline)
    }
}
