//! A user who has the hub's kubeconfig and a repository, and no way to the cluster.

use super::*;

pub(super) struct RemoteUser {
    pub(super) shop: Shop,
    pub(super) tenant: Tenant,
}

impl RemoteUser {
    pub(super) fn new() -> Self {
        let tenant = Tenant::new();
        let syncing = |agent: Launch| agent.flag("--application-namespaces", &tenant.namespace);
        Self { shop: Shop::on(tenant.site(), syncing), tenant }
    }

    /// Creates on the hub what [`Shop::manifest`] describes.
    pub(super) fn deliver(&self, name: &str, changes: Value) -> Object {
        let mut app = self.tenant.application(name, &self.shop.site);
        app["spec"] = self.shop.manifest(name, changes)["spec"].take();
        self.tenant.hub.create(app)
    }

    pub(super) fn run(&self, line: &str) -> Output {
        self.tenant.hub.towline(line.split(' ')).flag("--namespace", &self.tenant.namespace).run()
    }

    /// Runs a command until it prints all of `words`, and returns what it printed.
    #[track_caller]
    pub(super) fn reads(&self, line: &str, words: &[&str]) -> String {
        eventually(&format!("`{line}` says {words:?}"), || {
            let text = self.run(line).success();
            if words.iter().all(|word| text.contains(word)) { Ok(text) } else { Err(text) }
        })
    }

    #[track_caller]
    pub(super) fn waits_for(&self, name: &str, commit: &str) {
        self.run(&format!("wait {name} --revision {commit} --timeout 1m")).success();
    }
}
