//! Condition rules for Kubernetes' own workloads.
//!
//! Without a rule, an agent says only that an object exists, and a Deployment that never starts
//! would pass every step. A template's own rule for the same condition takes the place of ours.
//! Both towline's agent and OCM's evaluate them.

use towline_schema::work::{
    ConditionRule, ConditionRuleType, ManifestConfig, ManifestWorkSpec, ResourceIdentifier,
    wire::condition::{DEGRADED, PROGRESSING},
};

use crate::template::Named;

type Rules = fn() -> Vec<ConditionRule>;

const KINDS: [(&str, &str, Rules); 4] = [
    ("apps", "Deployment", deployment),
    ("apps", "StatefulSet", stateful_set),
    ("apps", "DaemonSet", daemon_set),
    ("batch", "Job", job),
];

/// Adds the rules for the workloads among `objects`. An agent heeds only the first config that has
/// rules for an object. So ours go last, and one that the template has rules for gets both up front.
pub(crate) fn add(spec: &mut ManifestWorkSpec, objects: &[Named]) {
    let config = |resource_identifier, condition_rules| ManifestConfig {
        resource_identifier,
        condition_rules,
        ..ManifestConfig::default()
    };
    let (mut first, mut last) = (Vec::new(), Vec::new());
    for (group, kind, ours) in KINDS {
        let ids: Vec<_> = objects.iter().filter(|it| it.is(group, kind)).map(Named::id).collect();
        for mut id in ids.iter().cloned() {
            if id.namespace.is_empty() {
                id.namespace = "default".into();
            }
            let own = spec.rules_for(&id);
            let lacking =
                ours().into_iter().filter(|it| own.iter().all(|own| own.condition != it.condition));
            let both: Vec<_> = own.iter().cloned().chain(lacking).collect();
            first.extend((!own.is_empty()).then(|| config(id, both)));
        }
        let any = |id| ResourceIdentifier { namespace: "*".into(), name: "*".into(), ..id };
        last.extend(ids.into_iter().next().map(|id| config(any(id), ours())));
    }
    spec.manifest_configs.splice(..0, first);
    spec.manifest_configs.extend(last);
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
    use crate::testing::{parse, template};

    #[test]
    fn a_templates_own_rule_replaces_only_ours_for_that_condition_and_object() {
        let own = "manifestConfigs: [{resourceIdentifier: {group: apps, resource: deployments, namespace: '*', name: a}, \
                   conditionRules: [{type: CEL, condition: Scaled}, {type: CEL, condition: Degraded}]}]";
        let template = template(&["Deployment/a", "Deployment/b", "Secret/c"], own);
        let rules = |object: &Named| {
            let rules = template.spec.rules_for(&object.id()).iter();
            let whose =
                |it: &ConditionRule| if it.cel_expressions.is_empty() { "own" } else { "our" };
            rules.map(|it| format!("{} {}", whose(it), it.condition)).collect::<Vec<_>>().join(", ")
        };
        assert_eq!(
            template.objects.iter().map(rules).collect::<Vec<_>>(),
            ["own Scaled, own Degraded, our Progressing", "our Progressing, our Degraded", ""]
        );
    }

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
