//! Moving the switch, while every other byte of the file stays as it is.

use std::ops::Range;

use k8s_openapi::api::core::v1::ConfigMap;
use towline_schema::pull::{Model, wire::SWITCH_KEY};

use crate::{
    Doubt, State,
    outline::{Entry, Map, Node, outline},
    parse::{find_switch, is_disabled, path, without_bom},
};

/// `config` with the switch moved as far as it may be, and the doubt that makes that a failure.
pub(crate) fn with_switches(
    config: &ConfigMap,
    models: &[Model],
    disabled: bool,
) -> (ConfigMap, Option<Doubt>) {
    let (mut moved, mut fault) = (config.clone(), None);
    for &model in models {
        match with_switch(&moved, model, disabled) {
            Ok(config) => moved = config,
            // Those who have only labelled Applications must not be held up by agent mode's key.
            Err(_) if model == Model::Agent && models.contains(&Model::Basic) => {}
            Err(doubt) if disabled => fault = Some(doubt),
            Err(doubt) => return (config.clone(), Some(doubt)),
        }
    }
    (moved, fault)
}

/// `config` with the switch moved, or the doubt that a person has to clear up first.
pub(crate) fn with_switch(
    config: &ConfigMap,
    model: Model,
    disabled: bool,
) -> Result<ConfigMap, Doubt> {
    let mut moved = config.clone();
    let file = moved.data.get_or_insert_default().entry(SWITCH_KEY.into()).or_default();
    if is_disabled(file, model) != Ok(disabled) {
        *file = set(file, model, disabled)?;
    }
    match State::read(&moved, model) {
        State::Doubt(doubt) => Err(doubt),
        state if state.is_enabled() == disabled => {
            Err(Doubt::new("the file is laid out in a way that can only be edited by hand"))
        }
        _ => Ok(moved),
    }
}

fn set(file: &str, model: Model, disabled: bool) -> Result<String, Doubt> {
    let text = without_bom(file);
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let editor = Editor { text, newline, model, disabled };
    let (at, replacement) = match outline(text)? {
        Some(root) => {
            find_switch(text, &root, model)?;
            editor.within(&root, &path(model))
        }
        None => editor.append(),
    };
    let bom = file.strip_suffix(text).unwrap_or_default();
    let (before, after) = (text.get(..at.start), text.get(at.end..));
    Ok([bom, before.unwrap_or(text), &replacement, after.unwrap_or_default()].concat())
}

/// The bytes to replace, and what with.
type Edit = (Range<usize>, String);

struct Editor<'a> {
    text: &'a str,
    newline: &'a str,
    model: Model,
    disabled: bool,
}

impl Editor<'_> {
    fn within(&self, map: &Map, path: &[&str]) -> Edit {
        let [key, below @ ..] = path else { return self.append() };
        match (map.get(key), map.brace, map.entries.first()) {
            (Some(Entry { value: Node::Map(inner), .. }), ..) if !below.is_empty() => {
                self.within(inner, below)
            }
            (Some(entry), ..) => self.replace_value(entry, &self.inline(below)),
            (None, Some(brace), first) => {
                let comma = if first.is_some() { ", " } else { "" };
                (brace + 1..brace + 1, format!("{key}: {}{comma}", self.inline(below)))
            }
            (None, None, Some(first)) if path != self::path(self.model) => {
                let start = first.key_at.start;
                let indent = self.text.get(..start).and_then(|s| s.rsplit('\n').next());
                let indent = indent.unwrap_or_default();
                (start..start, format!("{key}: {}{}{indent}", self.inline(below), self.newline))
            }
            (None, None, _) => self.append(),
        }
    }

    fn replace_value(&self, entry: &Entry, value: &str) -> Edit {
        match &entry.value {
            Node::Scalar(_, at) => (at.clone(), value.to_owned()),
            Node::Null(at) if self.is_spelled_out(at) => (at.clone(), value.to_owned()),
            _ => {
                let rest = self.text.get(entry.key_at.end..).unwrap_or_default();
                let after_colon = entry.key_at.end + rest.find(':').map_or(0, |colon| colon + 1);
                (after_colon..after_colon, format!(" {value}"))
            }
        }
    }

    /// An omitted value has no place of its own: its span is that of a token nearby.
    fn is_spelled_out(&self, null: &Range<usize>) -> bool {
        self.text.get(null.clone()).is_some_and(|s| s == "~" || s.eq_ignore_ascii_case("null"))
    }

    /// The value under the keys of `path`, on one line.
    fn inline(&self, path: &[&str]) -> String {
        path.iter().rfold(self.disabled.to_string(), |inner, key| format!("{{{key}: {inner}}}"))
    }

    fn append(&self) -> Edit {
        let Self { text, newline, model, disabled } = self;
        let gap = if text.is_empty() || text.ends_with('\n') { "" } else { newline };
        let [section, model, key] = path(*model);
        let lines = format!("{gap}{section}:{newline}  {model}:{newline}    {key}: {disabled}");
        (text.len()..text.len(), lines + newline)
    }
}
