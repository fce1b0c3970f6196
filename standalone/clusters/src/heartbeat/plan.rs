//! What to do about one cluster's heartbeat.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::Instant;
use towline_schema::{
    cluster::{self, HEARTBEAT_GRACE, HEARTBEAT_LABEL, ManagedCluster},
    meta::Meta,
};

use crate::Judge;

/// A heartbeat, and when this hub saw it. Silence is timed from that, so that a spoke with a
/// wrong clock is neither dead on arrival nor immortal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Pulse {
    sent: Option<Timestamp>,
    pub(super) seen: Instant,
}

#[derive(Clone, Copy)]
pub(super) struct Observed<'a> {
    pub(super) judge: Judge,
    pub(super) cluster: &'a ManagedCluster,
    pub(super) lease: Option<&'a Lease>,
    /// As the last pass left it.
    pub(super) pulse: Option<Pulse>,
    pub(super) now: Instant,
    pub(super) time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Nothing,
    LookAgain(Duration),
    CreateLease,
    /// Marks the Lease for our agent to renew, and tells it how often.
    Claim,
    /// Leaves the Lease to OCM's agent.
    Disclaim,
    MarkAlive,
    /// Once a live read confirms the last heartbeat.
    MarkSilent {
        last_seen: Timestamp,
    },
}

/// The next step, and the pulse to remember once it is done.
pub(super) fn plan(seen: &Observed<'_>) -> (Action, Option<Pulse>) {
    let interval = seen.cluster.heartbeat_interval();
    let is_ours = |lease: &Lease| lease.label(HEARTBEAT_LABEL).is_some();
    let action = match (seen.judge, seen.lease) {
        _ if seen.cluster.is_deleting() => Action::Nothing,
        (Judge::Ocm, Some(lease)) if is_ours(lease) => Action::Disclaim,
        (Judge::Ocm, _) => Action::Nothing,
        (_, None) => Action::CreateLease,
        // Whoever made it also judges it, even if it runs where we cannot see.
        (Judge::Auto, Some(lease)) if !is_ours(lease) => Action::Nothing,
        (_, Some(lease)) if cluster::requested_interval(lease) != Some(interval) => {
            // The agent has kept to the old interval so far, so the count starts over.
            return (Action::Claim, seen.pulse.map(|pulse| Pulse { seen: seen.now, ..pulse }));
        }
        (_, Some(lease)) => {
            return listen(seen, last_seen(seen.cluster, lease), interval * HEARTBEAT_GRACE);
        }
    };
    (action, None)
}

/// The last heartbeat. If its Lease was lost since, the verdict that it led to stands in for it.
pub(super) fn last_seen(cluster: &ManagedCluster, lease: &Lease) -> Option<Timestamp> {
    let alive = || cluster.availability().filter(|verdict| verdict.reason == cluster::ALIVE);
    cluster::last_heartbeat(lease).or_else(|| alive()?.last_transition_time)
}

