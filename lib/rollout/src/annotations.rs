//! The annotations by which a person tunes a set's rollouts.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use towline_schema::{meta::Meta, rollout::annotation};

use crate::{Amount, Step};

const MAX_DURATION: SignedDuration = SignedDuration::from_hours(365 * 24);

/// What a set's annotations say. Each that is given holds for every step.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Annotations {
    soak: Option<SignedDuration>,
    deadline: Option<SignedDuration>,
    max_failures: Option<Amount>,
    approve_steps: BTreeSet<usize>,
    /// Whether a failed change is rolled back, rather than halted.
    pub rolls_back: bool,
}

impl Annotations {
    /// The keys that are read.
    pub const KEYS: [&str; 5] = [
        annotation::SOAK,
        annotation::DEADLINE,
        annotation::MAX_FAILURES,
        annotation::ON_FAILURE,
        annotation::APPROVE_STEPS,
    ];

    /// Reads those of a set that has so many `steps`, or says which is wrong and how to write it.
    pub fn of(set: &impl Meta, steps: usize) -> Result<Self, String> {
        let deadline = |text: &str| match duration(text)? {
            SignedDuration::ZERO => Err("nothing could meet it; write it like 15m".into()),
            deadline => Ok(deadline),
        };
        Ok(Self {
            soak: setting(set, annotation::SOAK, duration)?,
            deadline: setting(set, annotation::DEADLINE, deadline)?,
            max_failures: setting(set, annotation::MAX_FAILURES, str::parse)?,
            rolls_back: setting(set, annotation::ON_FAILURE, rolls_back)?.unwrap_or_default(),
            approve_steps: setting(set, annotation::APPROVE_STEPS, |it| step_numbers(it, steps))?
                .unwrap_or_default(),
        })
    }

    /// The steps that a strategy gives, with the annotations in the place of what they also say.
    pub fn tune(&self, steps: impl IntoIterator<Item = Step>) -> Vec<Step> {
        let tuned = |(number, step): (usize, Step)| Step {
            soak: self.soak.unwrap_or(step.soak),
            deadline: self.deadline.or(step.deadline),
            max_failures: self.max_failures.unwrap_or(step.max_failures),
            needs_approval: step.needs_approval || self.approve_steps.contains(&number),
            ..step
        };
        (1..).zip(steps).map(tuned).collect()
    }
}

/// An empty annotation is as good as none, as a chart with no value for it writes one.
fn setting<T>(
    set: &impl Meta,
    key: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let text = set.annotation(key).map(str::trim).filter(|text| !text.is_empty());
    let parse =
        |text| parse(text).map_err(|cause| format!("the annotation {key} is {text:?}: {cause}"));
    text.map(parse).transpose()
}

/// Reads a soak or a deadline, or says how to write one.
pub fn duration(text: &str) -> Result<SignedDuration, String> {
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

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_duration_is_refused_or_within_bounds(text in "([0-9.]{1,20}[a-zµ]{0,2} ?){1,3}") {
            let bounds = SignedDuration::ZERO..=MAX_DURATION;
            prop_assert!(duration(&text).ok().is_none_or(|read| bounds.contains(&read)));
        }
    }
}
