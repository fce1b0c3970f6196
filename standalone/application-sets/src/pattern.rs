//! Regular expressions as Go reads them, for templates and filters.

use std::{
    collections::HashMap,
    hash::{Hash, Hasher},
    sync::LazyLock,
};

use parking_lot::Mutex;
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Deserializer, de::Error as _};
use towline_expr::with_ascii_classes;

use crate::budget::MAX_BYTES;

const KEPT_PATTERNS: usize = 32;

/// Compiling a pattern for each of a thousand clusters would take most of a set's time.
pub(crate) fn compile(pattern: &str) -> Result<Regex, String> {
    static COMPILED: LazyLock<Mutex<HashMap<String, Regex>>> = LazyLock::new(Mutex::default);
    if let Some(compiled) = COMPILED.lock().get(pattern) {
        return Ok(compiled.clone());
    }
    let compiled = RegexBuilder::new(&with_ascii_classes(pattern)).size_limit(MAX_BYTES).build();
    let compiled = compiled.map_err(|cause| cause.to_string())?;
    let mut kept = COMPILED.lock();
    if kept.len() >= KEPT_PATTERNS {
        kept.clear();
    }
    kept.insert(pattern.to_owned(), compiled.clone());
    Ok(compiled)
}

/// A filter's pattern. Two are the same if their text is.
#[derive(Clone)]
pub(crate) struct Pattern(Regex);

/// A pattern that is not given admits everything.
pub(crate) fn admits(pattern: Option<&Pattern>, text: &str) -> bool {
    pattern.is_none_or(|pattern| pattern.0.is_match(text))
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        compile(&String::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for Pattern {}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_str().hash(state);
    }
}
