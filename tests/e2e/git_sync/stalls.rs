//! Applications that are stuck on somebody's server say so, and hold up no other.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::sources::write_chart;
use super::web_server::tls;
use super::*;

const STUCK: usize = 50;
/// More than may run `helm` or `kustomize` at once.
const STUCK_PROGRAMS: usize = 8;

/// The address of a server that reads every request and answers none.
fn hung_server(tls: Option<Arc<ServerConfig>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let scheme = if tls.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let tls = tls.clone().map(|config| ServerConnection::new(config).unwrap());
            thread::spawn(move || match tls {
                Some(tls) => io::copy(&mut StreamOwned::new(tls, stream), &mut io::sink()),
                None => io::copy(&mut stream, &mut io::sink()),
            });
        }
    });
    url
}

/// A shop whose Application `web` is synced. It is a chart, so that a commit needs `helm`.
fn shop_with_neighbour() -> Shop {
    let shop = Shop::with_tools();
    write_chart(&shop.repo, "web", "1.0.0", "");
    let commit = shop.repo.write("web/values.yaml", "tier: 1").commit();
    wait_until_synced(&shop.app("web", json!({})), &commit);
    shop
}

fn add_stuck(shop: &Shop, count: usize, source: impl Fn(usize) -> Value) {
    // All at once, or on a busy machine the first would time out before the last is there.
    let site = &shop.site;
    thread::scope(|scope| {
        for index in 0..count {
            let mut app =
                shop.manifest(&format!("stuck-{index}"), json!({"source": source(index)}));
            app["metadata"]["namespace"] = shop.namespace().into();
            scope.spawn(move || drop(site.spoke.apply(app)));
        }
    });
}

/// How many Applications say that they wait for `awaited`, have not given up, and claim nothing.
fn count_waiting(shop: &Shop, awaited: &str) -> usize {
    let is_waiting = |app: &&Value| {
        let message = condition(app, "WaitingWarning").and_then(|said| said["message"].as_str());
        message.is_some_and(|message| message.contains(awaited))
            && app["status"]["conditions"].as_array().unwrap().len() == 1
            && app["status"]["sync"]["status"] != "Synced"
            && app["status"]["health"]["status"] != "Healthy"
    };
    shop.site.spoke.list(APPLICATION, shop.namespace()).iter().filter(is_waiting).count()
}

#[track_caller]
fn the_neighbour_goes_on(shop: &Shop, stuck: usize, awaited: &str) {
    eventually("all say what they wait for", || count_waiting(shop, awaited) == stuck);
    let config = shop.config("web-web");
    config.patch(json!({"data": {"tier": "drifted"}}));
    config.wait_for("/data/tier", "1");
    shop.repo.write("web/values.yaml", "tier: 2").commit();
    config.wait_for("/data/tier", "2");
    assert_eq!(count_waiting(shop, awaited), stuck, "some gave up before the neighbour went on");
}

#[test]
fn a_hung_admission_webhook_stalls_only_those_that_it_admits() {
    let shop = shop_with_neighbour();
    let guarded = |name: &str, by: &str| {
        let mut object = config(name, "1");
        object["metadata"]["labels"] = json!({"webhook": by});
        object
    };
    for name in (0..STUCK).map(|index| format!("stuck-{index}")) {
        shop.repo.write(&format!("{name}/a.yaml"), guarded(&name, "hung"));
    }
    let commit = shop.repo.commit();
    add_stuck(&shop, STUCK, |_| json!({}));
    for index in 0..STUCK {
        wait_until_synced(&shop.object(APPLICATION, &format!("stuck-{index}")), &commit);
    }

    let (config, certificate) = tls();
    let url = hung_server(Some(config));
    let webhook = |name: &str, authority: &str| {
        json!({
            "name": format!("{name}.example.com"),
            "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(authority)},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": shop.namespace()}},
            "objectSelector": {"matchLabels": {"webhook": name}},
            "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
        })
    };
    // The second trusts another certificate. It fails at once, which shows that both are in force.
    let webhooks = shop.site.spoke.create(json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": shop.namespace()},
        "webhooks": [webhook("hung", &certificate), webhook("probe", &tls().1)],
    }));
    eventually("the webhooks are in force", || {
        let mut probe = guarded(&unique("probe"), "probe");
        probe["metadata"]["namespace"] = shop.namespace().into();
        shop.site.spoke.try_create(probe).is_err()
    });
    (0..STUCK).for_each(|index| shop.config(&format!("stuck-{index}")).delete());
    the_neighbour_goes_on(&shop, STUCK, "or a webhook, to answer about ConfigMap");
    webhooks.delete();
}

#[test]
fn a_hung_git_server_stalls_only_its_own_repositories() {
    let (shop, url) = (shop_with_neighbour(), hung_server(None));
    add_stuck(&shop, STUCK, |index| json!({"repoURL": format!("{url}/{index}.git")}));
    the_neighbour_goes_on(&shop, STUCK, &format!("the repository {url}/"));
}

#[test]
fn a_hung_helm_repository_stalls_only_its_own_charts() {
    let (shop, url) = (shop_with_neighbour(), hung_server(None));
    add_stuck(
        &shop,
        STUCK,
        |index| json!({"repoURL": url, "path": null, "chart": format!("chart-{index}"), "targetRevision": "1.0.0"}),
    );
    the_neighbour_goes_on(&shop, STUCK, &format!("the repository {url}"));
}

#[test]
fn a_hung_dependency_of_a_chart_keeps_no_other_from_rendering() {
    let (shop, url) = (shop_with_neighbour(), hung_server(None));
    let dependency = format!("dependencies: [{{name: db, version: 1.0.0, repository: '{url}'}}]");
    write_chart(&shop.repo, "umbrella", "1.0.0", &dependency);
    shop.repo.commit();
    add_stuck(&shop, STUCK_PROGRAMS, |_| json!({"path": "umbrella"}));
    the_neighbour_goes_on(&shop, STUCK_PROGRAMS, "the chart's dependencies");
}

#[test]
fn a_hung_remote_base_keeps_no_other_from_rendering() {
    let (shop, url) = (shop_with_neighbour(), hung_server(None));
    shop.repo.write("overlay/kustomization.yaml", format!("resources: ['{url}/a.yaml']")).commit();
    add_stuck(&shop, STUCK_PROGRAMS, |_| json!({"path": "overlay"}));
    the_neighbour_goes_on(&shop, STUCK_PROGRAMS, "remote bases");
}

#[test]
fn a_hung_server_of_a_schema_keeps_no_other_from_rendering() {
    let (shop, url) = (shop_with_neighbour(), hung_server(None));
    write_chart(&shop.repo, "checked", "1.0.0", "");
    shop.repo
        .write("checked/values.schema.json", json!({"$ref": format!("{url}/a.json")}))
        .commit();
    add_stuck(&shop, STUCK_PROGRAMS, |_| json!({"path": "checked"}));
    the_neighbour_goes_on(&shop, STUCK_PROGRAMS, "the chart's schema");
}
