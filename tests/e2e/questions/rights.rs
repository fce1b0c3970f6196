//! Who may ask what, with real service accounts of two tenants on two clusters.

use std::path::PathBuf;

use super::*;

const RBAC: &str = "rbac.authorization.k8s.io";

/// A service account in a tenant's namespace.
struct Account<'a> {
    tenant: &'a Tenant,
    name: &'static str,
    kubeconfig: PathBuf,
}

impl<'a> Account<'a> {
    fn new(tenant: &'a Tenant, name: &'static str) -> Self {
        Self { tenant, name, kubeconfig: tenant.hub.service_account(&tenant.namespace, name) }
    }

    fn bind(&self, namespace: &str, kind: &str, role: &str) {
        self.tenant.hub.create(json!({
            "apiVersion": format!("{RBAC}/v1"), "kind": "RoleBinding",
            "metadata": {"namespace": namespace, "name": unique(self.name)},
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": self.tenant.namespace, "name": self.name}],
        }));
    }

    fn grant(&self, namespace: &str, rule: &Value) {
        let metadata = json!({"namespace": namespace, "name": unique("role")});
        let manifest = json!({"apiVersion": format!("{RBAC}/v1"), "kind": "Role", "metadata": metadata, "rules": [rule]});
        self.bind(namespace, "Role", self.tenant.hub.create(manifest).name());
    }

    fn towline<const N: usize>(&self, args: [&str; N]) -> Launch {
        towline(args)
            .env("KUBECONFIG", &self.kubeconfig)
            .flag("--namespace", &self.tenant.namespace)
    }
}

#[test]
fn a_caller_learns_only_what_the_hubs_roles_allow() {
    let own = OwnHub::take();
    let _hub = own.hub().arg("--require-token").start();
    let (ours, theirs) = (Fleet::of(own.tenant()), Fleet::of(own.tenant()));
    let commit = ours.repo.write("web/web.yaml", deployment("web", IMAGE)).commit();
    let their_commit = theirs.repo.write("web/web.yaml", deployment("vault", IMAGE)).commit();
    let (east, west, their_site) = (ours.join(|it| it), ours.join(|it| it), theirs.join(|it| it));
    east.wait_until_synced(&commit);
    their_site.wait_until_synced(&their_commit);
    let (home, abroad) = (ours.tenant.namespace.as_str(), theirs.tenant.namespace.as_str());
    let [on_east, on_west] = [&east, &west].map(|member| member.app.name());

    let installation = towline(["install", "hub", "-o", "json"]).run().json();
    let mut policy = installation["items"].as_array().unwrap().clone();
    policy.retain(|object| object["metadata"]["name"] == "towline-questions");
    let binding = Kind::new("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding");
    own.cluster.object(binding, "", "towline-questions").purge();
    saying(ours.towline(["tree", on_east]), &["cannot tell who asks"]).failure();
    for object in policy {
        own.cluster.apply(object);
    }
    saying(ours.towline(["tree", on_east]), &["└─ Deployment"]).success();

    let sre = Account::new(&ours.tenant, "sre");
    saying(sre.towline(["tree", on_east]), &["the role towline-asker"]).failure();
    sre.bind(home, "ClusterRole", "towline-asker");
    sre.bind(abroad, "ClusterRole", "towline-asker");
    saying(sre.towline(["tree", on_east]), &["sre may not get applications for"]).failure();
    let get = json!({"apiGroups": ["argoproj.io"], "resources": ["applications"], "verbs": ["get"], "resourceNames": [on_east]});
    sre.grant(home, &get);
    saying(sre.towline(["tree", on_east]), &["└─ Deployment"]).success();
    saying(sre.towline(["diff", "web", "--cluster", &east.site.name]), &["no changes"]).success();
    let foreign = format!("{abroad}/{}", their_site.app.name());
    let absent = format!("{abroad}/absent");
    for name in [on_west, "web", &foreign, &absent] {
        for verb in ["tree", "logs", "diff"] {
            let refused = sre.towline([verb, name]).run();
            assert!(refused.stdout.is_empty(), "{refused:?}");
            assert!(refused.failure().contains("may not get applications for"), "{verb} {name}");
        }
    }
    assert!(
        sre.towline(["history", on_east]).run().failure().contains("may not list applications")
    );

    let extras = [
        (["logs", on_east, "--tail=1"], "applications/logs", "towline-log-reader", "simulated"),
        (
            ["diff", on_east, "--revision=main"],
            "applications/revisions",
            "towline-revision-previewer",
            "no changes",
        ),
    ];
    for (args, right, role, answer) in extras {
        saying(sre.towline(args), &[&format!("may not get {right} for")]).failure();
        sre.bind(home, "ClusterRole", role);
        saying(sre.towline(args), &[answer]).success();
    }
    assert!(
        sre.towline(["logs", on_west]).run().failure().contains("may not get applications for")
    );

    let evictions = |verb, member: &Member| {
        let kubeconfig = &sre.kubeconfig;
        towline(["evictions", verb, "-n", home, "--cluster", &member.site.name])
            .env("KUBECONFIG", kubeconfig)
    };
    let works = json!({"apiGroups": ["work.open-cluster-management.io"], "resources": ["manifestworks"], "verbs": ["list"]});
    sre.grant(&east.site.name, &works);
    saying(evictions("list", &east), &["No evictions are held"]).success();
    saying(evictions("list", &their_site), &["may not list the manifestworks of cluster"])
        .failure();

    // An Application that is aimed at another tenant's copy gets no work, and so no answer.
    let mut intruder = ours.tenant.application(their_site.app.name(), &their_site.site);
    intruder["metadata"]["annotations"][TARGET_NAMESPACE] = json!(their_site.site.name);
    ours.tenant.permit(&[&east.site, &west.site, &their_site.site]);
    let intruder = own.cluster.create(intruder);
    intruder
        .wait("it is refused", |app| app["status"]["conditions"][0]["type"] == "PullModelError");
    saying(ours.towline(["tree", intruder.name()]), &["it has not been delivered"]).failure();

    // Nobody, not even an admin, can ask in another's name or groups, or make a Lease do so later.
    let marked = json!({"towline.dev/question": "true"});
    for (asker, groups) in [("root", ""), ("admin", "auditors")] {
        let annotations = json!({"towline.dev/asker": asker, "towline.dev/asker-groups": groups});
        let metadata = json!({"namespace": home, "name": asker, "annotations": annotations});
        let mut lease =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
        let later =
            own.cluster.create(lease.clone()).try_patch(json!({"metadata": {"labels": marked}}));
        (lease["metadata"]["name"], lease["metadata"]["labels"]) =
            (json!("at-once"), marked.clone());
        for refusal in [later.err(), own.cluster.try_create(lease).err()] {
            assert!(refusal.unwrap().to_string().contains("must name its own asker"), "{asker}");
        }
    }
    wait_until_cleared(own.cluster, &[""]);
}
