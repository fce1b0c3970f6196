//! Condition rules for Kubernetes' own workloads.
//!
//! Without a rule, an agent says only that an object exists, and a Deployment that never starts
//! would pass every step. These go last among a work's configs, so the template's own rules for
//! an object take their place. Both towline's agent and OCM's evaluate them.

use towline_schema::work::{
    ConditionRule, ConditionRuleType, ManifestConfig, ResourceIdentifier,
    wire::condition::{DEGRADED, PROGRESSING},
};

use crate::template::Named;

type Rules = fn() -> Vec<ConditionRule>;

/// One config for each kind of workload among `objects`.
pub(crate) fn for_workloads(objects: &[Named]) -> Vec<ManifestConfig> {
    let kinds = [
        ("apps", "Deployment", deployment as Rules),
        ("apps", "StatefulSet", stateful_set),
        ("apps", "DaemonSet", daemon_set),
        ("batch", "Job", job),
    ];
    let is_present =
        |group, kind| objects.iter().any(|it| (it.group(), &*it.kind) == (group, kind));
    let present = kinds.into_iter().filter(|(group, kind, _)| is_present(*group, *kind));
    let config = |(group, kind, rules): (&str, &str, Rules)| ManifestConfig {
        resource_identifier: ResourceIdentifier {
            group: group.into(),
            resource: format!("{}s", kind.to_lowercase()),
            namespace: "*".into(),
            name: "*".into(),
        },
        condition_rules: rules(),
        ..ManifestConfig::default()
    };
    present.map(config).collect()
}

fn deployment() -> Vec<ConditionRule> {
    let [all, updated, available] = ["replicas", "updatedReplicas", "availableReplicas"].map(count);
    let has_stalled = has_condition("has(c.reason) && c.reason == 'ProgressDeadlineExceeded'");
    vec![
        rolling(&format!(
            "{updated} < object.spec.replicas || {updated} < {all} || {available} < {updated}"
        )),
        rule(DEGRADED, format!("!({}) && {has_stalled}", is_stale()), "it has made no progress"),
    ]
}

fn stateful_set() -> Vec<ConditionRule> {
    const ROLLING: &str = "object.spec.updateStrategy.rollingUpdate";
    let [ready, updated] = ["readyReplicas", "updatedReplicas"].map(count);
    let spared = format!("(has({ROLLING}) && has({ROLLING}.partition) ? {ROLLING}.partition : 0)");
    vec![rolling(&format!(
        "{ready} < object.spec.replicas || ({UPDATES} && {updated} + {spared} < object.spec.replicas)"
    ))]
}

fn daemon_set() -> Vec<ConditionRule> {
    let [wanted, updated, available] =
        ["desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"].map(count);
    vec![rolling(&format!("{available} < {wanted} || ({UPDATES} && {updated} < {wanted})"))]
}

fn job() -> Vec<ConditionRule> {
    let is = |type_| has_condition(&format!("c.type == '{type_}' && c.status == 'True'"));
    vec![
        rule(PROGRESSING, format!("!({})", is("Complete")), "it has not completed"),
        rule(DEGRADED, is("Failed"), "it has failed"),
    ]
}

/// Whether a workload replaces its Pods by itself.
const UPDATES: &str = "object.spec.updateStrategy.type == 'RollingUpdate'";

/// Kubernetes leaves out a count of zero.
fn count(field: &str) -> String {
    format!("(has(object.status.{field}) ? object.status.{field} : 0)")
}

fn is_stale() -> String {
    format!("{} < object.metadata.generation", count("observedGeneration"))
}

fn has_condition(test: &str) -> String {
    format!("has(object.status.conditions) && object.status.conditions.exists(c, {test})")
}

fn rolling(is_behind: &str) -> ConditionRule {
    rule(
        PROGRESSING,
        format!("{} || {is_behind}", is_stale()),
        "its Pods are not all up to date and ready",
    )
}

fn rule(condition: &str, expression: String, if_true: &str) -> ConditionRule {
    ConditionRule {
        condition: condition.into(),
        type_: ConditionRuleType::Cel,
        cel_expressions: vec![expression],
        message: String::new(),
        message_expression: format!("result ? '{if_true}' : ''"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use towline_expr::{CelPass, CelRule};

    use super::*;
    use crate::testing::parse;

    #[test]
    fn a_workload_progresses_until_its_new_pods_are_ready() {
        let stalled =
            "conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}, {type: A}]";
        let done = "observedGeneration: 2, replicas: 2, updatedReplicas: 2";
        let (partition, on_delete) =
            ("type: RollingUpdate, rollingUpdate: {partition: 1}", "type: OnDelete");
        let (seen, rolling) = ("observedGeneration: 2", "type: RollingUpdate");
        let nodes = "observedGeneration: 2, desiredNumberScheduled: 2, numberAvailable: 2";
        let cases: [(Rules, &str, &str, &str); 15] = [
            (deployment, "", "", "Progressing"),
            (deployment, "", &format!("{done}, availableReplicas: 2"), ""),
            (deployment, "", &format!("{done}, availableReplicas: 1"), "Progressing"),
            (
                deployment,
                "",
                &format!("{seen}, replicas: 3, updatedReplicas: 2, availableReplicas: 2"),
                "Progressing",
            ),
            (deployment, "", &format!("{done}, {stalled}"), "Progressing Degraded"),
            (deployment, "", &format!("observedGeneration: 1, {stalled}"), "Progressing"),
            (stateful_set, rolling, &format!("{done}, readyReplicas: 2"), ""),
            (
                stateful_set,
                rolling,
                &format!("{seen}, readyReplicas: 2, updatedReplicas: 1"),
                "Progressing",
            ),
            (stateful_set, partition, &format!("{seen}, readyReplicas: 2, updatedReplicas: 1"), ""),
            (stateful_set, on_delete, &format!("{seen}, readyReplicas: 2"), ""),
            (daemon_set, rolling, nodes, "Progressing"),
            (daemon_set, rolling, &format!("{nodes}, updatedNumberScheduled: 2"), ""),
            (job, "", "", "Progressing"),
            (job, "", "conditions: [{type: Complete, status: 'True'}]", ""),
            (job, "", "conditions: [{type: Failed, status: 'True'}]", "Progressing Degraded"),
        ];
        for (rules, strategy, status, expected) in cases {
            let [strategy, status] =
                [strategy, status].map(|it| parse::<Value>(&format!("{{{it}}}")));
            let spec = json!({"replicas": 2, "updateStrategy": strategy});
            let object = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
            let holds = |rule: &ConditionRule| {
                let compiled = CelRule::compile(&rule.cel_expressions[0]).unwrap();
                CelPass::new(&object).check(&compiled).unwrap()
            };
            let held: Vec<_> = rules().into_iter().filter(holds).map(|it| it.condition).collect();
            assert_eq!(held.join(" "), expected, "{object}");
        }
    }
}
