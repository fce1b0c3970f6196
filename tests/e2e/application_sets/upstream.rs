//! Upstream's documented set-up of the pull model, with nothing but towline running.

use std::{env, fs, path::Path, process::Command};

use super::*;

const NAMESPACE: &str = "openshift-gitops";

#[test]
#[ignore = "needs TOWLINE_TEST_EXAMPLES, with pull-model-setup.yaml beside that directory"]
fn upstreams_set_up_delivers_one_of_the_example_apps() {
    let examples = env::var("TOWLINE_TEST_EXAMPLES").unwrap();
    let (own, repo) = (OwnHub::take(), Repo::new());
    stdout(Command::new("cp").args(["-R", &format!("{examples}/guestbook")]).arg(repo.path()));
    repo.commit();
    let (_hub, hub, site) = (own.hub().start(), own.cluster, own.tenant().unpermitted_site());
    let label = json!({"metadata": {"labels": {"name": site.name}}});
    hub.object(MANAGED_CLUSTER, "", &site.name).patch(label);
    let _agent = (site.agent().flag("--sync-applications", "true"))
        .flag("--application-namespaces", NAMESPACE)
        .flag("--allow-local-repositories", "true")
        .start();

    let given = format!(
        "
{{apiVersion: v1, kind: Namespace, metadata: {{name: {NAMESPACE}}}}}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {{name: global, namespace: {NAMESPACE}}}
spec: {{clusterSet: global}}
---
apiVersion: argoproj.io/v1alpha1
kind: AppProject
metadata: {{name: default, namespace: {NAMESPACE}}}
spec:
  sourceRepos: ['*']
  destinations: [{{server: '*', namespace: '*'}}]
  clusterResourceWhitelist: [{{group: '*', kind: '*'}}]
---
"
    );
    let set_up = fs::read_to_string(Path::new(&examples).with_file_name("pull-model-setup.yaml"))
        .unwrap()
        .replace("<ocp-managed-cluster-name>", &site.name)
        .replace("https://github.com/argoproj/argocd-example-apps.git", &repo.url());
    assert!(set_up.contains(&repo.url()), "the set-up names another repository");
    for document in towline_schema::yaml::documents((given + &set_up).as_bytes()).unwrap() {
        hub.apply(document.value);
    }

    site.spoke
        .object(DEPLOYMENT, "guestbook", "guestbook-ui")
        .wait_for_condition("Available", "True");
    let report = hub.object(REPORT, NAMESPACE, "pull-model-guestbook-appset");
    report.wait_for("/statuses/summary/synced", "1");
    report.wait_for("/statuses/summary/healthy", "1");
}
