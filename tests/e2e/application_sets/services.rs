//! The generators that ask a forge or a plugin.

use std::{fs, process::Command};

use super::{forges::*, *};

/// Previews a set with no hub, and returns what `probe` renders to for each of its rows.
fn probes(
    forge: &Forge,
    generator: Value,
    probe: &str,
    others: &[Value],
) -> Result<Vec<String>, String> {
    let metadata = json!({"name": "{{ toJson . | sha1sum }}", "annotations": {"probe": probe}});
    let spec =
        json!({"goTemplate": true, "generators": [generator], "template": {"metadata": metadata}});
    let given = [
        manifest("team", "web", spec),
        token_secret("team", TOKEN),
        plugin_config("team", &forge.url),
    ];
    let file =
        json!({"apiVersion": "v1", "kind": "List", "items": ([&given[..], others].concat())});
    let render = towline(["render", "-", "--offline", "-o", "json"]).stdin(&file.to_string());
    let output = render.flag("--generator-token-hosts", &forge.url).run();
    if !output.status.success() {
        return Err(output.stderr);
    }
    let applications = output.json()["applications"].take();
    let probe = |app: &Value| app["metadata"]["annotations"]["probe"].as_str().unwrap().to_owned();
    let mut probes: Vec<_> = applications.as_array().unwrap().iter().map(probe).collect();
    probes.sort();
    Ok(probes)
}

#[test]
fn each_forge_lists_its_repositories_page_by_page_and_filters_them() {
    let forge = Forge::start();
    let forges =
        [("github", "organization", ".git"), ("gitlab", "group", ".git"), ("gitea", "owner", "")];
    for (name, owner, suffix) in forges {
        let list = |mut own: Value, mut shared: Value, probe| {
            own[owner] = json!("shop");
            shared[name] = forge.settings(own);
            probes(&forge, json!({"scmProvider": shared}), probe, &[]).unwrap()
        };
        let all =
            "{{.organization}} {{.repository}} {{.url}} {{.branch}} {{.short_sha_7}} {{.labels}}";
        let expected = [
            "shop api git@git.invalid:shop/api.git main 0123456 ",
            "shop old git@git.invalid:shop/old.git main 0123456 deploy",
            "shop web git@git.invalid:shop/web.git main 0123456 deploy",
        ];
        assert_eq!(list(json!({}), json!({}), all), expected, "{name}");

        let filters = json!([
            {"labelMatch": "^dep"},
            {"branchMatch": "^release/", "pathsExist": ["k8s/app.yaml"]},
            {"branchMatch": "dev", "pathsDoNotExist": ["k8s/"]},
        ]);
        let shared =
            json!({"filters": filters, "cloneProtocol": "https", "values": {"at": "{{.url}}"}});
        let expected =
            ["dev", "release-1"].map(|it| format!("https://git.invalid/shop/web{suffix} {it}"));
        let probe = "{{.values.at}} {{.branchNormalized}}";
        assert_eq!(list(json!({"allBranches": true}), shared, probe), expected, "{name}");

        if name != "gitlab" {
            let current = list(json!({"excludeArchivedRepos": true}), json!({}), "{{.repository}}");
            assert_eq!(current, ["api", "web"], "{name}");
        }
    }
}

#[test]
fn each_forge_lists_its_pull_requests_and_a_plugin_is_asked_for_each() {
    let forge = Forge::start();
    let repository = json!({"owner": "shop", "repo": "web"});
    let forges = [
        ("github", &repository),
        ("gitlab", &json!({"project": "shop/web"})),
        ("gitea", &repository),
    ];
    for (name, repository) in forges {
        let mut settings = forge.settings(repository.clone());
        let plugin = json!({"configMapRef": {"name": "plugin"}, "input": {"parameters": {"of": "{{.branch_slug}}"}}});
        let both = json!({"matrix": {"generators": [{"pullRequest": {name: settings}}, {"plugin": plugin}]}});
        let probe = "{{.number}} {{.image.tag}} {{.set}} {{.generator.input.parameters.of}}";
        let expected = [1, 2, 3].map(|n| format!("{n} feat-a-{n} web feat-a-{n}"));
        assert_eq!(probes(&forge, both, probe, &[]).unwrap(), expected, "{name}");

        settings["labels"] = json!(["preview"]);
        let filters =
            json!([{"titleMatch": "[23]$", "targetBranchMatch": "main"}, {"branchMatch": "^x"}]);
        let chosen = json!({"pullRequest": {name: settings, "filters": filters}});
        let probe =
            "{{.title}} {{.branch}} {{.target_branch}} {{.head_short_sha}} {{.author}} {{.labels}}";
        let expected = ["Change 2 Feat/a_2 main 01234567 dev [preview]"];
        assert_eq!(probes(&forge, chosen, probe, &[]).unwrap(), expected, "{name}");
    }

    let lost = |continues: bool| {
        let github = forge.settings(json!({"owner": "shop", "repo": "lost"}));
        let settings = json!({"github": github, "continueOnRepoNotFoundError": continues});
        probes(&forge, json!({"pullRequest": settings}), "", &[])
    };
    assert!(lost(false).unwrap_err().contains("/repos/shop/lost/pulls is not found"));
    assert_eq!(lost(true), Ok(Vec::new()));
}

