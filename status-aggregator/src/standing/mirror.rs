//! The standing of a mirror, from what its agent reports of the original.

use towline_schema::{meta::ObjectKey, mirror::Report, pull::wire::feedback};

use super::{
    Evidence, Stage, Standing,
    judge::{heed_silence, take_report, undelivered},
};

/// `seen` has no work, and its target is the place of the `original`.
pub(crate) fn judge_mirror(seen: Evidence<'_>, original: ObjectKey) -> Standing {
    let report = Report::on(seen.application);
    let details = report.details();
    let mut standing = Standing {
        work: String::new(),
        stage: Stage::NotCompared,
        problems: details.problems.clone(),
        since: report.since(),
        resources: details.resources.clone(),
        mirror_of: Some(original),
        ..undelivered(seen)
    };
    if report.value(feedback::SYNC).or_else(|| report.value(feedback::HEALTH)).is_none() {
        standing.reason = Some("Nothing on the cluster has synced it yet.".into());
    } else if report.is_outdated() {
        standing.reason = Some("The cluster's status is still about an older spec.".into());
    } else {
        (standing.stage, standing.reason) = (Stage::Reported, details.diagnosis.clone());
        take_report(&mut standing, details, |name| report.value(name), false);
    }
    heed_silence(&mut standing, seen);
    standing
}
