//! The rules of delivery that the hub's controllers and commands must agree on.

use k8s_openapi::{Resource, apimachinery::pkg::apis::meta::v1::Condition};
use serde::Deserialize;
use serde_json::Value;

use super::{Model, PullWork, Route, Target, model, wire::feedback, work_name};
use crate::{
    argo::{self, Application},
    details::{Details, SpecFingerprint},
    meta::Meta,
    work::wire::condition,
};

/// The work that delivers an Application to its target, among those that name the Application.
///
/// Any that serves the target will do: a restored Application has a new UID, and must adopt the
/// work of its predecessor. One that is on its way out is chosen only if there is no other.
pub fn own_work<'a>(
    app: &Application,
    target: Target<'_>,
    works: impl IntoIterator<Item = PullWork<'a>>,
) -> Option<PullWork<'a>> {
    let name = work_name(app);
    works.into_iter().filter(|work| work.serves(target)).min_by_key(|work| {
        (work.is_leaving(), work.work().name() != name, &work.work().metadata.creation_timestamp)
    })
}

/// The namespaces in which an Application's project is looked for, in order. `installations` are
/// the namespaces that have a Deployment of Argo CD.
pub fn project_namespaces(
    installations: impl IntoIterator<Item = String>,
    own: &str,
) -> Vec<String> {
    let mut namespaces = Vec::from_iter(installations.into_iter().min());
    for namespace in [own, "openshift-gitops", "argocd"] {
        if namespaces.iter().all(|listed| listed != namespace) {
            namespaces.push(namespace.into());
        }
    }
    namespaces
}

/// Turns a hub Application's spec into its copy's, which deploys to the cluster that it is on.
pub fn aim_at_own_cluster(spec: &mut Value, target: Target<'_>) {
    if let Some(Value::Object(destination)) = spec.get_mut("destination") {
        destination.insert("server".into(), argo::IN_CLUSTER_SERVER.into());
        destination.insert("name".into(), "".into());
        if let Some(namespace) = destination.get_mut("namespace").filter(|name| **name == "") {
            *namespace = target.namespace.into();
        }
    }
}

/// Whether a copy's spec is the hub Application's current one, but for [`aim_at_own_cluster`].
pub fn is_spec_of(delivered: &Value, app: &Application, target: Target<'_>) -> bool {
    let wanted = app.spec.as_ref().and_then(|spec| spec.parse().ok());
    let comparable = |mut spec: Value| {
        aim_at_own_cluster(&mut spec, target);
        argo::drop_unset(&mut spec);
        spec
    };
    // In agent mode the destination chooses the cluster, so an edit of it is not rewritten away.
    let is_redirected =
        model(app) == Some(Model::Agent) && Route::of(app).is_some_and(|it| !it.is_current(app));
    !is_redirected && comparable(wanted.unwrap_or_default()) == comparable(delivered.clone())
}

/// How far the spec that a work carries has come on its cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress<'a> {
    /// The agent has not answered.
    NotApplied,
    /// The agent has tried, and says this.
    ApplyFailed(&'a Condition),
    /// The copy was applied, and is not there.
    CopyMissing,
    /// Nothing on the cluster has given the copy a status.
    NoStatus,
    /// The copy's status is about an older spec.
    OldStatus,
    /// The feedback is about this spec.
    Reported,
}

