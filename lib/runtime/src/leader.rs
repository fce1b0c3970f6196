//! Leader election on a Lease, compatible with client-go's.
//!
//! Expiry is judged by how long a Lease has gone unchanged on this host's own clock, so
//! clocks need not agree between hosts.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};
use towline_schema::meta::ObjectKey;

use crate::{
    Api, Cache, Client, Error, Outage, Scope, all_cores,
    cores::{LONGEST_STALL, stuck},
};

/// How long a lease lasts, and how it is kept.
#[derive(Clone, Copy, Debug)]
pub struct LeaseTiming {
    duration: Duration,
    renew_deadline: Duration,
    retry_period: Duration,
}

/// Timings under which two replicas could both believe that they lead.
#[derive(Debug, thiserror::Error)]
#[error(
    "the leader election's times must rise: 0 < retry period ({:?}) < renew deadline ({:?}) \
     < lease duration ({:?}) <= 24h",
    .0.retry_period, .0.renew_deadline, .0.duration
)]
pub struct TimingError(LeaseTiming);

impl LeaseTiming {
    /// The leader renews every `retry_period` and stops writing `renew_deadline` after its last
    /// renewal. Others take over once the lease has gone unchanged for `duration`.
    pub fn new(
        duration: Duration,
        renew_deadline: Duration,
        retry_period: Duration,
    ) -> Result<Self, TimingError> {
        let timing = Self { duration, renew_deadline, retry_period };
        let rising =
            [Duration::ZERO, retry_period, renew_deadline, duration].is_sorted_by(|a, b| a < b);
        if rising && duration <= Duration::from_hours(24) {
            Ok(timing)
        } else {
            Err(TimingError(timing))
        }
    }
}

/// The time until which this process may write.
#[derive(Clone)]
pub(crate) struct Term(Arc<Mutex<Instant>>);

impl Term {
    fn end(&self) -> Instant {
        *self.0.lock()
    }

    /// A term that is over stays so, as another thread may have given the lease up.
    fn extend_to(&self, later: Instant) {
        let mut end = self.0.lock();
        if Instant::now() < *end {
            *end = later;
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        Instant::now() >= self.end()
    }
}

/// A lease that this process holds. Keep [`Leadership::hold`] running for as long as it leads.
pub struct Leadership {
    candidate: Candidate,
    lease: Lease,
    term: Term,
}

#[derive(Clone)]
struct Candidate {
    api: Api<Lease>,
    key: ObjectKey,
    identity: String,
    timing: LeaseTiming,
}

impl Leadership {
    /// Waits until this process leads. From then on, `client` refuses to write once it does not.
    pub async fn acquire(client: &Client, lease: ObjectKey, timing: LeaseTiming) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "towline".to_owned());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        let candidate =
            Candidate { api: Api::new(&client.unrestrained()), key: lease, identity, timing };
        let (lease, asked) = candidate.campaign().await;
        tracing::info!(lease = %candidate.key, identity = candidate.identity, "became the leader");
        let leadership = Self {
            candidate,
            lease,
            term: Term(Arc::new(Mutex::new(asked + timing.renew_deadline))),
        };
        leadership.restrain(client);
        leadership
    }

    /// Makes another client, too, refuse to write once this process does not lead.
    pub fn restrain(&self, client: &Client) {
        client.write_only_during(self.term.clone());
    }

    /// Renews the lease, and returns only when it is lost. The process should then exit.
    pub async fn hold(&mut self) {
        let LeaseTiming { renew_deadline, retry_period, .. } = self.candidate.timing;
        let mut pause = retry_period;
        loop {
            sleep_until((Instant::now() + pause).min(self.term.end())).await;
            if self.term.is_over() {
                break;
            }
            let asked = Instant::now();
            match timeout_at(self.term.end(), self.renew()).await {
                Ok(Ok(true)) => {
                    self.term.extend_to(asked + renew_deadline);
                    pause = retry_period;
                }
                Ok(Err(error)) => {
                    tracing::warn!("{error}; retrying");
                    pause = retry_period.min(Duration::from_secs(2));
                }
                Ok(Ok(false)) | Err(_) => break,
            }
        }
        *self.term.0.lock() = Instant::now();
    }

    /// The same, but from another thread, and from now on. A new leader's controllers take in all
    /// that the caches hold without a pause, which in a large fleet comes close to the renew
    /// deadline. `client` must be [apart](Client::apart) from theirs.
    pub fn hold_apart(&self, client: &Client) -> impl Future<Output = ()> + use<> {
        let candidate = Candidate { api: Api::new(client), ..self.candidate.clone() };
        let mut twin = Self { candidate, lease: self.lease.clone(), term: self.term.clone() };
        let (controllers, mut holder) = (Handle::current(), JoinSet::new());
        let hold = async move {
            tokio::select! {
                () = twin.hold() => {}
                () = stuck(&controllers) => tracing::error!("the controllers have not run for {LONGEST_STALL:?}; letting the lease expire"),
            }
        };
        holder.spawn_on(hold, all_cores());
        holder.join_all().map(drop)
    }

    /// Whether the lease is still ours.
    async fn renew(&mut self) -> Result<bool, Error> {
        let result = match self.candidate.claim(Some(&self.lease)).await {
            // The answer to an earlier renewal may have been lost.
            Err(error) if error.is_conflict() => {
                match self.candidate.api.get(&self.candidate.key).await? {
                    Some(lease) if holder(&lease) == Some(&self.candidate.identity) => {
                        self.candidate.claim(Some(&lease)).await
                    }
                    _ => return Ok(false),
                }
            }
            result => result,
        };
        self.lease = result?;
        Ok(true)
    }

    /// Gives the lease up, so that another replica need not wait for it to expire.
    pub async fn release(self) {
        *self.term.0.lock() = Instant::now();
        let release = self.candidate.resign();
        if !matches!(timeout(Duration::from_secs(2), release).await, Ok(Ok(()))) {
            tracing::info!(lease = %self.candidate.key, "could not give up the lease; it will expire");
        }
    }
}

