use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use towline_schema::meta::ObjectKey;

use towline_schema::sync::annotation::PRUNE_APPROVED;

use super::*;
use crate::testing::{generated, merge, parse, set};

fn stored(write: &Write, changes: &str) -> (String, Arc<Application>) {
    let mut app = write.body.manifest(&ObjectKey::new("team", &write.name), &write.owners);
    merge(&mut app, parse(changes));
    (write.name.clone(), Arc::new(serde_json::from_str(&app.to_string()).unwrap()))
}

fn plan_for(set: &ApplicationSet, live: &Live) -> Plan {
    plan(set, &Spec::of(set, Site::Hub).unwrap(), generated(set, &[]).unwrap(), live).unwrap()
}

/// What a set generated, after someone has merged `changes` into each Application.
fn live(spec: &str, changes: &str) -> Live {
    plan_for(&set(spec), &Live::new()).writes.iter().map(|write| stored(write, changes)).collect()
}

fn summary(plan: &Plan) -> String {
    let verb = |write: &Write| if write.live.is_some() { "update" } else { "create" };
    let writes = plan.writes.iter().map(|write| format!("{} {}", verb(write), write.name));
    let doomed = plan.doomed.iter().map(|app| format!("prune {}", app.name()));
    let awaited = plan.awaited.iter().map(|name| format!("await {name}"));
    let obstacle = plan.obstacle.iter().map(|_| "obstacle".to_owned());
    writes.chain(doomed).chain(awaited).chain(obstacle).collect::<Vec<_>>().join(", ")
}

#[test]
fn the_policy_says_which_writes_are_made() {
    let before = live("generators: [{list: {elements: [{name: a}, {name: b}]}}]", "spec: {x: 1}");
    let cases = [
        ("sync", "update a, create c, prune b"),
        ("create-update", "update a, create c"),
        ("create-delete", "create c, prune b"),
        ("create-only", "create c"),
    ];
    for (policy, expected) in cases {
        let set = set(&format!(
            "generators: [{{list: {{elements: [{{name: a}}, {{name: c}}]}}}}]\n\
             syncPolicy: {{applicationsSync: {policy}}}"
        ));
        assert_eq!(summary(&plan_for(&set, &before)), expected, "{policy}");
    }
}

#[test]
fn only_what_the_set_generated_is_touched() {
    let owned_by = |kind: &str, name: &str, uid: &str| {
        format!(
            "metadata: {{ownerReferences: [{{apiVersion: argoproj.io/v1alpha1, kind: {kind}, \
             name: {name}, uid: {uid}, controller: true}}]}}"
        )
    };
    // What happens while it is wanted, and once it is not.
    let cases = [
        ("", "", "prune a"),
        ("{status: {sync: {}}, operation: {sync: {}}}", "", "prune a"),
        ("spec: {syncPolicy: {}, source: {helm: {}}}", "", "prune a"),
        ("spec: {source: {helm: {valuesObject: {public: false}}}}", "update a", "prune a"),
        ("metadata: {annotations: null}", "obstacle", ""),
        ("metadata: {annotations: {towline.dev/generated-by: other}}", "obstacle", ""),
        ("metadata: {ownerReferences: null}", "update a", ""),
        ("metadata: {deletionTimestamp: '2026-01-01T00:00:00Z'}", "await a", ""),
        (&owned_by("ApplicationSet", "web", "restored"), "update a", "prune a"),
        (&owned_by("ApplicationSet", "other", "set-2"), "obstacle", ""),
        (&owned_by("Operator", "other", "set-2"), "obstacle", ""),
    ];
    for (changes, wanted, unwanted) in cases {
        let live = live("", changes);
        assert_eq!(summary(&plan_for(&set(""), &live)), wanted, "{changes}");
        assert_eq!(summary(&plan_for(&set("generators: []"), &live)), unwanted, "{changes}");
    }
}

