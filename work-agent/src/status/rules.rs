//! Conditions derived from an object by CEL.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::Value;
use towline_apply::secret;
use towline_expr::{CelMessage, CelPass, CelRule, Error};
use towline_schema::work::{
    ConditionRule, ConditionRuleType, ManifestStatus,
    wire::{
        condition::{
            APPLIED, COMPLETE, DELETING, DELETION_FAILED, FEEDBACK_SYNCED, PAUSED, POLLED,
            RULES_VALID,
        },
        reason,
    },
};

use super::conditions::{FALSE, TRUE, UNKNOWN, condition, is_from_rule};

const RESERVED: [&str; 7] =
    [APPLIED, DELETING, DELETION_FAILED, FEEDBACK_SYNCED, PAUSED, POLLED, RULES_VALID];
const MAX_TYPE_BYTES: usize = 316;

pub(crate) fn evaluate(rules: &[ConditionRule], object: &Value) -> Vec<Condition> {
    let redacted = secret::redacted(object);
    let mut cel =
        Cel { checks: CelPass::new(object), redacted: redacted.as_ref().map(CelPass::new) };
    let invalid = |type_: &str, why: &str| condition(type_, UNKNOWN, reason::RULE_INVALID, why);
    let evaluate = |rule: &ConditionRule| match rule.type_ {
        // A status with such a type would be refused whole, or would hide what the agent did.
        _ if !is_usable_type(&rule.condition) => {
            let why = format!(
                "a rule cannot set the condition {:?}; give it a name such as Ready",
                rule.condition
            );
            Some(invalid(RULES_VALID, &why))
        }
        ConditionRuleType::WellKnownConditions => cel.well_known(rule, object),
        ConditionRuleType::Cel => Some(cel.custom(rule)),
        _ => Some(invalid(&rule.condition, "unrecognized condition rule type")),
    };
    rules.iter().filter_map(evaluate).collect()
}

/// Only completion outlasts an object. What else its rules said is no longer known.
pub(crate) fn in_absence(
    rules: &[ConditionRule],
    previous: Option<&ManifestStatus>,
    completion: Option<Condition>,
) -> Vec<Condition> {
    let has_lapsed = |old: &&Condition| {
        is_from_rule(old)
            && rules.iter().any(|rule| rule.condition == old.type_)
            && (completion.is_none() || old.type_ != COMPLETE)
    };
    let unknown = |old: &Condition| {
        condition(&old.type_, UNKNOWN, reason::RULE_EVALUATED, "Resource is not available")
    };
    let earlier = previous.iter().flat_map(|status| &status.conditions);
    let lapsed: Vec<_> = earlier.filter(has_lapsed).map(unknown).collect();
    lapsed.into_iter().chain(completion).collect()
}

struct Cel<'a> {
    checks: CelPass<'a>,
    /// For a Secret, what messages may see of it.
    redacted: Option<CelPass<'a>>,
}

