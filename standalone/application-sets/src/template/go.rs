//! Go templates, made to pay for their work.
//!
//! The engine has no limit on memory, and its built-in functions cannot be wrapped. So each parsed
//! template is rewritten to pipe every function's result through a meter.

use std::{collections::HashMap, fmt, sync::Arc};

use gotmpl::{
    MissingKey, Template, TemplateError, Value,
    parse::{
        ActionNode, BranchNode, CommandNode, Expr, ListNode, Node, Parser, PipeNode, Pos, SmolStr,
    },
};

use super::{blocks, collections::CHANGING, sprig};
use crate::{
    budget::{Budget, MAX_BYTES, STEP, check_size},
    params::Params,
};

const MAIN: &str = "-main";
/// No template can spell these names.
const METER: &str = "-meter";
const CHECK_FORMAT: &str = "-format";
const FIELD: &str = "-field";
const BUILT_IN: [&str; 17] = [
    "and", "or", "not", "len", "slice", "print", "printf", "println", "eq", "ne", "lt", "le", "gt",
    "ge", "html", "js", "urlquery",
];
const MAX_ARGUMENTS: usize = 128;
const MAX_DEPTH: usize = 100;
const MAX_TURNS: u64 = 100_000;

/// Parses each text once.
pub(super) struct Templates {
    base: Template,
    parsed: HashMap<String, Template>,
}

impl Templates {
    pub(super) fn new(missing_key: MissingKey, budget: &Budget) -> Self {
        let spent = budget.clone();
        let base = Template::new("")
            .missing_key(missing_key)
            .max_range_iters(MAX_TURNS)
            .funcs(sprig::functions(budget))
            .func(METER, move |args| pass(args, |value| meter(value, &spent)))
            .func(FIELD, move |args| field(args, missing_key))
            .func(CHECK_FORMAT, |args| pass(args, check_format));
        Self { base, parsed: HashMap::new() }
    }

    pub(super) fn render(&mut self, text: &str, row: &Arc<Params>) -> Result<String, String> {
        if !self.parsed.contains_key(text) {
            let add = |all: Template, (name, tree): (SmolStr, _)| all.add_parse_tree(&name, tree);
            let template = parse(text)?.into_iter().fold(self.base.clone(), add);
            self.parsed.insert(text.to_owned(), template);
        }
        let mut output = Bounded(String::new());
        let row = Value::Map(Arc::clone(row));
        self.parsed[text].execute_template_fmt(&mut output, MAIN, &row).map_err(describe)?;
        Ok(output.0)
    }
}

fn describe(error: TemplateError) -> String {
    match error {
        TemplateError::Exec(cause) => cause,
        TemplateError::MissingKey { key } => format!("there is no parameter {key:?}"),
        TemplateError::RangeIterLimit => {
            format!("its loops pass the limit of {MAX_TURNS} turns; loop over less")
        }
        TemplateError::RecursionLimit => "its definitions call each other without end".into(),
        TemplateError::Write => check_size(usize::MAX).err().unwrap_or_default(),
        other => other.to_string(),
    }
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        check_size(self.0.len() + text.len()).map_err(|_| fmt::Error)?;
        self.0.push_str(text);
        Ok(())
    }
}

fn pass(args: &[Value], check: impl Fn(&Value) -> Result<(), String>) -> gotmpl::Result<Value> {
    let value = args.last().cloned().unwrap_or(Value::Nil);
    check(&value).map_err(TemplateError::Exec)?;
    Ok(value)
}

/// `.a.b` as Go reads it. The engine would pass over a blank `.a`, and knows no `missingkey=zero`.
fn field(args: &[Value], missing_key: MissingKey) -> gotmpl::Result<Value> {
    let Some((root, names)) = args.split_first() else { return Ok(Value::Nil) };
    let mut value = root.clone();
    for (depth, name) in names.iter().filter_map(Value::as_str).enumerate() {
        value = match (value.field(name), &value, missing_key) {
            (Some(found), ..) => found.clone(),
            (None, Value::Map(_) | Value::Nil, MissingKey::Error) => {
                return Err(TemplateError::MissingKey { key: name.into() });
            }
            (None, Value::Map(fields), MissingKey::ZeroValue)
                if depth > 0 && fields.values().all(|field| field.as_str().is_some()) =>
            {
                Value::String("".into())
            }
            (None, Value::Map(_) | Value::Nil, _) => Value::Nil,
            (None, other, _) => {
                let kind = other.type_name();
                return Err(TemplateError::Exec(format!("a {kind} has no field {name:?}")));
            }
        };
    }
    Ok(value)
}

fn meter(value: &Value, budget: &Budget) -> Result<(), String> {
    let mut bytes = 0;
    weigh(value, 0, &mut bytes);
    check_size(bytes).map_err(|cause| format!("{cause}, or nested more than {MAX_DEPTH} deep"))?;
    budget.spend(STEP + bytes)
}

/// Stops once past the limit, as shared parts can make a small value immense when printed.
fn weigh(value: &Value, depth: usize, bytes: &mut usize) {
    *bytes += if depth > MAX_DEPTH { MAX_BYTES } else { 8 };
    match value {
        _ if *bytes > MAX_BYTES => {}
        Value::String(text) => *bytes += text.len(),
        Value::List(items) => items.iter().for_each(|item| weigh(item, depth + 1, bytes)),
        Value::Map(fields) => {
            for (name, field) in fields.iter() {
                *bytes += name.len();
                weigh(field, depth + 1, bytes);
            }
        }
        _ => {}
    }
}

