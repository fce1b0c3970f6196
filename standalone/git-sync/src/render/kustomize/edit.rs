//! An Application's Kustomize options, as changes to its kustomization.
//!
//! They have the effect of the `kustomize edit` commands that Argo CD runs, without a user's text
//! on any command line. An end-to-end test compares the two.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::fields::{field, text_of};
use crate::{fault::Fault, render::variables::Variables, spec::Kustomize};

/// In an image, it keeps that part of what the kustomization has.
const KEEP: &str = "*";
const IMAGE_PARTS: [&str; 3] = ["newName", "newTag", "digest"];

pub(super) fn apply(
    mut kustomization: Value,
    options: &Kustomize,
    variables: &Variables,
) -> Result<Value, Fault> {
    if kustomization.is_null() {
        kustomization = json!({});
    } else if !kustomization.is_object() {
        return Err(Fault::invalid("this is not a kustomization"));
    }
    let file = &mut kustomization;
    let names = [
        ("namePrefix", &options.name_prefix),
        ("nameSuffix", &options.name_suffix),
        ("namespace", &options.namespace),
    ];
    for (name, value) in names.into_iter().filter(|(_, value)| !value.is_empty()) {
        *entry(file, name) = value.as_str().into();
    }
    if !options.images.is_empty() {
        set_images(file, options.images.iter().map(|written| variables.expand(written)))?;
    }
    if !options.replicas.is_empty() {
        let set = options.replicas.iter().map(|it| (it.name.clone(), json!(it)));
        let mut by_name: BTreeMap<_, _> = set.collect();
        let replicas = items(file, "replicas")?;
        for mut own in replicas.drain(..) {
            by_name.entry(text_of(&mut own, "name")).or_insert(own);
        }
        replicas.extend(by_name.into_values());
    }

    if !options.common_labels.is_empty() {
        let (labels, force) = (labels_in(file, options)?, options.force_common_labels);
        add_pairs(labels, &options.common_labels, Some(variables), force)
            .map_err(|name| taken(name, "label", "forceCommonLabels"))?;
    }
    if !options.common_annotations.is_empty() {
        let variables = options.common_annotations_envsubst.then_some(variables);
        let (annotations, force) =
            (entry(file, "commonAnnotations"), options.force_common_annotations);
        add_pairs(annotations, &options.common_annotations, variables, force)
            .map_err(|name| taken(name, "annotation", "forceCommonAnnotations"))?;
    }

    for patch in &options.patches {
        items(file, "patches")?.push(patch.clone());
    }
    for component in &options.components {
        let components = items(file, "components")?;
        if components.iter().all(|listed| listed != component) {
            components.push(component.as_str().into());
        }
    }
    Ok(kustomization)
}

/// Leaves one entry for each name, in the order of the names. That order decides whether one
/// applies to the result of another.
fn set_images(file: &mut Value, written: impl Iterator<Item = String>) -> Result<(), Fault> {
    let mut by_name = written.map(|it| image(&it)).collect::<Result<BTreeMap<_, _>, _>>()?;
    for list in ["images", "imageTags"] {
        for mut own in items(file, list)?.drain(..) {
            if !own.is_object() {
                return Err(Fault::Invalid(format!("{list} has an entry that is not a map")));
            }
            let set = by_name.entry(text_of(&mut own, "name")).or_insert_with(|| own.clone());
            for part in IMAGE_PARTS {
                if set[part] == KEEP {
                    set[part] = entry(&mut own, part).take();
                }
            }
        }
    }
    for image in by_name.values_mut().filter_map(Value::as_object_mut) {
        image.retain(|part, value| *value != KEEP || !IMAGE_PARTS.contains(&part.as_str()));
    }
    file["images"] = by_name.into_values().collect();
    Ok(())
}

/// Reads `[name=]image[:tag][@digest]`, as a name and an entry of `images`.
fn image(written: &str) -> Result<(String, Value), Fault> {
    let (name, reference) = written.split_once('=').unwrap_or(("", written));
    let (reference, digest) = reference.split_once('@').unwrap_or((reference, ""));
    let tagged = reference.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (repository, tag) = tagged.unwrap_or((reference, ""));
    if repository == written {
        return Err(Fault::Invalid(format!(
            "kustomize.images: {written:?} changes nothing; add :TAG, @DIGEST or =IMAGE"
        )));
    }
    let (name, new_name) = if name.is_empty() { (repository, "") } else { (name, repository) };
    let parts = IMAGE_PARTS.into_iter().zip([new_name, tag, digest]);
    let parts = parts.filter(|(_, value)| !value.is_empty());
    Ok((name.into(), parts.chain([("name", name)]).collect()))
}

