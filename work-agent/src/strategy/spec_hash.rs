//! The hash that OCM's agent keeps on Services and CSIDrivers: of the spec as Go encodes its type.

use serde_json::Value;
use sha2::{Digest, Sha256};
use towline_apply::compare::is_zero;

use crate::go;

const SERVICE: &[&str] = &[
    "ports",
    "selector",
    "clusterIP",
    "clusterIPs",
    "type",
    "externalIPs",
    "sessionAffinity",
    "loadBalancerIP",
    "loadBalancerSourceRanges",
    "externalName",
    "externalTrafficPolicy",
    "healthCheckNodePort",
    "publishNotReadyAddresses",
    "sessionAffinityConfig",
    "ipFamilies",
    "ipFamilyPolicy",
    "allocateLoadBalancerNodePorts",
    "loadBalancerClass",
    "internalTrafficPolicy",
    "trafficDistribution",
];
const SERVICE_PORT: &[&str] =
    &["name", "protocol", "appProtocol", "port", "targetPort", "nodePort"];
const CSI_DRIVER: &[&str] = &[
    "attachRequired",
    "podInfoOnMount",
    "volumeLifecycleModes",
    "storageCapacity",
    "fsGroupPolicy",
    "tokenRequests",
    "requiresRepublish",
    "seLinuxMount",
    "nodeAllocatableUpdatePeriodSeconds",
    "serviceAccountTokenInSecrets",
];

pub(super) fn of_service(spec: &Value) -> String {
    hex::encode(Sha256::digest(encode(spec, SERVICE)))
}

pub(super) fn of_csi_driver(spec: &Value) -> String {
    hex::encode(Sha256::digest(encode(spec, CSI_DRIVER)))
}

/// Writes the fields in the order of the Go type, leaving out what `omitempty` does.
fn encode(fields: &Value, order: &[&str]) -> String {
    let pairs = order.iter().filter_map(|&name| {
        let text = match (name, &fields[name]) {
            ("port" | "targetPort", Value::Null) => "0".into(),
            // Every other flag is a pointer, and so keeps an explicit `false`.
            (_, Value::Bool(false)) if name != "publishNotReadyAddresses" => "false".into(),
            (_, value) if is_zero(value) && !matches!(name, "port" | "targetPort") => return None,
            ("ports", Value::Array(ports)) => {
                let ports: Vec<_> = ports.iter().map(|port| encode(port, SERVICE_PORT)).collect();
                format!("[{}]", ports.join(","))
            }
            (_, value) => go::json(value),
        };
        Some(format!("\"{name}\":{text}"))
    });
    format!("{{{}}}", pairs.collect::<Vec<_>>().join(","))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn specs_encode_as_their_go_types() {
        let service = json!({
            "type": "ClusterIP", "publishNotReadyAddresses": false, "clusterIP": "",
            "selector": {"b": "2", "a": "1"}, "ports": [{"port": 80, "name": "http"}],
        });
        assert_eq!(
            encode(&service, SERVICE),
            r#"{"ports":[{"name":"http","port":80,"targetPort":0}],"selector":{"a":"1","b":"2"},"type":"ClusterIP"}"#
        );
        let driver = json!({"podInfoOnMount": true, "attachRequired": false});
        assert_eq!(
            encode(&driver, CSI_DRIVER),
            r#"{"attachRequired":false,"podInfoOnMount":true}"#
        );
    }
}
