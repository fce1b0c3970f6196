//! From a plan's orders to the works of the placed clusters.

use std::sync::Arc;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use towline_rollout::{Action, Member, Order, Which};
use towline_runtime::{Error, off_thread};
use towline_schema::{
    meta::Meta,
    replica_set::{ManifestWorkReplicaSet, Replica},
    work::ManifestWork,
};

use super::{Pass, Wake};
use crate::{delivery::Delivery, layout::Layout, members::Works, template::Template};

/// A pass hears no news while it writes. With this few, a failure stops a large step in time.
const MOST_HANDED: usize = 48;
pub(super) const WRITES_AT_ONCE: usize = 8;

/// The templates of the two changes that a record names, as far as they are at hand.
pub(super) struct Templates {
    pub(super) current: Option<Arc<Template>>,
    pub(super) good: Option<Arc<Template>>,
}

impl Pass<'_> {
    /// A work that is refused keeps no other from being written.
    pub(super) async fn hand_out(
        &mut self,
        layout: &Arc<Layout>,
        works: &Arc<Works>,
        templates: Templates,
        members: Vec<Member>,
        orders: Vec<Order>,
    ) -> Result<Wake, Error> {
        let (set, layout, seen) = (Arc::clone(&self.set), Arc::clone(layout), Arc::clone(works));
        let now = Timestamp::now();
        let drafts = off_thread(move || {
            drafts(&set, &layout, &seen, &templates, members.iter().zip(&orders), now)
        })
        .await;

        let cache = &self.controller.hub.works;
        let write = async |work: ManifestWork| {
            let written = match work.metadata.uid {
                None => cache.create(&work.key(), &work).await,
                Some(_) => cache.replace(&work.key(), &work).await,
            };
            let is_new = work.metadata.uid.is_none();
            written.map(drop).map_err(|error| (work.key().namespace, is_new, error))
        };
        let outcomes: Vec<_> =
            stream::iter(drafts).map(write).buffer_unordered(WRITES_AT_ONCE).collect().await;
        let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
        let lasting = failures.iter().filter(|(_, is_new, error)| {
            if *is_new { error.blocks_creation() } else { error.is_lasting() }
        });
        let refused =
            lasting.map(|(cluster, _, error)| (cluster.clone(), error.to_string())).collect();
        if std::mem::replace(&mut self.memory.refused, refused) != self.memory.refused {
            // The plan has yet to learn of it.
            self.controller.queue.add(self.set.key());
        }
        // Once `cluster remove` has given up, its work is disarmed again.
        let lapses = works.all().filter_map(Replica::armed_until);
        let wake = lapses.filter_map(|until| now.duration_until(until).try_into().ok()).min();
        failures.into_iter().next().map_or(Ok(wake), |(.., error)| Err(error))
    }
}

/// The works that differ from what they should be.
fn drafts<'a>(
    set: &ManifestWorkReplicaSet,
    layout: &Layout,
    works: &Works,
    templates: &Templates,
    orders: impl Iterator<Item = (&'a Member, &'a Order)>,
    now: Timestamp,
) -> Vec<ManifestWork> {
    let template = |which: &Which| match which {
        Which::Current => templates.current.as_deref(),
        Which::Good => templates.good.as_deref(),
    };
    let mut handed = 0;
    let draft = |(member, order): (&Member, &Order)| {
        let (cluster, live) = (member.name.as_str(), works.on(&member.name));
        // `cluster remove` is seeing to an armed one.
        if live.is_some_and(|it| it.work().is_deleting() || it.armed_until() > Some(now)) {
            return None;
        }
        let delivery =
            Delivery { set, cluster, placement: &layout.seats.get(cluster)?.placement, live };
        let next = match &order.action {
            Action::Hand(which, mark) | Action::Sync(which, mark) if handed < MOST_HANDED => {
                handed += usize::from(member.obstacle.is_none());
                delivery.carrying(template(which)?, Some(mark))
            }
            Action::Keep(which) => delivery.carrying(template(which)?, None),
            _ => live.map(|_| delivery.tended())?,
        };
        live.is_none_or(|live| *live.work() != next).then_some(next)
    };
    orders.filter_map(draft).collect()
}
