use jiff::Timestamp;
use proptest::prelude::*;
use prost::Message;
use serde_json::json;
use towline_schema::{
    meta::{Meta, ObjectKey},
    work::{ManifestWork, ManifestWorkStatus, PropagationPolicy},
};

use super::*;

fn over_the_wire(event: &Event) -> Event {
    Event::decode(&*event.encode_to_vec()).unwrap()
}

fn status() -> ManifestWorkStatus {
    let condition = json!({
        "type": "Applied", "status": "True", "reason": "Done", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    let entry = json!({"resourceMeta": {"ordinal": 0}, "conditions": [condition]});
    let status = json!({"conditions": [condition], "resourceStatus": {"manifests": [entry]}});
    serde_json::from_value(status).unwrap()
}

#[test]
fn a_work_arrives_whole_even_while_it_is_deleted() {
    let account = json!({"namespace": "shop", "name": "deployer"});
    let text = json!({
        "metadata": {
            "namespace": "east", "name": "web", "uid": "1", "generation": 3,
            "labels": {"a": "b"}, "deletionTimestamp": "2026-01-01T00:00:00Z",
        },
        "spec": {
            "workload": {"manifests": [{"kind": "ConfigMap", "data": {"kept": null}}]},
            "deleteOption": {"propagationPolicy": "Orphan"},
            "executor": {"subject": {"type": "ServiceAccount", "serviceAccount": account}},
        },
        "status": status(),
    });
    let sent: ManifestWork = serde_json::from_str(&text.to_string()).unwrap();
    let event = over_the_wire(&work(&sent, Occasion::Resync));
    assert!(String::from_utf8_lossy(event.payload().unwrap()).contains("\"executer\""));
    let expected = Delivery { source: GATEWAY.into(), work: sent, has_spec: true };
    assert_eq!(ToAgent::decode(&event, "east").unwrap(), ToAgent::Work(Box::new(expected)));
    assert_eq!(ToAgent::decode(&event, "west").unwrap(), ToAgent::Nothing);
}

#[test]
fn only_a_deletion_that_someone_asked_for_is_one() {
    let bundle = json!({"manifests": [{"kind": "ConfigMap"}]});
    // The source and action, and whether there are metadata and data.
    let cases = [
        ("source", "resync_response", false, false, "missing"),
        ("maestro", "resync_response", false, false, "missing"),
        ("kube", "delete_request", true, false, "missing"),
        ("kube", "update_request", true, false, "deleting"),
        ("kube", "resync_response", true, false, "deleting"),
        ("maestro", "resync_response", false, true, "deleting"),
        ("maestro", "delete_request", false, true, "deleting"),
        ("controller", "delete_request", true, false, "deleting"),
    ];
    for (source, action, has_metadata, has_data, expected) in cases {
        let mut event = event(source, &format!("spec.{action}"), "east")
            .with(attribute::UID, "1")
            .with(attribute::VERSION, 2)
            .with(attribute::DELETED_AT, Timestamp::now());
        if has_metadata {
            event = event.with(attribute::METADATA, r#"{"name":"web","creationTimestamp":null}"#);
        }
        if has_data {
            event = event.with_json(&bundle);
        }
        let read = match ToAgent::decode(&event, "east").unwrap() {
            ToAgent::Missing(uid) if uid == "1" => "missing",
            ToAgent::Work(it) if it.work.is_deleting() && it.has_spec == has_data => "deleting",
            _ => "something else",
        };
        assert_eq!(read, expected, "{source} {action}");
    }
    assert_eq!(missing("east", "1").get(attribute::VERSION), None);
}

#[test]
fn a_bundle_is_read_as_go_writes_it_or_refused_by_name() {
    let decode = |data: Value| {
        let event = event("maestro", "spec.create_request", "east").with(attribute::UID, "1");
        ToAgent::decode(&event.with(attribute::VERSION, "4").with_json(&data), "east")
    };
    let option = json!({"propagationPolicy": "", "ttlSecondsAfterFinished": 5});
    let data = json!({"manifests": [{}], "deleteOption": option, "manifestConfigs": null});
    let ToAgent::Work(delivery) = decode(data).unwrap() else { panic!() };
    let Delivery { work, .. } = *delivery;
    assert_eq!((work.name(), work.generation()), ("1", 4));
    assert_eq!(work.spec.delete_option.unwrap().propagation_policy, PropagationPolicy::Foreground);

    for (data, complaint) in [
        (json!({"manifests": null}), "no manifests"),
        (json!({"manifests": "hunter2"}), "no manifest bundle"),
        (json!({"manifests": [{}], "manifestConfigs": "hunter2"}), "at manifestConfigs"),
    ] {
        let error = decode(data).unwrap_err();
        assert!(error.to_string().contains(complaint), "{error}");
        assert!(!error.to_string().contains("hunter2"));
        assert_eq!(error.work, Some(("1".into(), "1".into())));
    }
}

#[test]
fn a_status_has_what_maestro_requires() {
    for is_deleted in [false, true] {
        let key = ObjectKey::new("east", "web");
        let report = Report { key, uid: "1".into(), version: 3, status: status(), is_deleted };
        let event = over_the_wire(&report.clone().encode("agent", "maestro"));
        assert_eq!(event.get(attribute::ORIGINAL_SOURCE).unwrap(), "maestro");
        assert_eq!(event.get(attribute::STATUS_HASH).unwrap().len(), 64);
        let data: Value = serde_json::from_slice(event.payload().unwrap()).unwrap();
        assert!(data["resourceStatus"].is_array());
        assert_eq!(data["conditions"][1]["reason"] == "ManifestsDeleted", is_deleted);
        assert_eq!(ToSource::decode(&event).unwrap(), ToSource::Status(report));
    }
    let ids: Vec<_> = (0..10_000).map(|_| to_source::sequence_id()).collect();
    assert!(ids.is_sorted_by(|a, b| a < b) && ids.iter().all(|id| (id >> 12) & 0x3ff == 1));
}

#[test]
fn a_source_that_counts_no_generations_is_told_of_none() {
    let (mut counted, key) = (status(), ObjectKey::new("east", "web"));
    counted.conditions[0].observed_generation = Some(2);
    let report = Report { key, uid: "1".into(), version: 0, status: counted, is_deleted: false };
    let read = ToSource::decode(&report.clone().encode("agent", "controller")).unwrap();
    assert_eq!(read, ToSource::Status(Report { status: status(), ..report }));
}

#[test]
fn a_rule_cannot_make_a_source_drop_its_work() {
    let mut status = status();
    status.conditions[0].type_ = "Deleted".into();
    let key = ObjectKey::new("east", "web");
    let report = Report { key, uid: "1".into(), version: 1, status, is_deleted: false };
    let read = ToSource::decode(&report.encode("agent", "maestro")).unwrap();
    assert!(matches!(read, ToSource::Status(Report { is_deleted: false, .. })));
}

proptest! {
    #[test]
    fn a_resync_arrives_as_it_was_sent(
        versions in prop::collection::vec((".*", any::<i64>()), 0..4),
        only in prop::option::of(".*"),
    ) {
        let resync = Resync { cluster: "east".into(), versions, subscription: None, only };
        let event = over_the_wire(&resync.clone().encode("agent"));
        prop_assert_eq!(ToSource::decode(&event).unwrap(), ToSource::Resync(resync));
    }

    #[test]
    fn no_damage_to_an_event_panics(at in any::<prop::sample::Index>(), byte in any::<u8>()) {
        let key = ObjectKey::new("east", "web");
        let report = Report { key, uid: "1".into(), version: 3, status: status(), is_deleted: true };
        for event in [report.encode("agent", "kube"), missing("east", "1")] {
            let mut bytes = event.encode_to_vec();
            *at.get_mut(&mut bytes) = byte;
            if let Ok(event) = Event::decode(&*bytes) {
                drop((ToAgent::decode(&event, "east"), ToSource::decode(&event)));
            }
        }
    }
}
