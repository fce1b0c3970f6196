//! One run: a hub and two sites that sync Deployments from Git, and what is done to them.

mod accidents;
mod changes;
mod failures;
mod rollouts;
mod store;
mod verdict;

use std::{
    sync::{Arc, LazyLock},
    thread,
    time::Duration,
};

use fastrand::Rng;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::{
    ledger::{self, Ledger},
    proxy::Proxy,
};
use crate::harness::*;

const STEPS: usize = 70;
const SET: &str = "fleet";

/// The one spoke that a campaign may restart. So campaigns take turns.
static OWN_SPOKE: LazyLock<Cluster> = LazyLock::new(|| start_spoke("faulty-spoke"));
pub(super) static TURN: Mutex<()> = Mutex::new(());

pub(super) struct Campaign {
    /// The hub, then the agents, each with its state directory.
    processes: Vec<(Daemon, TempDir)>,
    proxies: Vec<Proxy>,
    /// By site, the way to the hub's port, if works are in a database.
    links: Vec<Link>,
    ledger: Arc<Mutex<Ledger>>,
    rng: Rng,
    repo: Repo,
    /// The UIDs of the rolling set's Applications and Deployments, which must last.
    rolled: Vec<[String; 2]>,
    sites: [Site; 2],
    tenant: Tenant,
    own: OwnHub,
}

impl Campaign {
    pub(super) fn start(own: OwnHub, seed: u64) -> Self {
        let (tenant, ledger) = (own.tenant(), Arc::default());
        let sites = [spoke(), &OWN_SPOKE].map(|spoke| tenant.site_on(spoke));
        let mut proxies = vec![Proxy::to(own.cluster, &own.namespace, None)];
        let mut launches = vec![
            own.hub()
                .flag("--kubeconfig", &proxies[0].kubeconfig)
                .flag("--deletion-settle", "200ms")
                .flag("--allow-local-repositories", "true")
                .flag("--git-poll-interval", "500ms"),
        ];
        let port = own.cluster.work_store().map(|store| store.gateway.address());
        let links = sites.iter().filter_map(|_| Some(Link::to(own.cluster, port?)));
        let links: Vec<_> = links.collect();
        for (index, site) in sites.iter().enumerate() {
            let witness = ledger::Witness::new(&ledger, site, index);
            let hub = Proxy::to(site.hub, &site.agent_user(), None);
            let spoke = Proxy::to(site.spoke, &site.agent_user(), Some(witness));
            let over_grpc = links.get(index).map(|link| site.credential(link.address()));
            let agent = (site.agent().syncing(&tenant.namespace))
                // Applications name commits, so only an edit needs a fetch.
                .without("--git-poll-interval")
                .flag("--workload-source-config", over_grpc.as_ref().unwrap_or(&hub.kubeconfig))
                .flag("--spoke-kubeconfig", &spoke.kubeconfig)
                // With no grace and no brake, a work taken for missing shows at once.
                .flag("--appliedmanifestwork-eviction-grace-period", "0s")
                .flag("--eviction-brake", "false");
            launches.push(agent);
            proxies.extend([hub, spoke]);
        }
        let start = |launch: Launch| {
            let dir = TempDir::new().unwrap();
            (launch.flag("--state-dir", dir.path()).start(), dir)
        };
        let processes = launches.into_iter().map(start).collect();
        let (rng, repo) = (Rng::with_seed(seed), Repo::new());
        let rolled = Vec::new();
        let mut campaign =
            Self { processes, proxies, links, ledger, rng, repo, rolled, sites, tenant, own };
        for _ in 0..4 {
            campaign.create();
        }
        campaign.create_rolling_set();
        campaign.converge();
        campaign.rolled = campaign.rolled_uids();
        campaign
    }

    pub(super) fn wreak_havoc(&mut self) {
        for _ in 0..STEPS {
            let done = match self.rng.u8(..14) {
                0 => self.accident(),
                1..8 => self.change(),
                8..10 => self.roll(),
                10 if !self.links.is_empty() => self.trouble_the_store(),
                _ => self.failure(),
            };
            eprintln!("{} {done}", jiff::Timestamp::now());
            // Not a wait for anything: it lets the next step land at a random point of a pass.
            thread::sleep(Duration::from_millis(self.rng.u64(..200)));
        }
    }

    pub(super) fn recover(&mut self) {
        self.heal();
        self.own.set_disabled(false);
        self.roll_out_a_good_commit();
        for (index, site) in self.sites.iter().enumerate() {
            let namespace = site.hub.object(NAMESPACE, "", &site.name);
            if namespace.get().is_none_or(|namespace| namespace["status"]["phase"] != "Active") {
                namespace.wait_until_gone();
                site.hub.ensure_namespace(&site.name);
                // Its account has gone with the namespace.
                self.links.get(index).map(|link| site.credential(link.address()));
            }
        }
        self.converge();
    }

    fn application(&self, name: &str) -> Object {
        self.tenant.hub.object(APPLICATION, &self.tenant.namespace, name)
    }

    fn copy(&self, name: &str, site: usize) -> Object {
        self.sites[site].spoke.object(APPLICATION, &self.tenant.namespace, name)
    }

    fn command(&self, line: &str) -> Output {
        let mut command = self.tenant.hub.towline(line.split(' '));
        // The hub may be dead, and would be waited for.
        if let Some(store) = self.own.cluster.work_store() {
            command = store.name_to(command);
        }
        command.args(["--yes", "-n", &self.tenant.namespace]).run()
    }
}