impl Cel<'_> {
    fn well_known(&mut self, rule: &ConditionRule, object: &Value) -> Option<Condition> {
        let [api_version, kind, status] = ["apiVersion", "kind", "status"].map(|key| &object[key]);
        let (holds, built_in) = match (&*rule.condition, api_version.as_str()?, kind.as_str()?) {
            (COMPLETE, "batch/v1", "Job") => {
                let is_final = |found: &Value| {
                    (found["type"] == "Complete" || found["type"] == "Failed")
                        && found["status"] == TRUE
                };
                let holds =
                    status["conditions"].as_array().is_some_and(|all| all.iter().any(is_final));
                (holds, if holds { "Job is finished" } else { "Job is not finished" }.to_owned())
            }
            (COMPLETE, "v1", "Pod") => {
                let phase = status["phase"].as_str().unwrap_or_default();
                (matches!(phase, "Succeeded" | "Failed"), format!("Pod is in phase {phase}"))
            }
            _ => return None,
        };
        Some(self.conclude(rule, holds, rule.message_expression.is_empty().then_some(built_in)))
    }

    fn custom(&mut self, rule: &ConditionRule) -> Condition {
        let mut results =
            rule.cel_expressions.iter().map(|text| self.checks.check(&CelRule::compile(text)?));
        match results.find(|result| *result != Ok(true)).unwrap_or(Ok(true)) {
            Ok(holds) => self.conclude(rule, holds, None),
            Err(error @ Error::Internal(_)) => {
                condition(&rule.condition, UNKNOWN, reason::RULE_INTERNAL_ERROR, error.to_string())
            }
            Err(error) => {
                condition(&rule.condition, FALSE, reason::RULE_EXPRESSION_ERROR, error.to_string())
            }
        }
    }

    fn conclude(&mut self, rule: &ConditionRule, holds: bool, stock: Option<String>) -> Condition {
        let computed = Some(&rule.message_expression).filter(|text| !text.is_empty()).map(|text| {
            let pass = self.redacted.as_mut().unwrap_or(&mut self.checks);
            let message =
                CelMessage::compile(text).and_then(|message| pass.message(&message, holds));
            message.unwrap_or_else(|error| format!("the messageExpression failed: {error}"))
        });
        let mut messages = computed.into_iter().chain(stock).chain([rule.message.clone()]);
        let message = messages.find(|message| !message.is_empty());
        let (status, not) = if holds { (TRUE, "") } else { (FALSE, "not ") };
        let message = message.unwrap_or_else(|| format!("Manifest is {not}{}", rule.condition));
        condition(&rule.condition, status, reason::RULE_EVALUATED, message)
    }
}

/// Whether Kubernetes accepts it as a condition's type, and the agent does not set it itself.
fn is_usable_type(type_: &str) -> bool {
    let is_word = |word: &str, inner: &[char]| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.ends_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || inner.contains(&c))
    };
    let is_domain = |domain: &str| {
        domain == domain.to_ascii_lowercase()
            && domain.split('.').all(|label| is_word(label, &['-']))
    };
    let (domain, name) =
        type_.split_once('/').map_or((None, type_), |(domain, name)| (Some(domain), name));
    domain.is_none_or(is_domain)
        && is_word(name, &['-', '_', '.'])
        && type_.len() <= MAX_TYPE_BYTES
        && !RESERVED.contains(&type_)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn rules_give_the_contracts_conditions() {
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "status": {"conditions": [{"type": "Failed", "status": "True"}]}});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "data": {"pin": "MTIz"}});
        let cel = |expressions: Value| json!({"type": "CEL", "condition": "Ready", "celExpressions": expressions});
        let well_known = |type_| json!({"type": "WellKnownConditions", "condition": type_, "message": "outranked"});
        let worded = |text| json!({"type": "CEL", "condition": "Ready", "message": "plain", "messageExpression": text});
        let cases = [
            (well_known("Complete"), &job, "Complete True ConditionRuleEvaluated Job is finished"),
            (well_known("Ready"), &job, "nothing"),
            (well_known("Complete"), &secret, "nothing"),
            (cel(json!([])), &job, "Ready True ConditionRuleEvaluated Manifest is Ready"),
            (
                cel(json!(["true", "false", "never parsed"])),
                &job,
                "Ready False ConditionRuleEvaluated Manifest is not Ready",
            ),
            (cel(json!(["1"])), &job, "Ready False ConditionRuleExpressionError expected bool"),
            (worded("result ? object.kind : ''"), &job, "Ready True ConditionRuleEvaluated Job"),
            (worded("''"), &job, "Ready True ConditionRuleEvaluated plain"),
            (
                worded("object.data.pin"),
                &secret,
                "Ready True ConditionRuleEvaluated the messageExpression failed",
            ),
            (well_known("Applied"), &job, "ConditionRulesValid Unknown ConditionRuleInvalid"),
            (well_known("two words"), &job, "ConditionRulesValid Unknown ConditionRuleInvalid"),
        ];
        for (rule, object, expected) in cases {
            let found = evaluate(&[serde_json::from_value(rule.clone()).unwrap()], object).pop();
            let found = found.map_or("nothing".into(), |found| {
                format!("{} {} {} {}", found.type_, found.status, found.reason, found.message)
            });
            assert!(found.starts_with(expected), "{rule} gave {found}");
        }
    }
}