impl Candidate {
    /// Returns the lease and when it was asked for.
    async fn campaign(&self) -> (Lease, Instant) {
        // A watch only hastens the takeover. OCM's role for its agent may not allow one.
        let changed = Arc::new(tokio::sync::Notify::new());
        let mut watch = None;
        let mut seen: Option<(Lease, Instant)> = None;
        let mut outage = Outage::default();
        loop {
            let asked = Instant::now();
            match self.try_to_take(&mut seen).await {
                Ok(Ok(lease)) => return (lease, asked),
                Ok(Err(expires)) => {
                    watch.get_or_insert_with(|| self.announce_standby(&changed));
                    tokio::select! {
                        () = sleep_until(expires) => {}
                        () = sleep(self.timing.retry_period) => {}
                        () = changed.notified() => {}
                    }
                }
                Err(error) if error.is_conflict() => {}
                Err(error) => outage.endure(&error).await,
            }
        }
    }

    /// Reads the lease first, since a renewal that shutdown cut short may still have arrived.
    async fn resign(&self) -> Result<(), Error> {
        loop {
            let ours = self
                .api
                .get(&self.key)
                .await?
                .filter(|lease| holder(lease) == Some(&self.identity));
            let Some(mut lease) = ours else { return Ok(()) };
            lease.spec.get_or_insert_default().holder_identity = None;
            match self.api.replace(&self.key, &lease).await {
                Err(error) if error.is_conflict() => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    fn announce_standby(&self, changed: &Arc<tokio::sync::Notify>) -> Cache<Lease> {
        tracing::info!(lease = %self.key, "another replica leads; standing by");
        let (cache, changed) =
            (Cache::start(self.api.clone(), Scope::object(&self.key)), Arc::clone(changed));
        cache.subscribe(move |_, _| changed.notify_one());
        cache
    }

    /// Takes the lease if it is free, and otherwise says when it would expire.
    async fn try_to_take(
        &self,
        seen: &mut Option<(Lease, Instant)>,
    ) -> Result<Result<Lease, Instant>, Error> {
        let live = self.api.get(&self.key).await?;
        if let Some(live) = &live
            && seen.as_ref().is_none_or(|(lease, _)| lease.spec != live.spec)
        {
            *seen = Some((live.clone(), Instant::now()));
        }
        // A deleted lease is waited out too: its holder may not have noticed yet.
        if let Some((lease, since)) = seen
            && holder(lease).is_some_and(|holder| *holder != self.identity)
        {
            let seconds = lease
                .spec
                .as_ref()
                .and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
            let expires = *since + seconds.map_or(self.timing.duration, Duration::from_secs);
            if Instant::now() < expires {
                return Ok(Err(expires));
            }
        }
        self.claim(live.as_ref()).await.map(Ok)
    }

    /// Writes our name on the lease, if it has not changed since `current` was read.
    async fn claim(&self, current: Option<&Lease>) -> Result<Lease, Error> {
        let now = Some(MicroTime(jiff::Timestamp::now()));
        let mut spec = current.and_then(|lease| lease.spec.clone()).unwrap_or_default();
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            let transitions = spec.lease_transitions.map_or(0, |count| count.saturating_add(1));
            spec = LeaseSpec {
                holder_identity: Some(self.identity.clone()),
                lease_duration_seconds: self
                    .timing
                    .duration
                    .as_millis()
                    .div_ceil(1000)
                    .try_into()
                    .ok(),
                acquire_time: now.clone(),
                lease_transitions: Some(transitions),
                ..LeaseSpec::default()
            };
        }
        spec.renew_time = now;
        if let Some(current) = current {
            self.api
                .replace(&self.key, &Lease { metadata: current.metadata.clone(), spec: Some(spec) })
                .await
        } else {
            let metadata =
                ObjectMeta { name: Some(self.key.name.clone()), ..ObjectMeta::default() };
            self.api.create(&self.key, &Lease { metadata, spec: Some(spec) }).await
        }
    }
}

fn holder(lease: &Lease) -> Option<&String> {
    lease.spec.as_ref()?.holder_identity.as_ref().filter(|holder| !holder.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_must_rise() {
        let cases = [
            ((137, 107, 26), true),
            ((10, 10, 2), false),
            ((10, 5, 5), false),
            ((10, 5, 0), false),
        ];
        for ((duration, deadline, period), valid) in cases {
            let [duration, deadline, period] =
                [duration, deadline, period].map(Duration::from_secs);
            assert_eq!(LeaseTiming::new(duration, deadline, period).is_ok(), valid);
        }
    }
}
