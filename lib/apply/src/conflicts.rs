//! What a live object has that cannot stand beside its manifest: a default that the manifest has
//! outgrown, or what an edit put in the place of one of the manifest's fields.

use serde_json::{Value, json};

use crate::{
    manifest::is_built_in,
    ownership::{Path, under},
};

/// The maps or lists in which only one of some fields may be set, and those fields.
const ONE_OF: [(&[&str], &[&str]); 7] = [
    (&["env"], &["value", "valueFrom"]),
    (
        &["valueFrom"],
        &["configMapKeyRef", "fieldRef", "fileKeyRef", "resourceFieldRef", "secretKeyRef"],
    ),
    (
        &["livenessProbe", "readinessProbe", "startupProbe", "postStart", "preStop"],
        &["exec", "grpc", "httpGet", "sleep", "tcpSocket"],
    ),
    (&["volumeMounts"], &["subPath", "subPathExpr"]),
    (&["spec"], &["maxUnavailable", "minAvailable"]),
    (&["clientConfig"], &["service", "url"]),
    (&["defaultBackend"], &["resource", "service"]),
];

/// The maps in which a field is allowed only while another has a certain value: that other
/// field, its value, and the field that depends on it.
const ONLY_WITH: [(&[&str], [&str; 3]); 4] = [
    (&["strategy", "updateStrategy"], ["type", "RollingUpdate", "rollingUpdate"]),
    (&["appArmorProfile", "seccompProfile"], ["type", "Localhost", "localhostProfile"]),
    (&["conversion"], ["strategy", "Webhook", "webhook"]),
    (&["spec"], ["type", "LoadBalancer", "loadBalancerSourceRanges"]),
];

/// The parts of `live` that have to go for the server to accept `wanted`.
pub(crate) fn conflicts(wanted: &Value, live: &Value) -> Vec<Path> {
    if is_built_in(wanted) { in_map("", wanted, live) } else { Vec::new() }
}

/// `name` is the field that holds the map, or the list that it is an item of.
fn in_map(name: &str, wanted: &Value, live: &Value) -> Vec<Path> {
    let mut found = Vec::new();
    for (field, value) in live.as_object().into_iter().flatten() {
        let below = match (&wanted[field], value) {
            (Value::Null, _) if excludes(name, wanted, field) => vec![Path::new()],
            (Value::Array(wanted), Value::Array(live)) => in_list(field, wanted, live),
            (wanted @ Value::Object(_), _) => in_map(field, wanted, value),
            _ => continue,
        };
        found.extend(under(&format!("f:{field}"), below));
    }
    found
}

fn in_list(list: &str, wanted: &[Value], live: &[Value]) -> Vec<Path> {
    let mut found = Vec::new();
    for item in live {
        let Some(step) = step_to(list, item) else { continue };
        let below = match wanted.iter().find(|own| step_to(list, own).as_ref() == Some(&step)) {
            Some(own) => in_map(list, own, item),
            None if list == "ports" && wanted.iter().any(|own| ports_clash(own, item)) => {
                vec![Path::new()]
            }
            None => continue,
        };
        found.extend(under(&step, below));
    }
    found
}

/// How `managedFields` names an item, in those lists that are merged by key and may hold a conflict.
fn step_to(list: &str, item: &Value) -> Option<String> {
    let key = match list {
        "containers" | "env" | "initContainers" | "volumes" | "webhooks" => {
            json!({"name": item.get("name")?})
        }
        "volumeMounts" => json!({"mountPath": item.get("mountPath")?}),
        "ports" => {
            let number = ["containerPort", "port"].into_iter().find(|n| item[n].is_number())?;
            json!({number: item[number], "protocol": item["protocol"].as_str().unwrap_or("TCP")})
        }
        _ => return None,
    };
    Some(format!("k:{key}"))
}

/// Whether the map `wanted` rules out a field that it does not set.
fn excludes(name: &str, wanted: &Value, field: &str) -> bool {
    let sets = |field: &str| !wanted[field].is_null();
    let has_other_source = name == "volumes"
        && wanted.as_object().is_some_and(|volume| volume.keys().any(|field| field != "name"));
    let has_alternative = ONE_OF.iter().any(|(names, fields)| {
        names.contains(&name) && fields.contains(&field) && fields.iter().copied().any(sets)
    });
    let has_other_mode = ONLY_WITH.iter().any(|&(names, [switch, mode, dependent])| {
        names.contains(&name)
            && ((field == dependent && sets(switch) && wanted[switch] != mode)
                || (field == switch && sets(dependent)))
    });
    has_other_source || has_alternative || has_other_mode
}

/// Names and the node's ports are unique, and a Service's port without a name must be its only one.
fn ports_clash(wanted: &Value, other: &Value) -> bool {
    let is_set = |value: &Value| !crate::compare::is_zero(value);
    let shares = |field: &str| is_set(&wanted[field]) && wanted[field] == other[field];
    let lacks_name = !is_set(&wanted["name"]) || !is_set(&other["name"]);
    ["name", "hostPort", "nodePort"].into_iter().any(shares)
        || (is_set(&wanted["port"]) && lacks_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_manifest_rules_out_is_a_conflict() {
        let rolling = json!({"strategy": {"type": "RollingUpdate", "rollingUpdate": {}}});
        let cases = [
            (
                json!({"strategy": {"type": "Recreate"}}),
                rolling.clone(),
                "f:strategy f:rollingUpdate",
            ),
            (json!({"strategy": {"type": "RollingUpdate"}}), rolling.clone(), ""),
            (json!({"strategy": {}}), rolling, ""),
            (
                json!({"strategy": {"rollingUpdate": {}}}),
                json!({"strategy": {"type": "Recreate"}}),
                "f:strategy f:type",
            ),
            (
                json!({"ports": [{"name": "http", "port": 80}]}),
                json!({"ports": [{"name": "http", "port": 81}, {"name": "added", "port": 82}]}),
                r#"f:ports k:{"port":81,"protocol":"TCP"}"#,
            ),
            (
                json!({"ports": [{"containerPort": 80}]}),
                json!({"ports": [{"containerPort": 81}]}),
                "",
            ),
            (
                json!({"env": [{"name": "A", "value": "1"}]}),
                json!({"env": [{"name": "A", "valueFrom": {}}, {"name": "B", "valueFrom": {}}]}),
                r#"f:env k:{"name":"A"} f:valueFrom"#,
            ),
            (
                json!({"volumes": [{"name": "a", "secret": {}}, {"name": "b"}]}),
                json!({"volumes": [{"name": "a", "emptyDir": {}}, {"name": "b", "emptyDir": {}}]}),
                r#"f:volumes k:{"name":"a"} f:emptyDir"#,
            ),
        ];
        for (mut wanted, live, expected) in cases {
            assert_eq!(conflicts(&wanted, &live).concat().join(" "), expected, "{wanted}");
            wanted["apiVersion"] = "example.com/v1".into();
            assert!(conflicts(&wanted, &live).is_empty());
        }
    }
}