#[test]
fn nothing_is_pruned_beside_a_taken_name_or_a_doubt() {
    let mut before = live("generators: [{list: {elements: [{name: old}]}}]", "");
    let (set, spec) = (set(""), Spec::of(&set(""), Site::Hub).unwrap());
    let doubted = Generated { doubt: Some("it is so".into()), ..generated(&set, &[]).unwrap() };
    assert_eq!(summary(&plan(&set, &spec, doubted, &before).unwrap()), "create a, obstacle");
    before.extend(live("", "metadata: {annotations: null}"));
    assert_eq!(summary(&plan_for(&set, &before)), "obstacle");
}

#[test]
fn an_update_keeps_what_it_is_told_to() {
    let ignoring = |rule: &str, spec: &str| {
        format!("ignoreApplicationDifferences: [{rule}]\ntemplate: {{spec: {spec}}}")
    };
    let revision = r#"{jqPathExpressions: ['.spec.s[] | select(.n == "b").r']}"#;
    let item = r#"{jqPathExpressions: ['.spec.s[] | select(.n == "b")']}"#;
    let cases = [
        ("", "metadata: {labels: {l: x}}", "/metadata/labels", "{}"),
        (
            "preservedFields: {labels: [l]}",
            "metadata: {labels: {l: x, m: z}}",
            "/metadata/labels",
            "{l: x}",
        ),
        (
            "preservedFields: {annotations: [a]}",
            "metadata: {annotations: {a: x, b: z, argocd.argoproj.io/refresh: hard}}",
            "/metadata/annotations",
            "{a: x, argocd.argoproj.io/refresh: hard, towline.dev/generated-by: web}",
        ),
        (
            "template: {metadata: {annotations: {argocd.argoproj.io/refresh: hard}}}",
            "",
            "/metadata/annotations",
            "{towline.dev/generated-by: web}",
        ),
        (
            "syncPolicy: {preserveResourcesOnDeletion: true}",
            "metadata: {finalizers: [resources-finalizer.argocd.argoproj.io, post-delete-finalizer.argocd.argoproj.io/cleanup]}",
            "/metadata/finalizers",
            "[post-delete-finalizer.argocd.argoproj.io/cleanup]",
        ),
        (
            &ignoring("{jsonPointers: [/spec/s/a]}", "{s: {a: 1, b: 1}}"),
            "spec: {s: {a: 2, b: 2}}",
            "/spec/s",
            "{a: 2, b: 1}",
        ),
        (&ignoring("{jsonPointers: [/spec/s/a]}", "{s: {a: 1, b: 1}}"), "", "/spec/s", "{b: 1}"),
        (
            &ignoring("{jsonPointers: [/spec/s/a]}", "{}"),
            "spec: {s: {a: 2, b: 2}}",
            "/spec/s",
            "{a: 2}",
        ),
        (
            &ignoring("{jsonPointers: [/spec/syncPolicy/automated/selfHeal]}", "{syncPolicy: {}}"),
            "spec: {syncPolicy: {automated: {prune: true, selfHeal: true}}}",
            "/spec/syncPolicy",
            "{}",
        ),
        (
            &ignoring("{name: other, jsonPointers: [/spec/s]}", "{s: 1}"),
            "spec: {s: 2}",
            "/spec/s",
            "1",
        ),
        (
            &ignoring(revision, "{s: [{'n': a, r: 1}, {'n': b, r: 1}]}"),
            "spec: {s: [{'n': b, r: 2}]}",
            "/spec/s",
            "[{'n': a, r: 1}, {'n': b, r: 2}]",
        ),
        (
            &ignoring(revision, "{s: [{'n': a, r: 1}]}"),
            "spec: {s: [{'n': b, r: 2}]}",
            "/spec/s",
            "[{'n': a, r: 1}]",
        ),
        (&ignoring(item, "{}"), "spec: {s: [{'n': a}, {'n': b}]}", "/spec/s", "[{'n': b}]"),
    ];
    for (spec, changes, pointer, expected) in cases {
        let (set, mut live) = (set(spec), live("", &format!("{changes}\n")));
        let written = plan_for(&set, &live).writes;
        live.extend(written.iter().map(|write| stored(write, "")));
        let result = Body::of(&live["a"]).tree("a");
        assert_eq!(result.pointer(pointer), Some(&parse(expected)), "{spec} on {changes}");
        assert_eq!(summary(&plan_for(&set, &live)), "", "{spec} on {changes}");
    }
}

