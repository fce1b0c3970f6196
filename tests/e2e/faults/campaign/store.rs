//! What can happen only where works are in PostgreSQL.

use super::Campaign;
use crate::harness::*;

const CUT: &str =
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'towline'";

impl Campaign {
    /// Breaks the database or a link to the hub's port, or moves works, and says what.
    pub(super) fn trouble_the_store(&mut self) -> String {
        let (store, site) = (self.own.cluster.work_store().unwrap(), self.rng.usize(..2));
        match self.rng.u8(..8) {
            0 => {
                RUNTIME.block_on(store.postgres.stop());
                "crash the database".into()
            }
            1 | 2 => {
                format!("end its sessions: {}", RUNTIME.block_on(store.postgres.sql(CUT)).is_ok())
            }
            3 => {
                self.links[site].cut();
                format!("cut site {site} off the hub's port")
            }
            choice => {
                let to = if choice < 6 { "kube" } else { "postgres" };
                let moved =
                    self.command(&format!("works move {} --to {to}", self.sites[site].name));
                format!("move site {site} to {to}: {}", moved.status)
            }
        }
    }

    pub(super) fn heal_the_store(&mut self) {
        self.links.iter_mut().for_each(Link::restore);
        if let Some(store) = self.own.cluster.work_store().filter(|it| it.postgres.id().is_none()) {
            RUNTIME.block_on(store.postgres.restart()).unwrap();
        }
    }

    pub(super) fn can_reach_works(&self) -> bool {
        RUNTIME.block_on(self.own.cluster.try_list(&WORK, "")).is_ok()
    }
}
