use proptest::prelude::*;
use serde_json::json;

use super::Syntax::{Jq, JsonPath, JsonPointer};
use super::ocm::remove_as_ocm;
use super::*;
use crate::limits::{MAX_PATH_COST, MAX_SOURCE_BYTES};
use crate::testing::{any_json, deployment, seeded};

const DOTTED: &str = "/metadata/annotations/example.com~1a";
const JAVA_OPTS: &str = r#".spec.containers[].env[] | select(.name == "JAVA_OPTS")"#;

fn pointers(places: &[&str]) -> Vec<PointerBuf> {
    places.iter().map(|place| PointerBuf::parse(*place).unwrap()).collect()
}

fn locate(syntax: Syntax, text: &str) -> Result<Vec<PointerBuf>, Error> {
    FieldSelector::parse(syntax, text)?.locate(&deployment())
}

#[test]
fn locates_the_places_that_exist() {
    let cases: &[(Syntax, &str, &[&str])] = &[
        (JsonPath, ".spec.replicas", &["/spec/replicas"]),
        (JsonPath, "spec.replicas\r\n", &["/spec/replicas"]),
        (JsonPath, ".spec.nothing", &["/spec/nothing"]),
        (JsonPath, r#".metadata.annotations["example.com/a"]"#, &[DOTTED]),
        (JsonPath, r#".metadata.annotations.["example.com/a"]"#, &[DOTTED]),
        (JsonPath, ".metadata.annotations['example.com/a']", &[DOTTED]),
        (JsonPath, r".metadata.annotations['example\.com/a']", &[DOTTED]),
        (JsonPath, r".metadata.annotations.example\.com/a", &[DOTTED]),
        (JsonPath, ".metadata.annotations[*]", &[DOTTED, "/metadata/annotations/plain"]),
        (JsonPath, ".spec.containers[2,0,2]", &["/spec/containers/0", "/spec/containers/2"]),
        (JsonPath, ".spec.containers[1:].args[*]", &["/spec/containers/2/args/0"]),
        (JsonPath, ".spec.containers[*].args[2]", &["/spec/containers/0/args/2"]),
        (JsonPath, ".spec.containers[2:9]", &["/spec/containers/2"]),
        (JsonPath, r#".spec.containers[?(@["name"]=="log")]"#, &["/spec/containers/2"]),
        (JsonPath, ".spec.containers[?(@.port=='80')]", &[]),
        (JsonPath, ".status..", &["/status"]),
        (JsonPath, ".spec.replicas[0]", &[]),
        (JsonPointer, DOTTED, &[DOTTED]),
        (JsonPointer, "/spec/containers/-1/name", &["/spec/containers/2/name"]),
        (JsonPointer, "/spec/containers/3", &[]),
        (JsonPointer, "/spec/replicas/x", &[]),
        (Jq, r#".metadata.annotations["example.com/a"]"#, &[DOTTED]),
        (Jq, JAVA_OPTS, &["/spec/containers/0/env/0"]),
    ];
    for (syntax, text, expected) in cases {
        assert_eq!(locate(*syntax, text), Ok(pointers(expected)), "{text}");
    }
}

#[test]
fn refuses_the_whole_object_and_malformed_text() {
    for (syntax, text) in [(JsonPath, "$"), (JsonPath, ""), (JsonPointer, ""), (Jq, ".")] {
        assert!(locate(syntax, text).unwrap_err().to_string().contains("whole object"), "{text}");
    }
    for (syntax, text) in [(JsonPath, r#".a["b]"#), (JsonPointer, "a/b"), (JsonPointer, "/~2")] {
        assert!(matches!(locate(syntax, text), Err(Error::Compile(_))), "{text}");
    }
    assert_eq!(locate(JsonPointer, &"/".repeat(MAX_SOURCE_BYTES)), Ok(vec![]));
    assert_eq!(locate(JsonPointer, &"/".repeat(MAX_SOURCE_BYTES + 1)), Err(Limit::Length.into()));
}

#[test]
fn many_places_under_a_long_key_cannot_fill_memory() {
    let object = json!({"k".repeat(100_000): vec![0; 10_000]});
    let located = FieldSelector::parse(JsonPath, ".*[*]").unwrap().locate(&object);
    assert_eq!(located, Err(Limit::Cost(MAX_PATH_COST).into()));
}

#[test]
fn removal_reads_all_places_against_the_original() {
    let mut object =
        json!({"a": [0, [1, 2], 2, 3, 4, 5, 6, 7, 8, 9, 10, 11], "b": {"0": 1, "1": 2}});
    let places = ["/a/0", "/a/10", "/a/1/0", "/a/9", "/a/9", "/a/03", "/a/99", "/b/0", "/c/d", ""];
    remove(&mut object, &pointers(&places));
    assert_eq!(object, json!({"a": [[2], 2, 3, 4, 5, 6, 7, 8, 11], "b": {"1": 2}}));
}

#[test]
fn removes_what_ocm_removes() {
    let cases: &[(Syntax, &str, Option<&[&str]>)] = &[
        (JsonPath, ".spec.replicas", Some(&["/spec/replicas"])),
        (JsonPath, ".status", Some(&["/status"])),
        (JsonPath, ".spec.containers[?(@.name=='app')].env", Some(&["/spec/containers/0/env"])),
        (JsonPath, r".metadata.annotations.example\.com/a", Some(&[])),
        (JsonPath, r#".metadata.annotations["example.com/a"]"#, Some(&[])),
        (JsonPath, ".metadata.annotations['plain']", Some(&[])),
        (JsonPath, ".metadata.annotations.*", Some(&[])),
        (JsonPath, ".spec.containers[0]", Some(&[])),
        (JsonPath, ".spec.containers[0,7].name", Some(&[])),
        (JsonPath, "spec.replicas", Some(&[])),
        (JsonPath, "..name", Some(&[])),
        (JsonPointer, DOTTED, Some(&[DOTTED])),
        (JsonPointer, "/spec/containers/-1", Some(&["/spec/containers/2"])),
        (JsonPointer, "junk/status", Some(&["/status"])),
        (JsonPointer, "", Some(&[])),
        (JsonPointer, "/spec/containers/7/name", Some(&[])),
        (JsonPointer, "/spec/replicas/x", Some(&[])),
        (JsonPointer, "/spec/containers/7", None),
        (JsonPointer, "/spec/containers/name", None),
        (JsonPointer, "/kind", None),
        (Jq, ".spec.containers[0, 2]", Some(&["/spec/containers/0", "/spec/containers/2"])),
        (Jq, ".spec.missing.deeper", Some(&[])),
        (Jq, ".spec.containers[] | select(.port == 80)", Some(&[])),
        (Jq, ".kind[] // .status", None),
        (Jq, JAVA_OPTS, None),
        (Jq, ".", None),
        (Jq, ".spec.containers[] | invalid syntax here", None),
    ];
    for (syntax, text, removed) in cases {
        let (mut object, mut expected) = (deployment(), deployment());
        remove(&mut expected, &pointers(removed.unwrap_or_default()));
        assert_eq!(remove_as_ocm(*syntax, text, &mut object).is_ok(), removed.is_some(), "{text}");
        assert_eq!(object, expected, "{text}");
    }
}

/// Removal by rebuilding, where nothing can shift.
fn without(value: &Value, at: &PointerBuf, places: &[PointerBuf]) -> Option<Value> {
    let child = |token: String, child| without(child, &at.with_trailing_token(token), places);
    (!places.contains(at)).then(|| match value {
        Value::Array(items) => {
            items.iter().enumerate().filter_map(|(i, item)| child(i.to_string(), item)).collect()
        }
        Value::Object(map) => {
            map.iter().filter_map(|(key, item)| Some((key, child(key.clone(), item)?))).collect()
        }
        scalar => scalar.clone(),
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn removal_equals_rebuilding(object in any_json(), picks in any::<[prop::sample::Index; 6]>()) {
        let mut object = json!([object]);
        let all: Vec<_> = (1..5)
            .flat_map(|depth| {
                FieldSelector::parse(JsonPath, &".*".repeat(depth)).unwrap().locate(&object).unwrap()
            })
            .collect();
        prop_assert!(all.iter().all(|place| place.resolve(&object).is_ok()));
        let Some((_, inner)) = all.split_first().filter(|(_, inner)| !inner.is_empty()) else {
            return Ok(());
        };
        let places: Vec<_> = picks.iter().map(|pick| pick.get(inner).clone()).collect();
        let expected = without(&object, &PointerBuf::new(), &places);
        remove(&mut object, &places);
        prop_assert_eq!(Some(object), expected);
    }

    #[test]
    fn a_failed_removal_changes_nothing(text in r"[-ab01~/.\[\]*é]{0,8}", object in any_json()) {
        for syntax in [JsonPath, JsonPointer, Jq] {
            let mut copy = object.clone();
            if let Err(error) = remove_as_ocm(syntax, &text, &mut copy) {
                prop_assert!(!matches!(error, Error::Internal(_)));
                prop_assert_eq!(&copy, &object);
            }
        }
    }
}
