//! Checks, once, that an expression names only what exists and is not too deep.

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::{CallExpr, EntryExpr, Expr};

use super::functions;
use super::value::{self, undeclared};
use crate::Error;
use crate::limits::deeper;

pub(super) fn names(tree: &IdedExpr, variables: &[&str]) -> Result<(), Error> {
    visit(tree, variables, 0)
}

fn visit(tree: &IdedExpr, variables: &[&str], depth: usize) -> Result<(), Error> {
    let depth = deeper(depth)?;
    let child = |tree| visit(tree, variables, depth);
    let inside = |tree, bound: &[&str]| visit(tree, &[variables, bound].concat(), depth);
    match &tree.expr {
        Expr::Literal(_) => Ok(()),
        Expr::Ident(name) if variables.contains(&&**name) || value::named_type(name).is_some() => {
            Ok(())
        }
        Expr::Ident(name) => Err(undeclared(name)),
        Expr::Select(select) => child(&select.operand),
        Expr::List(list) => list.elements.iter().try_for_each(child),
        Expr::Map(map) => map.entries.iter().try_for_each(|entry| match &entry.expr {
            EntryExpr::MapEntry(entry) => child(&entry.key).and_then(|()| child(&entry.value)),
            EntryExpr::StructField(field) => Err(undeclared(&field.field)),
        }),
        Expr::Comprehension(fold) => {
            child(&fold.iter_range)?;
            inside(&fold.loop_step, &[&fold.iter_var, &fold.accu_var])
        }
        Expr::Call(call) => {
            if let Some(map) = OptionalMap::of(call) {
                return child(map.optional).and_then(|()| inside(map.body, &[map.variable]));
            }
            let (name, target) = functions::callee(call);
            if !is_operator(name) {
                functions::check_call(name, target.is_some(), call.args.len())?;
            }
            target.into_iter().chain(&call.args).try_for_each(child)
        }
        Expr::Struct(message) => Err(undeclared(&message.type_name)),
        Expr::Unspecified => Err(Error::compile("syntax error")),
    }
}

/// The parser names operators so that no text can spell them: `_+_`, `@in`.
fn is_operator(name: &str) -> bool {
    name.contains(|c: char| !c.is_alphanumeric() && c != '_' && c != '.')
}

/// `optional.optMap(variable, body)` or `optFlatMap`, macros that the parser does not know.
pub(super) struct OptionalMap<'a> {
    pub(super) optional: &'a IdedExpr,
    pub(super) variable: &'a str,
    pub(super) body: &'a IdedExpr,
    pub(super) flat: bool,
}

impl<'a> OptionalMap<'a> {
    pub(super) fn of(call: &'a CallExpr) -> Option<Self> {
        let flat = call.func_name == "optFlatMap";
        match (call.target.as_deref(), call.args.as_slice()) {
            (Some(optional), [IdedExpr { expr: Expr::Ident(variable), .. }, body])
                if flat || call.func_name == "optMap" =>
            {
                Some(Self { optional, variable, body, flat })
            }
            _ => None,
        }
    }
}
