//! Metrics of the fleet's status. None is labelled with a name, so their number is fixed.

use std::sync::LazyLock;

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use towline_runtime::metrics::register;
use towline_schema::cluster::ManagedCluster;

use crate::{Board, Verdict};

type Gauges = Family<[(&'static str, &'static str); 1], Gauge>;

pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    applications: register("applications", "Applications, by verdict", Gauges::default()),
    clusters: register("clusters", "Clusters, by what their heartbeats say", Gauges::default()),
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
    pub(crate) history_failing: Gauge,
    pub(crate) history_gaps: Counter,
}

/// Keeps the counts of Applications and clusters current.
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

    board.subscribe(move |old, new| {
        old.map(|standing| of_verdict(standing.verdict()).dec());
        new.map(|standing| of_verdict(standing.verdict()).inc());
    });
    board.sources().clusters.subscribe(move |old, new| {
        old.map(|standing| in_state(state_of(standing)).dec());
        new.map(|standing| in_state(state_of(standing)).inc());
    });
}

fn state_of(cluster: &ManagedCluster) -> &'static str {
    match cluster.availability() {
        Some(verdict) if verdict.status == "True" => "available",
        Some(_) => "silent",
        None => "unheard",
    }
}
