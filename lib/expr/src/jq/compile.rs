//! From jaq's syntax tree to the few filters that we evaluate. Everything else is refused by name.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::load::{Lexer, Parser};
use jaq_core::ops::Math;
use jaq_core::path::{Opt, Part};
use serde_json::Value;

use super::operations::{Binary, Unary};
use super::syntax::{Access, Boxed, Filter};
use crate::Error;
use crate::limits::deeper;

/// Builtins that other builtins can express: name, number of arguments and body. The arguments are
/// `f` and `g`. A body uses each once, so that expansion is linear.
const DERIVED: &[(&str, usize, &str)] = &[
    ("not", 0, "if . then false else true end"),
    ("select", 1, "if f then . else empty end"),
    ("recurse", 0, ".."),
    ("recurse", 2, "recurse(f | select(g))"),
    ("first", 0, ".[0]"),
    ("last", 0, ".[-1]"),
    ("map", 1, "[.[] | f]"),
    ("any", 0, "any(.[]; .)"),
    ("any", 1, "any(.[]; f)"),
    ("any", 2, "first((f | select(g) | true), false)"),
    ("all", 0, "all(.[]; .)"),
    ("all", 1, "all(.[]; f)"),
    ("all", 2, "first((f | select(g | not) | false), true)"),
    ("isempty", 1, "first((f | false), true)"),
    ("IN", 1, "any(f == .; .)"),
    ("IN", 2, "any(f == g; .)"),
    ("values", 0, "select(. != null)"),
    ("nulls", 0, "select(. == null)"),
    ("booleans", 0, r#"select(type == "boolean")"#),
    ("numbers", 0, r#"select(type == "number")"#),
    ("strings", 0, r#"select(type == "string")"#),
    ("arrays", 0, r#"select(type == "array")"#),
    ("objects", 0, r#"select(type == "object")"#),
    ("iterables", 0, r#"select(type == "array" or type == "object")"#),
    ("scalars", 0, r#"select(type != "array" and type != "object")"#),
    ("keys_unsorted", 0, "keys"),
    ("to_entries", 0, "[keys[] as $key | {key: $key, value: .[$key]}]"),
    ("test", 2, r#"test("(?" + g + ":" + f + ")")"#),
];

pub(super) fn filter(text: &str) -> Result<Filter, Error> {
    Scope { depth: 0, variables: Vec::new(), arguments: Vec::new() }.lower(&parse(text)?)
}

fn parse(text: &str) -> Result<Term<&str>, Error> {
    let expected = |first: Option<(&str, &str)>| match first.unwrap_or(("term", "")) {
        (what, "") => Error::compile(format!("expected {what} at the end")),
        ("nothing", found) => Error::compile(format!("unexpected `{found}`")),
        (what, found) => Error::compile(format!("expected {what} at `{found}`")),
    };
    let tokens = Lexer::new(text)
        .lex()
        .map_err(|errors| expected(errors.first().map(|(what, at)| (what.as_str(), *at))))?;
    Parser::new(&tokens).parse(Parser::term).map_err(|errors| {
        expected(errors.first().map(|(what, at)| (what.as_str(), at.map_or("", |token| token.0))))
    })
}

fn unsupported(what: &str) -> Error {
    Error::compile(format!(
        "{what} is not supported in a jq path expression; name fields with paths and `select`"
    ))
}

struct Scope {
    depth: usize,
    variables: Vec<String>,
    /// `f` and `g`, inside a derived builtin.
    arguments: Vec<Filter>,
}

impl Scope {
    fn lower(&mut self, term: &Term<&str>) -> Result<Filter, Error> {
        let outer = self.depth;
        self.depth = deeper(outer)?;
        let filter = self.term(term);
        self.depth = outer;
        filter
    }

    fn boxed(&mut self, term: &Term<&str>) -> Result<Boxed, Error> {
        self.lower(term).map(Box::new)
    }

    fn boxed_or(&mut self, term: Option<&Term<&str>>, default: Filter) -> Result<Boxed, Error> {
        term.map_or(Ok(Box::new(default)), |term| self.boxed(term))
    }

    fn term(&mut self, term: &Term<&str>) -> Result<Filter, Error> {
        Ok(match term {
            Term::Id => Filter::Identity,
            Term::Recurse => {
                let of = Box::new(Filter::Identity);
                Filter::Recurse(Box::new(Filter::Access {
                    of,
                    access: Access::Each,
                    optional: true,
                }))
            }
            Term::Num(text) => Filter::Literal(
                (text.parse::<i64>().map(Value::from))
                    .or_else(|_| text.parse::<f64>().map(Value::from))
                    .map_err(|_| Error::compile(format!("invalid number {text}")))?,
            ),
            Term::Str(None, parts) => self.string(parts)?,
            Term::Arr(items) => Filter::Collect(self.boxed_or(items.as_deref(), Filter::Empty)?),
            Term::Obj(entries) => Filter::Object(
                (entries.iter())
                    .map(|(key, value)| {
                        let value = value.as_ref().ok_or_else(|| unsupported("`{key}`"))?;
                        Ok((self.lower(key)?, self.lower(value)?))
                    })
                    .collect::<Result<_, Error>>()?,
            ),
            Term::Neg(operand) => {
                Filter::Math(Box::new(Filter::Literal(0.into())), Math::Sub, self.boxed(operand)?)
            }
            Term::BinOp(left, operator, right) => self.operator(left, operator, right)?,
            Term::TryCatch(body, None) => Filter::Try(self.boxed(body)?),
            Term::IfThenElse(branches, otherwise) => {
                let mut filter = self.boxed_or(otherwise.as_deref(), Filter::Identity)?;
                for (condition, then) in branches.iter().rev() {
                    self.depth = deeper(self.depth)?;
                    filter =
                        Box::new(Filter::If(self.boxed(condition)?, self.boxed(then)?, filter));
                }
                *filter
            }
            Term::Call(name, arguments) => {
                let arguments = arguments.iter().map(|argument| self.lower(argument));
                let arguments = arguments.collect::<Result<_, _>>()?;
                self.call(name, arguments)?
            }
            Term::Var(name) if self.variables.iter().any(|known| known == name) => {
                Filter::Variable((*name).to_owned())
            }
            Term::Var(name) => return Err(Error::compile(format!("{name} is not defined"))),
            Term::Path(of, path) => self.path(of, &path.0)?,
            Term::Str(Some(name), _) | Term::Fold(name, ..) => {
                return Err(unsupported(&format!("`{name}`")));
            }
            Term::TryCatch(_, Some(_)) => return Err(unsupported("`catch`")),
            Term::Label(..) | Term::Break(_) => return Err(unsupported("`label`")),
            Term::Def(..) => return Err(unsupported("`def`")),
        })
    }

    fn string(&mut self, parts: &[StrPart<&str, Term<&str>>]) -> Result<Filter, Error> {
        let (mut text, mut head) = (String::new(), None);
        let append = |head: Option<Filter>, tail| match head {
            Some(head) => Filter::Math(Box::new(head), Math::Add, Box::new(tail)),
            None => tail,
        };
        for part in parts {
            match part {
                StrPart::Str(chunk) => text.push_str(chunk),
                StrPart::Char(c) => text.push(*c),
                StrPart::Term(term) => {
                    self.depth = deeper(self.depth)?;
                    let before = append(head, Filter::Literal(std::mem::take(&mut text).into()));
                    let shown = Box::new(Filter::Unary(Unary::ToString));
                    head = Some(append(Some(before), Filter::Pipe(self.boxed(term)?, shown)));
                }
            }
        }
        Ok(append(head, Filter::Literal(text.into())))
    }

    fn path(
        &mut self,
        of: &Term<&str>,
        parts: &[(Part<Term<&str>>, Opt)],
    ) -> Result<Filter, Error> {
        let mut filter = self.lower(of)?;
        for (part, opt) in parts {
            self.depth = deeper(self.depth)?;
            let access = match part {
                Part::Index(index) => Access::Index(self.boxed(index)?),
                Part::Range(None, None) => Access::Each,
                Part::Range(start, end) => Access::Slice(
                    self.boxed_or(start.as_ref(), Filter::Literal(Value::Null))?,
                    self.boxed_or(end.as_ref(), Filter::Literal(Value::Null))?,
                ),
            };
            let optional = matches!(opt, Opt::Optional);
            filter = Filter::Access { of: Box::new(filter), access, optional };
        }
        Ok(filter)
    }

    fn operator(
        &mut self,
        left: &Term<&str>,
        operator: &BinaryOp<&str>,
        right: &Term<&str>,
    ) -> Result<Filter, Error> {
        let left = self.boxed(left)?;
        if let BinaryOp::Pipe(Some(Pattern::Var(name))) = operator {
            self.variables.push((*name).to_owned());
            let body = self.boxed(right)?;
            self.variables.pop();
            return Ok(Filter::Bind(left, (*name).to_owned(), body));
        }
        let right = self.boxed(right)?;
        let literal = |boolean: bool| Box::new(Filter::Literal(boolean.into()));
        let truth = |filter| Box::new(Filter::If(filter, literal(true), literal(false)));
        Ok(match operator {
            BinaryOp::Pipe(None) => Filter::Pipe(left, right),
            BinaryOp::Comma => Filter::Comma(left, right),
            BinaryOp::Alt => Filter::Alternative(left, right),
            BinaryOp::Or => Filter::If(left, literal(true), truth(right)),
            BinaryOp::And => Filter::If(left, truth(right), literal(false)),
            BinaryOp::Math(math) => Filter::Math(left, *math, right),
            BinaryOp::Cmp(comparison) => Filter::Compare(left, *comparison, right),
            BinaryOp::Pipe(Some(_)) => return Err(unsupported("destructuring")),
            BinaryOp::Assign | BinaryOp::Update | BinaryOp::UpdateMath(_) | BinaryOp::UpdateAlt => {
                return Err(unsupported("assignment (`=`; to compare, write `==`)"));
            }
        })
    }

    fn call(&mut self, name: &str, mut arguments: Vec<Filter>) -> Result<Filter, Error> {
        let arity = arguments.len();
        if let Some((.., body)) = DERIVED.iter().find(|known| (known.0, known.1) == (name, arity)) {
            return Scope { depth: self.depth, variables: Vec::new(), arguments }
                .lower(&parse(body)?);
        }
        let filter = match (name, arguments.pop().map(Box::new)) {
            _ if arity > 1 => None,
            ("f", None) => self.arguments.first().cloned(),
            ("g", None) => self.arguments.get(1).cloned(),
            ("empty", None) => Some(Filter::Empty),
            ("null", None) => Some(Filter::Literal(Value::Null)),
            ("true" | "false", None) => Some(Filter::Literal((name == "true").into())),
            (_, None) => Unary::named(name).map(Filter::Unary),
            ("recurse", Some(step)) => Some(Filter::Recurse(step)),
            ("first", Some(source)) => Some(Filter::First(source)),
            ("getpath", Some(path)) => Some(Filter::GetPath(path)),
            (_, Some(argument)) => Binary::named(name).map(|known| Filter::Binary(known, argument)),
        };
        filter.ok_or_else(|| unsupported(&format!("`{name}/{arity}`")))
    }
}
