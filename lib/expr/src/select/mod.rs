//! Names the fields of an object that `ignoreFields` means, and removes them.

pub(crate) mod ocm;
#[cfg(test)]
mod tests;

use json_patch::jsonptr::{Pointer, PointerBuf};
use serde_json::Value;

use crate::Error;
use crate::jq::{Jq, Mode};
use crate::jsonpath::{Dialect, JsonPath};
use crate::limits::{Limit, Meter, check_length};
use crate::node::{Node, places_of, position};

/// The language that a field selector is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Syntax {
    /// kubectl's JSONPath, where `["a.b/c"]` and `['a.b/c']` also name one key.
    JsonPath,
    /// An RFC 6901 pointer.
    JsonPointer,
    /// What jq accepts inside `del(…)`.
    Jq,
}

/// Selects fields and list items of an object.
#[derive(Clone, Debug)]
pub struct FieldSelector(Selector);

#[derive(Clone, Debug)]
enum Selector {
    JsonPath(JsonPath),
    Pointer(PointerBuf),
    Jq(Jq),
}

impl FieldSelector {
    /// Parses one entry of `jsonPaths`, `jsonPointers` or `jqPathExpressions`.
    pub fn parse(syntax: Syntax, text: &str) -> Result<Self, Error> {
        check_length(text)?;
        Ok(Self(match syntax {
            Syntax::JsonPath => Selector::JsonPath(JsonPath::parse_as(Dialect::Selector, text)?),
            Syntax::JsonPointer => Selector::Pointer(PointerBuf::parse(text).map_err(|_| {
                Error::compile("a JSON pointer starts with /, and writes ~ as ~0 and / as ~1")
            })?),
            Syntax::Jq => Selector::Jq(Jq::compile(text)?),
        }))
    }

    /// The selected places that exist in this object, in document order, none inside another.
    /// Selecting the whole object is an error.
    pub fn locate(&self, object: &Value) -> Result<Vec<PointerBuf>, Error> {
        match &self.0 {
            Selector::JsonPath(path) => places(|meter| path.nodes(object, meter)),
            Selector::Pointer(pointer) => places(|meter| {
                let node =
                    follow(object, pointer.tokens().map(|t| t.decoded().into_owned()), meter);
                Ok(node?.into_iter().collect())
            }),
            Selector::Jq(jq) => jq_places(jq, object, Mode::Selector),
        }
    }
}

fn jq_places(jq: &Jq, object: &Value, mode: Mode) -> Result<Vec<PointerBuf>, Error> {
    crate::isolate::isolated(|| places(|meter| jq.nodes(object, mode, meter)))
}

fn places<'v>(
    select: impl FnOnce(&mut Meter) -> Result<Vec<Node<'v>>, Error>,
) -> Result<Vec<PointerBuf>, Error> {
    let mut meter = Meter::for_path();
    let nodes = select(&mut meter)?;
    if nodes.iter().any(Node::is_root) {
        return Err(Error::evaluation("this selects the whole object; name a field of it"));
    }
    Ok(places_of(&nodes, &mut meter)?)
}

/// Follows a pointer's tokens. As in OCM, negative indices count from the end.
fn follow<'v>(
    object: &'v Value,
    tokens: impl Iterator<Item = String>,
    meter: &mut Meter,
) -> Result<Option<Node<'v>>, Limit> {
    let mut node = Node::root(object);
    for token in tokens {
        let child = match node.value {
            Value::Array(items) => match list_position(&token, items.len()) {
                Some(at) => node.item(at, meter)?,
                None => None,
            },
            _ => node.field(&token, meter)?,
        };
        let Some(child) = child else { return Ok(None) };
        node = child;
    }
    Ok(Some(node))
}

fn list_position(token: &str, length: usize) -> Option<usize> {
    position(token.parse().ok()?, length).filter(|&at| at < length)
}

/// Removes these places, all read against the object as it is now: removing one list item does not
/// shift the others. They may repeat, overlap or be absent. The root is never removed.
pub fn remove(object: &mut Value, places: &[PointerBuf]) {
    // Depth first, then index: what is removed later is never below or behind what went before.
    let mut places: Vec<_> = places.iter().filter_map(|place| removal(place)).collect();
    places.sort_unstable();
    places.dedup();
    for (_, parent, index, key) in places.into_iter().rev() {
        match (parent.resolve_mut(object), index) {
            (Ok(Value::Object(map)), _) => drop(map.remove(&key)),
            (Ok(Value::Array(items)), Some(index)) if index < items.len() => {
                items.remove(index);
            }
            _ => {}
        }
    }
}

/// A place as its depth, parent, index and key, which is the order to sort by.
fn removal(place: &Pointer) -> Option<(usize, &Pointer, Option<usize>, String)> {
    let (parent, last) = place.split_back()?;
    let key = last.decoded().into_owned();
    let index = key.parse().ok().filter(|index: &usize| index.to_string() == key);
    Some((place.count(), parent, index, key))
}
