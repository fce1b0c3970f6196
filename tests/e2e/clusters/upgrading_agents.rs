//! `towline cluster upgrade`, on the shipped Deployment. Kubernetes' controllers roll it, and each
//! test runs a process for the pods that it wants to come alive.

use std::{fs, thread};

use super::*;

const OLD: &str = "registry.invalid/towline:1";
const NEW: &str = "registry.invalid/towline:2";
const IMAGE_FIELD: &str = "/spec/template/spec/containers/0/image";

/// A cluster whose agent's Deployment is in the site's namespace.
struct Spoke {
    joined: Joined,
    deployment: Object,
}

impl Spoke {
    /// Spokes that are made one after another are upgraded in that order.
    fn many<const N: usize>(fleet: &str) -> [Self; N] {
        let mut sites = [(); N].map(|()| Site::new());
        sites.sort_by(|a, b| a.name.cmp(&b.name));
        sites.map(|site| {
            let joined = Joined::new(site, &["--label", &format!("fleet={fleet}")]);
            let Site { name, hub, spoke, .. } = &joined.site;
            let printed = hub.towline(["cluster", "add", name, "--image", OLD, "-o", "json"]);
            for mut object in printed.run().json()["items"].as_array().unwrap().clone() {
                if let Some(namespace) = object.pointer_mut("/metadata/namespace") {
                    *namespace = json!(name);
                    spoke.apply(object);
                }
            }
            Self { deployment: spoke.object(DEPLOYMENT, name, "towline-agent"), joined }
        })
    }

    fn name(&self) -> &str {
        &self.joined.site.name
    }

    /// The name and image of each pod.
    fn pods(&self) -> Vec<(String, String)> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let pods = self.joined.site.spoke.list(POD, self.name());
        let outline = |pod: &Value| {
            (text(&pod["metadata"]["name"]), text(&pod["spec"]["containers"][0]["image"]))
        };
        pods.iter().map(outline).collect()
    }

    #[track_caller]
    fn pod(&self, image: &str) -> String {
        let find = || self.pods().into_iter().find(|pod| pod.1 == image);
        eventually(&format!("{} has a pod of {image}", self.name()), find).0
    }

    /// The process of a pod. A lease that a killed one leaves runs out soon.
    fn agent(&self, pod: &str) -> Launch {
        self.joined.agent().with_short_lease().env("POD_NAME", pod)
    }

    #[track_caller]
    fn start_old(&self, flags: &[&str]) -> (String, Daemon) {
        let pod = self.pod(OLD);
        let agent = self.agent(&pod).args(flags).start();
        agent.wait_for_log("became the leader");
        (pod, agent)
    }

    /// Waits until this pod is the only one, and the Deployment is as it was but for its image.
    #[track_caller]
    fn wait_until_settled(&self, pod: &str, image: &str) {
        self.deployment.wait_for(IMAGE_FIELD, image);
        self.deployment.wait_for("/spec/minReadySeconds", Value::Null);
        self.deployment.wait_for("/spec/progressDeadlineSeconds", 600);
        eventually(&format!("only {pod} is left"), || {
            let pods = self.pods();
            if pods == [(pod.into(), image.into())] { Ok(()) } else { Err(pods) }
        });
    }

    fn order(&self) -> Object {
        self.joined.site.hub.object(WORK, self.name(), "towline-agent-upgrade")
    }

    #[track_caller]
    fn wait_for_state(&self, state: &str) {
        eventually(&format!("`cluster list` shows {} as {state}", self.name()), || {
            let listing = hub().towline(["cluster", "list", "-o", "json"]).run().json();
            let mut rows = listing["clusters"].as_array().unwrap().iter();
            let upgrade = &rows.find(|row| row["name"] == self.name()).unwrap()["upgrade"];
            if upgrade["state"] == state { Ok(()) } else { Err(upgrade.clone()) }
        });
    }
}

