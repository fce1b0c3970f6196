//! Failures of processes, links, servers and disks.

use std::fs;

use fastrand::Rng;

use super::{Campaign, OWN_SPOKE};
use crate::faults::proxy::{Mishap, Proxy};

impl Campaign {
    /// Breaks or mends something, and says what.
    pub(super) fn failure(&mut self) -> String {
        let (process, link) =
            (self.rng.usize(..self.processes.len()), self.rng.usize(..self.proxies.len()));
        let ((daemon, dir), proxy) = (&mut self.processes[process], &self.proxies[link]);
        match self.rng.u8(..120) {
            0 => {
                self.own.cluster.restart();
                "restart the hub's server".into()
            }
            1 => {
                OWN_SPOKE.restart();
                "restart site 1's server".into()
            }
            2..10 => {
                daemon.kill();
                format!("kill process {process}")
            }
            10..25 => {
                daemon.restart();
                format!("restart process {process}")
            }
            25..33 => {
                for file in fs::read_dir(dir.path()).unwrap().map(|file| file.unwrap().path()) {
                    let mut bytes = fs::read(&file).unwrap_or_default();
                    // Drawn apart, so that the files' sizes do not change the later steps.
                    let mut rng = Rng::with_seed(link as u64);
                    let start = rng.usize(..=bytes.len());
                    bytes.iter_mut().skip(start).take(5000).for_each(|byte| *byte = rng.u8(..));
                    let _ = fs::write(file, bytes);
                }
                daemon.restart();
                format!("corrupt the files of process {process}, and restart it")
            }
            33..45 => {
                proxy.cut();
                format!("cut link {link}")
            }
            45..60 => {
                proxy.expire_watches();
                format!("expire the watches on link {link}")
            }
            60..95 => {
                let all = [
                    Mishap::Refusal(409),
                    Mishap::Refusal(429),
                    Mishap::Refusal(500),
                    Mishap::LostAnswer,
                ];
                let mishaps: Vec<_> =
                    (0..self.rng.u8(1..5)).filter_map(|_| self.rng.choice(all)).collect();
                proxy.expect(mishaps.clone());
                format!("{mishaps:?} on link {link}")
            }
            _ => {
                self.heal();
                "heal".into()
            }
        }
    }

    pub(super) fn heal(&mut self) {
        self.proxies.iter().for_each(Proxy::heal);
        self.heal_the_store();
        for (daemon, _) in &mut self.processes {
            if !daemon.is_running() {
                daemon.restart();
            }
        }
    }
}
