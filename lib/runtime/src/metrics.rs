//! The process's Prometheus metrics. Every name gets the prefix `towline_`.

use std::{sync::LazyLock, time::Duration};

use http::{Method, StatusCode};
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

static REGISTRY: LazyLock<Mutex<Registry>> =
    LazyLock::new(|| Mutex::new(Registry::with_prefix("towline")));

/// Adds a metric to `/metrics` and returns it. Call this once per name, as from a `LazyLock`.
/// A counter's name gains `_total`, and `help` a full stop.
pub fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().register(name, help, metric.clone());
    metric
}

pub(crate) fn render() -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &REGISTRY.lock())?;
    Ok(text)
}

type Labels<const N: usize> = [(&'static str, &'static str); N];

fn durations<L: Clone + Eq + std::hash::Hash>() -> Family<L, Histogram> {
    Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 3.0, 10)))
}

pub(crate) fn observe_request(
    server: &str,
    method: &Method,
    status: Option<StatusCode>,
    took: Duration,
) {
    static COUNT: LazyLock<Family<[(&str, String); 3], Counter>> = LazyLock::new(|| {
        register("api_requests", "Requests sent to API servers", Family::default())
    });
    static DURATION: LazyLock<Family<[(&str, String); 1], Histogram>> = LazyLock::new(|| {
        register(
            "api_request_duration_seconds",
            "Time until an API server began to answer",
            durations(),
        )
    });
    let code = status.map_or_else(|| "none".to_owned(), |status| status.as_str().to_owned());
    COUNT
        .get_or_create(&[
            ("server", server.to_owned()),
            ("method", method.to_string()),
            ("code", code),
        ])
        .inc();
    DURATION.get_or_create(&[("server", server.to_owned())]).observe(took.as_secs_f64());
}

pub(crate) struct QueueMetrics {
    depth: Gauge,
    running: Gauge,
    succeeded: Counter,
    failed: Counter,
    duration: Histogram,
}

impl QueueMetrics {
    pub(crate) fn new(queue: &'static str) -> Self {
        static DEPTH: LazyLock<Family<Labels<1>, Gauge>> = LazyLock::new(|| {
            register("queue_depth", "Keys waiting for a worker", Family::default())
        });
        static RUNNING: LazyLock<Family<Labels<1>, Gauge>> = LazyLock::new(|| {
            register(
                "queue_running",
                "Reconcile passes under way, stuck ones too",
                Family::default(),
            )
        });
        static PASSES: LazyLock<Family<Labels<2>, Counter>> = LazyLock::new(|| {
            register("queue_passes", "Reconcile passes, by result", Family::default())
        });
        static DURATION: LazyLock<Family<Labels<1>, Histogram>> = LazyLock::new(|| {
            register("queue_pass_duration_seconds", "Time that a reconcile pass took", durations())
        });
        let queue = ("queue", queue);
        Self {
            depth: DEPTH.get_or_create_owned(&[queue]),
            running: RUNNING.get_or_create_owned(&[queue]),
            succeeded: PASSES.get_or_create_owned(&[queue, ("result", "ok")]),
            failed: PASSES.get_or_create_owned(&[queue, ("result", "error")]),
            duration: DURATION.get_or_create_owned(&[queue]),
        }
    }

    pub(crate) fn set_depth(&self, depth: usize) {
        self.depth.set(depth.try_into().unwrap_or(i64::MAX));
    }

    pub(crate) fn set_running(&self, passes: usize) {
        self.running.set(passes.try_into().unwrap_or(i64::MAX));
    }

    pub(crate) fn observe_pass(&self, succeeded: bool, took: Duration) {
        if succeeded { &self.succeeded } else { &self.failed }.inc();
        self.duration.observe(took.as_secs_f64());
    }
}
