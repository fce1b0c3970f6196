//! The API, the metrics and the logs.

use super::*;

#[test]
fn the_api_metrics_and_logs_tell_what_the_commands_do() {
    let own = OwnHub::take();
    let web = Web::reserve();
    let mut link = own.cluster.link();
    let launch = own.hub().flag("--kubeconfig", link.kubeconfig_for(&User::admin("linked-hub")));
    let hub = web.start(launch.flag("--log-format", "json"));
    let tenant = own.tenant();
    let (east, west) = (tenant.site(), tenant.site());
    healthy(&tenant, &east, tenant.set_application("shop", "web-east", &east));
    let lost = healthy(&tenant, &west, tenant.set_application("shop", "web-west", &west));
    web.wait_for_metric(r#"towline_applications{verdict="Ready"} 2"#);
    fall_silent(&west);
    lost.wait_for("/status/health/status", "Unknown");
    web.wait_for_metric(r#"towline_applications{verdict="Ready"} 1"#);
    web.wait_for_metric(r#"towline_applications{verdict="Silent"} 1"#);
    web.wait_for_metric(r#"towline_clusters{state="silent"} 1"#);
    let metrics = web.get("/metrics", &[]).1;
    assert!(!metrics.contains(&east.name) && !metrics.contains(&tenant.namespace), "{metrics}");

    let status = || serde_json::from_str::<Value>(&web.get("/api/v1/status", &[]).1).unwrap();
    let (served, printed) = (status(), command(&tenant, ["status", "-o", "json"]).run().json());
    for field in ["switch", "sets", "applications"] {
        assert_eq!(served[field], printed[field], "{field}");
    }
    assert_eq!(served["warnings"], json!([]));

    let refusals = [
        ("/api/v1/status?namespace=No/Such", 400, "is no namespace"),
        ("/api/v1/history/team/web?limit=0", 400, "from 1 to 5000"),
        ("/?page=two", 400, "no whole number"),
        ("/applications?state=Broken", 400, "NotReady, Frozen"),
        ("/applications/team/%3Cb%3E%1B%E2%80%AE", 404, r"team/&lt;b&gt;\u{1b}\u{202e}"),
        ("/applications/team/%ff", 404, "no such page"),
        ("/settings", 404, "no such page"),
        ("/api/v1/settings", 404, r#"{"error":"#),
    ];
    for (path, code, words) in refusals {
        let answer = web.get(path, &[]);
        assert!(answer.0 == code && answer.1.contains(words), "{path}: {answer:?}");
    }
    assert_eq!(web.get("/api/v1/status", &[("host", "elsewhere.example")]).0, 421);
    assert_eq!(web.call(http::Method::POST, "/api/v1/status", &json!({})).0, 405);

    link.cut();
    eventually("it says that it is stale", || {
        status()["warnings"].to_string().contains("out of date")
    });
    let logged = hub.wait_for_log("the dashboard is at");
    let logged: Value = serde_json::from_str(&logged).unwrap();
    assert_eq!(logged["message"], format!("the dashboard is at {}", web.url("/")));
    assert_eq!(logged["level"], "INFO");
}

#[test]
fn every_metric_that_an_alert_or_a_panel_uses_is_served() {
    let own = OwnHub::take();
    let (of_hub, of_agent) = (Web::reserve(), Web::reserve());
    let _hub = of_hub.start(own.hub().flag("--deletion-limit", "0"));
    let tenant = own.tenant();
    let site = tenant.site();
    let _agent = of_agent.start(site.agent());
    Delivered::new(&tenant, &site, tenant.application("web", &site)).app.delete();
    of_hub.wait_for_metric(r#"towline_held_deletions{reason="Brake"} 1"#);
    of_hub.wait_for_metric(r#"towline_rollouts{state="Halted"} 0"#);

    let served = of_hub.get("/metrics", &[]).1 + &of_agent.get("/metrics", &[]).1;
    let served = served.lines().filter_map(|line| line.split([' ', '{']).next());
    // Only a hub with a database has this one, and the tests of a failing database read it there.
    let served: Vec<_> = served.chain(["towline_work_store_failing"]).collect();
    let used = [
        include_str!("../../../config/monitoring/alerts.yaml"),
        include_str!("../../../config/monitoring/grafana.json"),
    ];
    let words = used.iter().flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let names: Vec<_> = words.filter(|word| word.starts_with("towline_")).collect();
    let missing: Vec<_> = names.iter().filter(|name| !served.contains(name)).collect();
    assert!(!names.is_empty() && missing.is_empty(), "{missing:?}");
}
