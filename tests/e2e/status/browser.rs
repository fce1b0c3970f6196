//! The dashboard in a browser: by mouse and by keyboard, on a desktop and on a phone.

use super::{
    chromium::{Browser, ENTER, TAB},
    rollouts::{MARKUP, awaiting_approval, halt, hub_for_readers},
    web::readers_token,
    *,
};

#[test]
#[ignore = "needs Chromium, and chromedriver on PATH or in CHROMEDRIVER; .ci/run runs it"]
fn a_reader_signs_in_and_watches_the_fleet_change() {
    let browser = Browser::start();
    let own = OwnHub::take();
    let web = Web::reserve();
    let mut hub = web.start(own.hub().arg("--require-token").flag("--deletion-limit", "0"));
    let tenant = own.tenant();
    let site = tenant.site();
    let app = healthy(&tenant, &site, tenant.set_application("shop", "web", &site));
    let token = readers_token(&tenant);

    browser.open(&web.url("/"));
    browser.wait_for("main", "bearer token");
    browser.submit("#token", &format!(" {token} "));
    browser.wait_for("#grid tbody", "Ready");
    browser.submit("header [name=namespace]", "another");
    browser.wait_for("main", "may not list Applications in another");
    browser.submit("#choose input", &tenant.namespace);
    browser.wait_for("#grid tbody", "Ready");
    browser.wait_for("#link", "Live");

    browser.evaluate("window.sameDocument = true").unwrap();
    let crash = [("healthStatus", "Degraded"), ("syncRevision", "r2"), ("diagnosis", MARKUP)];
    answer(&tenant.work_of(&app, &site), &crash);
    browser.wait_for("#grid tbody", "Failing");
    browser.wait_for("#problems", MARKUP);
    assert_eq!(browser.evaluate("window.sameDocument"), Ok(json!(true)));
    assert_eq!(browser.evaluate("document.querySelector('main img')"), Ok(Value::Null));
    let foreign = "performance.getEntriesByType('resource').map((it) => it.name)\
                   .filter((url) => !url.startsWith(location.origin))";
    assert_eq!(browser.evaluate(foreign), Ok(json!([])));

    browser.click("#grid td a");
    browser.wait_for("#why", MARKUP);
    browser.wait_for("#timeline", "r1");
    browser.wait_for("#timeline tbody tr", "r2");
    app.delete();
    browser.wait_for("#held", "Brake");
    own.set_disabled(true);
    browser.wait_for("#switch", "switched off");
    browser.wait_for("#timeline", "Switch off");

    hub.kill();
    browser.wait_for("#link", "No answer since");
    hub.restart();
    browser.wait_for("#link", "Live");

    browser.click("#sign-out");
    browser.wait_for("main", "bearer token");
    assert_eq!(browser.evaluate("sessionStorage.length"), Ok(json!(0)));
}

#[test]
#[ignore = "needs Chromium, and chromedriver on PATH or in CHROMEDRIVER; .ci/run runs it"]
fn a_reader_watches_a_rollout_on_a_phone() {
    let browser = Browser::on_a_phone();
    let own = OwnHub::take();
    let web = Web::reserve();
    let _hub = web.start(hub_for_readers(&own));
    let tenant = own.tenant();
    let site = tenant.site();
    let set = awaiting_approval(&tenant, &site);

    browser.open(&web.url(&format!("/?namespace={}", tenant.namespace)));
    browser.assert_nothing_is_cut_off();
    browser.submit("#token", &readers_token(&tenant));
    browser.wait_for("#rollouts .passed", &site.name);
    browser.wait_for("#rollouts .command", "towline rollout approve shop");
    browser.assert_nothing_is_cut_off();

    browser.click("#rollouts h3 a");
    browser.wait_for("#timeline", "Needs approval");
    browser.evaluate("window.sameDocument = true").unwrap();
    halt(&set);
    browser.wait_for(".steps .failed", "Step 2: Failed");
    browser.wait_for(".remark", MARKUP);
    browser.wait_for("#timeline", "Halted");
    assert_eq!(browser.evaluate("window.sameDocument"), Ok(json!(true)));
    browser.assert_nothing_is_cut_off();
}

