//! The part of jq that path expressions need.
//!
//! jaq parses the text. Evaluation is ours, because jaq's can be neither metered nor interrupted.

mod compile;
mod eval;
mod item;
mod operations;
mod syntax;
#[cfg(test)]
mod tests;

use serde_json::Value;

use self::item::Item;
use self::syntax::Filter;
pub(crate) use self::syntax::Mode;
use crate::Error;
use crate::isolate::isolated;
use crate::limits::Meter;
use crate::node::Node;

#[derive(Clone, Debug)]
pub(crate) struct Jq(Filter);

impl Jq {
    pub(crate) fn compile(text: &str) -> Result<Self, Error> {
        isolated(|| compile::filter(text)).map(Self)
    }

    /// What `path(…)` names, without the places that do not exist.
    pub(crate) fn nodes<'v>(
        &self,
        object: &'v Value,
        mode: Mode,
        meter: &mut Meter,
    ) -> Result<Vec<Node<'v>>, Error> {
        let mut nodes = Vec::new();
        for item in eval::run(&self.0, object, mode, meter)? {
            match item {
                Item::Found(node) => nodes.push(node),
                Item::Absent => {}
                Item::Slice(slice) => {
                    meter.charge(slice.nodes.len())?;
                    nodes.extend_from_slice(&slice.nodes);
                }
                Item::Computed(_) => {
                    return Err(Error::evaluation(
                        "invalid path expression: it gives a computed value, not a field",
                    ));
                }
            }
        }
        Ok(nodes)
    }
}
