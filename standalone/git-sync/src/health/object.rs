//! The parts of an object that checks read. Operators agree on no schema, so whatever is missing
//! or has another type reads as empty.

use serde_json::Value;

use super::{
    Health,
    HealthStatus::{self, Healthy, Progressing},
};
use crate::json::{list, text};

#[derive(Clone, Copy)]
pub(super) struct Object<'o> {
    pub(super) whole: &'o Value,
    pub(super) spec: &'o Value,
    pub(super) status: &'o Value,
}

impl<'o> Object<'o> {
    pub(super) fn new(whole: &'o Value) -> Self {
        Self { whole, spec: &whole["spec"], status: &whole["status"] }
    }

    /// The object as seen through a part of its status that has conditions of its own.
    pub(super) fn part(self, status: &'o Value) -> Self {
        Self { status, ..self }
    }

    pub(super) fn generation(self) -> i64 {
        number(&self.whole["metadata"]["generation"])
    }

    /// Whether a status or a condition says that it is about an older spec.
    pub(super) fn has_outgrown(self, report: &Value) -> bool {
        let seen = &report["observedGeneration"];
        let seen = seen.as_i64().or_else(|| text(seen).parse().ok());
        seen.is_some_and(|seen| seen < self.generation())
    }

    pub(super) fn conditions(self) -> impl DoubleEndedIterator<Item = Condition<'o>> {
        list(&self.status["conditions"]).iter().map(Condition)
    }

    /// The last of this type, as some operators append to the list and never replace.
    pub(super) fn condition(self, type_: &str) -> Option<Condition<'o>> {
        self.conditions().rfind(|condition| condition.type_() == type_)
    }

    /// `level`, if a condition of this type is true.
    pub(super) fn when(self, type_: &str, level: HealthStatus) -> Option<Health> {
        self.condition(type_).filter(|found| found.is_true()).map(|found| found.means(level))
    }

    /// `level`, if a condition of this type is false.
    pub(super) fn unless(self, type_: &str, level: HealthStatus) -> Option<Health> {
        self.condition(type_).filter(|found| found.is_false()).map(|found| found.means(level))
    }

    /// `level`, in the status's own words if it has any.
    pub(super) fn in_phase(self, phase: &str, level: HealthStatus) -> Health {
        let said = ["message", "phaseReason", "reason"].map(|field| text(&self.status[field]));
        match said.into_iter().find(|said| !said.is_empty()) {
            _ if level == Healthy => healthy(),
            Some(said) => level.because(said),
            None if phase.is_empty() => unreported(),
            None => level.because(format!("its status says {phase:?}")),
        }
    }

    /// Progressing, if one of these counters in the status is below `wanted`.
    pub(super) fn short_of(self, wanted: i64, counters: &[&str]) -> Option<Health> {
        let mut counts = counters.iter().map(|name| (name, number(&self.status[name])));
        let (name, count) = counts.find(|(_, count)| *count < wanted)?;
        Some(Progressing.because(format!("{name} is {count} of {wanted}")))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Condition<'o>(pub(super) &'o Value);

impl<'o> Condition<'o> {
    pub(super) fn type_(self) -> &'o str {
        text(&self.0["type"])
    }

    pub(super) fn reason(self) -> &'o str {
        text(&self.0["reason"])
    }

    pub(super) fn is_true(self) -> bool {
        self.0["status"] == true || text(&self.0["status"]).eq_ignore_ascii_case("true")
    }

    pub(super) fn is_false(self) -> bool {
        self.0["status"] == false || text(&self.0["status"]).eq_ignore_ascii_case("false")
    }

    pub(super) fn means(self, level: HealthStatus) -> Health {
        match (text(&self.0["message"]), self.reason()) {
            _ if level == Healthy => healthy(),
            ("", "") if self.is_true() => level.because(format!("it is {}", self.type_())),
            ("", "") => level.because(format!("it is not {}", self.type_())),
            ("", said) | (said, _) => level.because(said),
        }
    }
}

pub(super) fn healthy() -> Health {
    Healthy.because("")
}

pub(super) fn unobserved() -> Health {
    Progressing.because("its controller has not seen the current spec yet")
}

pub(super) fn unreported() -> Health {
    Progressing.because("its controller has not said that it is ready")
}

/// Of several that are as bad, the first.
pub(super) fn worst(signs: impl IntoIterator<Item = Health>) -> Option<Health> {
    signs.into_iter().reduce(|worst, next| if next.status > worst.status { next } else { worst })
}

pub(super) fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or_default()
}
