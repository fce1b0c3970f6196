//! How a set wants to be rolled out: Argo CD's `spec.strategy`, and our annotations.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use towline_rollout::{Amount, Annotations, DEFAULT_DEADLINE, MAX_STEPS};
use towline_schema::{
    argo::{self, ApplicationSet},
    rollout::{Members, ROLLING_SYNC},
};

use crate::{
    Problem,
    spec::{Text, read},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Policy {
    /// Which Applications each step selects.
    pub(super) strategy: Strategy,
    /// What the planner goes by.
    pub(super) terms: towline_rollout::Policy,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Strategy {
    pub(super) steps: Vec<Step>,
    pub(super) deletes_in_reverse: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Step {
    match_expressions: Vec<Expression>,
    max_update: Option<MaxUpdate>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Expression {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Operator {
    In,
    NotIn,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Text")]
struct MaxUpdate(Amount);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Written {
    #[serde(default, rename = "type")]
    type_: String,
    #[serde(default)]
    deletion_order: String,
    #[serde(default)]
    rolling_sync: WrittenSteps,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenSteps {
    steps: Vec<Value>,
}

impl Strategy {
    /// `None` if every Application is updated at once. The rest of the spec may be wrong.
    pub(crate) fn of(set: &ApplicationSet) -> Result<Option<Self>, Problem> {
        #[derive(Deserialize)]
        struct Part {
            strategy: Option<Value>,
        }
        let part = set.spec.as_ref().and_then(|spec| spec.parse::<Part>().ok());
        let Some(mut strategy) = part.and_then(|part| part.strategy) else { return Ok(None) };
        argo::drop_unset(&mut strategy);
        let refuse =
            |field: &str, cause: &str| Problem::invalid(cause).at(&format!("spec.strategy{field}"));
        let written: Written = read(&strategy).map_err(|cause| refuse("", &cause))?;
        match written.type_.as_str() {
            "" | "AllAtOnce" => return Ok(None),
            ROLLING_SYNC => {}
            other => {
                let cause = format!("{other:?} is not a type; write AllAtOnce or {ROLLING_SYNC}");
                return Err(refuse(".type", &cause));
            }
        }
        let deletes_in_reverse = match written.deletion_order.to_lowercase().as_str() {
            "" | "allatonce" => false,
            "reverse" => true,
            _ => return Err(refuse(".deletionOrder", "write AllAtOnce or Reverse")),
        };
        let steps = written.rolling_sync.steps;
        if !(1..=MAX_STEPS).contains(&steps.len()) {
            return Err(refuse(".rollingSync.steps", &format!("give 1 to {MAX_STEPS} steps")));
        }
        let steps = steps.iter().enumerate().map(|(n, step)| {
            read(step).map_err(|cause| refuse(&format!(".rollingSync.steps[{n}]"), &cause))
        });
        Ok(Some(Self { steps: steps.collect::<Result<_, _>>()?, deletes_in_reverse }))
    }

    /// The steps, from 1, that select an Application with these labels. It belongs to the first.
    pub(super) fn selecting(
        &self,
        labels: &BTreeMap<String, String>,
    ) -> impl Iterator<Item = usize> {
        let holds = |Expression { key, operator, values }: &Expression| {
            let is_among = labels.get(key).is_some_and(|own| values.iter().any(|it| it.0 == *own));
            is_among == (*operator == Operator::In)
        };
        let numbered = (1..).zip(&self.steps);
        numbered.filter_map(move |(n, step)| step.match_expressions.iter().all(holds).then_some(n))
    }

    /// A digest of what the steps select.
    fn selectors(&self) -> String {
        let all: Vec<_> = self.steps.iter().map(|step| &step.match_expressions).collect();
        hex::encode(&Sha256::digest(json!(all).to_string())[..6])
    }
}

impl Policy {
    /// `None` if every Application is updated at once.
    pub(crate) fn of(set: &ApplicationSet) -> Result<Option<Self>, Problem> {
        let Some(strategy) = Strategy::of(set)? else { return Ok(None) };
        let annotations = Annotations::of(set, strategy.steps.len()).map_err(Problem::invalid)?;
        let terms = towline_rollout::Policy {
            members: Members::Applications,
            steps: annotations.tune(strategy.steps.iter().map(Step::terms)),
            selectors: strategy.selectors(),
            rolls_back: annotations.rolls_back,
        };
        Ok(Some(Self { strategy, terms }))
    }
}

impl Step {
    /// In Argo CD, a step whose `maxUpdate` is 0 waits for a person.
    fn terms(&self) -> towline_rollout::Step {
        let cap = self.max_update.map(|MaxUpdate(cap)| cap);
        towline_rollout::Step {
            cap: cap.filter(|cap| !cap.is_zero()),
            needs_approval: cap.is_some_and(Amount::is_zero),
            deadline: Some(DEFAULT_DEADLINE),
            ..Default::default()
        }
    }
}

impl TryFrom<Text> for MaxUpdate {
    type Error = String;

    fn try_from(Text(text): Text) -> Result<Self, String> {
        text.parse().map(Self).map_err(|cause| format!("maxUpdate is {text:?}: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{parse, set};

    fn policy(steps: &str, annotations: &[(&str, &str)]) -> Result<Policy, String> {
        let mut set =
            set(&format!("strategy: {{type: RollingSync, rollingSync: {{steps: {steps}}}}}"));
        let named = |(key, value): &(&str, &str)| (format!("towline.dev/{key}"), (*value).into());
        set.metadata.annotations = Some(annotations.iter().map(named).collect());
        Policy::of(&set).map(Option::unwrap).map_err(|problem| problem.message)
    }

    #[test]
    fn steps_select_as_in_argo_cd() {
        let steps = "[{matchExpressions: [{key: env, operator: In, values: [dev, 1]}, \
                     {key: tier, operator: NotIn, values: [db]}]}, \
                     {matchExpressions: [{key: env, operator: NotIn, values: [prod]}]}]";
        let strategy = policy(steps, &[]).unwrap().strategy;
        let cases = [
            ("{env: dev}", vec![1, 2]),
            ("{env: '1', tier: web}", vec![1, 2]),
            ("{env: dev, tier: db}", vec![2]),
            ("{}", vec![2]),
            ("{env: prod}", vec![]),
        ];
        for (labels, expected) in cases {
            let selecting: Vec<_> = strategy.selecting(&read(&parse(labels)).unwrap()).collect();
            assert_eq!(selecting, expected, "{labels}");
        }
    }

    #[test]
    fn a_cap_rounds_down_to_at_least_one_and_zero_asks_for_approval() {
        let steps = "[{}, {maxUpdate: 2}, {maxUpdate: 25%}, {maxUpdate: 1%}, {maxUpdate: 0%}]";
        let policy = policy(steps, &[("approve-steps", " 2, 3 ")]).unwrap().terms;
        let seen = [1, 2, 3, 4, 5].map(|n| (policy.cap(n, 15), policy.steps[n - 1].needs_approval));
        let all = usize::MAX;
        assert_eq!(seen, [(all, false), (2, true), (3, true), (1, false), (all, true)]);
    }

    #[test]
    fn what_is_wrong_is_named() {
        let steps = [
            ("[]", "steps: give 1 to 100 steps"),
            ("[{}, {maxUpdate: -1}]", "steps[1]: maxUpdate is \"-1\""),
            ("[{maxUpdates: 1}]", "unknown field `maxUpdates`"),
            ("[{matchExpressions: [{key: a, operator: Exists}]}]", "expected `In` or `NotIn`"),
        ];
        for (steps, expected) in steps {
            let said = policy(steps, &[]).unwrap_err();
            assert!(said.contains(expected), "{said}");
        }
        let annotations = [
            ("soak", "10"),
            ("soak", "10M"),
            ("deadline", "0s"),
            ("deadline", "2y"),
            ("max-failures", "101%"),
            ("on-failure", "undo"),
            ("approve-steps", "0"),
            ("approve-steps", "1,3"),
        ];
        for (key, value) in annotations {
            let said = policy("[{}, {}]", &[(key, value)]).unwrap_err();
            assert!(said.contains(&format!("towline.dev/{key} is {value:?}: ")), "{said}");
        }
    }
}