fn upgrade(fleet: &str, image: &str) -> Launch {
    (hub().towline(["cluster", "upgrade", "--yes", "-o", "json"]).flag("--image", image))
        .flag("--selector", format!("fleet={fleet}"))
        .flag("--soak", "1s")
}

/// The outcomes of a command that must not succeed.
#[track_caller]
fn shortfall(output: Output) -> Value {
    let result = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    output.failure();
    result
}

#[track_caller]
fn assert_outcome(result: &Value, spoke: &Spoke, state: &str, words: &str) {
    let outcome = &result["clusters"][spoke.name()];
    assert!(outcome["state"] == state && says(outcome, words), "{state}, {words:?}: {result:#}");
}

#[test]
fn agents_are_upgraded_in_stages_and_no_deletion_undoes_it() {
    let fleet = unique("fleet");
    let [first, second] = Spoke::many(&fleet);
    let (first_pod, mut first_old) = first.start_old(&[]);
    let (_, _second_old) = second.start_old(&[]);
    assert!(upgrade(&fleet, "a b").run().failure().contains("write it like"));
    assert!(upgrade("none", NEW).run().failure().contains("no cluster matches"));

    // The stand-in calls the new pod Ready at once, but that alone removes no old one.
    let mut interrupted = upgrade(&fleet, NEW).start();
    let pod = first.pod(NEW);
    first.deployment.wait_for("/status/readyReplicas", 2);
    first.wait_for_state("Starting");
    interrupted.kill();
    assert_eq!(first.pod(OLD), first_pod);
    assert_eq!(second.order().get(), None);

    let (result, second_pod, _agents) = thread::scope(|scope| {
        let (user, audit) = (unique("upgrader"), hub().audit());
        let kubeconfig = hub().kubeconfig_for(&User::admin(&user));
        let again = upgrade(&fleet, NEW).env("KUBECONFIG", kubeconfig);
        let repeated = scope.spawn(move || again.run());
        // It reads the cluster just after the order. After the trial's end it would send another.
        eventually("it has found the trial under way", || {
            let requests = audit.requests_by(&user);
            requests.iter().any(|it| it.resource == "managedclusters" && it.verb == "get")
        });
        let first_new = first.agent(&pod).start();
        first.wait_until_settled(&pod, NEW);
        let second_pod = second.pod(NEW);
        let second_new = second.agent(&second_pod).start();
        (repeated.join().unwrap().json(), second_pod, [first_new, second_new])
    });
    assert_outcome(&result, &second, "Upgraded", "");
    first.wait_for_state("Upgraded");
    second.wait_until_settled(&second_pod, NEW);
    first_old.kill();
    first.joined.deliver().wait_until_present();

    let list = hub().towline(["cluster", "list"]);
    assert!(list.clone().run().success().contains(&format!("Upgraded ({NEW})")));
    let skew = list.args(["-o", "json"]).run().json()["skew"].take();
    assert!(skew.as_array().unwrap().iter().any(|share| share["image"] == NEW), "{skew}");

    let answered = first.order().uid();
    assert_outcome(&upgrade(&fleet, NEW).run().json(), &first, "Unchanged", "");
    assert_ne!(first.order().uid(), answered);

    let add = hub().towline(["cluster", "add", first.name()]);
    let kept = add.clone().run();
    assert!(kept.stderr.contains(NEW), "{kept:?}");
    assert!(kept.success().contains(NEW));
    assert!(add.clone().arg("--help").run().success().contains("upgrade`"));
    let named = add.flag("--image", OLD).run();
    assert!(named.stderr.contains(&format!("was upgraded to {NEW}")), "{named:?}");
    assert!(named.success().contains(OLD));

    first.order().delete();
    first.joined.cluster().delete();
    first.joined.site.barrier();
    hub().delete_namespace(second.name());
    for (spoke, pod) in [(&first, &pod), (&second, &second_pod)] {
        spoke.joined.site.spoke.collector_barrier();
        spoke.wait_until_settled(pod, NEW);
    }
}

