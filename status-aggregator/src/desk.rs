//! Where people's questions about clusters arrive, from a command or from the dashboard.
//!
//! The desk checks the caller's rights on the hub, finds the clusters, and asks their agents.

mod commands;
mod diff;
mod evictions;
mod rights;
mod targets;

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, future::join_all};
use serde::de::DeserializeOwned;
use towline_questions::{Agents, Replies, Turn, Turns, only};
use towline_runtime::Client;
use towline_schema::{
    meta::ObjectKey,
    question::{Cause, LogEntry, LogOptions, Question, Refusal, Selection, Tree, wire::right},
};

pub(crate) use self::rights::{Caller, Right, Rights};
use self::targets::Target;
use crate::{Board, History};

/// The limits for each caller.
const QUESTIONS_AT_ONCE: usize = 8;
const QUESTIONS_A_MINUTE: usize = 120;
const MAX_TREES: usize = 20;
/// How many clusters one question is put to at a time.
const CLUSTERS_AT_ONCE: usize = 64;

/// Answers questions about what runs on the clusters. A standby may too. Clones share it.
#[derive(Clone)]
pub struct Desk(Arc<Shared>);

struct Shared {
    client: Client,
    board: Board,
    history: History,
    agents: Agents,
    rights: Rights,
    turns: Turns,
}

impl Desk {
    /// A desk that sends no request until it is asked something.
    pub fn new(client: &Client, board: &Board, history: &History) -> Self {
        Self(Arc::new(Shared {
            client: client.clone(),
            board: board.clone(),
            history: history.clone(),
            agents: Agents::new(client, &board.sources().works),
            rights: Rights::new(client),
            turns: Turns::new(QUESTIONS_AT_ONCE, QUESTIONS_A_MINUTE),
        }))
    }

    /// What runs for each selected Application.
    pub(crate) async fn trees(
        &self,
        caller: &Caller,
        selection: &Selection,
    ) -> Result<Vec<Tree>, Refusal> {
        let _turn = self.admit(caller)?;
        let targets = self.targets(caller, selection, None).await?;
        if targets.len() > MAX_TREES {
            return Err(Cause::OverLimit.because(format!(
                "{} has {} Applications, and at most {MAX_TREES} trees are shown at once; name an \
                 Application, or a cluster with --cluster",
                selection.subject.key,
                targets.len()
            )));
        }
        self.0.turns.charge(caller.name(), targets.len().saturating_sub(1));
        let clusters = targets.chunk_by(|a, b| a.place.cluster == b.place.cluster);
        Ok(join_all(clusters.map(|targets| self.trees_of_cluster(targets))).await.concat())
    }

    /// One at a time, so that no caller can keep an agent from answering others.
    async fn trees_of_cluster(&self, targets: &[Target]) -> Vec<Tree> {
        let mut trees = Vec::<Tree>::new();
        for Target { place, copy } in targets {
            let last = trees.last().and_then(|tree| tree.refusal.clone());
            let live = match (last.filter(|last| last.cause == Cause::Silent), copy.clone()) {
                (Some(refusal), _) | (_, Err(refusal)) => Err(refusal),
                (_, Ok(application)) => {
                    self.ask_once(&place.cluster, &Question::Tree { application }).await
                }
            };
            trees.push(Tree {
                place: place.clone(),
                refusal: live.as_ref().err().cloned(),
                live: live.ok(),
            });
        }
        trees
    }

    /// The logs of the one selected Application. Dropping them ends the question.
    pub(crate) async fn logs(
        &self,
        caller: &Caller,
        selection: &Selection,
        options: LogOptions,
    ) -> Result<Replies<LogEntry>, Refusal> {
        let turn = self.admit(caller)?;
        let targets = self.targets(caller, selection, Some(right::LOGS)).await?;
        let Target { place, copy } = targets::one(targets, selection)?;
        let cluster = format!("cluster {}", place.cluster);
        let replies = match copy {
            Ok(application) => {
                self.ask(&place.cluster, &Question::Logs { application, options }).await
            }
            Err(refusal) => Err(refusal),
        };
        let replies = replies.map_err(|refusal| refusal.about(&cluster))?;
        Ok(turn.lasting_for(replies.map_err(move |refusal| refusal.about(&cluster))).boxed())
    }

    fn admit(&self, caller: &Caller) -> Result<Turn, Refusal> {
        if !self.0.board.is_filled() {
            return Err(Cause::Silent.because("the hub is still listing its objects; ask again"));
        }
        self.0.turns.take(caller.name())
    }

    async fn ask<T: DeserializeOwned + Send + 'static>(
        &self,
        cluster: &str,
        question: &Question,
    ) -> Result<Replies<T>, Refusal> {
        let known = self.0.board.sources().clusters.get(&ObjectKey::cluster_scoped(cluster));
        if known.is_some_and(|cluster| cluster.is_unreachable()) {
            let why =
                "the cluster is unavailable; `towline cluster list` shows when it was last seen";
            return Err(Cause::Silent.because(why));
        }
        self.0.agents.ask(cluster, question).await
    }

    async fn ask_once<T: DeserializeOwned + Send + 'static>(
        &self,
        cluster: &str,
        question: &Question,
    ) -> Result<T, Refusal> {
        only(self.ask(cluster, question).await?).await
    }
}
