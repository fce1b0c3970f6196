//! Gathering what is known of each Application of a set's current and last good change.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use towline_rollout::{Member, Which};
use towline_schema::{
    argo::{Application, ApplicationSet, is_automated},
    meta::{Meta, ObjectKey},
    pull::{Destination, wire::annotation::CLUSTER},
    rollout::{Mark, Reach, Report, SyncPhase},
};

use super::{
    Fleet, Proposal, Strategy,
    pins::{Outline, Pointer, is_commit},
    snapshot::Snapshot,
};
use crate::{
    body::Body,
    plan::{Live, is_ours},
};

/// The snapshots that a record names. One may have been lost, and a completed rollout needs no other.
#[derive(Clone, Default)]
pub(super) struct Changes {
    pub(super) current: Option<Arc<Snapshot>>,
    pub(super) good: Option<Arc<Snapshot>>,
}

impl Changes {
    pub(super) fn body(&self, which: Which, application: &str) -> Option<&Body> {
        self.snapshot(which)?.get(application)
    }

    fn snapshot(&self, which: Which) -> Option<&Snapshot> {
        match which {
            Which::Current => self.current.as_deref(),
            Which::Good => self.good.as_deref(),
        }
    }

    /// Each Application, as the current change has it if it does.
    pub(super) fn bodies(&self) -> BTreeMap<&String, &Body> {
        let both = [&self.good, &self.current].into_iter().flatten();
        both.flat_map(|snapshot| &snapshot.content.applications).collect()
    }
}

/// The hub's word on the Applications that it delivers, read at the same moment as they are.
#[derive(Default)]
pub(super) struct Heard {
    reports: HashMap<String, Report>,
    silent_clusters: BTreeSet<String>,
}

impl Heard {
    pub(super) fn from(fleet: &Fleet, set: &ObjectKey, changes: &Changes) -> Self {
        let mut heard = Self::default();
        for (name, body) in changes.bodies() {
            let report = fleet.reports.of(&ObjectKey::new(&set.namespace, name));
            heard.reports.extend(report.map(|report| (name.clone(), report)));
            let cluster = cluster_of(body).filter(|cluster| fleet.is_silent(cluster));
            heard.silent_clusters.extend(cluster);
        }
        heard
    }
}

/// The cluster that a body names, by the annotation or else for agent mode.
fn cluster_of(body: &Body) -> Option<String> {
    body.annotations.get(CLUSTER).cloned().or_else(|| Some(Destination::of(&body.spec)?.name))
}

/// By name. What only the controller remembers of them is left blank.
pub(super) fn members(
    set: &ApplicationSet,
    strategy: &Strategy,
    changes: &Changes,
    proposal: Option<&Proposal>,
    live: &Live,
    mut heard: Heard,
) -> Vec<Member> {
    let member = |(name, body): (&String, &Body)| {
        let app = live.get(name);
        let is_in = |which| {
            changes.snapshot(which).is_some_and(|snapshot| {
                snapshot.get(name).is_some()
                    && (app.is_some() || proposal.is_some_and(|it| it.admits(snapshot, name)))
            })
        };
        let mut member = Member {
            name: name.clone(),
            step: strategy.selecting(&body.labels).next(),
            is_in_current: is_in(Which::Current),
            is_in_good: is_in(Which::Good),
            was_left_out: (changes.body(Which::Good, name))
                .is_some_and(|good| strategy.selecting(&good.labels).next().is_none()),
            exists: app.is_some(),
            ..Member::default()
        };
        match app {
            Some(app) if app.is_deleting() => member.obstacle = Some("it is being deleted".into()),
            Some(app) if !is_ours(set, app) => {
                member.obstacle = Some("an Application that is not the set's has its name".into());
            }
            Some(app) => {
                let report = heard.reports.remove(name).unwrap_or_else(|| Report::of(app));
                describe(&mut member, app, report);
            }
            None => {}
        }
        // Without a work, nothing else tells that its cluster is silent.
        if member.mark.is_none()
            && cluster_of(body).is_some_and(|it| heard.silent_clusters.contains(&it))
        {
            member.report.reach = Reach::Silent;
        }
        member
    };
    changes.bodies().into_iter().map(member).collect()
}

fn describe(member: &mut Member, app: &Application, mut report: Report) {
    let outline =
        app.spec.as_ref().and_then(|spec| spec.parse::<Outline>().ok()).unwrap_or_default();
    member.is_automated = is_automated(&outline.sync_policy);
    member.mark = Mark::of(app);
    // OCM's agent does not say which spec its feedback is about, but it does name the commit.
    let mut commits = outline.pointers().iter().map(Pointer::revision).filter(|it| is_commit(it));
    let is_about_another = report
        .revision
        .as_ref()
        .is_some_and(|reported| commits.any(|commit| !reported.contains(&commit.to_lowercase())));
    if report.reach == Reach::Reported && report.error.is_none() && is_about_another {
        report.reach = Reach::Unreported;
    }
    if app.operation.is_some() {
        report.sync = Some(SyncPhase::Running);
    }
    member.report = report;
}
