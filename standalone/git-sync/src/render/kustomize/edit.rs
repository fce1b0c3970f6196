//! An Application's Kustomize options, as changes to its kustomization.
//!
//! They have the effect of `kustomize edit`, without a user's text on any command line.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::{
    fault::Fault,
    json::{list, text},
    render::variables::Variables,
    spec::Kustomize,
};

pub(super) fn apply(
    kustomization: Value,
    options: &Kustomize,
    variables: &Variables,
) -> Result<Value, Fault> {
    let Value::Object(mut fields) = kustomization else {
        return Err(Fault::invalid("this is not a kustomization"));
    };
    let names = [
        ("namePrefix", &options.name_prefix),
        ("nameSuffix", &options.name_suffix),
        ("namespace", &options.namespace),
    ];
    for (field, value) in names.into_iter().filter(|(_, value)| !value.is_empty()) {
        fields.insert(field.into(), value.as_str().into());
    }
    for written in &options.images {
        let image = image(&variables.expand(written), fields.get("images").map_or(&[], list));
        set_named(&mut fields, "images", image);
    }
    // `kustomize edit` sorts them, which decides whether one applies to the result of another.
    if let Some(Value::Array(images)) =
        fields.get_mut("images").filter(|_| !options.images.is_empty())
    {
        images.sort_by(|a, b| text(&a["name"]).cmp(text(&b["name"])));
    }
    for replicas in &options.replicas {
        set_named(&mut fields, "replicas", json!({"name": replicas.name, "count": replicas.count}));
    }

    let expanded = |pairs: &BTreeMap<String, String>, expand: bool| -> Map<String, Value> {
        let value = |value: &String| if expand { variables.expand(value) } else { value.clone() };
        pairs.iter().map(|(name, written)| (name.clone(), value(written).into())).collect()
    };
    let labels = expanded(&options.common_labels, true);
    if !options.label_without_selector {
        add_pairs(&mut fields, "commonLabels", labels, options.force_common_labels)?;
    } else if !labels.is_empty() {
        let labels = json!({"pairs": labels, "includeTemplates": options.label_include_templates});
        append(&mut fields, "labels", [labels]);
    }
    let annotations = expanded(&options.common_annotations, options.common_annotations_envsubst);
    add_pairs(&mut fields, "commonAnnotations", annotations, options.force_common_annotations)?;

    append(&mut fields, "patches", options.patches.iter().cloned());
    let present = fields.get("components").map_or(&[][..], list).to_vec();
    let components = options.components.iter().map(|component| json!(component));
    append(&mut fields, "components", components.filter(|component| !present.contains(component)));
    Ok(fields.into())
}

/// Reads `[name=]image[:tag][@digest]`, in which `*` keeps what the kustomization has.
fn image(written: &str, present: &[Value]) -> Value {
    let (name, reference) = written.split_once('=').map_or((None, written), |(a, b)| (Some(a), b));
    let (reference, digest) = reference.split_once('@').unwrap_or((reference, ""));
    let tagged = reference.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (repository, tag) = tagged.unwrap_or((reference, ""));

    let mut image = json!({"name": name.unwrap_or(repository)});
    let before = present.iter().find(|other| other["name"] == image["name"]);
    let new_name = if name.is_some() { repository } else { "" };
    for (field, value) in [("newName", new_name), ("newTag", tag), ("digest", digest)] {
        match (value, before.and_then(|before| before.get(field))) {
            ("*", Some(kept)) => image[field] = kept.clone(),
            ("" | "*", _) => {}
            _ => image[field] = value.into(),
        }
    }
    image
}

fn set_named(fields: &mut Map<String, Value>, field: &str, entry: Value) {
    if let Some(Value::Array(entries)) = fields.get_mut(field) {
        entries.retain(|other| other["name"] != entry["name"]);
    }
    append(fields, field, [entry]);
}

fn append(fields: &mut Map<String, Value>, field: &str, more: impl IntoIterator<Item = Value>) {
    for entry in more {
        match fields.entry(field).or_insert(Value::Null) {
            Value::Array(entries) => entries.push(entry),
            absent @ Value::Null => *absent = json!([entry]),
            // Kustomize says what is wrong with it.
            _ => {}
        }
    }
}

fn add_pairs(
    fields: &mut Map<String, Value>,
    field: &str,
    pairs: Map<String, Value>,
    force: bool,
) -> Result<(), Fault> {
    for (name, value) in pairs {
        let present = fields.entry(field).or_insert(Value::Null);
        if present.get(&name).is_some() && !force {
            let option = field.replacen('c', "forceC", 1);
            return Err(Fault::Invalid(format!(
                "{field} already has {name:?}; set kustomize.{option}"
            )));
        } else if present.is_object() || present.is_null() {
            present[name] = value;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_reads_as_in_kustomize_edit() {
        let present = [json!({"name": "web", "newName": "mirror/web", "newTag": "1"})];
        let cases = [
            ("web:2", json!({"name": "web", "newTag": "2"})),
            ("web=*:2", json!({"name": "web", "newName": "mirror/web", "newTag": "2"})),
            ("web=host:5000/web", json!({"name": "web", "newName": "host:5000/web"})),
            ("db:3@sha256:a", json!({"name": "db", "newTag": "3", "digest": "sha256:a"})),
        ];
        for (written, expected) in cases {
            assert_eq!(image(written, &present), expected, "{written}");
        }
    }

    #[test]
    fn an_image_that_is_set_may_be_renamed_by_the_kustomization() {
        let options = Kustomize { images: vec!["app=zone/app:2".into()], ..Kustomize::default() };
        let rename = json!({"name": "zone/app", "newName": "mirror/app"});
        let set = json!({"name": "app", "newName": "zone/app", "newTag": "2"});
        let edited = apply(json!({"images": [rename]}), &options, &Variables::default());
        assert_eq!(edited, Ok(json!({"images": [set, rename]})));
    }

    #[test]
    fn a_label_replaces_the_kustomizations_own_only_by_force() {
        let edit = |force_common_labels| {
            let mut options = Kustomize { force_common_labels, ..Kustomize::default() };
            options.common_labels.insert("a".into(), "new".into());
            apply(json!({"commonLabels": {"a": "old"}}), &options, &Variables::default())
        };
        assert!(edit(false).unwrap_err().to_string().contains("forceCommonLabels"));
        assert_eq!(edit(true), Ok(json!({"commonLabels": {"a": "new"}})));
    }
}