#[test]
#[ignore = "needs Chromium, and chromedriver on PATH or in CHROMEDRIVER; .ci/run runs it"]
fn focus_selection_and_the_stale_warning_outlast_updates() {
    let browser = Browser::start();
    let own = OwnHub::take();
    let web = Web::reserve();
    let mut hub = web.start(own.hub());
    let tenant = own.tenant();
    let deliver = |number| {
        let (site, name) = (tenant.site(), format!("web-{number}"));
        let app = healthy(&tenant, &site, tenant.set_application("shop", &name, &site));
        tenant.work_of(&app, &site)
    };
    let works: Vec<_> = (0..8).map(deliver).collect();
    let cell = |number| format!("#grid td a[href$='/web-{number}']");

    browser.resize(1280, 300);
    browser.open(&web.url("/"));
    browser.wait_for("#link", "Live");
    browser.tab_to("#grid tbody tr:last-child td a");
    browser.tab_back_to("#grid tbody tr:first-child th a");
    browser.tab_to(&cell(7));
    // Its row moves to the top, and a second link to it appears above the grid.
    answer(&works[7], &failure("the first"));
    browser.wait_for("#problems", "the first");
    assert!(browser.has_focus_on(&cell(7)));

    let select = "getSelection().selectAllChildren(document.querySelector('#problems td a'))";
    browser.evaluate(select).unwrap();
    hub.kill();
    browser.wait_for("#link", "No answer since");
    browser.evaluate(select).unwrap();
    browser.wait_until("document.elementFromPoint(9, innerHeight - 9).id == 'link'");
    answer(&works[3], &failure("the second"));
    hub.restart();
    browser.wait_for(&cell(3), "Failing");
    browser.wait_for("#link", "Live");
    let selected = browser.evaluate("getSelection().toString()");
    assert_eq!(selected, Ok(json!(format!("{}/web-7", tenant.namespace))));

    browser.open(&web.url("/"));
    browser.tab_to(".skip");
    browser.press(&[ENTER]);
    browser.press(&[TAB]);
    assert!(browser.has_focus_on(".totals a[href$=Failing]"));
    browser.press(&[ENTER]);
    browser.wait_for("h1", "Applications 2");
    browser.submit("[name=q]", &format!("{}/web-3", tenant.namespace));
    browser.wait_for("h1", "Applications 1");
    browser.submit("[name=q]", "web-1");
    browser.wait_for("main", "None match");
    browser.go_back();
    browser.wait_for("tbody", "the second");
    browser.wait_until("document.querySelector('[name=q]').value.endsWith('/web-3')");
    browser.wait_for("#filters", "Failing");
}

#[test]
#[ignore = "needs Chromium, and chromedriver on PATH or in CHROMEDRIVER; .ci/run runs it"]
fn a_troubled_fleet_fits_a_phone_with_its_failures_first() {
    let browser = Browser::on_a_phone();
    let own = OwnHub::take();
    let web = Web::reserve();
    let _hub = web.start(own.hub().flag("--deletion-limit", "0"));
    let tenant = own.tenant();
    let (site, namespace) = (tenant.site(), &tenant.namespace);
    let deliver = |set: &str, name: &str| {
        let app = tenant.hub.create(tenant.set_application(set, name, &site));
        let work = tenant.work_of(&app, &site);
        answer(&work, &GOOD);
        (app, work)
    };
    let long = "long".repeat(15);
    let message = format!("\u{1b}[2J\u{202e}gpj.exe {}", "unbroken".repeat(20));
    answer(&deliver(&long, &long).1, &failure(&message));
    deliver("shop", "fine");
    let doomed: Vec<_> = (0..22).map(|number| deliver("old", &format!("old-{number}")).0).collect();
    browser.open(&web.url("/"));
    browser.wait_for(".totals", "23\n✓Ready");
    doomed.iter().for_each(Object::delete);

    browser.wait_for("#held h3", "Brake: 22");
    browser.wait_for("#held", &format!("towline deletions approve --all -n {namespace}"));
    browser.wait_for("#problems", r"\u{1b}[2J\u{202e}gpj.exe");
    browser
        .wait_until("document.querySelector('#problems tbody').getBoundingClientRect().top < 500");
    browser.tab_to("#held summary");
    browser.press(&[ENTER]);
    browser.wait_for("#held details", "old-21");

    own.set_disabled(true);
    browser.wait_for("#grid", "Frozen");
    own.set_disabled(false);
    browser.wait_for("#switch", "is on");
    browser.wait_for(".totals", "2\n‖Frozen");
    browser.wait_for("#frozen", "towline thaw --all -A");
    browser.wait_for("#held details", "old-21");

    let mut mirror = tenant.application("own.argocd", &site);
    let marks = json!({"towline.dev/mirror-of": "argocd/own"});
    mirror["metadata"] =
        json!({"namespace": site.name, "name": "own.argocd", "annotations": marks});
    tenant.hub.create(mirror);
    browser.wait_for("#problems", "Mirror");

    let pages = [
        ("/".to_owned(), "Mirrors"),
        ("/applications?state=Mirror".to_owned(), "Applications 1"),
        (format!("/applications/{}/own.argocd", site.name), "the hub cannot change it"),
        ("/applications?state=Frozen".to_owned(), "Applications 2"),
        (format!("/applications/{namespace}"), "fine"),
        (format!("/applications/{namespace}/{long}"), "towline thaw"),
        (format!("/applications/{namespace}/old-1"), "towline release"),
        ("/rollouts".to_owned(), "No set in view"),
        (format!("/{long}"), "no such page"),
    ];
    for (path, words) in pages {
        browser.open(&web.url(&path));
        browser.wait_for("main", words);
        for width in [390, 800, 1120] {
            browser.resize(width, 844);
            browser.assert_nothing_is_cut_off();
        }
    }
}

fn failure(why: &str) -> [(&str, &str); 4] {
    [
        ("healthStatus", "Degraded"),
        ("syncStatus", "Synced"),
        ("syncRevision", "r2"),
        ("diagnosis", why),
    ]
}
