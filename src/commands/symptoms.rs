//! Telling why Pods fail, and the way out, for `status` and `explain`.

use std::fmt::Write;

use towline_schema::details::Symptom;
use towline_status_aggregator::Standing;

/// The object, and under it one line for each fact.
pub(super) fn account(symptom: &Symptom) -> String {
    let mut text = format!("{}, in namespace {}", symptom.object(), symptom.namespace);
    for (label, fact) in symptom.facts() {
        let _ = write!(text, "\n  {:12}{}", format!("{label}:"), fact.replace('\n', " "));
    }
    text
}

/// What to do, from the hub.
pub(super) fn advice(standing: &Standing, symptom: &Symptom) -> String {
    let Standing { namespace, name, cluster, .. } = standing;
    let mut logs =
        format!("towline logs {name} -n {namespace} --cluster {cluster} --pod {}", symptom.pod);
    if !symptom.container.is_empty() {
        let _ = write!(logs, " --container {}", symptom.container);
    }
    match symptom.reason.as_str() {
        "CrashLoopBackOff" => format!("read why it exits: {logs} --previous"),
        "Error" | "OOMKilled" => format!("read why it failed: {logs}"),
        "Running" | "NotReady" => format!("read what it waits for: {logs}"),
        "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" => {
            "correct the image in the source, or push it. A private one needs imagePullSecrets."
                .into()
        }
        "CreateContainerConfigError" => "add what is missing to the source, or correct the Pod's \
            spec there. The Pod then starts by itself."
            .into(),
        "FailedCreate" => "the cluster refuses its Pods; change them in the source to meet that \
            rule, or have the rule changed."
            .into(),
        "Unschedulable" => {
            "lower its requests or loosen its placement in the source, or add nodes.".into()
        }
        _ => format!("see its Pods and their events: {}", tree(standing)),
    }
}

/// The command that lists what an Application runs.
pub(super) fn tree(Standing { namespace, name, .. }: &Standing) -> String {
    format!("towline tree {name} -n {namespace}")
}
