//! Signalling to every agent of this replica that the switch has gone off.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use towline_runtime::{Api, Cache, Client, Scope};
use towline_schema::{
    meta::ObjectKey,
    pull::{FreezeSignal, Model, wire::SWITCH_CONFIG_MAP},
};
use towline_switch::{State, States};

use crate::fleet::Fleet;

/// Long enough for a new leader to take over and write the orders. A work that gets no order, such
/// as one that its Application has left behind for the other model, waits no longer than this.
const LIFETIME: Duration = Duration::from_mins(1);

/// The models that were off before an edit of the switch, and those that are off after it.
type Move = [FreezeSignal; 2];

/// Follows the switch in the hub's namespace. It has a watch of its own, so that a standby signals
/// as soon as the leader does.
pub(crate) async fn follow(hub: Client, namespace: String, fleet: Arc<Fleet>) -> Infallible {
    let scope = Scope::object(&ObjectKey::new(namespace, SWITCH_CONFIG_MAP));
    let (switch, (sender, moves)) =
        (Cache::start(Api::new(&hub), scope), mpsc::unbounded_channel());
    // One that is off when it is first seen may have gone off while no hub ran.
    switch.subscribe(move |old, new| drop(sender.send([old, new].map(off_in))));
    send_on(moves, &fleet).await
}

fn off_in(config: Option<&ConfigMap>) -> FreezeSignal {
    let states = config.map(States::from);
    FreezeSignal::new(|model| states.as_ref().is_some_and(|it| *it.of(model) == State::Disabled))
}

async fn send_on(mut moves: mpsc::UnboundedReceiver<Move>, fleet: &Fleet) -> Infallible {
    let mut raised = Instant::now();
    loop {
        let standing = fleet.signal();
        let signal = tokio::select! {
            Some([before, now]) = moves.recv() => {
                let is_new = |model| now.covers(model) && !before.covers(model);
                if Model::ALL.into_iter().any(is_new) {
                    raised = Instant::now();
                }
                FreezeSignal::new(|it| is_new(it) || (now.covers(it) && standing.covers(it)))
            }
            () = sleep_until(raised + LIFETIME), if standing != FreezeSignal::default() => {
                FreezeSignal::default()
            }
            else => pending().await,
        };
        fleet.set_signal(signal);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;
    use towline_schema::pull::Model::{Agent, Basic};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_signal_stands_from_a_move_to_off_until_the_move_back_or_for_a_minute() {
        let signal = |models: &[Model]| FreezeSignal::new(|model| models.contains(&model));
        let (fleet, (sender, moves)) = (Fleet::default(), mpsc::unbounded_channel());
        let mut queue = fleet.cluster("east").listen("a");
        let steps: [(&str, &[Model], u64, &[Model]); 7] = [
            ("off for long", &[Agent], 1, &[]),
            ("the other goes off", &[Basic, Agent], 1, &[Basic]),
            ("an edit that moves nothing", &[Basic, Agent], 1, &[Basic]),
            ("on again", &[], 1, &[]),
            ("both go off", &[Basic, Agent], 1, &[Basic, Agent]),
            ("one goes on", &[Basic], 58, &[Basic]),
            ("an edit does not prolong it", &[Basic], 2, &[]),
        ];
        let act = async {
            let (mut before, mut told) = (signal(&[Agent]), signal(&[]));
            for (name, off, seconds, expected) in steps {
                sender.send([std::mem::replace(&mut before, signal(off)), signal(off)]).unwrap();
                sleep(Duration::from_secs(seconds)).await;
                assert_eq!(fleet.signal(), signal(expected), "{name}");
                let is_news = std::mem::replace(&mut told, signal(expected)) != told;
                assert_eq!(queue.try_recv().is_ok(), is_news, "{name}");
            }
        };
        tokio::select! {
            () = act => {}
            never = send_on(moves, &fleet) => match never {},
        }
    }
}