fn listen(
    seen: &Observed<'_>,
    sent: Option<Timestamp>,
    grace: Duration,
) -> (Action, Option<Pulse>) {
    let known = seen.pulse.filter(|pulse| pulse.sent == sent);
    let pulse = known.unwrap_or(Pulse { sent, seen: seen.now });
    let verdict = seen.cluster.availability();
    let Some(sent) = sent else { return (Action::Nothing, Some(pulse)) };

    // A hub that has just started has only the spoke's clock to tell whether this one is news.
    let is_news = match seen.pulse {
        Some(_) => known.is_none(),
        None => {
            seen.time.duration_since(sent).unsigned_abs() < grace
                && verdict
                    .and_then(|verdict| verdict.last_transition_time)
                    .is_none_or(|judged| judged < sent)
        }
    };
    let left = grace.saturating_sub(seen.now - pulse.seen);
    let action = match verdict.map(|verdict| verdict.status == "True") {
        None | Some(false) if is_news => Action::MarkAlive,
        Some(false) => Action::Nothing,
        _ if left.is_zero() => Action::MarkSilent { last_seen: sent },
        _ => Action::LookAgain(left),
    };
    (action, Some(pulse))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use towline_schema::cluster::AVAILABLE;

    use super::{Action::*, *};

    /// Seconds since the epoch, which is when the cluster was last judged.
    fn time(second: u32) -> Timestamp {
        Timestamp::from_second(second.into()).unwrap()
    }

    fn lease(is_ours: bool, seconds: u32, sent: Option<u32>) -> Lease {
        let labels = if is_ours { json!({HEARTBEAT_LABEL: "true"}) } else { Value::Null };
        let renewed = sent.map(|sent| format!("{:.6}", time(sent)));
        let spec = json!({"leaseDurationSeconds": seconds, "renewTime": renewed});
        serde_json::from_value(json!({"metadata": {"labels": labels}, "spec": spec})).unwrap()
    }

    /// Plans at second 1,000. A pulse is the second that it says, and that at which it was seen.
    fn action(
        judge: Judge,
        verdict: Option<&str>,
        lease: Option<&Lease>,
        pulse: Option<(u32, u32)>,
    ) -> Action {
        let verdict = verdict.map(
            |status| json!({"type": AVAILABLE, "status": status, "lastTransitionTime": time(0)}),
        );
        let cluster = json!({"status": {"conditions": Vec::from_iter(verdict)}});
        let cluster = &serde_json::from_str(&cluster.to_string()).unwrap();
        let start = Instant::now();
        let at = |second: u32| start + Duration::from_secs(second.into());
        let pulse = pulse.map(|(sent, seen)| Pulse { sent: Some(time(sent)), seen: at(seen) });
        plan(&Observed { judge, cluster, lease, pulse, now: at(1000), time: time(1000) }).0
    }

    #[test]
    fn only_our_own_leases_are_kept_up() {
        let (ours, theirs) = (lease(true, 60, None), lease(false, 60, Some(1)));
        let cases = [
            (Judge::Auto, None, CreateLease),
            (Judge::Auto, Some(&ours), Nothing),
            (Judge::Auto, Some(&lease(true, 10, None)), Claim),
            (Judge::Auto, Some(&theirs), Nothing),
            (Judge::Towline, Some(&theirs), Claim),
            (Judge::Ocm, None, Nothing),
            (Judge::Ocm, Some(&ours), Disclaim),
        ];
        for (judge, lease, expected) in cases {
            assert_eq!(action(judge, None, lease, None), expected, "{judge:?} {lease:?}");
        }
    }

    #[test]
    fn a_shorter_interval_starts_the_count_over() {
        let alive = json!({"status": {"conditions": [{"type": AVAILABLE, "status": "True"}]}});
        let cluster = &serde_json::from_str(&alive.to_string()).unwrap();
        let start = Instant::now();
        let now = start + Duration::from_secs(500);
        let pass = |seconds, pulse| {
            let lease = Some(&lease(true, seconds, Some(500)));
            plan(&Observed { judge: Judge::Auto, cluster, lease, pulse, now, time: time(1000) })
        };
        let (first, pulse) = pass(600, Some(Pulse { sent: Some(time(500)), seen: start }));
        assert_eq!((first, pulse.map(|pulse| pulse.seen)), (Claim, Some(now)));
        assert_eq!(pass(60, pulse).0, LookAgain(Duration::from_mins(5)));
    }

    #[test]
    fn five_missed_heartbeats_are_silence_by_the_hubs_clock() {
        let wait = |seconds| LookAgain(Duration::from_secs(seconds));
        let cases = [
            ("first heartbeat", None, 999, None, MarkAlive),
            ("four missed", Some("True"), 701, Some((701, 701)), wait(1)),
            (
                "five missed",
                Some("True"),
                700,
                Some((700, 700)),
                MarkSilent { last_seen: time(700) },
            ),
            ("a slow clock", Some("True"), 5, Some((5, 990)), wait(290)),
            (
                "a fast clock",
                Some("True"),
                9999,
                Some((9999, 1)),
                MarkSilent { last_seen: time(9999) },
            ),
            ("a new hub gives the whole grace", Some("True"), 1, None, wait(300)),
            ("still silent", Some("Unknown"), 1, Some((1, 1)), Nothing),
            ("still silent for a new hub", Some("Unknown"), 1, None, Nothing),
            ("back", Some("Unknown"), 2, Some((1, 1)), MarkAlive),
            ("back while the hub was down", Some("Unknown"), 990, None, MarkAlive),
        ];
        for (name, verdict, sent, pulse, expected) in cases {
            let lease = lease(true, 60, Some(sent));
            assert_eq!(action(Judge::Auto, verdict, Some(&lease), pulse), expected, "{name}");
        }
    }
}
