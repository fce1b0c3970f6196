//! The last step for an object that its Application no longer wants: it is handed to another
//! Application that declares it, or else deleted.

use std::{fmt, sync::OnceLock, time::Duration};

use k8s_openapi::Resource;
use serde_json::json;
use tokio::time::Instant;
use towline_runtime::Propagation;
use towline_schema::{
    argo::ApplicationSet,
    meta::ObjectKey,
    sync::annotation::{APPLICATION_NAMESPACE, TRACKING_ID},
};

use crate::{
    cluster::{Neighbours, RENDER_WAIT, Receiver},
    compare::ManagedResource,
    fault::Halt,
    resource::ResourceId,
};

/// How long a removal waits for an Application that is not on the cluster yet. When one is
/// renamed, the old one's deletion and the new one's creation arrive in either order.
pub(crate) const ARRIVAL_WAIT: Duration = Duration::from_secs(5);

/// What the other Applications mean for one object.
struct Observed {
    receiver: Option<Receiver>,
    /// For a Namespace, another Application that uses it.
    user: Option<ObjectKey>,
    /// An Application that has yet to render, and how much longer that is waited for.
    awaited: Option<(ObjectKey, Duration)>,
    /// Since this sync or deletion was first ready to remove something.
    waited: Duration,
    arrival_wait: Duration,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Fate {
    HandOver(Receiver),
    /// The object is a Namespace that this Application uses.
    KeepFor(ObjectKey),
    Wait(Delay),
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Delay {
    /// `None` while the wait is for Applications that may yet arrive.
    pub(crate) awaited: Option<ObjectKey>,
    pub(crate) at_most: Duration,
}

impl fmt::Display for Delay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.awaited {
            Some(app) => write!(
                f,
                "waiting up to {} minutes for the Application {app} to render its source, \
                 in case it declares an object that is to be removed",
                RENDER_WAIT.as_secs() / 60
            ),
            None => write!(
                f,
                "waiting {} s for new Applications, in case one declares an object that is to \
                 be removed",
                ARRIVAL_WAIT.as_secs()
            ),
        }
    }
}

fn plan(Observed { receiver, user, awaited, waited, arrival_wait }: Observed) -> Fate {
    let for_render = awaited.map(|(app, left)| Delay {
        awaited: Some(app),
        at_most: left.min(RENDER_WAIT.saturating_sub(waited)),
    });
    let for_arrival = Delay { awaited: None, at_most: arrival_wait.saturating_sub(waited) };
    let delay = for_render.into_iter().chain([for_arrival]).find(|delay| !delay.at_most.is_zero());
    match (receiver, user, delay) {
        (Some(receiver), _, _) if receiver.is_current => Fate::HandOver(receiver),
        (_, _, Some(delay)) => Fate::Wait(delay),
        (Some(receiver), _, None) => Fate::HandOver(receiver),
        (None, Some(user), None) => Fate::KeepFor(user),
        (None, None, None) => Fate::Delete,
    }
}

/// Measures how long one sync or deletion has waited. A restart only begins the wait anew.
#[derive(Default)]
pub(crate) struct Stopwatch {
    run: String,
    started: OnceLock<Instant>,
}

impl Stopwatch {
    /// `run` names the sync or the deletion.
    pub(crate) fn of(&mut self, run: &str) -> &Self {
        if self.run != run {
            *self = Self { run: run.into(), started: OnceLock::new() };
        }
        self
    }
}

/// Removes objects for one sync or deletion.
pub(crate) struct Remover<'a> {
    pub(crate) neighbours: &'a Neighbours,
    pub(crate) app: &'a ObjectKey,
    pub(crate) stopwatch: &'a Stopwatch,
    pub(crate) arrival_wait: Duration,
    pub(crate) propagation: Propagation,
}

