//! Signalling to every agent of this replica that the switch has gone off.

use std::{convert::Infallible, sync::Arc};

use towline_runtime::Client;
use towline_schema::{meta::ObjectKey, pull::wire::SWITCH_CONFIG_MAP};
use towline_switch::{States, follow_signal};

use crate::fleet::Fleet;

/// Follows the switch in the hub's namespace. It has a watch of its own, so that a standby signals
/// as soon as the leader does.
pub(crate) async fn follow(hub: Client, namespace: String, fleet: Arc<Fleet>) -> Infallible {
    let switch = ObjectKey::new(namespace, SWITCH_CONFIG_MAP);
    follow_signal(&hub, &switch, |it| States::from(it).off(), |it| fleet.set_signal(it)).await
}
