//! Where a kind is served, and which of its objects are meant.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use towline_schema::meta::ObjectKey;

use crate::store::{Fault, Filter};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Where a kind is served.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    /// The API group; empty for the core group.
    pub group: String,
    /// The API version.
    pub version: String,
    /// The plural resource name.
    pub resource: String,
}

impl Endpoint {
    pub(crate) fn of<K: kube::Resource<DynamicType = ()>>() -> Self {
        let [group, version, resource] = [K::group, K::version, K::plural].map(|it| it(&()).into());
        Self { group, version, resource }
    }

    /// The path of a group and version, which is also where discovery describes it.
    pub fn group_path(group: &str, version: &str) -> String {
        match group {
            "" => format!("/api/{}", encode(version)),
            group => format!("/apis/{}/{}", encode(group), encode(version)),
        }
    }

    pub(super) fn collection_path(&self, namespace: &str) -> Result<String, String> {
        let base = Self::group_path(&self.group, &self.version);
        let resource = segment(&self.resource)?;
        match namespace {
            "" => Ok(format!("{base}/{resource}")),
            namespace => Ok(format!("{base}/namespaces/{}/{resource}", segment(namespace)?)),
        }
    }

    pub(super) fn object_path(&self, key: &ObjectKey) -> Result<String, String> {
        Ok(format!("{}/{}", self.collection_path(&key.namespace)?, segment(&key.name)?))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}", self.resource, self.group)
    }
}

pub(crate) fn encode(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

/// Refuses a name that would address something else, such as the whole collection.
fn segment(name: &str) -> Result<impl fmt::Display, String> {
    if matches!(name, "" | "." | "..") || name.contains(['/', '%']) {
        return Err(format!("{name:?} is not a valid name"));
    }
    Ok(encode(name))
}

/// Which objects a list or watch covers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scope {
    pub(super) namespace: String,
    pub(super) labels: String,
    pub(super) fields: String,
}

impl Scope {
    /// Every object of the kind.
    pub fn all() -> Self {
        Self::default()
    }

    /// The objects of one namespace.
    pub fn namespace(namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..Self::default() }
    }

    /// One object.
    pub fn object(key: &ObjectKey) -> Self {
        Self::namespace(&key.namespace).fields(format!("metadata.name={}", key.name))
    }

    /// Narrows the scope by a label selector.
    pub fn labels(self, selector: impl Into<String>) -> Self {
        Self { labels: selector.into(), ..self }
    }

    /// Narrows the scope by a field selector.
    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self { fields: selector.into(), ..self }
    }

    /// The same for a store, which selects only by a name and by one label.
    pub(crate) fn filter(&self) -> Result<Filter, Fault> {
        let (label, value) = self.labels.split_once('=').unwrap_or((&self.labels, ""));
        let name = self.fields.strip_prefix("metadata.name=").unwrap_or_default();
        let is_plain = |text: &&str| !text.contains(['=', '!', ',', ' ']);
        if ![label, value, name].iter().all(is_plain) || name.is_empty() != self.fields.is_empty() {
            return Err(Fault::Invalid("a store selects only by a name and by one label".into()));
        }
        let [namespace, name, label, value] = [&self.namespace, name, label, value].map(Into::into);
        Ok(Filter { namespace, name, label, value })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_addresses_one_object_or_is_refused() {
        let endpoint =
            Endpoint { group: String::new(), version: "v1".into(), resource: "secrets".into() };
        let cases = [
            ("a", "b", Some("/api/v1/namespaces/a/secrets/b")),
            ("", "system:x y?", Some("/api/v1/secrets/system%3Ax%20y%3F")),
            ("a", "", None),
            ("a", "..", None),
            ("a", "b/status", None),
            ("a/b", "c", None),
            ("a", "b%2Fc", None),
        ];
        for (namespace, name, expected) in cases {
            let path = endpoint.object_path(&ObjectKey::new(namespace, name)).ok();
            assert_eq!(path.as_deref(), expected, "{namespace}/{name}");
        }
    }

    #[test]
    fn a_store_is_given_no_selector_that_it_would_misread() {
        let cases = [
            (Scope::all(), Some(["", "", "", ""])),
            (Scope::object(&ObjectKey::new("east", "web")), Some(["east", "web", "", ""])),
            (Scope::all().labels("a/b"), Some(["", "", "a/b", ""])),
            (Scope::all().labels("a=b"), Some(["", "", "a", "b"])),
            (Scope::all().labels("a!=b"), None),
            (Scope::all().labels("a in (b)"), None),
            (Scope::all().fields("spec.a=b"), None),
        ];
        for (scope, expected) in cases {
            let filter = scope.filter().ok().map(|it| [it.namespace, it.name, it.label, it.value]);
            assert_eq!(filter, expected.map(|it| it.map(String::from)), "{scope:?}");
        }
    }
}