#[test]
fn a_bad_image_flag_or_credential_is_rolled_back_and_halts_the_rollout() {
    let fleet = unique("fleet");
    let [canary, spared] = Spoke::many(&fleet);
    let (site, user) = (&canary.joined.site, unique("watcher"));
    let allow = |group| {
        site.spoke
            .grant(&user, json!([{"apiGroups": [group], "resources": ["*"], "verbs": ["*"]}]));
    };
    allow("*");
    let limited = site.spoke.kubeconfig_for(&User::unprivileged(&user));
    let old_pod = canary.pod(OLD);
    let mut old = canary.agent(&old_pod).flag("--spoke-kubeconfig", limited).start();
    old.wait_for_log("became the leader");

    for (image, reason) in [(MISSING_IMAGE, "ImagePullBackOff"), (CRASHING_IMAGE, "CrashLoop")] {
        let result = shortfall(upgrade(&fleet, image).run());
        assert_outcome(&result, &canary, "RolledBack", reason);
        assert_eq!(result["notStarted"], json!([spared.name()]));
        canary.wait_until_settled(&old_pod, OLD);
    }

    // One process does not know its flag, and the other has a token that the hub refuses.
    let dir = tempfile::tempdir().unwrap();
    let refused = dir.path().join("kubeconfig");
    let mut kubeconfig: Value =
        serde_json::from_slice(&fs::read(&canary.joined.kubeconfig).unwrap()).unwrap();
    kubeconfig["users"][0]["user"] = json!({"token": "expired"});
    fs::write(&refused, kubeconfig.to_string()).unwrap();
    let result = thread::scope(|scope| {
        let command = scope.spawn(|| upgrade(&fleet, NEW).flag("--timeout", "10s").run());
        let new = canary.agent(&canary.pod(NEW));
        // The old pod loses sight of its Deployment for a while, and must still roll back.
        allow("coordination.k8s.io");
        old.wait_for_log("the trial is out of sight");
        allow("*");
        new.clone().arg("--dropped-flag").run().failure();
        let _new = new.flag("--workload-source-config", &refused).start();
        shortfall(command.join().unwrap())
    });
    assert_outcome(&result, &canary, "RolledBack", "did not reach the hub within 10s");
    canary.wait_until_settled(&old_pod, OLD);
    canary.wait_for_state("RolledBack");

    assert!(old.is_running());
    canary.joined.deliver().wait_until_present();

    // This one gives the lease up, although its pod stays Ready.
    let mut command = upgrade(&fleet, NEW).flag("--soak", "1h").start();
    let mut new = canary.agent(&canary.pod(NEW)).start();
    new.wait_for_log("became the leader");
    new.terminate();
    assert!(!command.wait_for_exit().success());
    command.wait_for_log("RolledBack: the new pod let the lease run out");
    canary.wait_until_settled(&old_pod, OLD);
    assert_eq!((spared.order().get(), spared.deployment.at(IMAGE_FIELD)), (None, json!(OLD)));
}

#[test]
fn the_old_pod_returns_without_the_hub_if_the_new_one_dies_as_leader() {
    let fleet = unique("fleet");
    let [spoke] = Spoke::many(&fleet);
    let (site, old_pod) = (&spoke.joined.site, spoke.pod(OLD));
    let (mut link, user) = (hub().link(), User::admin(&site.agent_user()));
    let linked = spoke.agent(&old_pod).flag("--workload-source-config", link.kubeconfig_for(&user));
    let mut old = linked.start();
    old.wait_for_log("became the leader");

    let command = upgrade(&fleet, NEW).flag("--soak", "1h");
    let mut command = command.flag("--kubeconfig", link.kubeconfig_for(&user)).start();
    let new_pod = spoke.pod(NEW);
    let mut new = spoke.agent(&new_pod).start();
    new.wait_for_log("became the leader");
    spoke.wait_for_state("Soaking");
    assert!(old.is_running());

    link.cut();
    new.kill();
    let crash =
        json!([{"op": "replace", "path": "/spec/containers/0/image", "value": CRASHING_IMAGE}]);
    site.spoke.object(POD, spoke.name(), &new_pod).json_patch(crash);
    spoke.wait_until_settled(&old_pod, OLD);
    old.wait_for_exit();

    link.restore();
    old.restart();
    assert!(!command.wait_for_exit().success());
    command.wait_for_log("RolledBack: the new pod was in CrashLoopBackOff");
    spoke.joined.deliver().wait_until_present();

    // As after a drain, the only new pod is Pending.
    let mut command = upgrade(&fleet, NEW).flag("--soak", "1h").start();
    let new_pod = spoke.pod(NEW);
    let new = spoke.agent(&new_pod).start();
    new.wait_for_log("became the leader");
    let stall =
        json!([{"op": "replace", "path": "/spec/containers/0/image", "value": "towline:pending"}]);
    site.spoke.object(POD, spoke.name(), &new_pod).json_patch(stall);
    assert!(!command.wait_for_exit().success());
    command.wait_for_log("RolledBack: the new pod was removed, or ceased to be Ready");
    spoke.wait_until_settled(&old_pod, OLD);
    old.wait_for_exit();
}

