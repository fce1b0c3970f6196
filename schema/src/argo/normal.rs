//! Which spellings of Argo CD's objects mean the same.
//!
//! Argo CD writes an object back through its Go types (`v1alpha1/types.go`), and tidies its spec
//! (`NormalizeApplicationSpec`). Whoever took that for an edit would undo it for ever.

use serde_json::{Map, Value};

use super::DEFAULT_PROJECT;
use crate::json::is_zero;

/// Users' data, which is carried as it is. To Helm, even a null means something.
const DATA: [&str; 3] = ["elements", "input", "valuesObject"];
/// Maps with keys of the user's choice, in which an empty value is a value.
const MAPS: [&str; 8] = [
    "annotations",
    "commonAnnotations",
    "commonLabels",
    "labels",
    "map",
    "matchLabels",
    "options",
    "values",
];
/// Fields that Argo CD keeps even when empty, because their presence means something.
const KEPT_WHEN_EMPTY: [&str; 21] = [
    "apply",
    "array",
    "automated",
    "clusters",
    "count",
    "enabled",
    "factor",
    "hook",
    "includeSharedProjects",
    "managedNamespaceMetadata",
    "map",
    "orphanedResources",
    "plugin",
    "requeueAfterSeconds",
    "retry",
    "revisionHistoryLimit",
    "string",
    "sync",
    "target",
    "valuesObject",
    "warn",
];
/// These only say how other options apply. `NormalizeSource` removes a block that has no others.
const KUSTOMIZE_MODIFIERS: [&str; 5] = [
    "commonAnnotationsEnvsubst",
    "forceCommonAnnotations",
    "forceCommonLabels",
    "labelIncludeTemplates",
    "labelWithoutSelector",
];

/// Removes the fields that are null, and so unset, from any part of one of Argo CD's objects.
pub fn drop_unset(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            let known = fields.iter_mut().filter(|(name, _)| !DATA.contains(&name.as_str()));
            known.for_each(|(_, field)| drop_unset(field));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_unset),
        _ => {}
    }
}

/// Removes all that means nothing from any part of one of Argo CD's objects. The result is for
/// comparing, and not for writing: it may lack fields that Argo CD's CRDs require.
pub fn normalise(value: &mut Value) {
    match value {
        Value::Object(fields) => normalise_fields(fields),
        Value::Array(items) => items.iter_mut().for_each(normalise),
        _ => {}
    }
}

fn normalise_fields(fields: &mut Map<String, Value>) {
    let is_application_spec = fields.contains_key("destination");
    fields.retain(|name, field| {
        let name = name.as_str();
        if MAPS.contains(&name) {
            drop_unset(field);
        } else if !DATA.contains(&name) {
            normalise(field);
        }
        match (name, &*field) {
            (_, Value::Null) => false,
            ("project", project) if is_application_spec && project == DEFAULT_PROJECT => false,
            ("kustomize", Value::Object(options)) => {
                !options.keys().all(|option| KUSTOMIZE_MODIFIERS.contains(&option.as_str()))
            }
            _ => !is_zero(field) || KEPT_WHEN_EMPTY.contains(&name),
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml;

    fn parse(text: &str) -> Value {
        yaml::documents(text.as_bytes()).unwrap().remove(0).value
    }

    #[test]
    fn what_argo_cd_drops_means_nothing() {
        let cases = [
            ("{project: default, destination: {name: ''}}", "{}"),
            ("syncPolicy: {syncOptions: [], automated: null}", "{}"),
            ("syncPolicy: {automated: {prune: false}}", "syncPolicy: {automated: {}}"),
            ("sources: [{path: p, helm: {values: '', skipCrds: false}}]", "sources: [{path: p}]"),
            ("source: {directory: {recurse: false, jsonnet: {libs: []}}}", "{}"),
            ("kustomize: {forceCommonLabels: true, commonLabels: {a: null}}", "{}"),
            ("kustomize: {labelWithoutSelector: true, commonAnnotationsEnvsubst: true}", "{}"),
        ];
        for (written, expected) in cases {
            let mut value = parse(written);
            normalise(&mut value);
            assert_eq!(value, parse(expected), "{written}");
        }
    }

    #[test]
    fn what_argo_cd_keeps_stays() {
        let cases = [
            "helm: {valuesObject: {public: false, replicas: 0, tag: '', cpu: null, l: [{a: {}}]}}",
            "helm: {values: 'a: 1', valuesObject: {}}",
            "kustomize: {forceCommonLabels: true, commonLabels: {a: ''}}",
            "kustomize: {ignoreMissingComponents: true}",
            "kustomize: {replicas: [{name: web, count: 0}]}",
            "plugin: {parameters: [{name: a, string: ''}, {name: b, array: []}]}",
            "syncPolicy: {retry: {}, managedNamespaceMetadata: {labels: {a: ''}}}",
            "{revisionHistoryLimit: 0, syncPolicy: {automated: {enabled: false}}}",
            "directory: {include: '*.yaml'}",
            "orphanedResources: {}",
            "generators: [{clusters: {}}, {list: {elements: [{a: '', b: null}]}}]",
            "gitlab: {project: default}",
        ];
        for written in cases {
            let (mut normal, mut set) = (parse(written), parse(written));
            normalise(&mut normal);
            drop_unset(&mut set);
            assert_eq!((normal, set), (parse(written), parse(written)), "{written}");
        }
    }
}
