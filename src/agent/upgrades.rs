//! Whether the hub may change the agent's image.

use clap::Args;

use crate::flags::{ElectionArgs, Switch};

#[derive(Args)]
#[command(next_help_heading = "Upgrades from the hub")]
pub(super) struct UpgradeArgs {
    /// Let `towline cluster upgrade` change the image of the agent's own Deployment
    #[arg(long, env = "TOWLINE_ACCEPT_UPGRADES", switch = true)]
    accept_upgrades: bool,
}

impl UpgradeArgs {
    pub(super) fn refusal(&self, election: &ElectionArgs) -> Option<&'static str> {
        if !self.accept_upgrades {
            return Some(
                "the cluster's admin has turned this off, with `agent --accept-upgrades=false`",
            );
        }
        election.disable_leader_election.then_some(
            "the agent runs with --disable-leader-election, so two pods would work at once; drop \
             that flag",
        )
    }
}
