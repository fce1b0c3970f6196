//! The tree, events, logs and diff, on an Application's page and in the API.

use towline_sandbox::NODE;

use super::{
    chromium::{Browser, ENTER},
    rollouts::MARKUP,
    web::readers_token,
    *,
};

const ON_PURPOSE: (&str, &str) = ("towline-ask", "true");

/// A repository whose pod crashes, and whose branch `next` changes a ConfigMap and drops the pod.
fn repository() -> Repo {
    let config = |value: &str| {
        let (metadata, data) = (json!({"name": "settings"}), json!({"value": value}));
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    };
    let mut crashing = deployment_manifest("", "web", CRASHING_IMAGE);
    crashing["spec"]["template"]["spec"]["nodeName"] = json!(NODE);
    let repo = Repo::new();
    repo.write("web/web.yaml", crashing).write("web/config.yaml", config("old")).commit();
    repo.git(&["switch", "--create", "next"]);
    let next = config(&format!("{MARKUP}\u{202e}{}", "unbroken".repeat(20)));
    repo.write("web/config.yaml", next).remove("web/web.yaml").commit();
    repo.git(&["switch", "main"]);
    repo
}

/// Delivers it as `web` of the set `shop`, and waits until the hub knows of the crash.
fn deliver(tenant: &Tenant, site: &Site, repo: &Repo) -> Object {
    let mut app = tenant.set_application("shop", "web", site);
    app["spec"] = tenant.syncing_application("web", site, repo)["spec"].take();
    let app = tenant.hub.create(app);
    app.wait("its pod crashes", |app| app["status"].to_string().contains("CrashLoopBackOff"));
    app
}

/// Lets the account of [`readers_token`] also get these resources.
fn let_reader_get(tenant: &Tenant, resources: &[&str]) {
    let allow = |verb, resources: &[&str]| {
        let groups = ["argoproj.io"];
        json!({"apiGroups": groups, "resources": resources, "verbs": [verb]})
    };
    let rules = [allow("list", &["applications"]), allow("get", resources)];
    let role = Kind::new("rbac.authorization.k8s.io/v1", "Role");
    tenant.hub.object(role, &tenant.namespace, "reader").patch(json!({"rules": rules}));
}

/// On a busy machine an agent can take longer to answer than the hub waits.
#[track_caller]
fn ask_again_until(browser: &Browser, card: &str, words: &str) {
    let text = |part| format!("document.querySelector('{card} {part}').innerText");
    eventually(&format!("{card} shows {words:?}"), || {
        match browser.evaluate(&text(".answer")).unwrap() {
            Value::String(shown) if shown.contains(words) => return Ok(()),
            shown
                if browser.evaluate(&text("[role=status]")).unwrap().to_string().contains('…') =>
            {
                return Err(shown);
            }
            _ => browser.press(&[ENTER]),
        }
        Err(browser.evaluate("document.body.innerText").unwrap())
    });
}

fn has_questions(site: &Site) -> bool {
    json!(site.hub.list(WORK, &site.name)).to_string().contains("towline-question")
}

#[test]
fn the_api_answers_only_what_is_asked_on_purpose_and_allowed() {
    let own = OwnHub::take();
    let web = Web::reserve();
    let hub = web.start(own.hub().arg("--require-token"));
    let (tenant, other, repo) = (own.tenant(), own.tenant(), repository());
    let site = tenant.site();
    let mut agent = site.agent().syncing(&tenant.namespace).start();
    deliver(&tenant, &site, &repo);
    let (token, namespace) = (format!("Bearer {}", readers_token(&tenant)), &tenant.namespace);
    let reader = ("authorization", token.as_str());
    let path =
        |topic: &str, query: &str| format!("/api/v1/answers/{topic}/{namespace}/web?{query}");
    let answer = |path: &str, code: u16, words: &str| {
        eventually(&format!("{path} is {code} and says {words:?}"), || {
            match web.post(path, &[reader, ON_PURPOSE]) {
                (found, body) if found == code && body.contains(words) => Ok(body),
                other => Err(other),
            }
        })
    };

    let audit = own.cluster.audit();
    for topic in ["tree", "logs", "diff"] {
        answer(&path(topic, ""), 403, "reader may not get applications for");
    }
    let_reader_get(&tenant, &["applications"]);
    answer(&path("logs", ""), 403, "may not get applications/logs");
    answer(&path("diff", "revision=next"), 403, "may not get applications/revisions");
    answer(&format!("/api/v1/answers/tree/{}/web", other.namespace), 403, "may not get");
    answer(&path("events", ""), 404, "must end in");
    for path in [path("tree", ""), format!("/answers/tree/{namespace}/web")] {
        assert_eq!(web.post(&path, &[ON_PURPOSE]).0, 401);
        assert_eq!(web.post(&path, &[reader]).0, 400);
        assert_eq!(web.get(&path, &[reader, ON_PURPOSE]).0, 405);
        // By this a browser asks whether another site may send the header.
        assert_eq!(web.call(http::Method::OPTIONS, &path, &json!({})).0, 405);
    }
    let page = web.get(&format!("/applications/{namespace}/web"), &[reader]).1;
    assert!(page.contains("CrashLoopBackOff") && page.contains("Show the tree"), "{page}");
    let writes = audit.writes_by(hub.user());
    assert!(writes.iter().any(|it| it.resource == "subjectaccessreviews"));
    assert!(writes.iter().all(|it| !it.name.contains("towline-question")), "{writes:?}");

    let_reader_get(&tenant, &["applications", "applications/logs", "applications/revisions"]);
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
    let trees = json(&answer(&path("tree", ""), 200, "CrashLoopBackOff"));
    assert_eq!(trees["trees"][0]["cluster"], site.name);
    let log = answer(&path("logs", "previous=true&tail=1"), 200, "line 3 of the previous run");
    let [sources, line] = &log.lines().map(json).collect::<Vec<_>>()[..] else { panic!("{log}") };
    assert_eq!(sources["sources"]["read"][0]["container"], "main");
    assert_eq!(line["line"]["source"], 0);
    answer(&path("logs", "container=proxy"), 400, "no container named proxy");
    let of_set = format!("/api/v1/answers/diff/{namespace}/shop?revision=next");
    let diff = json(&answer(&of_set, 200, "Prune"));
    assert_eq!(diff["groups"][0]["changes"].as_array().unwrap().len(), 2);

    agent.kill();
    fall_silent(&site);
    answer(&path("logs", ""), 504, "the cluster is unavailable");
    eventually("no question is left", || !has_questions(&site));
}

