//! `towline evictions`.

use super::*;

#[test]
fn held_evictions_are_listed_and_decided_from_the_hub() {
    let tenant = Tenant::new();
    let site = tenant.site();
    let mut agent = site.agent().flag("--appliedmanifestwork-eviction-grace-period", "0s").start();
    let [doomed, kept, undecided] = ["doomed", "kept", "undecided"].map(|name| {
        let mut manifest = config(name, "1");
        manifest["metadata"]["namespace"] = json!(site.name);
        let work = site.work(&unique(name), json!({"workload": {"manifests": [manifest]}}));
        work.wait_for_condition("Applied", "True");
        (site.applied_work(work.name()), work, site.spoke.object(CONFIG_MAP, &site.name, name))
    });
    agent.kill();
    for (_, work, _) in [&doomed, &kept, &undecided] {
        work.purge();
    }
    agent.restart();

    let evictions = |verb| tenant.hub.towline(["evictions", verb, "--cluster", &site.name]);
    let objects = ["/doomed", "/kept", "/undecided", "3 of this cluster's 3 works"];
    assert!(!saying(evictions("list"), &objects).success().contains("kubectl"));
    saying(evictions("approve").arg("other"), &["holds no eviction of other"]).failure();
    saying(evictions("approve").arg("--all"), &["nothing was changed"]).failure();
    evictions("approve").args([doomed.1.name(), "--yes"]).run().success();
    evictions("release").arg(kept.1.name()).stdin("y\n").run().success();

    doomed.2.wait_until_gone();
    kept.0.wait_until_gone();
    site.spoke.collector_barrier();
    assert_eq!(kept.2.at("/metadata/ownerReferences"), Value::Null);
    assert!(undecided.2.get().is_some());
    eventually("only one eviction is left", || {
        let left = saying(evictions("list").args(["-o", "json"]), &["undecided"]).json();
        match &left["held"][&site.name].as_array().unwrap()[..] {
            [only] if only["work"] == undecided.1.name() => Ok(()),
            others => Err(others.to_vec()),
        }
    });
}
