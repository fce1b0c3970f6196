//! One look at what `towline wait` waits for.

use serde::Serialize;
use towline_schema::{
    meta::{Meta, ObjectKey},
    pull,
    rollout::{Change, Mark, Names, Phase, Record, Rollout},
    subject::Kind,
};
use towline_status_aggregator::{Row, Standing, Verdict};

use super::{
    generation::awaits_refresh,
    revision::{Wanted, origins},
};
use crate::commands::{
    rollout::Summary,
    survey::{Survey, refusal, why_unselected},
};

const NAMED_STRAGGLERS: usize = 5;

#[derive(Serialize)]
pub(super) struct Progress {
    pub(super) ready: bool,
    pub(super) applications: usize,
    pub(super) stragglers: Vec<Row>,
    /// The Applications that need only be Ready, as none of their repositories has the commit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    exempt: Vec<String>,
    /// Why the wait cannot succeed, whatever the stragglers do.
    pub(super) obstacle: Option<String>,
    /// Whether that will not pass, so that the wait has been given up.
    pub(super) failed: bool,
    /// The rollout of the set, or of the Application's set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) rollout: Option<Summary>,
}

impl Progress {
    /// `since` is the first change that had not failed when the wait began.
    pub(super) fn of(survey: &Survey, wanted: Option<&Wanted>, since: u64) -> Self {
        let rollout = survey.rollouts().pop();
        let is_of_set = |rollout: &&Summary| survey.names(Kind::ApplicationSet, &rollout.name);
        let mut stragglers = survey.overview().applications;
        let applications = stragglers.len();
        stragglers.retain(|row| match wanted {
            Some(wanted) => !has_arrived(survey, row, wanted, rollout.as_ref()),
            None => !row.standing.is_ready(),
        });

        let awaits_steps = rollout.as_ref().filter(is_of_set).is_some_and(|rollout| {
            let has_passed = |record: &Record| match wanted {
                Some(wanted) => record.current.phase == Phase::Completed || is_good(record, wanted),
                None => rollout.is_complete(),
            };
            // An Application that was skipped, or that no step selects, may not exist yet.
            let is_whole = |record: &Record| record.skipped.count + record.unselected.count == 0;
            !rollout.settled().is_some_and(|record| has_passed(record) && is_whole(record))
        });
        let obstacle = obstacle(survey, applications, rollout.as_ref())
            .or_else(|| {
                wanted.and_then(|_| unrefreshed(survey).or_else(|| failed_sync(&stragglers)))
            })
            .or_else(|| {
                let passed = rollout.as_ref().filter(|it| is_of_set(it) && it.is_complete())?;
                let mark = |name: &str| {
                    let key = ObjectKey::new(&passed.namespace, name);
                    Mark::of(&*survey.board.sources().applications.get(&key)?)
                };
                left_behind(passed, mark).filter(|_| !awaits_steps)
            });
        let ready = stragglers.is_empty() && obstacle.is_none() && !awaits_steps;

        let failed_rollout = rollout.as_ref().filter(|_| !ready).and_then(|rollout| match wanted {
            Some(wanted) => failure_of(rollout, wanted, since),
            None => (is_of_set(&rollout) && rollout.has_failed()).then(|| rollout.in_full()),
        });
        let failure = wanted.and_then(|wanted| nowhere(survey, wanted)).or(failed_rollout);
        let (failed, obstacle) = (failure.is_some(), failure.or(obstacle));
        let exempt = wanted.map(|wanted| exempt(survey, wanted)).unwrap_or_default();
        let ready = ready && !failed;
        Self { ready, applications, stragglers, exempt, obstacle, failed, rollout }
    }

    /// A line that names the exempt Applications, if there are any.
    pub(super) fn exemption(&self) -> Option<String> {
        let names: Names = self.exempt.iter().map(String::as_str).collect();
        (names.count > 0)
            .then(|| format!("\nReady without the commit, which their sources lack: {names}."))
    }

    pub(super) fn why_not(&self) -> String {
        let named = self.stragglers.iter().take(NAMED_STRAGGLERS).map(|row| &row.standing);
        let named: Vec<_> =
            named.map(|standing| format!("{} on {}", standing.name, standing.cluster)).collect();
        let more = self.stragglers.len() - named.len();
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        let stragglers =
            (!named.is_empty()).then(|| format!("still waiting for {}{more}.", named.join(", ")));
        let rollout = self.rollout.as_ref().map(|rollout| rollout.account().replace('\n', " "));
        let reasons = self.obstacle.clone().or(stragglers).into_iter().chain(rollout);
        reasons.collect::<Vec<_>>().join(" ")
    }
}

