//! Setting a condition so that saying the same thing again changes nothing, and costs no write.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;

use crate::{
    argo::{self, ApplicationCondition},
    text::{MAX_MESSAGE_BYTES, clip},
};

/// An entry of `status.conditions`. Kubernetes and Argo CD each have their own shapes.
pub trait Condition {
    /// What it is about. A list has one condition of each type.
    fn type_(&self) -> &str;

    /// Takes over the time of `old`, unless the condition has made a transition since.
    fn keep_time_of(&mut self, old: &Self);
}

/// Puts `new` in the place of the condition of its type, or else at the end.
pub fn set<C: Condition>(conditions: &mut Vec<C>, mut new: C) {
    match conditions.iter_mut().find(|old| old.type_() == new.type_()) {
        Some(old) => {
            new.keep_time_of(old);
            *old = new;
        }
        None => conditions.push(new),
    }
}

/// One of Kubernetes' shape, about this `generation` of its object. A long message is cut short.
pub fn standard(
    type_: &str,
    holds: bool,
    reason: &str,
    message: &str,
    generation: i64,
    now: Timestamp,
) -> meta::Condition {
    meta::Condition {
        type_: type_.into(),
        status: if holds { "True" } else { "False" }.into(),
        reason: reason.into(),
        message: clip(message, MAX_MESSAGE_BYTES),
        observed_generation: Some(generation),
        last_transition_time: meta::Time(now),
    }
}

impl Condition for meta::Condition {
    fn type_(&self) -> &str {
        &self.type_
    }

    fn keep_time_of(&mut self, old: &Self) {
        if self.status == old.status {
            self.last_transition_time = old.last_transition_time.clone();
        }
    }
}

impl Condition for argo::set::Condition {
    fn type_(&self) -> &str {
        &self.type_
    }

    fn keep_time_of(&mut self, old: &Self) {
        if self.status == old.status && old.last_transition_time.is_some() {
            self.last_transition_time.clone_from(&old.last_transition_time);
        }
    }
}

/// It has no status: it is present or absent.
impl Condition for ApplicationCondition {
    fn type_(&self) -> &str {
        &self.type_
    }

    fn keep_time_of(&mut self, old: &Self) {
        self.last_transition_time.clone_from(&old.last_transition_time);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_time_moves_only_with_the_status() {
        let condition = |type_: &str, status: &str, year: u32| -> meta::Condition {
            let time = format!("{year}-01-01T00:00:00Z");
            let fields = json!({"type": type_, "status": status, "reason": "", "message": "", "lastTransitionTime": time});
            serde_json::from_value(fields).unwrap()
        };
        let mut conditions = vec![condition("A", "True", 2000), condition("B", "True", 2000)];
        for (type_, status) in [("C", "True"), ("B", "False"), ("A", "True")] {
            set(&mut conditions, condition(type_, status, 2001));
        }
        assert_eq!(
            conditions,
            [
                condition("A", "True", 2000),
                condition("B", "False", 2001),
                condition("C", "True", 2001)
            ]
        );
    }
}
