//! The switch that turns the pull model off: `pullModel.basic.disabled` in a ConfigMap, and
//! `pullModel.agent.disabled` for agent mode.
//!
//! [`State`] reads such a ConfigMap, a [`Switch`] follows the hub's own for the controllers, and
//! [`find`] and [`set`] serve the command line. [`follow_signal`] times the freeze signal.

mod admin;
mod edit;
mod follow;
mod outline;
mod parse;
mod signal;
#[cfg(test)]
mod tests;

use std::fmt;

pub use admin::{Error, Found, find, set, set_models};
pub use follow::Switch;
pub use signal::follow_signal;
use towline_schema::pull::{FreezeSignal, Model, wire::SWITCH_KEY};

/// Where the switch stands for each model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct States {
    /// For labelled Applications.
    pub basic: State,
    /// For agent mode.
    pub agent: State,
}

impl States {
    /// The same position for both.
    pub fn both(state: State) -> Self {
        Self { basic: state.clone(), agent: state }
    }

    /// The position for one model.
    pub fn of(&self, model: Model) -> &State {
        match model {
            Model::Basic => &self.basic,
            Model::Agent => &self.agent,
        }
    }

    /// The models that are off.
    pub fn off(&self) -> FreezeSignal {
        FreezeSignal::new(|model| *self.of(model) == State::Disabled)
    }

    /// The position to show beside Applications of these models: one that stops any of them, if
    /// there is one. Beside none, it is the basic model's.
    pub fn bearing_on(&self, models: impl IntoIterator<Item = Model>) -> &State {
        let states = models.into_iter().map(|model| self.of(model));
        states.min_by_key(|state| state.is_enabled()).unwrap_or(&self.basic)
    }
}

/// Where the switch stands for one model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    /// Applications are delivered.
    Enabled,
    /// Nothing is delivered, deleted or reflected, and every work is frozen.
    Disabled,
    /// The switch cannot be read or understood. Nothing is delivered, and nothing frozen.
    Doubt(Doubt),
}

impl State {
    /// Whether Applications are delivered.
    pub fn is_enabled(&self) -> bool {
        *self == Self::Enabled
    }

    /// `enabled`, `disabled` or `doubt`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Enabled => "enabled",
            Self::Disabled => "disabled",
            Self::Doubt(_) => "doubt",
        }
    }
}

/// Why the switch's position is not known. It displays as the cause and the way out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doubt {
    line: Option<usize>,
    problem: String,
}

impl Doubt {
    /// The line of the file that is at fault, from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    fn new(problem: impl Into<String>) -> Self {
        Self { line: None, problem: problem.into() }
    }

    fn at(line: usize, problem: impl Into<String>) -> Self {
        Self { line: Some(line), problem: problem.into() }
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{SWITCH_KEY}, line {line}: {}", self.problem),
            None => f.write_str(&self.problem),
        }
    }
}

impl std::error::Error for Doubt {}
