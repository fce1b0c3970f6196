//! Keeping nested aliases from Kustomize, which would expand them until memory runs out.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use serde_json::Value;
use towline_git::Checkout;
use towline_schema::yaml;

use crate::{fault::Fault, json::list};

/// No larger file could be printed within the limit on a program's output.
const MAX_FILE_BYTES: u64 = 32 << 20;
/// The files in these fields become data, and are never parsed.
const DATA_FIELDS: [&str; 2] = ["configMapGenerator", "secretGenerator"];
/// The `apiVersion` of a transformer's settings, which may hold or name a patch in turn.
pub(super) const BUILTIN: &str = "builtin";

/// Checks the YAML that the kustomization in `file` holds as text, and the files that it names.
/// Any text may be either, so that a field which we do not know of is covered too.
pub(super) fn check(files: &Checkout, file: &Path, kustomization: &Value) -> Result<(), Fault> {
    let dir = file.parent().unwrap_or(Path::new(""));
    let is_data = |name: &str| DATA_FIELDS.iter().any(|field| field.eq_ignore_ascii_case(name));
    let fields = kustomization.as_object().into_iter().flatten();
    let fields = fields.filter(|(name, _)| !is_data(name));
    let mut pending: Vec<_> = fields.map(|(_, value)| value.clone()).collect();
    let mut seen = HashSet::<PathBuf>::new();
    while let Some(value) = pending.pop() {
        let text = match value {
            Value::String(text) => text,
            Value::Object(fields) => {
                pending.extend(fields.into_iter().map(|(_, value)| value));
                continue;
            }
            other => {
                pending.extend_from_slice(list(&other));
                continue;
            }
        };
        let named = files.resolve_as_go(dir, &text).ok();
        let content = match named.filter(|named| files.root().join(named).is_file()) {
            Some(named) if !seen.insert(named.clone()) => continue,
            Some(named) => {
                let content = files.read(&named, MAX_FILE_BYTES)?;
                let located = |error| Fault::Invalid(format!("{}, {error}", named.display()));
                yaml::check_aliases(&content).map_err(located)?;
                content
            }
            None => {
                let place = format!("{}, in a patch or other inline text", file.display());
                yaml::check_aliases(text.as_bytes())
                    .map_err(|error| Fault::Invalid(error.cause).at(place))?;
                text.into_bytes()
            }
        };
        if String::from_utf8_lossy(&content).contains(BUILTIN) {
            let documents = yaml::documents(&content).unwrap_or_default().into_iter();
            let objects = documents.map(|document| document.value);
            pending.extend(objects.filter(|object| object["apiVersion"] == BUILTIN));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::checkout;

    #[test]
    fn whatever_kustomize_would_parse_is_checked() {
        let level = |at: usize| format!("a{at}: &a{at} [{}]\n", format!("*a{},", at - 1).repeat(9));
        let nested = (1..9).map(level).fold("a0: &a0 x\n".to_owned(), |file, line| file + &line);
        let (_parent, files) = checkout(&[
            ("app/nested.yaml", &nested),
            ("app/honest.yaml", "a: &a x\nb: *a"),
            ("app/patcher.yaml", "{apiVersion: builtin, path: nested.yaml, self: patcher.yaml}"),
        ]);
        let cases = [
            (json!({"resources": ["honest.yaml", "absent.yaml", "."]}), None),
            (json!({"configMapGenerator": [{"files": ["nested.yaml"]}]}), None),
            (json!({"resources": ["nested.yaml"]}), Some("app/nested.yaml, line 6")),
            (json!({"patches": [{"path": "./nested.yaml"}]}), Some("app/nested.yaml")),
            (json!({"patches": [{"patch": nested}]}), Some("app/kustomization.yaml")),
            (json!({"transformers": ["patcher.yaml"]}), Some("app/nested.yaml")),
        ];
        for (kustomization, place) in cases {
            let fault = check(&files, Path::new("app/kustomization.yaml"), &kustomization).err();
            assert_eq!(fault.is_some(), place.is_some(), "{kustomization}: {fault:?}");
            assert!(
                fault.zip(place).is_none_or(|(fault, place)| fault.to_string().starts_with(place))
            );
        }
    }
}
