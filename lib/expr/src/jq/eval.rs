//! Runs filters. Each appends its outputs to a list, which keeps them if it then fails: `try` and
//! `first` need what came before the failure.

use serde_json::{Map, Value};

use super::item::{Item, copy};
use super::operations;
use super::syntax::{Access, Filter, Mode};
use crate::Error;
use crate::limits::Meter;
use crate::node::Node;
use crate::regex::Regexes;

type Outputs<'v> = Vec<Item<'v>>;
type Outcome = Result<(), Error>;

pub(super) fn run<'v>(
    filter: &Filter,
    object: &'v Value,
    mode: Mode,
    meter: &mut Meter,
) -> Result<Outputs<'v>, Error> {
    let mut run = Run { meter, mode, variables: Vec::new(), regexes: Regexes::default() };
    let mut outputs = Vec::new();
    run.filter(filter, &Item::Found(Node::root(object)), &mut outputs)?;
    Ok(outputs)
}

/// Forgives what `try` forgives. A limit is never forgiven.
fn forgiven(outcome: Outcome) -> Outcome {
    match outcome {
        Err(Error::Evaluation(_)) => Ok(()),
        outcome => outcome,
    }
}

struct Run<'a, 'v> {
    meter: &'a mut Meter,
    mode: Mode,
    variables: Vec<(&'a str, Item<'v>)>,
    regexes: Regexes,
}

