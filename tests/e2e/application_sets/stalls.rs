//! Sets and Applications that wait for an outside server hold up no others on the hub.

use super::{forges::*, *};

#[test]
fn fifty_sets_on_a_hung_git_server_say_so_and_another_is_still_generated() {
    let own = OwnHub::take();
    let mut hub = own.hub().start();
    let (t, (_server, address)) = (own.tenant(), silent_server());
    let stuck = (0..50).map(|number| {
        let url = format!("https://{address}/{number}.git");
        let git = json!({"repoURL": url, "revision": "main", "directories": [{"path": "*"}]});
        let spec = json!({"generators": [{"git": git}]});
        (t.hub.create(manifest(&t.namespace, &format!("stuck-{number}"), spec)), url)
    });
    let stuck: Vec<_> = stuck.collect();

    create_set(&t, json!({"generators": list(&["free"])}));
    wait_for_names(&t, &["free"]);

    // A fetch that had given up would show as an error instead.
    for (set, url) in &stuck {
        let waiting = format!("Waiting for the repository {url}");
        set.wait(&waiting, |set| {
            condition(set, "ResourcesUpToDate").is_some_and(|shown| shown["message"] == waiting)
        });
    }
    hub.terminate();
}

#[test]
fn fifty_sets_on_a_hung_forge_or_plugin_say_so_and_another_is_still_generated() {
    let own = OwnHub::take();
    let (t, (_server, address)) = (own.tenant(), silent_server());
    let (hung, forge) = (format!("http://{address}"), Forge::start());
    let mut hub =
        own.hub().flag("--generator-token-hosts", format!("{hung},{}", forge.url)).start();
    t.hub.create(token_secret(&t.namespace, TOKEN));
    t.hub.create(plugin_config(&t.namespace, &hung));
    let generators = [
        json!({"scmProvider": {"gitlab": {"api": hung, "group": "shop"}}}),
        json!({"pullRequest": {"gitea": {"api": hung, "owner": "shop", "repo": "web"}}}),
        json!({"plugin": {"configMapRef": {"name": "plugin"}}}),
    ];
    let stuck = (0..50).zip(generators.iter().cycle()).map(|(number, generator)| {
        let spec = json!({"generators": [generator]});
        t.hub.create(manifest(&t.namespace, &format!("stuck-{number}"), spec))
    });
    let stuck: Vec<_> = stuck.collect();

    let pulls =
        json!({"pullRequest": {"github": forge.settings(json!({"owner": "shop", "repo": "web"}))}});
    create_set(
        &t,
        json!({"generators": [pulls], "template": {"metadata": {"name": "pr-{{number}}"}}}),
    );
    wait_for_names(&t, &["pr-1", "pr-2", "pr-3"]);

    for set in &stuck {
        wait_until_told(set, "ResourcesUpToDate", &format!("Waiting for an answer from {hung}"));
    }
    hub.terminate();
}

#[test]
fn fifty_works_on_a_hung_webhook_say_so_and_another_is_still_delivered() {
    let own = OwnHub::take();
    let _hub = own.hub().start();
    let (t, (_server, address)) = (own.tenant(), silent_server());
    let (guarded, free) = (t.site(), t.site());
    // An Application that was refused for a moment keeps that notice while its write hangs.
    t.barrier(&guarded);
    let rule = json!({"apiGroups": ["work.open-cluster-management.io"], "apiVersions": ["*"], "resources": ["manifestworks"], "operations": ["CREATE"]});
    let webhook = t.hub.create(json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": guarded.name},
        "webhooks": [{
            "name": "hung.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "timeoutSeconds": 30, "clientConfig": {"url": format!("https://{address}")}, "rules": [rule],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": guarded.name}},
        }],
    }));
    let is_waiting = |app: &Value| {
        condition(app, "PullModelWarning")
            .is_some_and(|shown| shown["message"].to_string().contains("admission webhooks"))
    };
    // The API server takes a moment to learn of a webhook.
    eventually("the webhook is called", || {
        let probe = t.hub.create(t.application(&unique("probe"), &guarded));
        let work = t.work_of(&probe, &guarded);
        is_waiting(
            &probe.wait("it waits, or is delivered", |app| is_waiting(app) || work.get().is_some()),
        )
    });
    let stuck: Vec<_> =
        (0..50).map(|_| t.hub.create(t.application(&unique("stuck"), &guarded))).collect();

    t.work_of(&t.hub.create(t.application("free", &free)), &free).wait_until_present();

    for app in &stuck {
        app.wait("it says what it waits for", is_waiting);
    }
    webhook.delete();
}