impl Remover<'_> {
    /// What would become of an object now.
    pub(crate) fn foresee(&self, resource: &ManagedResource) -> Fate {
        plan(self.observe(resource))
    }

    /// Decides what becomes of an object, and does that unless it has changed since it was judged.
    pub(crate) async fn remove(&self, resource: &ManagedResource) -> Result<Fate, Halt> {
        let live = resource.live.as_ref().filter(|live| !live.is_deleting);
        let Some((object, live)) = resource.object.as_ref().zip(live) else {
            return Ok(Fate::Delete);
        };
        let fate = self.foresee(resource);
        match &fate {
            Fate::HandOver(receiver) => hand_over(resource, receiver).await?,
            Fate::Delete => {
                let propagation = propagation_for(&resource.id, self.propagation);
                object.tracked.delete_with(&live.identity, propagation).await?;
            }
            Fate::KeepFor(_) | Fate::Wait(_) => {}
        }
        Ok(fate)
    }

    fn observe(&self, resource: &ManagedResource) -> Observed {
        let (id, now) = (&resource.id, Instant::now());
        let user = id.is_namespace().then(|| self.neighbours.user_of(&id.name, self.app));
        let mut declarations = self.neighbours.declarations.lock();
        Observed {
            receiver: declarations.receiver(id, self.app),
            user: user.flatten(),
            awaited: declarations.awaited_by(self.app, now),
            waited: now - *self.stopwatch.started.get_or_init(|| now),
            arrival_wait: self.arrival_wait,
        }
    }
}

/// In the foreground, the garbage collector would delete a set's Applications before the set's
/// finalizer could spare those that its policy keeps.
fn propagation_for(id: &ResourceId, asked: Propagation) -> Propagation {
    let is_set = id.is(ApplicationSet::GROUP, ApplicationSet::KIND);
    if is_set && asked == Propagation::Foreground { Propagation::Background } else { asked }
}

/// Makes an object the receiver's, unless it has changed since it was judged.
pub(crate) async fn hand_over(resource: &ManagedResource, receiver: &Receiver) -> Result<(), Halt> {
    let Some((object, live)) = resource.object.as_ref().zip(resource.live.as_ref()) else {
        return Ok(());
    };
    let owner = Some(&receiver.owner).filter(|_| receiver.tracks_it);
    let mut patch = live.identity.clone();
    patch["metadata"]["annotations"] = json!({
        TRACKING_ID: owner.map(|owner| owner.tracking_id(&resource.id)),
        APPLICATION_NAMESPACE: owner.map(|owner| &owner.key.namespace),
    });
    object.tracked.merge_patch(&patch).await?;
    tracing::info!(object = %resource.id, to = %receiver.owner.key, "handed over");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::owner;

    #[test]
    fn an_object_is_deleted_only_once_nobody_can_be_expected_to_want_it() {
        let (seconds, other) = (Duration::from_secs, || ObjectKey::new("argocd", "other"));
        let receiver = |is_current| Receiver { owner: owner(), tracks_it: true, is_current };
        let after = |waited| Observed {
            receiver: None,
            user: None,
            awaited: None,
            waited: seconds(waited),
            arrival_wait: ARRIVAL_WAIT,
        };
        let declared = |is_current, seen| Observed { receiver: Some(receiver(is_current)), ..seen };
        let rendering = |seen| Observed { awaited: Some((other(), seconds(40))), ..seen };
        let used = |seen| Observed { user: Some(other()), ..seen };
        let wait = |awaited, left| Fate::Wait(Delay { awaited, at_most: seconds(left) });
        let handed = |is_current| Fate::HandOver(receiver(is_current));
        let cases = [
            ("just begun", after(2), wait(None, 3)),
            ("nobody came", after(5), Fate::Delete),
            (
                "asked by a person",
                Observed { arrival_wait: Duration::ZERO, ..after(0) },
                Fate::Delete,
            ),
            ("another renders", rendering(after(5)), wait(Some(other()), 40)),
            ("others keep rendering", rendering(after(170)), wait(Some(other()), 10)),
            ("waited long enough", rendering(after(180)), Fate::Delete),
            ("declared", declared(true, rendering(after(0))), handed(true)),
            ("declared before", declared(false, rendering(after(5))), wait(Some(other()), 40)),
            ("declared before, and broken now", declared(false, after(5)), handed(false)),
            ("a Namespace in use", used(after(5)), Fate::KeepFor(other())),
            ("a Namespace in use, and declared", declared(true, used(after(5))), handed(true)),
        ];
        for (name, seen, expected) in cases {
            assert_eq!(plan(seen), expected, "{name}");
        }
    }
}