fn obstacle(survey: &Survey, applications: usize, rollout: Option<&Summary>) -> Option<String> {
    let sources = survey.board.sources();
    let failures =
        [sources.applications.failure(), sources.works.failure(), sources.clusters.failure()];
    let unreadable = failures.into_iter().flatten().next().map(|error| format!("{error}."));
    let members = survey.applications();
    let blind = || {
        let is_staged = members
            .iter()
            .any(|it| !survey.names(Kind::Application, it.name()) && Mark::of(&**it).is_some());
        let error = survey.sets_failure().filter(|_| is_staged)?;
        Some(format!("its rollout cannot be seen: {error}."))
    };
    let ungenerated = || survey.ungenerated().pop().map(|set| format!("{}.", set.reason));
    // A set may hold Applications that are delivered some other way, beside ours.
    let unselected = || {
        let mut meant = members
            .iter()
            .filter(|app| applications == 0 || pull::is_labelled(app) || refusal(app).is_some());
        meant.find_map(|app| {
            Some(format!("{} is not delivered. {}", app.name(), why_unselected(app)?))
        })
    };
    let empty = || {
        let turn = rollout.zip(survey.subject.as_ref()).and_then(|(it, key)| it.turn_of(&key.name));
        (applications == 0).then(|| turn.unwrap_or_else(|| "it has no Applications.".to_owned()))
    };
    unreadable.or_else(blind).or_else(ungenerated).or_else(unselected).or_else(empty)
}

fn unrefreshed(survey: &Survey) -> Option<String> {
    let why = "its Git generators have not been read again; check that its controller is running.";
    survey.set().filter(|set| awaits_refresh(set)).map(|_| why.into())
}

/// Names an Application that would otherwise seem to be waited for without cause.
fn failed_sync(stragglers: &[Row]) -> Option<String> {
    let mut standings = stragglers.iter().map(|row| &row.standing);
    let it = standings.find(|it| it.is_ready() && has_failed_sync(it))?;
    Some(format!(
        "the last sync of {} on {} failed, though it is Synced and Healthy; \
         `towline sync {}` tries again.",
        it.name,
        it.cluster,
        it.key()
    ))
}

/// As after a hook that failed. The phase `Error` is for a sync that could not even begin.
fn has_failed_sync(standing: &Standing) -> bool {
    standing.operation.as_ref().is_some_and(|sync| sync.phase == "Failed")
}

/// Names an Application that lacks the completed change, as one does that catches up after a skip.
fn left_behind(rollout: &Summary, mark: impl Fn(&str) -> Option<Mark>) -> Option<String> {
    let number = rollout.record.as_ref()?.current.change.number;
    let mut names = rollout.applications.iter().map(|progress| &progress.application);
    let name = names.find(|name| mark(name).is_none_or(|mark| mark.change != number))?;
    Some(format!("{name} has yet to be handed change {number}."))
}

fn exempt(survey: &Survey, wanted: &Wanted) -> Vec<String> {
    let mut members = survey.applications();
    members.retain(|it| pull::target(it).is_some() && wanted.is_foreign_to(&origins(it)));
    members.iter().map(|application| application.name().to_owned()).collect()
}

/// Whether an Application is Ready with the commit, or is Ready and has no source that could have it.
fn has_arrived(survey: &Survey, row: &Row, wanted: &Wanted, rollout: Option<&Summary>) -> bool {
    let standing = &row.standing;
    let Some(application) = survey.board.sources().applications.get(&standing.key()) else {
        return false;
    };
    // A queued change begins in the moment that ours completes, and a busy repository always has one.
    let has_moved_on = rollout.and_then(Summary::settled).is_some_and(|record| {
        let Record { current, .. } = record;
        (current.phase, row.verdict) == (Phase::Progressing, Verdict::Pending)
            && Mark::of(&*application).is_some_and(|mark| mark.change == current.change.number)
            && is_good(record, wanted)
            && brings(&current.change, wanted)
    });
    let revisions = standing.revision.iter().flat_map(|joined| joined.split(','));
    has_moved_on
        || (standing.report().is_ready()
            && ((wanted.is_in(revisions) && !has_failed_sync(standing))
                || wanted.is_foreign_to(&origins(&application))))
}

