//! Answering the hub's questions, as far as the cluster's admin allows.

use std::convert::Infallible;

use clap::{Args, ValueEnum};
use futures::{StreamExt, TryFutureExt};
use towline_git_sync::Inspector;
use towline_questions::{Answer, answer_hub};
use towline_schema::question::{Cause, Question, Refusal};
use towline_work_agent::WorkAgent;

#[derive(Args)]
#[command(next_help_heading = "Questions from the hub")]
pub(super) struct QuestionArgs {
    /// The kinds of question not to answer
    #[arg(
        long,
        env = "TOWLINE_REFUSE_QUESTIONS",
        value_enum,
        value_delimiter = ',',
        ignore_case = true,
        value_name = "KIND"
    )]
    refuse_questions: Vec<Topic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Topic {
    /// Objects, their health and their events
    Tree,
    /// The logs of pods
    Logs,
    /// Every diff
    Diff,
    /// The diffs of revisions that a caller names
    Revisions,
    /// Listing and deciding held evictions
    Evictions,
    /// Every question, also those of later releases
    All,
}

impl QuestionArgs {
    /// Answers until the future is dropped.
    pub(super) async fn answer(&self, agent: &WorkAgent, inspector: &Inspector) -> Infallible {
        answer_hub(&agent.works(), |question| match self.refusal(&question) {
            Some(refusal) => Answer::refused(refusal),
            None => answer(question, agent, inspector),
        })
        .await
    }

    fn refusal(&self, question: &Question) -> Option<Refusal> {
        let topics: &[_] = match question {
            Question::Tree { .. } => &[Topic::Tree],
            Question::Logs { .. } => &[Topic::Logs],
            Question::Diff { revision: None, .. } => &[Topic::Diff],
            Question::Diff { revision: Some(_), .. } => &[Topic::Diff, Topic::Revisions],
            Question::Evictions | Question::Decide { .. } => &[Topic::Evictions],
        };
        let mut refused = self.refuse_questions.iter();
        let topic = refused.find(|topic| **topic == Topic::All || topics.contains(topic))?;
        Some(Cause::Forbidden.because(format!(
            "the cluster's admin has turned this off, with `agent --refuse-questions={}`",
            topic.to_possible_value()?.get_name()
        )))
    }
}

fn answer<'a>(question: Question, agent: &'a WorkAgent, inspector: &'a Inspector) -> Answer<'a> {
    match question {
        Question::Tree { application } => {
            Answer::one(async move { inspector.tree(&application).await })
        }
        Question::Logs { application, options } => {
            Answer::many(async move { Ok(inspector.logs(&application, options).await?.map(Ok)) })
        }
        Question::Diff { applications, revision } => {
            Answer::many(async { Ok(inspector.diffs(applications, revision).map(Ok)) })
        }
        Question::Evictions => Answer::one(async { Ok(agent.held_evictions().await) }),
        Question::Decide { decision } => {
            Answer::one(async move { agent.decide(&decision).map_err(Refusal::failed).await })
        }
    }
}
