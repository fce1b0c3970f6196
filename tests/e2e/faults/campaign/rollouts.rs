//! A set that rolls every commit out in three steps, and the bad ones back.

use super::Campaign;
use crate::{faults::ledger::ROLLED, harness::*};

const SET: &str = "rolled";

impl Campaign {
    /// Its steps are on the first site, the second, and the first again.
    pub(super) fn create_rolling_set(&self) {
        self.commit_rolled(IMAGE);
        let element =
            |(n, name): (usize, &&str)| json!({"name": name, "cluster": self.sites[n % 2].name});
        let elements: Vec<_> = ROLLED.iter().enumerate().map(element).collect();
        let step = |name| json!({"matchExpressions": [{"key": "step", "operator": "In", "values": [name]}]});
        let mut template = self.tenant.syncing_application("{{name}}", &self.sites[0], &self.repo);
        template["metadata"]["labels"]["step"] = json!("{{name}}");
        template["metadata"]["annotations"][super::changes::CLUSTER] = json!("{{cluster}}");
        template["spec"]["destination"]["namespace"] = json!(self.rolled_namespace());
        for site in &self.sites {
            site.spoke.ensure_namespace(&self.rolled_namespace());
        }
        let annotations = json!({"towline.dev/on-failure": "rollback"});
        self.tenant.hub.apply(json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "ApplicationSet",
            "metadata": {"namespace": self.tenant.namespace, "name": SET, "annotations": annotations},
            "spec": {
                "generators": [{"list": {"elements": elements}}],
                "strategy": {"type": "RollingSync", "rollingSync": {"steps": ROLLED.map(step)}},
                "template": {"metadata": template["metadata"], "spec": template["spec"]},
            },
        }));
    }

    fn rolled_namespace(&self) -> String {
        format!("{}-{SET}", self.tenant.namespace)
    }

    fn rolling_set(&self) -> Object {
        self.tenant.hub.object(APPLICATION_SET, &self.tenant.namespace, SET)
    }

    /// Commits or steers, and says which.
    pub(super) fn roll(&mut self) -> String {
        match self.rng.u8(..8) {
            0..3 => format!("roll out the bad {}", self.commit_rolled(CRASHING_IMAGE)),
            3 => self.steer("undo"),
            4 => self.steer("retry"),
            _ => self.roll_out_a_good_commit(),
        }
    }

    pub(super) fn roll_out_a_good_commit(&self) -> String {
        format!(
            "roll out {}",
            self.commit_rolled(&format!("registry.invalid/web:{}", unique("build")))
        )
    }

    fn commit_rolled(&self, image: &str) -> String {
        for name in ROLLED {
            let mut deployment = deployment_manifest(&self.rolled_namespace(), name, image);
            if image == CRASHING_IMAGE {
                deployment["spec"]["progressDeadlineSeconds"] = json!(1);
            }
            self.repo.write(&format!("{name}/app.json"), deployment);
        }
        self.repo.commit()
    }

    fn record(&self) -> Value {
        let record = self.rolling_set().at("/metadata/annotations/towline.dev~1rollout");
        record.as_str().map(|record| serde_json::from_str(record).unwrap()).unwrap_or_default()
    }

    fn steer(&self, verb: &str) -> String {
        let request = format!("{verb} {}", self.record()["current"]["change"]["number"]);
        self.rolling_set()
            .patch(json!({"metadata": {"annotations": {"towline.dev/rollout-request": request}}}));
        request
    }

    /// How the set falls short of the newest commit. If a fault has failed that, the admin retries it.
    pub(super) fn rollout_difference(&self) -> Option<String> {
        let (head, record) = (self.repo.git(&["rev-parse", "HEAD"]), self.record());
        let is_newest = record["current"]["change"]["revisions"] == json!([head]);
        if is_newest && record["current"]["phase"] == "RolledBack" {
            self.steer("retry");
        }
        let is_there = |name: &&str| {
            let status = self.application(name).get().unwrap_or_default()["status"].take();
            status["sync"]["revision"] == head && status["health"]["status"] == "Healthy"
        };
        let is_done =
            is_newest && record["current"]["phase"] == "Completed" && ROLLED.iter().all(is_there);
        (!is_done).then(|| format!("{head} is not rolled out: {record}"))
    }

    pub(super) fn rolled_uids(&self) -> Vec<[String; 2]> {
        let uids = |(n, name): (usize, &&str)| {
            let deployment =
                self.sites[n % 2].spoke.object(DEPLOYMENT, &self.rolled_namespace(), name);
            [self.application(name).uid(), deployment.uid()]
        };
        ROLLED.iter().enumerate().map(uids).collect()
    }
}