/// The map that the Application's labels go into: the first that has the same reach.
fn labels_in<'v>(file: &'v mut Value, options: &Kustomize) -> Result<&'v mut Value, Fault> {
    let in_templates = options.label_include_templates;
    if !options.label_without_selector {
        let cause =
            "kustomize.labelIncludeTemplates needs labelWithoutSelector; set both or neither";
        return if in_templates {
            Err(Fault::invalid(cause))
        } else {
            Ok(entry(file, "commonLabels"))
        };
    }
    let labels = items(file, "labels")?;
    let alike = labels.iter_mut().position(|it| {
        let is_object = it.is_object();
        let mut is_set = |name| field(it, name).is_some_and(|flag| *flag == true);
        is_object && !is_set("includeSelectors") && is_set("includeTemplates") == in_templates
    });
    let at = alike.unwrap_or_else(|| {
        labels.push(json!({"includeTemplates": in_templates}));
        labels.len() - 1
    });
    Ok(entry(&mut labels[at], "pairs"))
}

/// Fails with a name that is there already.
fn add_pairs<'p>(
    map: &mut Value,
    pairs: &'p BTreeMap<String, String>,
    variables: Option<&Variables>,
    force: bool,
) -> Result<(), &'p str> {
    for (name, written) in pairs {
        let value = variables.map_or_else(|| written.clone(), |it| it.expand(written));
        let unquoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        if map.get(name).is_some() && !force {
            return Err(name);
        } else if map.is_object() || map.is_null() {
            map[name] = unquoted.unwrap_or(&value).into();
        }
    }
    Ok(())
}

fn taken(name: &str, sort: &str, option: &str) -> Fault {
    Fault::Invalid(format!("it already has the {sort} {name:?}; set kustomize.{option}"))
}

/// A field of an object, in whichever case it is spelt. One that is absent is added as null.
fn entry<'v>(object: &'v mut Value, name: &str) -> &'v mut Value {
    field(object, name);
    &mut object[name]
}

fn items<'v>(file: &'v mut Value, name: &str) -> Result<&'v mut Vec<Value>, Fault> {
    let list = entry(file, name);
    if list.is_null() {
        *list = json!([]);
    }
    list.as_array_mut().ok_or_else(|| Fault::Invalid(format!("{name} is not a list")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(kustomization: Value, options: Value) -> Result<Value, String> {
        let options = serde_json::from_value(options).unwrap();
        apply(kustomization, &options, &Variables::default()).map_err(|fault| fault.to_string())
    }

    #[test]
    fn an_image_reads_as_in_kustomize_edit() {
        let own = json!({"name": "web", "newName": "mirror/web", "newTag": "1"});
        let cases = [
            (json!(["web:2"]), json!({"name": "web", "newTag": "2"})),
            (json!(["web=*:2"]), json!({"name": "web", "newName": "mirror/web", "newTag": "2"})),
            (json!(["web=host:5000/web"]), json!({"name": "web", "newName": "host:5000/web"})),
            (
                json!(["web:3@sha256:a"]),
                json!({"name": "web", "newTag": "3", "digest": "sha256:a"}),
            ),
            (json!(["web:2", "web:*"]), json!({"name": "web", "newTag": "1"})),
        ];
        for (images, expected) in cases {
            let edited = edited(json!({"imageTags": [own]}), json!({"images": images})).unwrap();
            assert_eq!(edited, json!({"images": [expected], "imageTags": []}), "{images}");
        }
    }

    #[test]
    fn an_image_that_is_set_may_be_renamed_by_the_kustomization() {
        let rename = json!({"name": "zone/app", "newName": "mirror/app"});
        let set = json!({"name": "app", "newName": "zone/app", "newTag": "2"});
        let edited = edited(json!({"images": [rename]}), json!({"images": ["app=zone/app:2"]}));
        assert_eq!(edited.unwrap()["images"], json!([set, rename]));
    }

    #[test]
    fn a_label_replaces_the_kustomizations_own_only_by_force() {
        let common = |value| json!({"commonLabels": {"a": value}});
        let listed = |value| json!({"labels": [{"pairs": {"a": value}}]});
        let cases = [(common("old"), false, common("new")), (listed("old"), true, listed("new"))];
        for (own, is_listed, expected) in cases {
            let mut options = common("\"new\"");
            options["labelWithoutSelector"] = is_listed.into();
            assert!(
                edited(own.clone(), options.clone()).unwrap_err().contains("forceCommonLabels")
            );
            options["forceCommonLabels"] = true.into();
            assert_eq!(edited(own, options), Ok(expected));
        }
    }

    #[test]
    fn what_cannot_be_edited_is_named() {
        let templates = json!({"commonLabels": {"a": "b"}, "labelIncludeTemplates": true});
        let image = json!({"images": ["web:1"]});
        let cases = [
            (json!({}), json!({"images": ["web"]}), "add :TAG"),
            (json!({}), templates, "needs labelWithoutSelector"),
            (json!({"images": 1}), image.clone(), "images is not a list"),
            (json!({"images": [1]}), image.clone(), "images has an entry"),
            (json!([]), image, "not a kustomization"),
        ];
        for (kustomization, options, expected) in cases {
            let fault = edited(kustomization, options).unwrap_err();
            assert!(fault.contains(expected), "{fault}");
        }
    }
}
