//! Reading and writing a kustomization so that Kustomize sees just what we saw.

use std::fmt::Write;

use serde_json::Value;

/// The field that Go takes for `name`, which it reads in any case. Afterwards it has that
/// spelling, and no other.
pub(super) fn field<'v>(object: &'v mut Value, name: &str) -> Option<&'v mut Value> {
    let fields = object.as_object_mut()?;
    // Going both ways also folds the long s and the Kelvin sign, as Go does.
    let fold = |name: &str| name.to_uppercase().to_lowercase();
    let spellings = fields.keys().filter(|key| *key != name && fold(key) == fold(name));
    for spelling in spellings.cloned().collect::<Vec<_>>() {
        let value = fields.remove(&spelling)?;
        fields.entry(name).or_insert(value);
    }
    fields.get_mut(name)
}

/// The items of a field that is a list, or else the field itself.
pub(super) fn each<'v>(object: &'v mut Value, name: &str) -> &'v mut [Value] {
    match field(object, name) {
        Some(Value::Array(items)) => items,
        Some(Value::Null) | None => &mut [],
        Some(only) => std::slice::from_mut(only),
    }
}

/// A field's text. Kustomize would make text of a number or a switch too, in its own way.
pub(super) fn text_of(object: &mut Value, name: &str) -> String {
    let Some(value) = field(object, name).filter(|value| !value.is_null()) else {
        return String::new();
    };
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    *value = text.as_str().into();
    text
}

/// JSON that is the same to a YAML parser, which takes some characters for line breaks.
pub(super) fn as_yaml(document: &Value) -> String {
    document.to_string().chars().fold(String::new(), |mut text, c| {
        if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}') {
            // Writing to a `String` cannot fail.
            let _ = write!(text, "\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
        text
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_spelling_of_a_field_is_left() {
        let mut object = json!({"Bases": ["a"], "baſes": ["b"], "version": 1.5});
        assert_eq!(each(&mut object, "bases").len(), 1);
        assert_eq!(text_of(&mut object, "version"), "1.5");
        assert_eq!(object, json!({"bases": ["a"], "version": "1.5"}));
    }

    #[test]
    fn no_line_break_is_written_as_it_is() {
        assert_eq!(as_yaml(&json!("é\u{85}\u{2028}\n")), r#""é\u0085\u2028\n""#);
    }
}