#[test]
#[ignore = "needs Chromium, and chromedriver on PATH or in CHROMEDRIVER; .ci/run runs it"]
fn a_reader_diagnoses_a_crash_by_keyboard_in_the_browser_of_a_phone() {
    let browser = Browser::on_a_phone();
    let own = OwnHub::take();
    let web = Web::reserve();
    let hub = web.start(own.hub().arg("--require-token"));
    let (tenant, repo) = (own.tenant(), repository());
    let site = tenant.site();
    let mut agent = site.agent().syncing(&tenant.namespace).start();
    deliver(&tenant, &site, &repo);
    let token = readers_token(&tenant);
    let_reader_get(&tenant, &["applications", "applications/revisions"]);

    let audit = own.cluster.audit();
    browser.open(&web.url(&format!("/applications/{}/web", tenant.namespace)));
    browser.submit("#token", &token);
    for fact in ["Deployment web", "web-", "CrashLoopBackOff", "Last event", "Revision"] {
        browser.wait_for("#symptoms", fact);
    }
    browser.tab_to("#tree button");
    assert!(audit.writes_by(hub.user()).iter().all(|it| !it.name.contains("towline-question")));
    ask_again_until(&browser, "#tree", "CrashLoopBackOff");
    browser.wait_for("#tree table", "Warning");

    browser.tab_to("#tree [data-container=main]");
    browser.press(&[ENTER]);
    browser.wait_for("#logs .refusal", "reader may not get applications/logs");
    let_reader_get(&tenant, &["applications", "applications/logs", "applications/revisions"]);
    browser.tab_back_to("[name=follow]");
    browser.press(&[" "]);
    ask_again_until(&browser, "#logs", "line 4 of the current run of main");

    // An update adds a notice above the forms and a row below them, while the log goes on.
    own.set_disabled(true);
    browser.wait_for("#timeline", "Switch off");
    assert!(browser.has_focus_on("[name=follow]"));
    let lines = "document.querySelectorAll('#logs .line').length";
    browser.wait_until(&format!("{lines} > {}", browser.evaluate(lines).unwrap()));
    browser.wait_for("#tree .answer", "CrashLoopBackOff");
    browser.assert_nothing_is_cut_off();
    own.set_disabled(false);
    browser.tab_to("#logs .stop");
    browser.press(&[ENTER]);
    browser.wait_for("#logs [role=status]", "Stopped");
    assert!(browser.has_focus_on("#logs button"));
    eventually("the question is withdrawn", || !has_questions(&site));

    browser.submit("[name=revision]", "next");
    browser.tab_to("#diff [formaction]");
    ask_again_until(&browser, "#diff", "Prune Deployment web");
    browser.wait_for("#diff .change", r"<b>crash</b>\u{202e}");
    assert_eq!(browser.evaluate("document.querySelector('main img')"), Ok(Value::Null));
    for width in [1280, 390] {
        browser.resize(width, 844);
        browser.assert_nothing_is_cut_off();
    }

    agent.kill();
    fall_silent(&site);
    browser.wait_for("h1", "Silent");
    browser.click("#tree button");
    browser.wait_for("#tree .refusal", &format!("No answer: cluster {}", site.name));
}
