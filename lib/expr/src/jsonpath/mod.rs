//! JSONPath in kubectl's dialect, which predates RFC 9535 and differs from it.

mod eval;
mod parse;
mod syntax;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub(crate) use self::syntax::Dialect;
use self::syntax::Step;
use crate::Error;
use crate::limits::{Meter, check_length};
use crate::node::Node;

/// A path in kubectl's dialect, without the braces.
#[derive(Clone, Debug)]
pub struct JsonPath {
    steps: Vec<Step>,
    dialect: Dialect,
}

impl JsonPath {
    /// Parses a path such as `.status.conditions[?(@.type=="Ready")].status`.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::parse_as(Dialect::Kubectl, text)
    }

    /// Every match, nulls included. A missing key is no match, and no error.
    pub fn find<'v>(&self, object: &'v Value) -> Result<Vec<&'v Value>, Error> {
        let nodes = self.nodes(object, &mut Meter::for_path())?;
        Ok(nodes.into_iter().map(|node| node.value).collect())
    }

    pub(crate) fn parse_as(dialect: Dialect, text: &str) -> Result<Self, Error> {
        check_length(text)?;
        Ok(Self { steps: parse::path(dialect, text)?, dialect })
    }

    pub(crate) fn nodes<'v>(
        &self,
        object: &'v Value,
        meter: &mut Meter,
    ) -> Result<Vec<Node<'v>>, Error> {
        eval::Walk { dialect: self.dialect, meter }.path(&self.steps, vec![Node::root(object)])
    }
}
