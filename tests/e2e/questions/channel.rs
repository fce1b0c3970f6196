//! What holds for every question: names, silence, other agents, and the cost of asking nothing.

use super::*;

#[test]
fn a_name_that_leads_to_no_one_answer_says_why() {
    let fleet = Fleet::of(Tenant::new());
    let (tenant, hub) = (&fleet.tenant, fleet.tenant.hub);
    let (east, west) = (tenant.site(), tenant.site());
    for (name, site) in [("shop-east", &east), ("shop-west", &west)] {
        let app = hub.create(tenant.set_application("shop", name, site));
        let _agent = site.agent().start();
        tenant.work_of(&app, site).wait_for_condition("Applied", "True");
    }
    saying(fleet.towline(["tree", "shpo"]), &["did you mean shop?"]).failure();
    saying(fleet.towline(["logs", "shop"]), &["pass --cluster with one of site-"]).failure();
    let events = saying(fleet.towline(["history", "shop"]), &["shop-east", "shop-west"]);
    assert!(events.success().contains("Pending"));
    saying(fleet.towline(["history", "shpo"]), &["no history", "did you mean shop?"]).failure();

    hub.create(tenant.application("shop", &tenant.unpermitted_site()));
    saying(fleet.towline(["tree", "shop"]), &["both a set and an Application"]).failure();
    let own = saying(fleet.towline(["history", "application/shop"]), &["Failing"]).success();
    let of_set =
        saying(fleet.towline(["history", "applicationset/shop"]), &["shop-east"]).success();
    assert!(!own.contains("shop-east") && !of_set.contains(" shop "), "{own}{of_set}");
    saying(fleet.towline(["tree", "application/shop"]), &["it has not been delivered"]).failure();

    // As OCM's agent answers any work.
    let mut asking = fleet.towline(["tree", "shop-east"]).start();
    let question = eventually("the hub asks", || {
        let mut names =
            hub.list(WORK, &east.name).into_iter().map(|mut it| it["metadata"]["name"].take());
        names.find_map(|name| name.as_str().filter(|it| it.contains("question")).map(str::to_owned))
    });
    let applied = json!({"type": "Applied", "status": "True", "reason": "A", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    hub.object(WORK, &east.name, &question)
        .patch_status(json!({"status": {"conditions": [applied]}}));
    asking.wait_for_log("as it is OCM's or an older towline");
    assert_eq!(asking.wait_for_exit().code(), Some(1));

    let taint = json!({"key": "cluster.open-cluster-management.io/unreachable", "effect": "NoSelect", "timeAdded": "2020-01-01T00:00:00Z"});
    let lost = json!({"type": "ManagedClusterConditionAvailable", "status": "Unknown", "reason": "A", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let cluster = hub.object(MANAGED_CLUSTER, "", &west.name);
    cluster.patch_status(json!({"status": {"conditions": [lost]}}));
    cluster.patch(json!({"spec": {"taints": [taint]}}));
    saying(fleet.towline(["tree", "shop-west"]), &["the cluster is unavailable"]).failure();
    wait_until_cleared(hub, &[&east.name, &west.name, &tenant.namespace]);
}

#[test]
fn an_admin_can_turn_each_kind_of_question_off() {
    let fleet = Fleet::of(Tenant::new());
    let commit = fleet.repo.write("web/web.yaml", deployment("web", IMAGE)).commit();
    let members = ["logs,revisions", "tree,diff,evictions"]
        .map(|refused| fleet.join(|agent| agent.flag("--refuse-questions", refused)));
    for member in &members {
        member.wait_until_synced(&commit);
    }
    let cases: [(&[&str], [&str; 2]); 5] = [
        (&["tree", "web"], ["└─ Deployment", "--refuse-questions=tree"]),
        (&["logs", "web"], ["--refuse-questions=logs", "simulated: line 1"]),
        (&["diff", "web"], ["no changes", "--refuse-questions=diff"]),
        (&["diff", "web", "--revision=main"], ["=revisions", "--refuse-questions=diff"]),
        (&["evictions", "list"], ["No evictions are held", "--refuse-questions=evictions"]),
    ];
    for (args, expected) in cases {
        for (Member { site, .. }, words) in members.iter().zip(expected) {
            let output =
                saying(fleet.towline([]).args(args).flag("--cluster", &site.name), &[words]);
            assert_eq!(output.status.success(), !words.contains('='), "{output:?}");
        }
    }
}

#[test]
fn what_a_dead_hub_has_left_is_cleared_away() {
    let tenant = Tenant::new();
    let site = tenant.site();
    let question = json!({"towline.dev/question": "\"evictions\""});
    let work = site.work("left", json!({"workload": {"manifests": [config("none", "")]}}));
    work.patch(json!({"metadata": {"labels": {"towline.dev/errand": "question"}, "annotations": question}}));
    let lease = tenant.hub.create(json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "namespace": tenant.namespace, "name": "towline-question-left", "labels": {"towline.dev/question": "true"},
            "annotations": {"towline.dev/asker": "admin", "towline.dev/answer": "0 more"},
        },
    }));
    lease.wait_until_gone();
    eventually_within(std::time::Duration::from_mins(3), "the work goes", || work.get().is_none());
}