/// Says so, if no Application can ever have the commit.
fn nowhere(survey: &Survey, wanted: &Wanted) -> Option<String> {
    let members = survey.applications();
    let origins: Vec<_> = members.iter().flat_map(|application| origins(application)).collect();
    (!members.is_empty() && wanted.is_foreign_to(&origins)).then(|| match origins[..] {
        [] => "It has no Git source; to wait for a chart, leave --revision out.".to_owned(),
        _ => format!(
            "No Git repository among its sources has the commit {}; push it, or check the hash.",
            wanted.hash
        ),
    })
}

fn brings(change: &Change, wanted: &Wanted) -> bool {
    wanted.is_in(change.revisions.iter().map(String::as_str))
}

/// Whether the commit has completed in an earlier change.
fn is_good(record: &Record, wanted: &Wanted) -> bool {
    record.good.as_ref().is_some_and(|good| brings(good, wanted))
}

/// The number of the first change that has not failed yet, which may be still to come.
pub(super) fn first_unfailed(Record { current, .. }: &Record) -> u64 {
    current.change.number.saturating_add(current.phase.has_failed().into())
}

/// A queued change begins in the very write that records a failure, so that only the history has it.
pub(super) fn failures_since(record: &Record, since: u64) -> impl Iterator<Item = &Rollout> {
    record.history.iter().filter(move |it| it.change.number >= since && it.phase.has_failed())
}

/// Tells of a rollout that brought the commit, and has failed.
fn failure_of(summary: &Summary, wanted: &Wanted, since: u64) -> Option<String> {
    if summary.settled().is_some_and(|record| has_failed_in(record, &record.current, wanted)) {
        return Some(summary.in_full());
    }
    let record = summary.record.as_ref()?;
    let failed = failures_since(record, since).find(|it| has_failed_in(record, it, wanted))?;
    Some(format!("{}\n{}", record.outcome_of(failed), record.headline()))
}

/// A rollback to a change that has the commit too does not take it away.
fn has_failed_in(record: &Record, rollout: &Rollout, wanted: &Wanted) -> bool {
    let stays =
        rollout.phase.is_backward() && rollout.unrecovered.is_empty() && is_good(record, wanted);
    rollout.phase.has_failed() && brings(&rollout.change, wanted) && !stays
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::commands::rollout::summary::tests::summary;

    fn wanted() -> Wanted {
        Wanted::new("aaaaaaa".into(), false, false)
    }

    #[test]
    fn only_the_failure_of_a_change_that_brings_the_commit_counts() {
        let (ours, other) = ("a".repeat(40), "b".repeat(40));
        let cases = [
            ("Halted", &ours, &other, true),
            ("RollingBack", &ours, &other, true),
            ("RolledBack", &ours, &other, true),
            ("Progressing", &ours, &other, false),
            ("Halted", &other, &other, false),
            ("Halted", &ours, &ours, true),
            ("RollingBack", &ours, &ours, false),
        ];
        for (phase, current, good, expected) in cases {
            let current = json!({"phase": phase, "change": {"revisions": ["1.2.3", current]}});
            let record = json!({"current": current, "good": {"revisions": [good]}});
            let failure = failure_of(&summary(&record, json!({})), &wanted(), 0);
            assert_eq!(failure.is_some(), expected, "{record}");
        }
    }

    #[test]
    fn a_failure_that_a_queued_change_has_replaced_counts_unless_it_is_older_than_the_wait() {
        let change = json!({"number": 7, "revisions": ["a".repeat(40)]});
        let in_phase = |phase: &str| json!({"change": change, "phase": phase});
        for (at_first, then, expected) in [
            ("Progressing", "Halted", true),
            ("Progressing", "RolledBack", true),
            ("Progressing", "Replaced", false),
            ("Halted", "Halted", false),
        ] {
            let before = summary(&json!({"current": in_phase(at_first)}), json!({}));
            let next = json!({"change": {"number": 8}, "phase": "Progressing"});
            let after = summary(&json!({"current": next, "history": [in_phase(then)]}), json!({}));
            let failure = failure_of(&after, &wanted(), first_unfailed(&before.record.unwrap()));
            assert_eq!(failure.is_some(), expected, "{at_first} {then}");
        }
    }

    #[test]
    fn a_completed_change_must_have_been_handed_to_every_application() {
        let mut rollout = summary(&json!({}), json!({}));
        rollout.applications = serde_json::from_value(json!([{"application": "far"}])).unwrap();
        for (change, expected) in [(None, true), (Some(6), true), (Some(7), false)] {
            let mark = |_: &str| serde_json::from_value(json!({"change": change?})).ok();
            assert_eq!(left_behind(&rollout, mark).is_some(), expected, "{change:?}");
        }
    }
}