#[test]
fn taking_back_an_orphan_is_told_from_an_update() {
    let set = set("");
    for (changes, adopts) in [("spec: {s: 1}", false), ("metadata: {ownerReferences: []}", true)] {
        let plan = plan_for(&set, &live("", changes));
        assert_eq!((plan.writes.len(), plan.adopts(&set)), (1, adopts), "{changes}");
    }
}

#[test]
fn a_deleted_set_orphans_what_it_may_not_delete() {
    let cases =
        [("", 0), ("syncPolicy: {applicationsSync: create-update}", 1), ("syncPolicy: 7", 1)];
    for (spec, orphans) in cases {
        let writes = orphan_survivors(&set(spec), &live("", ""));
        assert_eq!(
            writes.iter().filter(|write| write.owners.is_empty()).count(),
            orphans,
            "{spec}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn one_pass_converges_and_writes_only_what_differs(
        before in prop::collection::btree_map("[a-e]", "[xz]", 0..5),
        after in prop::collection::btree_map("[a-e]", "[xz]", 0..5),
    ) {
        let spec = |rows: &BTreeMap<String, String>| {
            let rows: Value = rows.iter().map(|(name, v)| json!({"name": name, "v": v})).collect();
            json!({"generators": [{"list": {"elements": rows}}], "template": {"spec": {"v": "{{v}}"}}}).to_string()
        };
        let (set, mut live) = (set(&spec(&after)), live(&spec(&before), ""));
        let plan = plan_for(&set, &live);
        let differing = after.iter().filter(|(name, v)| before.get(*name) != Some(v));
        prop_assert!(plan.writes.iter().map(|write| &write.name).eq(differing.map(|(name, _)| name)));
        let dropped = before.keys().filter(|name| !after.contains_key(*name));
        prop_assert!(plan.doomed.iter().map(|app| app.name()).eq(dropped));

        live.retain(|name, _| after.contains_key(name));
        live.extend(plan.writes.iter().map(|write| stored(write, "")));
        prop_assert_eq!(summary(&plan_for(&set, &live)), "");
    }
}

#[test]
fn a_spoke_holds_a_prune_of_many_workloads_until_it_is_approved() {
    let elements: Vec<_> = (0..11).map(|n| json!({"name": format!("a{n}")})).collect();
    let many = format!("generators: [{{list: {}}}]", json!({"elements": elements}));
    let outcome = |site, changes: &str, annotations: Value| {
        let mut set = set("generators: []");
        set.metadata.annotations = serde_json::from_value(annotations).unwrap();
        let (spec, generated) = (Spec::of(&set, site).unwrap(), generated(&set, &[]).unwrap());
        let plan = plan(&set, &spec, generated, &live(&many, changes)).unwrap();
        (plan.doomed.len(), plan.obstacle.map(|held| held.message).unwrap_or_default())
    };
    let (_, held) = outcome(Site::Spoke, "", json!({}));
    let id = held.split(['=', ',']).find(|word| word.starts_with("prune-")).unwrap();
    let cases = [
        (Site::Spoke, "", json!({}), 0),
        (Site::Hub, "", json!({}), 11),
        (Site::Spoke, "metadata: {finalizers: []}", json!({}), 11),
        (Site::Spoke, "", json!({PRUNE_APPROVED: id}), 11),
        (Site::Spoke, "metadata: {uid: other}", json!({PRUNE_APPROVED: id}), 0),
        (Site::Spoke, "", json!({"towline.dev/prune-limit": "11"}), 11),
        (Site::Spoke, "", json!({"towline.dev/prune-limit": "many"}), 0),
    ];
    for (site, changes, annotations, pruned) in cases {
        assert_eq!(
            outcome(site, changes, annotations.clone()).0,
            pruned,
            "{changes} {annotations}"
        );
    }
}
