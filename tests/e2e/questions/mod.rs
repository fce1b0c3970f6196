//! Asking clusters from the hub: trees, logs, diffs and held evictions, and who may.

mod channel;
mod diff;
mod evictions;
mod rights;
mod tree;

use towline_sandbox::NODE;

use crate::harness::*;

/// A tenant whose sites all sync the directory `web` of one repository, as the set `web`.
struct Fleet {
    tenant: Tenant,
    repo: Repo,
}

/// One site of a [`Fleet`].
struct Member {
    site: Site,
    agent: Daemon,
    app: Object,
}

impl Fleet {
    fn of(tenant: Tenant) -> Self {
        Self { tenant, repo: Repo::new() }
    }

    /// Sites share a spoke, so each has its copies in a namespace of its own.
    fn join(&self, flags: impl FnOnce(Launch) -> Launch) -> Member {
        let site = self.tenant.site();
        site.spoke.ensure_namespace(&self.tenant.namespace);
        let mut project =
            self.tenant.hub.object(APP_PROJECT, &self.tenant.namespace, "default").read();
        project["metadata"] = json!({"namespace": site.name, "name": "default"});
        site.spoke.apply(project);
        let agent = flags(site.agent().syncing(&site.name)).start();
        let name = format!("web-{}", site.name);
        let mut app = self.tenant.set_application("web", &name, &site);
        app["spec"] = self.tenant.syncing_application("web", &site, &self.repo)["spec"].take();
        app["metadata"]["annotations"][TARGET_NAMESPACE] = json!(site.name);
        Member { app: self.tenant.hub.create(app), site, agent }
    }

    /// A command about this tenant's Applications, as the hub's admin.
    fn towline<const N: usize>(&self, args: [&str; N]) -> Launch {
        self.tenant.hub.towline(args).flag("--namespace", &self.tenant.namespace)
    }
}

const TARGET_NAMESPACE: &str = "apps.open-cluster-management.io/ocm-managed-cluster-app-namespace";

impl Member {
    #[track_caller]
    fn wait_until_synced(&self, commit: &str) {
        self.app.wait(&format!("it is Synced at {commit}"), |app| {
            app["status"]["sync"]["status"] == "Synced"
                && app["status"]["sync"]["revision"] == commit
        });
    }
}

/// A Deployment whose pods have logs.
fn deployment(name: &str, image: &str) -> Value {
    let mut deployment = deployment_manifest("", name, image);
    deployment["spec"]["template"]["spec"]["nodeName"] = json!(NODE);
    deployment
}

fn config(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}})
}

fn secret(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"password": value}})
}

/// Runs a command until it says all of `words`, on either stream. On a busy machine an agent can
/// take longer to answer than the hub waits.
#[track_caller]
#[expect(clippy::needless_pass_by_value, reason = "callers build the command in place")]
fn saying(command: Launch, words: &[&str]) -> Output {
    eventually(&format!("{command:?} says {words:?}"), || {
        let output = command.clone().run();
        let says = |word: &&str| output.stdout.contains(word) || output.stderr.contains(word);
        if words.iter().all(says) { Ok(output) } else { Err(output) }
    })
}

/// Waits until no question is left on the hub, in any of these namespaces.
#[track_caller]
fn wait_until_cleared(hub: &Cluster, namespaces: &[&str]) {
    eventually("no question is left", || {
        let lists = namespaces.iter().flat_map(|it| [hub.list(WORK, it), hub.list(LEASE, it)]);
        let mut names = lists.flatten().map(|it| it["metadata"]["name"].to_string());
        names.find(|name| name.contains("towline-question")).map_or(Ok(()), Err)
    });
}
