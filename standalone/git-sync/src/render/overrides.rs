//! `.argocd-source.yaml` and `.argocd-source-NAME.yaml`, with which a directory sets the options
//! of the sources that name it.

use std::path::Path;

use serde_json::{Value, json};
use towline_git::Checkout;

use super::documents::read_yaml;
use crate::{fault::Fault, json, spec::Source};

/// Merges the files in `dir` into `source`, and returns a warning for each field that is unknown.
pub(super) fn apply(
    source: &mut Source,
    files: &Checkout,
    dir: &Path,
    application: &str,
) -> Result<Vec<String>, Fault> {
    let names = [".argocd-source.yaml".into(), format!(".argocd-source-{application}.yaml")];
    let mut warnings = Vec::new();
    for file in names.map(|name: String| dir.join(name)) {
        if !files.root().join(&file).is_file() {
            continue;
        }
        let patch = read_yaml(files, &file)?;
        if !(patch.is_object() || patch.is_null()) {
            return Err(Fault::invalid("it must hold the fields of a source").at(file.display()));
        }
        let mut merged = json!(source);
        json_patch::merge(&mut merged, &Some(patch).filter(Value::is_object).unwrap_or(json!({})));
        let read = json::read::<Source>("source", &merged).map_err(|why| why.at(file.display()))?;
        // Argo CD passes over what it does not know, too.
        warnings.extend(read.unsupported.map(|why| why.at(file.display()).to_string()));
        // A file cannot change where it has come from.
        let Source { directory, helm, kustomize, plugin, .. } = read.value;
        (source.directory, source.helm) = (directory, helm);
        (source.kustomize, source.plugin) = (kustomize, plugin);
    }
    Ok(warnings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::checkout;

    fn apply_to(written: Value, files: &[(&str, &str)]) -> Result<(Value, usize), String> {
        let (_parent, files) = checkout(files);
        let mut source = serde_json::from_value(written).unwrap();
        let warnings = apply(&mut source, &files, Path::new(""), "web");
        warnings.map(|warnings| (json!(source), warnings.len())).map_err(|why| why.to_string())
    }

    #[test]
    fn the_applications_own_file_has_the_last_word_on_options_alone() {
        let written =
            json!({"path": "a", "helm": {"releaseName": "a", "valuesObject": {"a": null, "b": 1}}});
        let files = [
            (".argocd-source.yaml", "{path: b, helm: {releaseName: b, valueFiles: [b], new: 1}}"),
            (".argocd-source-web.yaml", "helm: {valueFiles: [c], valuesObject: {b: null}}"),
            (".argocd-source-other.yaml", "["),
        ];
        let (source, warnings) = apply_to(written, &files).unwrap();
        let helm = &source["helm"];
        assert_eq!(
            json!([source["path"], helm["releaseName"], helm["valueFiles"], helm["valuesObject"]]),
            json!(["a", "b", ["c"], {"a": null}])
        );
        assert_eq!(warnings, 1);
    }

    #[test]
    fn a_bad_file_is_named_and_not_quoted() {
        assert!(apply_to(json!({}), &[(".argocd-source.yaml", "# nothing")]).is_ok());
        for content in ["[", "hunter2", "helm: {parameters: hunter2}"] {
            let fault = apply_to(json!({}), &[(".argocd-source.yaml", content)]).unwrap_err();
            assert!(fault.starts_with(".argocd-source.yaml") && !fault.contains("hunter2"));
        }
    }
}
