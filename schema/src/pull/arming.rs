//! Whether deleting a work deletes anything on its cluster.
//!
//! Two things make a deletion travel: the owner reference that ties the copy to its work, and the
//! resources finalizer that ties the workload to the copy. A *disarmed* work gives the copy
//! neither, so the work, its record, the copy and their namespaces can all be deleted without harm.
//! An *armed* work gives it both. A work is armed only for a deletion that someone has asked for.

use kube::core::DynamicObject;
use serde_json::{Value, json};

use super::{is_application, wire::annotation};
use crate::{
    argo,
    json::RawJson,
    meta::Meta,
    work::{DeleteOption, ManifestWork, PropagationPolicy, ResourceIdentifier, SelectivelyOrphans},
};

/// Makes a work orphan its copy, and withholds the resources finalizer from that copy.
pub fn disarm(work: &mut ManifestWork) {
    let all = armed_finalizers(work);
    set_copy_finalizers(work, &all);
}

/// Disarms a work, and gives it other finalizers for its copy.
pub fn set_copy_finalizers(work: &mut ManifestWork, finalizers: &[String]) {
    let shipped = withhold(work, finalizers);
    ship_finalizers(work, &shipped);
}

/// Disarms a work but for its manifests, and returns those of `finalizers` that its copy may have.
pub fn withhold(work: &mut ManifestWork, finalizers: &[String]) -> Vec<String> {
    let (withheld, shipped): (Vec<_>, Vec<_>) =
        finalizers.iter().cloned().partition(|finalizer| argo::cascades(finalizer));
    let annotations = work.metadata.annotations.get_or_insert_default();
    if withheld.is_empty() {
        annotations.remove(annotation::CASCADE);
    } else {
        annotations.insert(annotation::CASCADE.into(), withheld.join(","));
    }
    work.spec.delete_option = Some(DeleteOption::orphan());
    shipped
}

/// Makes a work take its copy along, and gives that copy the finalizers that were withheld.
pub fn arm(work: &mut ManifestWork) {
    disarm(work);
    let all = armed_finalizers(work);
    ship_finalizers(work, &all);
    // The namespace and the project serve other Applications too.
    let others = work.spec.workload.manifests.iter().filter(|manifest| !is_application(manifest));
    let orphaning_rules: Vec<_> = others.filter_map(identify).collect();
    work.spec.delete_option = (!orphaning_rules.is_empty()).then(|| DeleteOption {
        propagation_policy: PropagationPolicy::SelectivelyOrphan,
        selectively_orphans: Some(SelectivelyOrphans { orphaning_rules }),
        ..DeleteOption::default()
    });
}

/// The finalizers that the copy has while its work is armed.
pub(super) fn armed_finalizers(work: &ManifestWork) -> Vec<String> {
    let copy = work.spec.workload.manifests.iter().rfind(|manifest| is_application(manifest));
    let copy = copy.and_then(|manifest| manifest.parse::<argo::Application>().ok());
    let mut finalizers = copy.and_then(|copy| copy.metadata.finalizers).unwrap_or_default();
    let withheld = work.annotation(annotation::CASCADE).unwrap_or_default().split(',');
    for finalizer in withheld.filter(|finalizer| argo::cascades(finalizer)) {
        if !finalizers.iter().any(|shipped| shipped == finalizer) {
            finalizers.push(finalizer.into());
        }
    }
    finalizers
}

fn ship_finalizers(work: &mut ManifestWork, finalizers: &[String]) {
    let manifests = &mut work.spec.workload.manifests;
    if let Some(manifest) = manifests.iter_mut().rfind(|manifest| is_application(manifest))
        && let Ok(mut copy) = manifest.parse::<Value>()
        && let Some(Value::Object(metadata)) = copy.get_mut("metadata")
    {
        match finalizers {
            [] => metadata.remove("finalizers"),
            _ => metadata.insert("finalizers".into(), json!(finalizers)),
        };
        *manifest = copy.into();
    }
}

/// Names a manifest without discovery, which works because the pull model's kinds all take an `s`.
pub fn identify(manifest: &RawJson) -> Option<ResourceIdentifier> {
    let object: DynamicObject = manifest.parse().ok()?;
    let types = object.types.as_ref()?;
    Some(ResourceIdentifier {
        group: types.api_version.split_once('/').map_or("", |(group, _)| group).into(),
        resource: format!("{}s", types.kind.to_lowercase()),
        namespace: object.metadata.namespace.clone().unwrap_or_default(),
        name: object.metadata.name?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pull::{PullWork, wire::label};

    const CASCADE: &str = argo::RESOURCES_FINALIZER;

    /// A work as upstream's hub writes it, which is armed from the start.
    fn upstreams(finalizers: &[&str]) -> ManifestWork {
        let work = json!({
            "metadata": {"labels": {label::PULL: "true"}, "annotations": {annotation::HUB_NAME: "web"}},
            "spec": {"workload": {"manifests": [
                {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}},
                {
                    "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
                    "metadata": {"namespace": "shop", "name": "web", "finalizers": finalizers},
                },
            ]}},
        });
        serde_json::from_str(&work.to_string()).unwrap()
    }

    #[test]
    fn only_the_resources_finalizer_waits_for_arming() {
        let background = format!("{CASCADE}/background");
        let cases: [(&[&str], &[&str]); 4] = [
            (&[], &[]),
            (&[CASCADE], &[]),
            (&["example.com/keep"], &["example.com/keep"]),
            (&["example.com/keep", &background], &["example.com/keep"]),
        ];
        for (all, disarmed) in cases {
            let mut work = upstreams(all);
            let steps: [(fn(&mut ManifestWork), _, _); 3] =
                [(disarm, false, disarmed), (arm, true, all), (disarm, false, disarmed)];
            for (step, is_armed, shipped) in steps {
                step(&mut work);
                let once = work.clone();
                step(&mut work);
                assert_eq!(work, once, "a second call changes nothing");

                let pull = PullWork::new(&work).unwrap();
                assert_eq!(pull.is_armed(), is_armed);
                assert_eq!(
                    pull.manifest().unwrap().metadata.finalizers.unwrap_or_default(),
                    shipped
                );
                assert_eq!(pull.cascades(), all != disarmed);
                assert!(work.spec.orphans(&identify(&work.spec.workload.manifests[0]).unwrap()));
            }
        }
    }
}
