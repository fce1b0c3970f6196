//! A token bucket for requests.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A limit on requests, as client-go's QPS and burst.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateLimit {
    interval: Duration,
    burst: u32,
}

impl RateLimit {
    /// `per_second` requests on average and `burst` at once. A rate of 0 or less means no limit.
    pub fn new(per_second: f64, burst: u32) -> Option<Self> {
        let interval = Duration::try_from_secs_f64(per_second.recip()).ok()?;
        Some(Self { interval: interval.min(Duration::from_hours(1)), burst: burst.max(1) })
    }
}

/// Holds callers to a [`RateLimit`].
pub struct Throttle {
    limit: RateLimit,
    /// When the bucket will be full again.
    full_at: Mutex<Instant>,
}

impl Throttle {
    /// It starts with a whole burst to give.
    pub fn new(limit: RateLimit) -> Self {
        Self { limit, full_at: Mutex::new(Instant::now()) }
    }

    /// Takes a token if there is one.
    pub fn try_admit(&self) -> bool {
        let (RateLimit { interval, burst }, now) = (self.limit, Instant::now());
        let mut full_at = self.full_at.lock();
        let later = (*full_at).max(now) + interval;
        let is_admitted = later - now <= interval.saturating_mul(burst);
        if is_admitted {
            *full_at = later;
        }
        is_admitted
    }

    /// Takes a token, waiting in turn if there is none.
    pub(super) async fn admit(&self) {
        let RateLimit { interval, burst } = self.limit;
        let now = Instant::now();
        let wait = {
            let mut full_at = self.full_at.lock();
            *full_at = (*full_at).max(now) + interval;
            (*full_at - now).saturating_sub(interval.saturating_mul(burst))
        };
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_at_once_and_the_rest_at_the_rate() {
        let throttle = Throttle::new(RateLimit::new(10.0, 3).unwrap());
        let start = Instant::now();
        let mut admitted = Vec::new();
        for _ in 0..5 {
            throttle.admit().await;
            admitted.push(start.elapsed().as_millis());
        }
        assert_eq!(admitted, [0, 0, 0, 100, 200]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_takes_no_token() {
        let throttle = Throttle::new(RateLimit::new(10.0, 2).unwrap());
        assert_eq!([(); 4].map(|()| throttle.try_admit()), [true, true, false, false]);
        tokio::time::advance(Duration::from_millis(100)).await;
        assert_eq!([(); 2].map(|()| throttle.try_admit()), [true, false]);
    }

    #[test]
    fn a_rate_that_is_not_positive_is_no_limit() {
        for rate in [0.0, -1.0, f64::NAN] {
            assert_eq!(RateLimit::new(rate, 10), None, "{rate}");
        }
    }
}
