//! A parsed path.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// What client-go does, quirks included: feedback and hashes must equal OCM's.
    Kubectl,
    /// For naming fields: quoted keys are literal, and a step that does not fit selects nothing.
    Selector,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    Field(String),
    Wildcard,
    Descend,
    Index(i64),
    Slice { start: Option<i64>, end: Option<i64>, stride: usize },
    Union(Vec<Vec<Step>>),
    Exists(Vec<Step>),
    Compare(Operand, Comparison, Operand),
}

#[derive(Clone, Debug)]
pub(super) enum Operand {
    Literal(Value),
    Path(Vec<Step>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}
