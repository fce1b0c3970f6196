//! How long a freeze signal stands, for the hub's port and for an agent.

use std::{convert::Infallible, future::pending, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use towline_runtime::{Api, Cache, Client, Scope};
use towline_schema::{
    meta::ObjectKey,
    pull::{FreezeSignal, Model},
};

/// Long enough for a new leader to take over and write a large fleet's orders. A work that gets no
/// order, such as one that its Application has left behind for the other model, waits no longer.
const LIFETIME: Duration = Duration::from_mins(2);

/// The models that were off before an edit, and those that are off after it.
type Move = [FreezeSignal; 2];

/// Watches a ConfigMap, of which `off_in` tells the models that are off. Each is signalled from its
/// going off until it is off no longer, or for two minutes. `tell` gets every change of the signal.
pub async fn follow_signal(
    hub: &Client,
    key: &ObjectKey,
    off_in: fn(&ConfigMap) -> FreezeSignal,
    tell: impl Fn(FreezeSignal),
) -> Infallible {
    let (config, (sender, moves)) =
        (Cache::start(Api::new(hub), Scope::object(key)), mpsc::unbounded_channel());
    // One that is off when it is first seen may have only just gone off.
    config.subscribe(move |old, new| {
        drop(sender.send([old, new].map(|it| it.map(off_in).unwrap_or_default())));
    });
    signal_on(moves, tell).await
}

async fn signal_on(
    mut moves: mpsc::UnboundedReceiver<Move>,
    tell: impl Fn(FreezeSignal),
) -> Infallible {
    let (mut standing, mut raised) = (FreezeSignal::default(), Instant::now());
    loop {
        let signal = tokio::select! {
            Some([before, now]) = moves.recv() => {
                let is_new = |model| now.covers(model) && !before.covers(model);
                if Model::ALL.into_iter().any(is_new) {
                    raised = Instant::now();
                }
                FreezeSignal::new(|it| is_new(it) || (now.covers(it) && standing.covers(it)))
            }
            () = sleep_until(raised + LIFETIME), if !standing.is_empty() => {
                FreezeSignal::default()
            }
            else => pending().await,
        };
        if signal != standing {
            standing = signal;
            tell(standing.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::time::sleep;
    use towline_schema::pull::Model::{Agent, Basic};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_signal_stands_from_a_move_to_off_until_the_move_back_or_for_two_minutes() {
        let signal = |models: &[Model]| FreezeSignal::new(|model| models.contains(&model));
        let ((sender, moves), news) = (mpsc::unbounded_channel(), Cell::new(None));
        let steps: [(&str, &[Model], u64, &[Model]); 7] = [
            ("off for long", &[Agent], 1, &[]),
            ("the other goes off", &[Basic, Agent], 1, &[Basic]),
            ("an edit that moves nothing", &[Basic, Agent], 1, &[Basic]),
            ("on again", &[], 1, &[]),
            ("both go off", &[Basic, Agent], 1, &[Basic, Agent]),
            ("one goes on", &[Basic], 118, &[Basic]),
            ("an edit does not prolong it", &[Basic], 2, &[]),
        ];
        let act = async {
            let (mut before, mut told) = (signal(&[Agent]), signal(&[]));
            for (name, off, seconds, expected) in steps {
                sender.send([std::mem::replace(&mut before, signal(off)), signal(off)]).unwrap();
                sleep(Duration::from_secs(seconds)).await;
                let is_news = std::mem::replace(&mut told, signal(expected)) != told;
                assert_eq!(news.take(), is_news.then(|| signal(expected)), "{name}");
            }
        };
        tokio::select! {
            () = act => {}
            never = signal_on(moves, |it| news.set(Some(it))) => match never {},
        }
    }
}