impl<'a> PullWork<'a> {
    /// How far `spec`, which the work has carried since the generation `since`, has come.
    /// `details` are those of its feedback.
    pub fn progress(self, spec: &Value, details: &Details, since: i64) -> Progress<'a> {
        let has_the_spec = details.spec.is_some_and(|live| live == SpecFingerprint::of(spec));
        let applied = self.copy_condition(condition::APPLIED).filter(|applied| {
            applied.observed_generation.unwrap_or_default() >= since
                || (has_the_spec && applied.status == "True")
        });
        let available = self.copy_condition(condition::AVAILABLE);
        let is_blank = |name| self.feedback(name).is_none_or(str::is_empty);
        match applied {
            None => Progress::NotApplied,
            Some(applied) if applied.status != "True" => Progress::ApplyFailed(applied),
            // OCM's agent leaves the last values in place when an object disappears.
            _ if available.is_some_and(|available| available.status != "True") => {
                Progress::CopyMissing
            }
            _ if is_blank(feedback::SYNC) && is_blank(feedback::HEALTH) => Progress::NoStatus,
            _ if details.compared_to.is_some_and(|compared| !compared.is_about(spec)) => {
                Progress::OldStatus
            }
            _ => Progress::Reported,
        }
    }

    /// Whether the cluster last reported the Application's current spec as Synced and Healthy. That
    /// report counts only while the cluster is not
    /// [unreachable](crate::cluster::ManagedCluster::is_unreachable), which the caller must check.
    pub fn is_ready(self, app: &Application, target: Target<'_>) -> bool {
        let details = self.copy_status().map(Details::from_feedback).unwrap_or_default();
        let spec = self.copy_spec();
        is_spec_of(&spec, app, target)
            && self.progress(&spec, &details, self.work().generation()) == Progress::Reported
            && self.feedback(feedback::SYNC) == Some(argo::SYNCED)
            && self.feedback(feedback::HEALTH) == Some(argo::HEALTHY)
    }

    /// The spec of the copy as the work ships it, or null if it has none.
    pub fn copy_spec(self) -> Value {
        #[derive(Deserialize)]
        struct Manifest {
            kind: String,
            #[serde(default)]
            spec: Value,
        }
        // The copy comes last, so this usually decodes only one manifest.
        let manifests = self.work().spec.workload.manifests.iter().rev();
        let mut manifests = manifests.filter_map(|manifest| manifest.parse::<Manifest>().ok());
        let copy = manifests.find(|manifest| manifest.kind == Application::KIND);
        copy.map(|copy| copy.spec).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        pull::wire::{annotation, label},
        work::ManifestWork,
    };

    #[test]
    fn the_own_work_is_a_lasting_one_and_then_the_namesake_and_then_the_oldest() {
        let app = serde_json::from_str(r#"{"metadata": {"name": "web", "uid": "12345"}}"#).unwrap();
        let work = |cluster: &str, name: &str, year: u32, is_released: bool| -> ManifestWork {
            let metadata = json!({
                "namespace": cluster, "name": name, "creationTimestamp": format!("{year}-01-01T00:00:00Z"),
                "labels": {label::PULL: "true"},
                "annotations": {annotation::HUB_NAME: "web", annotation::RELEASE: is_released.to_string()},
            });
            serde_json::from_str(&json!({"metadata": metadata, "spec": {}}).to_string()).unwrap()
        };
        let by_preference = [
            work("east", "web-12345", 2003, false),
            work("east", "older", 2001, false),
            work("east", "newer", 2002, false),
            work("east", "released", 2000, true),
            work("west", "elsewhere", 2000, false),
        ];
        let target = Target { cluster: "east", namespace: "shop" };
        let expected = [Some("web-12345"), Some("older"), Some("newer"), Some("released"), None];
        for (first, expected) in expected.into_iter().enumerate() {
            let works = by_preference[first..].iter().rev().filter_map(PullWork::new);
            assert_eq!(own_work(&app, target, works).map(|own| own.work().name()), expected);
        }
    }

    #[test]
    fn a_project_is_looked_for_beside_argo_cd_first() {
        let cases: [(&[&str], &str, &[&str]); 2] = [
            (&[], "argocd", &["argocd", "openshift-gitops"]),
            (&["z", "cd"], "shop", &["cd", "shop", "openshift-gitops", "argocd"]),
        ];
        for (installations, own, expected) in cases {
            assert_eq!(
                project_namespaces(installations.iter().map(|&name| name.into()), own),
                expected
            );
        }
    }
}
