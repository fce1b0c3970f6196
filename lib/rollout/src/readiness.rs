//! When each member has been Ready, as far as this leader has seen.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::{Member, Order};

/// What a leader remembers of a set's members between passes. All times are on the set's clock.
#[derive(Debug, Default)]
pub struct Readiness {
    /// When this leader first looked at the set.
    since: Option<Timestamp>,
    /// By name. `None` until a pass has given orders.
    seen: Option<HashMap<String, Seen>>,
}

#[derive(Debug)]
struct Seen {
    change: u64,
    /// It is [`Timestamp::MAX`] while the member is Ready, which it stays until a pass sees
    /// otherwise, however much later that is.
    last: Timestamp,
    since: Option<Timestamp>,
}

impl Readiness {
    /// Fills in what only this leader knows. A new one asks `was_ready` what the last one wrote.
    pub fn recall(
        &mut self,
        members: &mut [Member],
        now: Timestamp,
        was_ready: impl Fn(&str) -> bool,
    ) {
        let since = *self.since.get_or_insert(now);
        for member in members {
            let change = member.mark.as_ref().map(|mark| mark.change);
            let seen = self.seen.as_ref().and_then(|seen| seen.get(&member.name));
            let seen = seen.filter(|seen| Some(seen.change) == change);
            member.ready_at = match &self.seen {
                Some(_) => seen.map(|seen| seen.last.min(now)),
                None => was_ready(&member.name).then_some(now),
            };
            member.ready_since = seen.and_then(|seen| seen.since).unwrap_or(now);
            member.known_since = since;
        }
    }

    /// Notes who is Ready, by the orders that were planned for these members.
    pub fn note(&mut self, members: &[Member], orders: &[Order]) {
        let entry = |(member, order): (&Member, &Order)| {
            let seen = Seen {
                change: member.mark.as_ref()?.change,
                last: if order.is_ready { Timestamp::MAX } else { member.ready_at? },
                since: order.is_ready.then_some(member.ready_since),
            };
            Some((member.name.clone(), seen))
        };
        self.seen = Some(members.iter().zip(orders).filter_map(entry).collect());
    }
}