#[test]
fn a_cluster_that_cannot_be_upgraded_says_why_and_halts_nothing() {
    let fleet = unique("fleet");
    let spokes = Spoke::many(&fleet);
    let [unwilling, managed, foreign, mute, away] = &spokes;
    let _unwilling = unwilling.start_old(&["--accept-upgrades=false"]);
    let _managed = managed.start_old(&[]);
    let release = |name| json!({"metadata": {"annotations": {"meta.helm.sh/release-name": name}}});
    managed.deployment.patch(release(json!("agent")));
    let taint =
        json!({"key": "cluster.open-cluster-management.io/unavailable", "effect": "NoSelect"});
    away.joined.cluster().patch(json!({"spec": {"taints": [taint]}}));

    let result = thread::scope(|scope| {
        let command = scope.spawn(|| upgrade(&fleet, NEW).flag("--timeout", "8s").run());
        // What an agent writes that takes the order for an ordinary work.
        foreign.order().wait_until_present();
        foreign.order().patch_status(json!({"status": {"conditions": [{
            "type": "Applied", "status": "True", "reason": "AppliedManifestWorkComplete",
            "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z",
        }]}}));
        shortfall(command.join().unwrap())
    });
    assert_outcome(&result, unwilling, "Refused", "--accept-upgrades=false");
    assert_outcome(&result, managed, "Refused", "managed by Helm");
    assert_outcome(&result, foreign, "Unsupported", "OCM's");
    assert_outcome(&result, mute, "Silent", "older towline");
    assert_outcome(&result, away, "Silent", "unavailable");
    for spoke in [foreign, mute, away] {
        assert_eq!(spoke.order().get(), None, "no order waits for {}", spoke.name());
    }

    // The right to write works for an executor does not reach the agent's own Deployment.
    managed.deployment.patch(release(Value::Null));
    let mut work = managed.order().read();
    managed.order().delete();
    let Value::Object(metadata) = &mut work["metadata"] else { unreachable!() };
    metadata
        .retain(|key, _| ["name", "namespace", "labels", "annotations"].contains(&key.as_str()));
    let account = json!({"namespace": managed.name(), "name": "deployer"});
    let annotation = &mut metadata["annotations"]["towline.dev/upgrade"];
    let mut order: Value = serde_json::from_str(annotation.as_str().unwrap()).unwrap();
    order["previous"] = json!("registry.invalid/planted:1");
    *annotation = json!(order.to_string());
    work["spec"]["executor"] =
        json!({"subject": {"type": "ServiceAccount", "serviceAccount": account}});
    hub().create(work).wait("it is refused", |it| it["status"].to_string().contains("an executor"));
    let printed = hub().towline(["cluster", "add", managed.name()]).run().success();
    assert!(!printed.contains("planted"));
    for spoke in &spokes {
        assert_eq!(spoke.deployment.at(IMAGE_FIELD), OLD);
    }
}
