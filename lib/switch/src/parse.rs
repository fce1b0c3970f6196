//! What the ConfigMap says.
//!
//! Someone who types the switch wrongly believes that delivery has stopped. So whatever looks
//! like an attempt to set it, and is not understood, is doubt rather than an unknown field.

use k8s_openapi::api::core::v1::ConfigMap;
use towline_schema::pull::{Model, wire::SWITCH_KEY};

use crate::{
    Doubt, State, States,
    outline::{Entry, Map, Node, is_tab_indented, outline, tab_at},
};

/// The keys that lead to a model's switch.
pub(crate) fn path(model: Model) -> [&'static str; 3] {
    ["pullModel", model.key(), "disabled"]
}

/// The position for labelled Applications.
impl From<&ConfigMap> for State {
    fn from(config: &ConfigMap) -> Self {
        Self::read(config, Model::Basic)
    }
}

impl From<&ConfigMap> for States {
    fn from(config: &ConfigMap) -> Self {
        Self { basic: State::read(config, Model::Basic), agent: State::read(config, Model::Agent) }
    }
}

impl State {
    pub(crate) fn read(config: &ConfigMap, model: Model) -> Self {
        if let Some(key) = config
            .binary_data
            .iter()
            .flat_map(|data| data.keys())
            .find(|key| resembles(key, SWITCH_KEY))
        {
            let problem = format!("{} is binary data; save the file as UTF-8", quoted(key));
            return Self::Doubt(Doubt::new(problem));
        }
        let data = || config.data.iter().flatten();
        let file =
            data().find(|(key, _)| *key == SWITCH_KEY).map(|(_, text)| is_disabled(text, model));
        // Beside a proper file, another key matters only if it tries to switch delivery off.
        let misnamed = data().find(|(key, text)| {
            // `agent` is too common a word to count as a part of a longer name.
            let names = |part: &&str| {
                if *part == Model::Agent.key() {
                    resembles(key, part)
                } else {
                    lowercase_contains(key, part)
                }
            };
            let tries = path(model).iter().any(names)
                || (lowercase_contains(text, "pullModel") && is_disabled(text, model) != Ok(false));
            *key != SWITCH_KEY && (file.is_none() || tries)
        });
        match (file, misnamed) {
            (Some(Ok(true)), _) => Self::Disabled,
            (Some(Err(doubt)), _) => Self::Doubt(doubt),
            (_, Some((key, _))) => Self::Doubt(Doubt::new(format!(
                "the data key {} is not read; the switch belongs under `{SWITCH_KEY}`",
                quoted(key)
            ))),
            (Some(Ok(false)) | None, None) => Self::Enabled,
        }
    }
}

/// The value of a model's `disabled`; false if it is not there.
pub(crate) fn is_disabled(text: &str, model: Model) -> Result<bool, Doubt> {
    let text = without_bom(text);
    let Some(root) = outline(text)? else { return Ok(false) };
    let Some(entry) = find_switch(text, &root, model)? else { return Ok(false) };
    let word = match &entry.value {
        Node::Scalar(word, _) => word.trim(),
        _ => return Err(Doubt::at(entry.line, "`disabled` must be `true` or `false`")),
    };
    match word.to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" | "on" => Ok(true),
        "false" | "no" | "n" | "off" => Ok(false),
        _ => {
            let problem = format!("`disabled` must be `true` or `false`, not {}", quoted(word));
            Err(Doubt::at(entry.line, problem))
        }
    }
}

pub(crate) fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// The entry for `disabled`, once nothing on the way to it is in doubt.
pub(crate) fn find_switch<'a>(
    text: &str,
    root: &'a Map,
    model: Model,
) -> Result<Option<&'a Entry>, Doubt> {
    let mut map = root;
    let path = path(model);
    let mut rest = path.as_slice();
    while let [wanted, below @ ..] = rest {
        check_keys(map, &path, wanted, below)?;
        if *wanted == model.key() {
            check_other_model(map, model)?;
        }
        let Some(entry) = map.get(wanted) else { break };
        if text.lines().nth(entry.line.saturating_sub(1)).is_some_and(is_tab_indented) {
            return Err(tab_at(entry.line));
        }
        map = match (&entry.value, below) {
            (_, []) => return Ok(Some(entry)),
            (Node::Map(inner), _) => inner,
            (Node::Null(_), _) => break,
            (_, [next, ..]) => {
                let line = match &entry.value {
                    Node::Scalar(_, at) => {
                        text.get(..at.start).map(|s| s.matches('\n').count() + 1)
                    }
                    _ => None,
                };
                let problem = format!(
                    "expected the key `{next}` under `{wanted}`, indented with spaces and with a \
                     space after its colon"
                );
                return Err(Doubt::at(line.unwrap_or(entry.line), problem));
            }
        };
        rest = below;
    }
    Ok(None)
}

/// Doubts any key of `map` that may have been meant as `wanted`, or as a key `below` it.
fn check_keys(map: &Map, path: &[&str], wanted: &str, below: &[&str]) -> Result<(), Doubt> {
    let mut seen = false;
    for Entry { key, line, .. } in &map.entries {
        let shown = || quoted(key);
        let first_part = key.split(['.', '/', ':', '=']).next().unwrap_or_default();
        let problem = if key.eq_ignore_ascii_case(wanted) {
            if !std::mem::replace(&mut seen, true) {
                continue;
            }
            format!("{} appears twice; keep one", shown())
        } else if first_part != key && path.iter().any(|part| resembles(first_part, part)) {
            format!("{} is read as one key; put each key on its own line, indented", shown())
        } else if below.is_empty()
            || resembles(key, wanted)
            || key == "<<"
            || is_agent_alias(key, wanted)
        {
            format!("{} is not a known key; expected `{wanted}`", shown())
        } else if below.iter().any(|part| resembles(key, part)) {
            format!("{} belongs under `{wanted}`; indent it with spaces", shown())
        } else {
            continue;
        };
        return Err(Doubt::at(*line, problem));
    }
    Ok(())
}

/// Doubts a model's key that has been indented under the other's.
fn check_other_model(models: &Map, model: Model) -> Result<(), Doubt> {
    let others = Model::ALL.into_iter().filter(|other| *other != model);
    for other in others.filter_map(|other| models.get(other.key())) {
        if let Node::Map(inner) = &other.value
            && let Some(entry) = inner.entries.iter().find(|it| resembles(&it.key, model.key()))
        {
            let problem =
                format!("{} belongs under `pullModel`; indent it less", quoted(&entry.key));
            return Err(Doubt::at(entry.line, problem));
        }
    }
    Ok(())
}

/// Agent mode goes by several names, such as `argoCDAgent` and `agentMode`.
fn is_agent_alias(key: &str, wanted: &str) -> bool {
    wanted == Model::Agent.key() && lowercase_contains(key, wanted)
}

/// Whether `typed` is `key` but for case, punctuation and one slip.
fn resembles(typed: &str, key: &str) -> bool {
    let letters = |text: &str| -> String {
        let kept = text.chars().filter(char::is_ascii_alphanumeric).take(32);
        kept.map(|c| c.to_ascii_lowercase()).collect()
    };
    strsim::osa_distance(&letters(typed), &letters(key)) <= 1
}

fn lowercase_contains(text: &str, part: &str) -> bool {
    text.to_ascii_lowercase().contains(&part.to_ascii_lowercase())
}

/// A person's text, short and safe for a terminal.
fn quoted(text: &str) -> String {
    format!("`{}`", text.chars().take(60).flat_map(char::escape_debug).collect::<String>())
}