/// Each verb of `printf` can repeat an argument, before the meter sees the result.
fn check_format(format: &Value) -> Result<(), String> {
    if format.as_str().is_some_and(|format| format.matches('%').count() > MAX_ARGUMENTS) {
        return Err(format!("printf takes at most {MAX_ARGUMENTS} verbs"));
    }
    Ok(())
}

/// The text's own tree and those that it defines, by name.
pub(super) fn parse(text: &str) -> Result<Vec<(SmolStr, ListNode)>, String> {
    blocks::check(text)?;
    let parsed = Parser::new(text, "{{", "}}").and_then(Parser::parse);
    let (main, definitions) = parsed.map_err(describe)?;
    let definitions = definitions.into_iter().map(|definition| (definition.name, definition.body));
    let trees = definitions.chain([(MAIN.into(), main)]).map(|(name, mut tree)| {
        rewrite_list(&mut tree)?;
        meter_entry(&mut tree);
        Ok((name, tree))
    });
    trees.collect()
}

/// Makes each run of a loop's or definition's body cost something, even if it calls no function.
fn meter_entry(body: &mut ListNode) {
    let pos = body.pos;
    let pipe = call(pos, METER, [Expr::String(pos, "".into())]);
    body.nodes.insert(0, Node::Action(ActionNode { pos, pipe }));
}

fn rewrite_list(list: &mut ListNode) -> Result<(), String> {
    list.nodes.iter_mut().try_for_each(|node| match node {
        Node::Text(_) | Node::Break(_) | Node::Continue(_) | Node::Define(_) => Ok(()),
        Node::List(list) => rewrite_list(list),
        Node::Action(action) => rewrite_pipe(&mut action.pipe),
        Node::If(branch) | Node::With(branch) => rewrite_branch(branch),
        Node::Range(branch) => rewrite_branch(branch).map(|()| meter_entry(&mut branch.body)),
        Node::Template(call) => call.pipe.iter_mut().try_for_each(rewrite_pipe),
    })
}

fn rewrite_branch(branch: &mut BranchNode) -> Result<(), String> {
    rewrite_pipe(&mut branch.pipe)?;
    rewrite_list(&mut branch.body)?;
    branch.else_body.iter_mut().try_for_each(rewrite_list)
}

fn rewrite_pipe(pipe: &mut PipeNode) -> Result<(), String> {
    for mut command in std::mem::take(&mut pipe.commands) {
        if command.args.len() > MAX_ARGUMENTS + 1 {
            return Err(format!("a function takes at most {MAX_ARGUMENTS} arguments"));
        }
        command.args.iter_mut().try_for_each(rewrite_expression)?;
        let pos = command.pos;
        if let [Expr::Identifier(_, name), format, ..] = &mut command.args[..]
            && *name == "printf"
        {
            *format = Expr::Pipe(pos, call(pos, CHECK_FORMAT, [format.clone()]));
        }
        let is_call = matches!(command.args.first(), Some(Expr::Identifier(..) | Expr::Chain(..)));
        let changed = changed_variable(&command, pipe)?;
        pipe.commands.push(command);
        if is_call {
            pipe.commands
                .push(CommandNode { pos, args: vec![Expr::Identifier(pos, METER.into())] });
        }
        if let Some(variable) = changed {
            let commands = std::mem::take(&mut pipe.commands);
            let assignment = PipeNode { pos, decl: vec![variable], commands, is_assign: true };
            pipe.commands.push(CommandNode { pos, args: vec![Expr::Pipe(pos, assignment)] });
        }
    }
    Ok(())
}

/// The variable that a call such as `set $map "a" 1` changes. The engine's maps cannot change, so
/// the result is assigned to it instead. That cannot be done for a field or a parameter.
fn changed_variable(command: &CommandNode, pipe: &PipeNode) -> Result<Option<SmolStr>, String> {
    let [Expr::Identifier(_, function), target, ..] = &command.args[..] else { return Ok(None) };
    match target {
        _ if !CHANGING.contains(&function.as_str()) => Ok(None),
        Expr::Variable(_, name, fields) if fields.is_empty() && *name != "$" => {
            Ok(Some(name.clone()))
        }
        _ if pipe.decl.iter().any(|name| *name == "$_") => Err(format!(
            "{function} can change only a variable; put the map into one first, or use the result"
        )),
        _ => Ok(None),
    }
}

/// Also refuses an unknown function in a branch that no row takes yet, as Go does.
fn rewrite_expression(expression: &mut Expr) -> Result<(), String> {
    match expression {
        Expr::Pipe(_, pipe) => rewrite_pipe(pipe),
        Expr::Field(pos, names) if names.len() > 1 => {
            *expression = field_call(Expr::Dot(*pos), names);
            Ok(())
        }
        Expr::Variable(pos, variable, names) if names.len() > 1 => {
            *expression = field_call(Expr::Variable(*pos, variable.clone(), Vec::new()), names);
            Ok(())
        }
        Expr::Chain(_, inner, _) => rewrite_expression(inner),
        Expr::Identifier(_, name) if !BUILT_IN.contains(&name.as_str()) => {
            *name = sprig::resolve(name)?.into();
            Ok(())
        }
        _ => Ok(()),
    }
}

fn field_call(root: Expr, names: &[SmolStr]) -> Expr {
    let pos = root.pos();
    let names = names.iter().map(|name| Expr::String(pos, name.as_str().into()));
    Expr::Pipe(pos, call(pos, FIELD, [root].into_iter().chain(names)))
}

fn call(pos: Pos, function: &str, arguments: impl IntoIterator<Item = Expr>) -> PipeNode {
    let args = [Expr::Identifier(pos, function.into())].into_iter().chain(arguments).collect();
    PipeNode { pos, decl: Vec::new(), commands: vec![CommandNode { pos, args }], is_assign: false }
}
