//! One look at what `towline wait` waits for.

use serde::Serialize;
use towline_schema::{
    meta::Meta,
    pull,
    rollout::{Change, Mark, Phase, Record},
};
use towline_status_aggregator::{Row, Verdict};

use super::revision::{Wanted, origins};
use crate::commands::{
    rollout::Summary,
    survey::{Survey, why_unselected},
};

const NAMED_STRAGGLERS: usize = 5;

#[derive(Serialize)]
pub(super) struct Progress {
    pub(super) ready: bool,
    pub(super) applications: usize,
    pub(super) stragglers: Vec<Row>,
    /// Why the wait cannot succeed, whatever the stragglers do.
    pub(super) obstacle: Option<String>,
    /// Whether that will not pass, so that the wait has been given up.
    pub(super) failed: bool,
    /// The rollout of the set, or of the Application's set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) rollout: Option<Summary>,
}

impl Progress {
    pub(super) fn of(survey: &Survey, wanted: Option<&Wanted>) -> Self {
        let rollout = survey.rollouts().pop();
        let is_of_set = |rollout: &&Summary| survey.is_subject(&rollout.name);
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
            // An Application that was skipped may not exist yet.
            !rollout.settled().is_some_and(|it| has_passed(it) && it.skipped.count == 0)
        });
        let obstacle = obstacle(survey, applications, rollout.as_ref());
        let ready = stragglers.is_empty() && obstacle.is_none() && !awaits_steps;

        let failed_rollout = rollout.as_ref().filter(|rollout| match wanted {
            Some(wanted) => rollout.settled().is_some_and(|record| has_failed_in(record, wanted)),
            None => is_of_set(rollout) && rollout.has_failed(),
        });
        let failure = (wanted.and_then(|wanted| nowhere(survey, wanted)))
            .or_else(|| failed_rollout.filter(|_| !ready).map(Summary::in_full));
        let (failed, obstacle) = (failure.is_some(), failure.or(obstacle));
        Self { ready: ready && !failed, applications, stragglers, obstacle, failed, rollout }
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
        let is_staged =
            members.iter().any(|it| !survey.is_subject(it.name()) && Mark::of(&**it).is_some());
        let error = survey.sets_failure().filter(|_| is_staged)?;
        Some(format!("its rollout cannot be seen: {error}."))
    };
    let ungenerated = || survey.ungenerated().pop().map(|set| format!("{}.", set.reason));
    // A set may hold Applications that are delivered some other way, beside ours.
    let unselected = || {
        let mut meant = members.iter().filter(|app| applications == 0 || pull::is_labelled(app));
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
            && (wanted.is_in(revisions) || wanted.is_foreign_to(&origins(&application))))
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

/// A rollback to a change that has the commit too does not take it away.
fn has_failed_in(record: &Record, wanted: &Wanted) -> bool {
    let current = &record.current;
    let stays =
        current.phase.is_backward() && current.unrecovered.is_empty() && is_good(record, wanted);
    current.phase.has_failed() && brings(&current.change, wanted) && !stays
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
            let wanted = Wanted::new("aaaaaaa".into(), false);
            let failed = has_failed_in(&serde_json::from_value(record.clone()).unwrap(), &wanted);
            assert_eq!(failed, expected, "{record}");
        }
    }
}
