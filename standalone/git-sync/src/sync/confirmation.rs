//! Asking a person before objects with `Prune=confirm` or `Delete=confirm` go.
//!
//! The answer is a time, as in Argo CD. It counts only if it is no earlier than the question, and
//! each question is dated after whatever went before it. So no answer covers a later question,
//! whatever the clocks say.

use jiff::{SignedDuration, Timestamp};
use towline_schema::{
    details::HeldPrune,
    meta::Meta,
    sync::annotation::{CONFIRMATION_ASKED, DELETION_CONFIRMED},
};

use crate::{resource::ResourceId, spec::Application};

#[derive(Default)]
pub(crate) struct Confirmation {
    /// Its ID names the sync or deletion that asks.
    pub(crate) question: Option<HeldPrune>,
    answer: Option<Timestamp>,
}

impl Confirmation {
    pub(crate) fn of(app: &Application) -> Self {
        let question = app.annotation(CONFIRMATION_ASKED);
        Self {
            question: question.and_then(|json| serde_json::from_str(json).ok()),
            answer: app.annotation(DELETION_CONFIRMED).and_then(|time| time.parse().ok()),
        }
    }

    /// Whether a person has confirmed the sync or deletion that `asker` names.
    pub(crate) fn covers(&self, asker: &str) -> bool {
        let is_answered = |asked: &HeldPrune| asked.id == asker && self.answer >= Some(asked.since);
        self.question.as_ref().is_some_and(is_answered)
    }

    /// Asks about `objects`, or withdraws an open question if there are none. The Application has
    /// `total` objects.
    pub(crate) fn ask(
        &mut self,
        asker: &str,
        objects: &[ResourceId],
        total: usize,
        now: Timestamp,
    ) {
        if self.covers(asker) {
            return;
        }
        let since = match &self.question {
            Some(open) if open.id == asker => open.since,
            earlier => {
                let last = self.answer.max(earlier.as_ref().map(|earlier| earlier.since));
                let next =
                    last.and_then(|last| last.checked_add(SignedDuration::from_secs(1)).ok());
                next.and_then(|next| Timestamp::from_second(next.as_second()).ok())
                    .map_or(now, |next| next.max(now))
            }
        };
        let names: Vec<_> = objects.iter().map(ToString::to_string).collect();
        self.question =
            (!names.is_empty()).then(|| HeldPrune::new(asker.into(), since, names, total));
    }

    /// What waits and the way out, while a question is open.
    pub(crate) fn message(&self) -> Option<String> {
        let HeldPrune { since, count, objects, .. } =
            self.question.as_ref().filter(|asked| !self.covers(&asked.id))?;
        let more = if *count > 1 { format!(" and {} more", count - 1) } else { String::new() };
        Some(format!(
            "removing {}{more} must be confirmed; see `towline deletions list -A`. To confirm it, \
             run `towline deletions approve`, or annotate the Application with \
             {DELETION_CONFIRMED}={since}",
            objects.first()?
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn ask(confirmation: &mut Confirmation, asker: &str, now: i64) -> Timestamp {
        confirmation.ask(asker, &[ResourceId::of_namespace("shop")], 1, at(now));
        confirmation.question.as_ref().unwrap().since
    }

    #[test]
    fn an_answer_that_was_there_before_the_question_never_counts() {
        for (answer, since) in [(None, 100), (Some(50), 100), (Some(100), 101), (Some(900), 901)] {
            let mut confirmation = Confirmation { question: None, answer: answer.map(at) };
            assert_eq!(ask(&mut confirmation, "sync", 100), at(since));
            assert_eq!(ask(&mut confirmation, "sync", 2000), at(since), "the question stands");
            assert!(!confirmation.covers("sync"));
            assert!(confirmation.message().unwrap().ends_with(&at(since).to_string()));

            confirmation.answer = Some(at(since));
            assert!(confirmation.covers("sync") && !confirmation.covers("deletion"));
            assert_eq!(confirmation.message(), None);
        }
    }

    #[test]
    fn a_late_answer_to_one_question_does_not_cover_the_next() {
        let mut confirmation = Confirmation::default();
        let first = ask(&mut confirmation, "sync", 100);
        ask(&mut confirmation, "deletion", 100);
        confirmation.answer = Some(first);
        assert!(!confirmation.covers("deletion"));
    }

    #[test]
    fn an_answered_question_outlasts_its_objects_and_an_open_one_does_not() {
        for (answer, stays) in [(None, false), (Some(at(100)), true)] {
            let mut confirmation = Confirmation::default();
            ask(&mut confirmation, "deletion", 100);
            confirmation.answer = answer;
            confirmation.ask("deletion", &[], 0, at(101));
            assert_eq!(confirmation.question.is_some(), stays);
        }
    }
}
