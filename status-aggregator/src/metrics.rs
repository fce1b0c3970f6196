//! Metrics of the fleet's status. None is labelled with a name, so their number is fixed.

use std::sync::LazyLock;

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use towline_runtime::metrics::register;
use towline_schema::{cluster::ManagedCluster, rollout::Phase};

use crate::{
    Board, Verdict,
    rollout::{RollingSet, State},
};

type Gauges = Family<[(&'static str, &'static str); 1], Gauge>;
type Counters = Family<[(&'static str, &'static str); 1], Counter>;

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    applications: register("applications", "Applications, by verdict", Gauges::default()),
    clusters: register("clusters", "Clusters, by what their heartbeats say", Gauges::default()),
    rollouts: register(
        "rollouts",
        "Sets, by the state of their current rollout",
        Gauges::default(),
    ),
    rollouts_ended: register("rollouts_ended", "Rollouts that ended, by how", Counters::default()),
    notifications: register("notifications", "Attempts to notify, by result", Counters::default()),
    history_failing: register(
        "history_failing",
        "Whether the history cannot be written",
        Gauge::default(),
    ),
    history_gaps: register("history_gaps", "Times that history was lost", Counter::default()),
});

pub(crate) struct Metrics {
    applications: Gauges,
    clusters: Gauges,
    rollouts: Gauges,
    rollouts_ended: Counters,
    pub(crate) history_failing: Gauge,
    pub(crate) history_gaps: Counter,
    notifications: Counters,
}

impl Metrics {
    pub(crate) fn notifications(&self, result: &'static str) -> Counter {
        self.notifications.get_or_create_owned(&[("result", result)])
    }
}

/// Keeps the counts of Applications, clusters and rollouts current.
pub(crate) fn count(board: &Board) {
    let of_verdict = |verdict: Verdict| {
        METRICS.applications.get_or_create_owned(&[("verdict", verdict.as_str())])
    };
    let in_state = |state| METRICS.clusters.get_or_create_owned(&[("state", state)]);
    // A series that is absent until its first use would be missed by an alert.
    for &verdict in Verdict::ALL {
        of_verdict(verdict);
    }
    drop(["available", "silent", "unheard"].map(in_state));
    drop(["sent", "retried", "dropped"].map(|result| METRICS.notifications(result)));

    board.subscribe(move |old, new| {
        old.map(|standing| of_verdict(standing.verdict()).dec());
        new.map(|standing| of_verdict(standing.verdict()).inc());
    });
    board.sources().clusters.subscribe(move |old, new| {
        old.map(|standing| in_state(state_of(standing)).dec());
        new.map(|standing| in_state(state_of(standing)).inc());
    });
    count_rollouts(board);
}

fn count_rollouts(board: &Board) {
    const ENDS: [Phase; 4] = [Phase::Completed, Phase::Halted, Phase::RolledBack, Phase::Replaced];
    let in_state =
        |state: State| METRICS.rollouts.get_or_create_owned(&[("state", state.as_str())]);
    let ended =
        |phase: Phase| METRICS.rollouts_ended.get_or_create_owned(&[("phase", phase.as_str())]);
    drop((State::ALL.map(in_state), ENDS.map(ended)));
    let ends = |set: &RollingSet| -> Vec<_> {
        let rollouts = set.record.history.iter().chain([&set.record.current]);
        rollouts
            .filter(|it| ENDS.contains(&it.phase))
            .map(|it| (it.change.number, it.phase))
            .collect()
    };
    board.subscribe_to_rollouts(move |old, new| {
        old.as_ref().map(|set| in_state(set.state()).dec());
        new.as_ref().map(|set| in_state(set.state()).inc());
        // What had ended before a set was first seen was an earlier leader's to count.
        if let Some((before, now)) = old.as_ref().map(ends).zip(new.as_ref().map(ends)) {
            for (_, phase) in now.into_iter().filter(|end| !before.contains(end)) {
                ended(phase).inc();
            }
        }
    });
}

pub(crate) fn is_silent(cluster: &ManagedCluster) -> bool {
    state_of(cluster) == "silent"
}

fn state_of(cluster: &ManagedCluster) -> &'static str {
    match cluster.availability() {
        Some(verdict) if verdict.status == "True" => "available",
        Some(_) => "silent",
        None => "unheard",
    }
}
