//! How `argocd-cm` has deployed objects marked.
//!
//! The tracking annotation is written under every method, and alone decides whose an object is
//! once towline has applied it. Charts and controllers copy labels, so a label proves nothing.

use serde_json::Value;
use towline_schema::{
    meta::is_dns_label,
    sync::{INSTANCE_LABEL, annotation::INSTALLATION_ID},
    text::prefix,
};

use crate::{
    fault::Fault,
    json::{annotation, text},
};

const MAX_LABEL: usize = 63;
/// Of a label's prefix, and of an installation's ID.
const MAX_NAME: usize = 253;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Tracking {
    method: Method,
    label_key: Option<String>,
    installation: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Method {
    #[default]
    Annotation,
    AnnotationAndLabel,
    Label,
}

impl Tracking {
    pub(crate) fn set_method(&mut self, name: &str) -> Result<(), Fault> {
        self.method = match name.trim() {
            "" | "annotation" => Method::Annotation,
            "annotation+label" => Method::AnnotationAndLabel,
            "label" => Method::Label,
            _ => return Err(Fault::invalid("it must be annotation, annotation+label or label")),
        };
        Ok(())
    }

    /// A key that the API server refuses would fail every apply, that of its own revert too.
    pub(crate) fn set_label_key(&mut self, key: &str) -> Result<(), Fault> {
        let key = Some(key.trim()).filter(|key| !key.is_empty());
        if !key.is_none_or(is_label_key) {
            return Err(Fault::invalid("it must be the key of a label, such as example.com/app"));
        }
        self.label_key = key.map(Into::into);
        Ok(())
    }

    pub(crate) fn set_installation(&mut self, id: &str) -> Result<(), Fault> {
        if id.len() > MAX_NAME {
            return Err(Fault::Invalid(format!("it may have at most {MAX_NAME} bytes")));
        }
        self.installation = id.into();
        Ok(())
    }

    /// The same, as if Argo CD tracked by the label alone.
    pub(crate) fn by_label(self) -> Self {
        Self { method: Method::Label, ..self }
    }

    fn label_key(&self) -> &str {
        self.label_key.as_deref().unwrap_or(INSTANCE_LABEL)
    }

    /// What it adds to the metadata of the objects of `instance`: a field, a key and a value each.
    pub(crate) fn marks<'s>(&'s self, instance: &'s str) -> Vec<[&'s str; 3]> {
        let mut marks = Vec::new();
        if self.method != Method::Annotation {
            // As in Argo CD's `TruncateLabel`: a label must end in a letter or a digit.
            let cut = prefix(instance, MAX_LABEL).trim_end_matches(['-', '_', '.']);
            marks.push(["labels", self.label_key(), cut]);
        }
        if !self.installation.is_empty() {
            marks.push(["annotations", INSTALLATION_ID, &self.installation]);
        }
        marks
    }

    /// The Application that Argo CD would take an object for, if it tracked by the label alone.
    pub(crate) fn instance_in_label<'v>(&self, object: &'v Value) -> Option<&'v str> {
        let instance = text(&object["metadata"]["labels"][self.label_key()]);
        (self.method == Method::Label && !instance.is_empty()).then_some(instance)
    }

    pub(super) fn is_of_this_installation(&self, object: &Value) -> bool {
        annotation(object, INSTALLATION_ID) == self.installation
    }
}

fn is_label_key(key: &str) -> bool {
    let (domain, name) = key.split_once('/').map_or((None, key), |(at, name)| (Some(at), name));
    domain.is_none_or(|domain| domain.len() <= MAX_NAME && domain.split('.').all(is_dns_label))
        && is_dns_label(&name.to_ascii_lowercase().replace(['_', '.'], "-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_is_cut_to_a_valid_label() {
        let mut tracking = Tracking::default();
        assert!(tracking.marks("web").is_empty());
        tracking.set_method("annotation+label").unwrap();
        let stem = "a".repeat(61);
        let name = format!("{stem}_-web");
        assert_eq!(tracking.marks(&name), [["labels", INSTANCE_LABEL, &stem]]);
    }

    #[test]
    fn only_what_kubernetes_accepts_is_a_label_key() {
        for key in ["", "app", "My_App.1", "argocd.argoproj.io/instance"] {
            assert!(Tracking::default().set_label_key(key).is_ok(), "{key}");
        }
        for key in ["/app", "a/", "a/b/c", "Example.com/app", "app_", "é", &"a".repeat(64)] {
            assert!(Tracking::default().set_label_key(key).is_err(), "{key}");
        }
    }
}
