//! A few lines of nested YAML aliases, which would expand to gigabytes.

use super::{
    running::{CHART, Running},
    *,
};

const TOO_LARGE: &str = "its aliases make the file more than 100 times as large";

fn nested() -> String {
    let level = |at: usize| format!("a{at}: &a{at} [{}]\n", format!("*a{},", at - 1).repeat(9));
    (1..9).map(level).fold("a0: &a0 x\n".into(), |file, line| file + &line)
}

#[test]
fn they_are_refused_in_a_directory_and_in_a_kustomization() {
    let tenant = Tenant::new();
    let web = Running::deliver(&tenant, with_tools, "web/web.yaml", &[]);
    web.break_with("web/a.yaml", &nested(), &format!("web/a.yaml, line 6: {TOO_LARGE}"));
    web.revert();

    let kustomization = "resources: [web.yaml]\npatches: [{path: patch.yaml}]";
    let patch = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}}";
    web.shop.repo.write("web/kustomization.yaml", kustomization).write("web/patch.yaml", patch);
    web.shop.repo.commit();
    for file in ["web/web.yaml", "web/patch.yaml", "web/kustomization.yaml"] {
        web.break_with(file, &nested(), &format!("{file}, line 6: {TOO_LARGE}"));
        web.shop.repo.git(&["revert", "--no-edit", "HEAD"]);
    }
}

#[test]
fn they_are_refused_in_a_chart() {
    let tenant = Tenant::new();
    let chart = [("web/Chart.yaml", CHART)];
    let web = Running::deliver(&tenant, with_tools, "web/templates/web.yaml", &chart);
    let cases = [
        ("web/values.yaml", "web/values.yaml: its aliases"),
        ("web/Chart.yaml", "web/Chart.yaml: its aliases"),
        ("web/templates/a.yaml", "web/templates/a.yaml: in what it renders, its aliases"),
        ("web/crds/a.yaml", "crds/a.yaml: its aliases"),
    ];
    for (file, words) in cases {
        web.break_with(file, &nested(), words);
        web.revert();
    }
}

#[test]
fn they_stall_neither_the_hubs_generators_nor_its_switch() {
    let (own, repo) = (OwnHub::take(), Repo::new());
    own.set_switch(&format!("{}pullModel: {{basic: {{disabled: false}}}}", nested()));
    let _hub = own.hub().flag("--allow-local-repositories", "true").start();
    let tenant = own.tenant();
    repo.write("a.yaml", nested()).commit();
    let git = json!({"repoURL": repo.url(), "revision": "main", "files": [{"path": "a.yaml"}]});
    let generators = [json!({"git": git}), json!({"list": {"elementsYaml": nested()}})];
    for generator in generators {
        let set = tenant.hub.create(json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "ApplicationSet",
            "metadata": {"namespace": tenant.namespace, "name": unique("set")},
            "spec": {
                "generators": [generator],
                "template": {"metadata": {"name": "a"}, "spec": {"project": "default", "destination": {}}},
            },
        }));
        set.wait("it is refused", |set| set["status"].to_string().contains(TOO_LARGE));
    }
    tenant.barrier(&tenant.site());
}
