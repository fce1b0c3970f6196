//! Walks an expression's tree, paying for each node.

use std::cmp::Ordering;
use std::collections::HashMap;

use kube_cel::cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, MapExpr, operators as op,
};
use kube_cel::cel::objects::{Key, OptionalValue};
use kube_cel::cel::{ExecutionError, IdedExpr, Value};

use super::check::OptionalMap;
use super::functions;
use super::value::{self, as_optional, equal, no_overload, optional, undeclared, weigh};
use crate::Error;
use crate::limits::Meter;
use crate::regex::Regexes;

/// The variable in which the parser's macros gather their result.
const ACCUMULATOR: &str = "@result";
/// What Kubernetes charges for a literal.
const LIST_COST: usize = 10;
const MAP_COST: usize = 30;

type Outcome = Result<Value, Error>;

pub(super) fn evaluate<'a>(
    tree: &'a IdedExpr,
    variables: Vec<(&'a str, Value)>,
    meter: &'a mut Meter,
) -> Outcome {
    let variables = variables.into_iter().map(|(name, value)| (name, Ok(value))).collect();
    Run { variables, meter, regexes: Regexes::default() }.value(tree)
}

/// Lets a limit through at once. Other errors are values in CEL: `false && error` is false.
fn deferred(outcome: Outcome) -> Result<Outcome, Error> {
    match outcome {
        Err(Error::Evaluation(_)) | Ok(_) => Ok(outcome),
        Err(fatal) => Err(fatal),
    }
}

struct Run<'a> {
    /// Innermost last. Only an accumulator can hold an error.
    variables: Vec<(&'a str, Outcome)>,
    meter: &'a mut Meter,
    regexes: Regexes,
}

impl<'a> Run<'a> {
    fn value(&mut self, tree: &'a IdedExpr) -> Outcome {
        self.meter.charge(1)?;
        match &tree.expr {
            Expr::Literal(literal) => {
                let value = Value::try_from(literal.to_val().as_ref());
                let value = value.map_err(|_| Error::Internal("unknown literal".into()))?;
                if matches!(value, Value::String(_) | Value::Bytes(_)) {
                    weigh(&value, self.meter)?;
                }
                Ok(value)
            }
            Expr::Ident(name) => match self.variable(name) {
                Some(outcome) => outcome.clone(),
                None => value::named_type(name).ok_or_else(|| undeclared(name)),
            },
            Expr::Select(select) => {
                let (of, key) = (self.value(&select.operand)?, Value::from(select.field.as_str()));
                if select.test {
                    return Ok(self.lookup(&of, &key, true)?.is_some().into());
                }
                self.index(&of, &key, false)?
                    .ok_or_else(|| Error::evaluation(format!("no such key: {}", select.field)))
            }
            Expr::List(list) => self.list(list),
            Expr::Map(map) => self.map(map),
            Expr::Comprehension(fold) => self.fold(fold),
            Expr::Call(call) => self.call(call),
            Expr::Struct(_) | Expr::Unspecified => Err(Error::Internal("unchecked syntax".into())),
        }
    }

    fn variable(&mut self, name: &str) -> Option<&mut Outcome> {
        self.variables.iter_mut().rev().find(|bound| bound.0 == name).map(|bound| &mut bound.1)
    }

    fn with(&mut self, name: &'a str, value: Value, tree: &'a IdedExpr) -> Outcome {
        self.variables.push((name, Ok(value)));
        let outcome = self.value(tree);
        self.variables.pop();
        outcome
    }

    /// A list item or map value. If it is marked with `?`, it is an optional, and may be left out.
    fn element(&mut self, tree: &'a IdedExpr, marked: bool) -> Result<Option<Value>, Error> {
        let value = self.value(tree)?;
        if !marked {
            return Ok(Some(value));
        }
        Ok(as_optional(&value).ok_or_else(|| no_overload("?", [&value]))?.value().cloned())
    }

    fn list(&mut self, list: &'a ListExpr) -> Outcome {
        self.meter.charge(LIST_COST)?;
        let mut items = Vec::with_capacity(list.elements.len());
        for (index, element) in list.elements.iter().enumerate() {
            items.extend(self.element(element, list.optional_indices.contains(&index))?);
        }
        Ok(value::list(items))
    }

