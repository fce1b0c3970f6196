//! How a cluster is doing on its work, in the terms of a rollout.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use towline_schema::{
    details::clip,
    meta::{Meta, ObjectKey},
    replica_set::{Replica, wire::annotation::PRUNING},
    rollout::{Mark, Reach, Report, SyncPhase, Wellbeing},
    work::{
        ManifestStatus,
        wire::{
            condition::{APPLIED, AVAILABLE, DEGRADED, PAUSED, PROGRESSING},
            reason::RULE_EXPRESSION_ERROR,
        },
    },
};

const TRUE: &str = "True";
const IS_COMPLETE: &str = "its work is Complete, so its agent applies no later change; delete the \
                           work to have it made and run again";

pub(crate) fn report(work: Replica<'_>) -> Report {
    let mut report = Report::default();
    let Some(applied) = work.answer() else {
        report.error = work.is_complete().then(|| IS_COMPLETE.into());
        return report;
    };
    // To apply a generation is all that a work has of a sync.
    (report.reach, report.sync) = (Reach::Reported, Some(SyncPhase::Succeeded));
    report.sync_started = Mark::of(work.work()).map(|mark| mark.at);
    if let Some(paused) = work.condition(PAUSED) {
        report.hold = Some(clip(&paused.message));
    } else if applied.status != TRUE {
        report.error = complaint(work, APPLIED, |it| it.status != TRUE);
    } else {
        report.is_synced = Some(true);
        (report.health, report.reason) = health(work);
    }
    report
}

/// Whether a work's condition is True, and is not about an earlier generation.
pub(crate) fn holds(work: Replica<'_>, type_: &str) -> bool {
    current(work, type_).is_some_and(|condition| condition.status == TRUE)
}

fn current<'a>(work: Replica<'a>, type_: &str) -> Option<&'a Condition> {
    let generation = work.work().generation();
    work.condition(type_).filter(|it| it.observed_generation.is_none_or(|seen| seen == generation))
}

fn health(work: Replica<'_>) -> (Wellbeing, Option<String>) {
    // OCM's agent evaluates rules some time after it has applied the manifests.
    let is_awaited = |type_: &&str| {
        let is_due =
            *type_ == AVAILABLE || work.condition(type_).is_some() || is_ruled(work, type_);
        is_due && current(work, type_).is_none()
    };
    if let Some(type_) = [AVAILABLE, PROGRESSING, DEGRADED].into_iter().find(is_awaited) {
        return (Wellbeing::Undecided, Some(format!("its agent has not reported {type_} yet")));
    }
    // A work is itself Degraded only once all of its objects are.
    if let Some(why) = complaint(work, DEGRADED, |it| it.status == TRUE) {
        return (Wellbeing::Degraded, Some(why));
    }
    // A rule that fails counts as False, as one that reads a count which is still absent does.
    let is_unsettled = |it: &Condition| it.status != "False" || it.reason == RULE_EXPRESSION_ERROR;
    let why = complaint(work, AVAILABLE, |it| it.status != TRUE)
        .or_else(|| complaint(work, PROGRESSING, is_unsettled))
        .or_else(|| {
            work.work().annotation(PRUNING).map(|_| "it is deleting dropped objects".into())
        });
    (if why.is_some() { Wellbeing::Undecided } else { Wellbeing::Healthy }, why)
}

/// Whether a rule gives any of its objects this condition.
fn is_ruled(work: Replica<'_>, type_: &str) -> bool {
    let rules = work.objects().iter().map(|it| work.work().spec.rules_for(&it.resource_meta.id()));
    rules.flatten().any(|rule| rule.condition == type_)
}

/// What the first object says whose condition `is_bad`, or else what the work's own does.
fn complaint(
    work: Replica<'_>,
    type_: &str,
    is_bad: impl Fn(&Condition) -> bool,
) -> Option<String> {
    let told = |it: &Condition| match it.message.as_str() {
        "" => format!("{type_} is {}", it.status),
        message => clip(message),
    };
    let of_object = |object: &ManifestStatus| {
        let (bad, meta) = (object.condition(type_).filter(|it| is_bad(it))?, &object.resource_meta);
        Some(format!(
            "{} {}: {}",
            meta.kind,
            ObjectKey::new(&meta.namespace, &meta.name),
            told(bad)
        ))
    };
    let of_work = || work.condition(type_).filter(|it| is_bad(it)).map(told);
    work.objects().iter().find_map(of_object).or_else(of_work)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{answer, conditions, delivered};

    #[test]
    fn a_cluster_is_ready_only_on_word_about_this_generation() {
        let fine = "Applied=True Available=True";
        let cases = [
            ("ConfigMap/a", fine, "", "Ready"),
            ("ConfigMap/a", "Applied=True@0 Available=True", "", "Unreported"),
            ("ConfigMap/a", fine, "Applied=Unknown", "Unreported"),
            ("ConfigMap/a", "Applied=True@0 Complete=True", "", "error: its work is Complete"),
            (
                "ConfigMap/a",
                "Applied=False",
                "Applied=False",
                "error: ConfigMap shop/a: Applied is",
            ),
            ("ConfigMap/a", "Applied=False Paused=True", "", "held"),
            ("ConfigMap/a", "Applied=True Available=True@0", "", "Undecided: its agent has not"),
            ("ConfigMap/a", "Applied=True Available=False", "", "Undecided: Available is False"),
            ("ConfigMap/a", &format!("{fine} Progressing=False"), "", "Ready"),
            ("ConfigMap/a", &format!("{fine} Progressing=False@0"), "", "Undecided"),
            ("ConfigMap/a", &format!("{fine} Progressing=Unknown"), "", "Undecided"),
            ("ConfigMap/a", &format!("{fine} Progressing=False Degraded=True"), "", "Degraded"),
            (
                "ConfigMap/a",
                &format!("{fine} Degraded=False"),
                "Degraded=True",
                "Degraded: ConfigMap",
            ),
            ("ConfigMap/a", fine, "Progressing=False/ConditionRuleExpressionError", "Undecided"),
            ("Deployment/a", fine, "", "Undecided: its agent has not reported Progressing"),
            ("Deployment/a", &format!("{fine} Progressing=False Degraded=False"), "", "Ready"),
        ];
        for (object, of_work, of_object, expected) in cases {
            let mut work = delivered(&[object], "{}");
            answer(&mut work);
            let status = work.status.as_mut().unwrap();
            status.conditions = conditions(of_work, 1);
            status.resource_status.manifests[0].conditions = conditions(of_object, 1);
            let told = match report(Replica::new(&work).unwrap()) {
                it if it.is_ready() => "Ready".into(),
                Report { error: Some(error), .. } => format!("error: {error}"),
                Report { hold: Some(_), .. } => "held".into(),
                Report { reach: Reach::Unreported, .. } => "Unreported".into(),
                it => format!("{:?}: {}", it.health, it.reason.unwrap()),
            };
            assert!(told.starts_with(expected), "{of_work}; {of_object}: {told}");
        }
    }
}
