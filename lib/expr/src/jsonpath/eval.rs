//! Walks a path's steps over an object.

use std::cmp::Ordering;
use std::ops::Range;

use serde_json::Value;

use super::syntax::{Comparison, Dialect, Operand, Step};
use crate::Error;
use crate::limits::Meter;
use crate::node::{Node, position, type_name};

pub(super) struct Walk<'m> {
    pub(super) dialect: Dialect,
    pub(super) meter: &'m mut Meter,
}

impl Walk<'_> {
    pub(super) fn path<'v>(
        &mut self,
        steps: &[Step],
        start: Vec<Node<'v>>,
    ) -> Result<Vec<Node<'v>>, Error> {
        steps.iter().try_fold(start, |nodes, step| self.step(step, &nodes))
    }

    fn step<'v>(&mut self, step: &Step, nodes: &[Node<'v>]) -> Result<Vec<Node<'v>>, Error> {
        self.meter.charge(1)?;
        let mut found = Vec::new();
        if let Step::Union(members) = step {
            for member in members {
                found.extend(self.path(member, nodes.to_vec())?);
            }
            return Ok(found);
        }
        for node in nodes {
            self.meter.charge(1)?;
            let before = found.len();
            match self.visit(step, node, &mut found) {
                Err(Error::Evaluation(_)) if self.dialect == Dialect::Selector => {}
                outcome => outcome?,
            }
            // client-go gives up on the remaining lists at the first empty slice.
            let empty_slice = matches!(step, Step::Slice { .. })
                && node.value.is_array()
                && found.len() == before;
            if empty_slice && self.dialect == Dialect::Kubectl {
                break;
            }
        }
        Ok(found)
    }

    fn visit<'v>(
        &mut self,
        step: &Step,
        node: &Node<'v>,
        found: &mut Vec<Node<'v>>,
    ) -> Result<(), Error> {
        match *step {
            Step::Field(ref name) => found.extend(node.field(name, self.meter)?),
            Step::Wildcard => found.extend(node.children(self.meter)?),
            Step::Descend => self.descend(node, found)?,
            Step::Index(_) | Step::Slice { .. } if node.value.is_null() => {}
            Step::Index(index) => {
                let length = list_length(node, "indexed")?;
                let at = position(index, length).filter(|&at| at < length);
                found.extend(
                    node.item(at.ok_or_else(|| out_of_bounds(index, length))?, self.meter)?,
                );
            }
            Step::Slice { start, end, stride } => {
                for at in self.range(start, end, list_length(node, "indexed")?)?.step_by(stride) {
                    found.extend(node.item(at, self.meter)?);
                }
            }
            Step::Exists(_) | Step::Compare(..) => {
                list_length(node, "filtered")?;
                for item in node.children(self.meter)? {
                    if self.passes(step, &item)? {
                        found.push(item);
                    }
                }
            }
            Step::Union(_) => found.extend(self.step(step, std::slice::from_ref(node))?),
        }
        Ok(())
    }

    /// The node and everything below it that has parts, which to client-go includes strings.
    fn descend<'v>(&mut self, node: &Node<'v>, found: &mut Vec<Node<'v>>) -> Result<(), Error> {
        let children = node.children(self.meter)?;
        if !children.is_empty() || node.value.as_str().is_some_and(|text| !text.is_empty()) {
            found.push(node.clone());
        }
        children.iter().try_for_each(|child| self.descend(child, found))
    }

    fn range(
        &self,
        start: Option<i64>,
        end: Option<i64>,
        length: usize,
    ) -> Result<Range<usize>, Error> {
        let from = start.map_or(Some(0), |start| position(start, length));
        let to = end.map_or(Some(length), |end| position(end, length));
        if self.dialect == Dialect::Selector {
            return Ok(from.unwrap_or(0)..to.unwrap_or(0).min(length));
        }
        if (start.is_some() && start == end) || (from.is_some() && from == to) {
            return Ok(0..0);
        }
        let from = from.filter(|&from| from < length);
        let from = from.ok_or_else(|| out_of_bounds(start.unwrap_or(0), length))?;
        let to = to.filter(|&to| to <= length);
        let to = to.ok_or_else(|| out_of_bounds(end.unwrap_or(0), length))?;
        if from > to {
            return Err(Error::evaluation(format!(
                "the slice starts at {from}, after its end {to}"
            )));
        }
        Ok(from..to)
    }

    fn passes(&mut self, filter: &Step, item: &Node) -> Result<bool, Error> {
        let verdict = match filter {
            Step::Exists(steps) => self.path(steps, vec![item.clone()]).map(|hit| !hit.is_empty()),
            Step::Compare(left, comparison, right) => self.compare(left, *comparison, right, item),
            _ => Ok(false),
        };
        match verdict {
            Err(Error::Evaluation(_)) if self.dialect == Dialect::Selector => Ok(false),
            // client-go takes a path that fails for one that exists.
            Err(Error::Evaluation(_)) if matches!(filter, Step::Exists(_)) => Ok(true),
            verdict => verdict,
        }
    }

    fn compare(
        &mut self,
        left: &Operand,
        comparison: Comparison,
        right: &Operand,
        item: &Node,
    ) -> Result<bool, Error> {
        let Some(left) = self.operand(left, item)? else { return Ok(false) };
        let Some(right) = self.operand(right, item)? else { return Ok(false) };
        let equality = matches!(comparison, Comparison::Equal | Comparison::NotEqual);
        let order = match (left, right) {
            (Value::Bool(a), Value::Bool(b)) if equality => Some(a.cmp(b)),
            (Value::String(a), Value::String(b)) => {
                self.meter.charge_bytes(a.len().min(b.len()))?;
                Some(a.cmp(b))
            }
            (Value::Number(a), Value::Number(b)) => match (a.as_i64(), b.as_i64()) {
                (Some(a), Some(b)) => Some(a.cmp(&b)),
                (None, None) => a.as_f64().partial_cmp(&b.as_f64()),
                _ => return Err(Error::evaluation("cannot compare an integer with a float")),
            },
            _ => None,
        };
        let order: Ordering = order.ok_or_else(|| {
            Error::evaluation(format!(
                "cannot compare {} with {}",
                type_name(left),
                type_name(right)
            ))
        })?;
        Ok(match comparison {
            Comparison::Equal => order.is_eq(),
            Comparison::NotEqual => order.is_ne(),
            Comparison::Less => order.is_lt(),
            Comparison::LessOrEqual => order.is_le(),
            Comparison::Greater => order.is_gt(),
            Comparison::GreaterOrEqual => order.is_ge(),
        })
    }

    fn operand<'v>(
        &mut self,
        operand: &'v Operand,
        item: &Node<'v>,
    ) -> Result<Option<&'v Value>, Error> {
        match operand {
            Operand::Literal(value) => Ok(Some(value)),
            Operand::Path(steps) => match &self.path(steps, vec![item.clone()])?[..] {
                [] => Ok(None),
                [node] => Ok(Some(node.value)),
                _ => Err(Error::evaluation("a filter can only compare one element at a time")),
            },
        }
    }
}

fn list_length(node: &Node, verb: &str) -> Result<usize, Error> {
    node.value.as_array().map(Vec::len).ok_or_else(|| {
        Error::evaluation(format!("{} is not an array and cannot be {verb}", type_name(node.value)))
    })
}

fn out_of_bounds(index: i64, length: usize) -> Error {
    Error::evaluation(format!("array index out of bounds: index {index}, length {length}"))
}