    fn map(&mut self, map: &'a MapExpr) -> Outcome {
        self.meter.charge(MAP_COST)?;
        let mut entries = HashMap::new();
        for entry in &map.entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else { continue };
            let key = self.value(&entry.key)?;
            weigh(&key, self.meter)?;
            let key: Key = key.try_into().map_err(|key| no_overload("map key", [&key]))?;
            entries.extend(self.element(&entry.value, entry.optional)?.map(|value| (key, value)));
        }
        Ok(value::map(entries))
    }

    /// `all`, `exists`, `exists_one`, `map` and `filter`, as the parser expands them.
    fn fold(&mut self, fold: &'a ComprehensionExpr) -> Outcome {
        let items = match self.value(&fold.iter_range)? {
            Value::List(items) => items,
            Value::Map(map) => {
                let entries = value::sorted_entries(&map, self.meter)?;
                entries.into_iter().map(|(key, _)| key.into()).collect::<Vec<_>>().into()
            }
            other => return Err(no_overload("iterate", [&other])),
        };
        let start = self.value(&fold.accu_init);
        self.variables.push((&fold.accu_var, start));
        for item in items.iter() {
            if matches!(deferred(self.value(&fold.loop_cond))?, Ok(Value::Bool(false))) {
                break;
            }
            let next = deferred(self.with(&fold.iter_var, item.clone(), &fold.loop_step))?;
            if let Some(accumulator) = self.variable(&fold.accu_var) {
                *accumulator = next;
            }
        }
        let result = self.value(&fold.result);
        self.variables.pop();
        result
    }

    fn call(&mut self, call: &'a CallExpr) -> Outcome {
        if let Some(map) = OptionalMap::of(call) {
            let Some(value) = self.element(map.optional, true)? else { return Ok(optional(None)) };
            let mapped = self.with(map.variable, value, map.body)?;
            return Ok(if map.flat { mapped } else { optional(Some(mapped)) });
        }
        let (name, target) = functions::callee(call);
        match (name, target, call.args.as_slice()) {
            (op::LOGICAL_AND, _, [left, right]) => self.logic(name, left, right, false),
            (op::LOGICAL_OR, _, [left, right]) => self.logic(name, left, right, true),
            (op::CONDITIONAL, _, [condition, then, otherwise]) => match self.value(condition)? {
                Value::Bool(holds) => self.value(if holds { then } else { otherwise }),
                other => Err(no_overload(name, [&other])),
            },
            (op::NOT_STRICTLY_FALSE, _, [operand]) => {
                Ok(deferred(self.value(operand))?.unwrap_or(Value::Bool(true)))
            }
            (op::LOGICAL_NOT | op::NEGATE, _, [operand]) => match (name, self.value(operand)?) {
                (op::LOGICAL_NOT, Value::Bool(boolean)) => Ok(Value::Bool(!boolean)),
                (op::NEGATE, Value::Float(float)) => Ok(Value::Float(-float)),
                (op::NEGATE, int @ Value::Int(_)) => arithmetic(op::SUBSTRACT, Value::Int(0), int),
                (_, other) => Err(no_overload(name, [&other])),
            },
            ("or" | "orValue", Some(target), [fallback]) => match self.element(target, true)? {
                Some(value) if name == "or" => Ok(optional(Some(value))),
                Some(value) => Ok(value),
                None => self.value(fallback),
            },
            (_, None, [left, right]) if name.starts_with(['_', '@']) => {
                self.binary(name, left, right)
            }
            (_, _, arguments) => {
                let values = target.into_iter().chain(arguments).map(|tree| self.value(tree));
                let values = values.collect::<Result<Vec<_>, _>>()?;
                functions::call(name, target.is_some(), &values, &mut self.regexes, self.meter)
            }
        }
    }

    /// `&&` and `||`: either side can decide, even if the other fails.
    fn logic(
        &mut self,
        name: &str,
        left: &'a IdedExpr,
        right: &'a IdedExpr,
        decisive: bool,
    ) -> Outcome {
        let mut outcome = Ok(Value::Bool(!decisive));
        for side in [left, right] {
            match deferred(self.value(side))? {
                Ok(Value::Bool(boolean)) if boolean == decisive => {
                    return Ok(Value::Bool(decisive));
                }
                Ok(Value::Bool(_)) => {}
                Ok(other) => outcome = outcome.and(Err(no_overload(name, [&other]))),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    fn binary(&mut self, name: &str, left: &'a IdedExpr, right: &'a IdedExpr) -> Outcome {
        let (a, b) = (self.value(left)?, self.value(right)?);
        match name {
            op::EQUALS => Ok(equal(&a, &b, self.meter)?.into()),
            op::NOT_EQUALS => Ok((!equal(&a, &b, self.meter)?).into()),
            op::LESS => self.compare(name, &a, &b, Ordering::is_lt),
            op::LESS_EQUALS => self.compare(name, &a, &b, Ordering::is_le),
            op::GREATER => self.compare(name, &a, &b, Ordering::is_gt),
            op::GREATER_EQUALS => self.compare(name, &a, &b, Ordering::is_ge),
            op::IN => self.contains(&b, &a).map(Value::Bool),
            op::INDEX | op::OPT_INDEX | op::OPT_SELECT => {
                self.index(&a, &b, name != op::INDEX)?.ok_or_else(|| match (&right.expr, &b) {
                    (Expr::Literal(_), Value::String(key)) => {
                        Error::evaluation(format!("no such key: {key}"))
                    }
                    _ => Error::evaluation("no such key, or index out of bounds"),
                })
            }
            _ => {
                if matches!(&left.expr, Expr::Ident(variable) if variable == ACCUMULATOR) {
                    // The sum replaces the accumulator. Letting go of it first appends in place.
                    if let Some(accumulator) = self.variable(ACCUMULATOR) {
                        *accumulator = Ok(Value::Null);
                    }
                } else {
                    weigh(&a, self.meter)?;
                    weigh(&b, self.meter)?;
                }
                arithmetic(name, a, b)
            }
        }
    }

    fn compare(&mut self, name: &str, a: &Value, b: &Value, test: fn(Ordering) -> bool) -> Outcome {
        weigh(b, self.meter)?;
        match (a, b, a.partial_cmp(b)) {
            (Value::Bytes(a), Value::Bytes(b), _) => Ok(test(a.cmp(b)).into()),
            (Value::Null, ..) | (.., None) => Err(no_overload(name, [a, b])),
            (.., Some(order)) => Ok(test(order).into()),
        }
    }

    fn contains(&mut self, container: &Value, item: &Value) -> Result<bool, Error> {
        match container {
            Value::List(items) => {
                for candidate in items.iter() {
                    if equal(item, candidate, self.meter)? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            Value::Map(_) => Ok(self.lookup(container, item, false)?.is_some()),
            _ => Err(no_overload(op::IN, [item, container])),
        }
    }

    /// Selection and indexing. Once a chain is optional it stays so, and absence is a value.
    fn index(&mut self, of: &Value, key: &Value, marked: bool) -> Result<Option<Value>, Error> {
        if marked || as_optional(of).is_some() {
            Ok(Some(optional(self.lookup(of, key, true)?)))
        } else {
            self.lookup(of, key, false)
        }
    }

    /// A test of presence, as by `has` or `?`, finds nothing in a scalar, and does not fail.
    fn lookup(&mut self, of: &Value, key: &Value, testing: bool) -> Result<Option<Value>, Error> {
        weigh(key, self.meter)?;
        let Some(of) = as_optional(of).map_or(Some(of), OptionalValue::value) else {
            return Ok(None);
        };
        let item = |items: &[Value], index: Option<usize>| items.get(index?).cloned();
        match (of, key) {
            (Value::Map(map), _) => {
                let key: Key =
                    key.clone().try_into().map_err(|_| no_overload(op::INDEX, [of, key]))?;
                Ok(map.get(&key).cloned())
            }
            (Value::List(items), &Value::Int(index)) => Ok(item(items, index.try_into().ok())),
            (Value::List(items), &Value::UInt(index)) => Ok(item(items, index.try_into().ok())),
            (Value::List(_), _) => Err(no_overload(op::INDEX, [of, key])),
            _ if testing => Ok(None),
            (_, Value::String(_)) => Ok(None),
            _ => Err(no_overload(op::INDEX, [of, key])),
        }
    }
}

fn arithmetic(name: &str, a: Value, b: Value) -> Outcome {
    let outcome = match (name, a, b) {
        (op::ADD, Value::Bytes(a), Value::Bytes(b)) => Ok([&a[..], &b[..]].concat().into()),
        (op::ADD, a, b) => a + b,
        (op::SUBSTRACT, a, b) => a - b,
        (op::MULTIPLY, a, b) => a * b,
        (op::DIVIDE, a, b) => a / b,
        (op::MODULO, a, b) => a % b,
        _ => return Err(Error::Internal(format!("unknown operator {name}"))),
    };
    outcome.map_err(|error| match error {
        ExecutionError::UnsupportedBinaryOperator(_, a, b) => no_overload(name, [&a, &b]),
        ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
            Error::evaluation("division by zero")
        }
        _ => Error::evaluation(format!("overflow in {name}")),
    })
}