impl<'a, 'v> Run<'a, 'v> {
    fn filter(&mut self, filter: &'a Filter, input: &Item<'v>, out: &mut Outputs<'v>) -> Outcome {
        self.meter.charge(1)?;
        match filter {
            Filter::Identity => out.push(input.clone()),
            Filter::Empty => {}
            Filter::Literal(value) => out.push(Item::computed(copy(value, self.meter)?)),
            Filter::Variable(name) => {
                let bound = self.variables.iter().rev().find(|(known, _)| known == name);
                out.extend(bound.map(|(_, item)| item.clone()));
            }
            Filter::Collect(source) => {
                let mut items = Vec::new();
                self.for_each(source, input, |run, item| {
                    items.push(copy(item.value(), run.meter)?);
                    Ok(())
                })?;
                out.push(Item::computed(items));
            }
            Filter::Object(entries) => self.object(entries, &Map::new().into(), input, out)?,
            Filter::Pipe(left, right) => {
                self.for_each(left, input, |run, item| run.filter(right, item, out))?;
            }
            Filter::Bind(source, name, body) => self.for_each(source, input, |run, item| {
                run.variables.push((name, item.clone()));
                let outcome = run.filter(body, input, out);
                run.variables.pop();
                outcome
            })?,
            Filter::Comma(left, right) => {
                self.filter(left, input, out)?;
                self.filter(right, input, out)?;
            }
            Filter::Alternative(left, right) => {
                let mut items = Vec::new();
                self.filter(left, input, &mut items)?;
                items.retain(Item::is_truthy);
                if items.is_empty() {
                    self.filter(right, input, out)?;
                }
                out.append(&mut items);
            }
            Filter::If(condition, then, otherwise) => {
                self.for_each(condition, input, |run, verdict| {
                    run.filter(if verdict.is_truthy() { then } else { otherwise }, input, out)
                })?;
            }
            Filter::Try(body) => forgiven(self.filter(body, input, out))?,
            Filter::Access { of, access, optional } => self.for_each(of, input, |run, item| {
                let outcome = run.access(item, access, input, out);
                if *optional { forgiven(outcome) } else { outcome }
            })?,
            Filter::Recurse(step) => self.recurse(step, input, out)?,
            Filter::First(source) => {
                let mut items = Vec::new();
                let outcome = self.filter(source, input, &mut items);
                if items.is_empty() { outcome } else { forgiven(outcome) }?;
                out.extend(items.into_iter().next());
            }
            Filter::GetPath(path) => self.for_each(path, input, |run, path| {
                let steps = path.value().as_array();
                let steps = steps.ok_or_else(|| Error::evaluation("getpath needs an array"))?;
                let index = |item: Item<'v>, step| item.index(step, run.meter);
                out.push(steps.iter().try_fold(input.clone(), index)?);
                Ok(())
            })?,
            Filter::Math(left, math, right) => self.pairs(left, right, input, |run, a, b| {
                out.push(Item::computed(operations::calculate(
                    a.value(),
                    *math,
                    b.value(),
                    run.meter,
                )?));
                Ok(())
            })?,
            Filter::Compare(left, test, right) => self.pairs(left, right, input, |run, a, b| {
                let order = operations::order(run.compared(a), run.compared(b), run.meter)?;
                out.push(Item::computed(test.run(&order, &std::cmp::Ordering::Equal)));
                Ok(())
            })?,
            Filter::Unary(unary) => {
                out.push(Item::computed(unary.apply(input.value(), self.meter)?));
            }
            Filter::Binary(binary, argument) => {
                self.for_each(argument, input, |run, argument| {
                    let (input, argument) = (input.value(), argument.value());
                    out.push(Item::computed(binary.apply(
                        input,
                        argument,
                        &mut run.regexes,
                        run.meter,
                    )?));
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    fn for_each(
        &mut self,
        filter: &'a Filter,
        input: &Item<'v>,
        mut then: impl FnMut(&mut Self, &Item<'v>) -> Outcome,
    ) -> Outcome {
        let mut items = Vec::new();
        let outcome = self.filter(filter, input, &mut items);
        forgiven(outcome.clone())?;
        for item in items {
            self.meter.charge(1)?;
            then(self, &item)?;
        }
        outcome
    }

    /// Every combination of two filters' outputs, the right one varying slowest.
    fn pairs(
        &mut self,
        left: &'a Filter,
        right: &'a Filter,
        input: &Item<'v>,
        mut then: impl FnMut(&mut Self, &Item<'v>, &Item<'v>) -> Outcome,
    ) -> Outcome {
        self.for_each(right, input, |run, b| run.for_each(left, input, |run, a| then(run, a, b)))
    }

    fn compared<'i>(&self, item: &'i Item) -> &'i Value {
        match item {
            Item::Found(node) if self.mode == Mode::Ocm && node.value.is_i64() => &Value::Null,
            item => item.value(),
        }
    }

    fn access(
        &mut self,
        of: &Item<'v>,
        access: &'a Access,
        input: &Item<'v>,
        out: &mut Outputs<'v>,
    ) -> Outcome {
        match access {
            Access::Each if of.value().is_null() && self.mode == Mode::Selector => Ok(()),
            Access::Each => of.each(self.meter).map(|items| out.extend(items)),
            Access::Index(index) => self.for_each(index, input, |run, index| {
                of.index(index.value(), run.meter).map(|item| out.push(item))
            }),
            Access::Slice(start, end) => self.pairs(start, end, input, |run, start, end| {
                of.slice(start.value(), end.value(), run.meter).map(|item| out.push(item))
            }),
        }
    }

    /// Depth first, without using the call stack: only the meter ends `recurse(.)`.
    fn recurse(&mut self, step: &'a Filter, input: &Item<'v>, out: &mut Outputs<'v>) -> Outcome {
        let mut pending = vec![input.clone()];
        while let Some(item) = pending.pop() {
            out.push(item.clone());
            let mut next = Vec::new();
            self.filter(step, &item, &mut next)?;
            pending.extend(next.into_iter().rev());
        }
        Ok(())
    }

    fn object(
        &mut self,
        entries: &'a [(Filter, Filter)],
        built: &Value,
        input: &Item<'v>,
        out: &mut Outputs<'v>,
    ) -> Outcome {
        let Some(((key, value), rest)) = entries.split_first() else {
            out.push(Item::computed(copy(built, self.meter)?));
            return Ok(());
        };
        self.pairs(value, key, input, |run, value, key| {
            let (Value::Object(mut map), Value::String(key)) =
                (copy(built, run.meter)?, copy(key.value(), run.meter)?)
            else {
                return Err(Error::evaluation("an object's keys must be strings"));
            };
            map.insert(key, copy(value.value(), run.meter)?);
            run.object(rest, &map.into(), input, out)
        })
    }
}