#[test]
fn a_token_goes_only_to_a_host_that_is_allowed() {
    let (forge, other) = (Forge::start(), Forge::start());
    let repository = json!({"owner": "shop", "repo": "web"});
    let pulls = |of: &Forge, others: &[Value]| {
        let github = of.settings(repository.clone());
        probes(&forge, json!({"pullRequest": {"github": github}}), "{{.number}}", others)
    };
    let refusal = format!("--generator-token-hosts={}", other.url);
    assert!(pulls(&other, &[]).unwrap_err().contains(&refusal));
    let mut config = plugin_config("team", &other.url);
    config["metadata"]["name"] = json!("other");
    let plugin = json!({"plugin": {"configMapRef": {"name": "other"}}});
    assert!(probes(&forge, plugin, "", &[config]).unwrap_err().contains(&refusal));

    forge.state.lock().linked.clone_from(&other.url);
    assert_eq!(pulls(&forge, &[]).unwrap(), ["1", "2", "3"]);
    let moved = format!("location: {}/api/v3/repos/shop/web/pulls", other.url);
    forge.state.lock().second_page = Some(reply(301, &[&moved], json!({})));
    assert!(pulls(&forge, &[]).unwrap_err().contains("is not followed"));
    assert_eq!(other.state.lock().requests, [""; 0]);
}

#[test]
fn a_closed_pull_request_is_pruned_and_a_partial_listing_prunes_nothing() {
    let (own, forge) = (OwnHub::take(), Forge::start());
    let hub = own.hub().flag("--generator-token-hosts", &forge.url).start();
    let t = own.tenant();
    t.hub.apply(token_secret(&t.namespace, "expired-token"));
    let spec = |prefix: &str| {
        let gitea = forge.settings(json!({"owner": "shop", "repo": "web"}));
        json!({
            "generators": [{"pullRequest": {"gitea": gitea, "requeueAfterSeconds": 1}}],
            "template": {"metadata": {"name": format!("{prefix}-{{{{number}}}}")}},
            "syncPolicy": {"preserveResourcesOnDeletion": true},
        })
    };
    let set = t.hub.create(manifest(&t.namespace, "web", spec("pr")));
    let refused = wait_until_told(&set, "ErrorOccurred", "is refused (HTTP 401)");
    assert!(!format!("{refused}{}", hub.logs()).contains("expired-token"));
    t.hub.apply(token_secret(&t.namespace, TOKEN));
    wait_for_names(&t, &["pr-1", "pr-2", "pr-3"]);
    let third = app(&t, "pr-3").uid();

    let failures = [
        (reply(500, &[], json!({})), "fails with HTTP 500"),
        (reply(404, &[], json!({})), "is not found"),
        (reply(200, &[], json!("a login page")), "does not answer as its API should"),
        (reply(200, &["x-total-count: 3"], json!([])), "not pruning pr-3"),
    ];
    for (failure, words) in failures {
        forge.state.lock().second_page = Some(failure);
        wait_until_told(&set, "ErrorOccurred", words);
    }
    outwait_pruning(&t);
    assert_eq!(app(&t, "pr-3").uid(), third);

    forge.state.lock().second_page = None;
    forge.state.lock().pulls = vec![2, 3, 4];
    wait_for_names(&t, &["pr-2", "pr-3", "pr-4"]);

    // The limit holds for every set that has this token.
    forge.state.lock().second_page = Some(reply(429, &["retry-after: 600"], json!({})));
    wait_until_told(&set, "ErrorOccurred", "rate limit is used up until");
    let asked = forge.state.lock().requests.len();
    let second = t.hub.create(manifest(&t.namespace, "second", spec("second")));
    wait_until_told(&second, "ErrorOccurred", "rate limit is used up until");
    assert_eq!(forge.state.lock().requests.len(), asked);
    assert_eq!(names(&t), ["pr-2", "pr-3", "pr-4"]);
}

#[test]
#[ignore = "needs ssh-keygen, which .ci/run provides"]
fn a_github_app_signs_in_only_at_a_host_that_is_allowed() {
    let (forge, other, file) = (Forge::start(), Forge::start(), SANDBOX.dir().join(unique("key")));
    stdout(Command::new("ssh-keygen").args(["-t", "rsa", "-m", "PEM", "-N", "", "-f"]).arg(&file));
    let as_app = |of: &Forge| {
        let mut app = token_secret("team", "");
        app["metadata"]["name"] = json!("app");
        app["stringData"] = json!({
            "githubAppID": "7",
            "githubAppPrivateKey": fs::read_to_string(&file).unwrap(),
            "githubAppEnterpriseBaseUrl": format!("{}/api/v3", of.url),
        });
        let github = json!({"organization": "shop", "appSecretName": "app"});
        probes(&forge, json!({"scmProvider": {"github": github}}), "{{.repository}}", &[app])
    };

    assert_eq!(as_app(&forge).unwrap(), ["api", "old", "web"]);
    assert!(as_app(&other).unwrap_err().contains("may not be sent a token"));
    assert_eq!(other.state.lock().requests, [""; 0]);
}
