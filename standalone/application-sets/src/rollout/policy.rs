//! How a set wants to be rolled out: Argo CD's `spec.strategy`, and our annotations.

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
};

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use towline_schema::{
    argo::{self, ApplicationSet},
    meta::Meta,
    rollout::{ROLLING_SYNC, annotation},
};

use crate::{
    Problem,
    spec::{Text, read},
};

const MAX_STEPS: usize = 100;
const DEFAULT_DEADLINE: SignedDuration = SignedDuration::from_mins(15);
const MAX_DURATION: SignedDuration = SignedDuration::from_hours(365 * 24);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Policy {
    pub(super) strategy: Strategy,
    pub(super) soak: SignedDuration,
    pub(super) deadline: SignedDuration,
    pub(super) max_failures: Amount,
    pub(super) rolls_back: bool,
    pub(super) approve_steps: BTreeSet<usize>,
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
    pub(super) max_update: Option<Amount>,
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

/// So many of a step's Applications.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Text")]
pub(super) enum Amount {
    Count(usize),
    Percent(usize),
}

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
    pub(super) fn selectors(&self) -> String {
        let all: Vec<_> = self.steps.iter().map(|step| &step.match_expressions).collect();
        hex::encode(&Sha256::digest(json!(all).to_string())[..6])
    }
}

impl Policy {
    /// The annotations that it is read from.
    pub(crate) const ANNOTATIONS: [&str; 5] = [
        annotation::SOAK,
        annotation::DEADLINE,
        annotation::MAX_FAILURES,
        annotation::ON_FAILURE,
        annotation::APPROVE_STEPS,
    ];

    /// `None` if every Application is updated at once.
    pub(crate) fn of(set: &ApplicationSet) -> Result<Option<Self>, Problem> {
        let Some(strategy) = Strategy::of(set)? else { return Ok(None) };
        let steps = strategy.steps.len();
        let deadline = |text: &str| match duration(text)? {
            SignedDuration::ZERO => Err("no Application could meet it; write it like 15m".into()),
            deadline => Ok(deadline),
        };
        Ok(Some(Self {
            soak: setting(set, annotation::SOAK, duration)?.unwrap_or_default(),
            deadline: setting(set, annotation::DEADLINE, deadline)?.unwrap_or(DEFAULT_DEADLINE),
            max_failures: setting(set, annotation::MAX_FAILURES, str::parse)?
                .unwrap_or(Amount::Count(0)),
            rolls_back: setting(set, annotation::ON_FAILURE, rolls_back)?.unwrap_or_default(),
            approve_steps: setting(set, annotation::APPROVE_STEPS, |it| step_numbers(it, steps))?
                .unwrap_or_default(),
            strategy,
        }))
    }

    fn max_update(&self, step: usize) -> Option<Amount> {
        self.strategy.steps.get(step.checked_sub(1)?)?.max_update
    }

    /// In Argo CD, a step whose `maxUpdate` is 0 waits for a person too.
    pub(super) fn needs_approval(&self, step: usize) -> bool {
        self.approve_steps.contains(&step) || self.max_update(step).is_some_and(Amount::is_zero)
    }

    /// How many of the `size` Applications of a step may be on their way at once.
    pub(super) fn cap(&self, step: usize, size: usize) -> usize {
        let cap = self.max_update(step).filter(|cap| !cap.is_zero());
        cap.map_or(usize::MAX, |cap| cap.of(size).max(1))
    }
}

impl Amount {
    /// A percentage rounds down.
    pub(super) fn of(self, size: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => size * percent / 100,
        }
    }

    fn is_zero(self) -> bool {
        matches!(self, Self::Count(0) | Self::Percent(0))
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let amount = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse().ok().filter(|it| *it <= 100).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Count),
        };
        amount.ok_or_else(|| "write a whole number, or a percentage up to 100%".into())
    }
}

impl TryFrom<Text> for Amount {
    type Error = String;

    fn try_from(Text(text): Text) -> Result<Self, String> {
        text.parse().map_err(|cause| format!("maxUpdate is {text:?}: {cause}"))
    }
}

/// An empty annotation is as good as none, as a chart with no value for it writes one.
fn setting<T>(
    set: &ApplicationSet,
    key: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, Problem> {
    let text = set.annotation(key).map(str::trim).filter(|text| !text.is_empty());
    let parse = |text| {
        parse(text)
            .map_err(|cause| Problem::invalid(format!("the annotation {key} is {text:?}: {cause}")))
    };
    text.map(parse).transpose()
}

fn duration(text: &str) -> Result<SignedDuration, String> {
    let read = humantime::parse_duration(text).ok().and_then(|read| read.try_into().ok());
    // To humantime, a capital M is a month.
    read.filter(|read| *read <= MAX_DURATION && !text.contains('M'))
        .ok_or_else(|| "write it like 90s, 15m or 1h30m, up to 365d".into())
}

fn rolls_back(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "halt" => Ok(false),
        "rollback" => Ok(true),
        _ => Err("write halt or rollback".into()),
    }
}

fn step_numbers(text: &str, steps: usize) -> Result<BTreeSet<usize>, String> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|it| !it.is_empty());
    let numbers = words.map(|word| word.parse().ok().filter(|n| (1..=steps).contains(n)));
    numbers
        .collect::<Option<_>>()
        .ok_or_else(|| format!("write numbers of steps from 1 to {steps}, with commas between"))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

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
        let policy = policy(steps, &[("approve-steps", " 2, 3 ")]).unwrap();
        let seen = [1, 2, 3, 4, 5].map(|n| (policy.cap(n, 15), policy.needs_approval(n)));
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

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_duration_is_refused_or_within_bounds(text in "([0-9.]{1,20}[a-zµ]{0,2} ?){1,3}") {
            let bounds = SignedDuration::ZERO..=MAX_DURATION;
            prop_assert!(duration(&text).ok().is_none_or(|read| bounds.contains(&read)));
        }
    }
}
