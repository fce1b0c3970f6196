//! Naming objects, and reading the metadata that every kind has.

use std::fmt;

use kube::Resource;
use serde::{Deserialize, Serialize};

/// Names an object within its kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectKey {
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

impl ObjectKey {
    /// The key of a namespaced object.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of a cluster-scoped object.
    pub fn cluster_scoped(name: impl Into<String>) -> Self {
        Self::new("", name)
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// Whether `name` could name a namespace.
pub fn is_dns_label(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&name.len()) && name.bytes().all(is_allowed) && name.trim_matches('-') == name
}

/// Whether `name` could name an object of most kinds.
pub fn is_subdomain(name: &str) -> bool {
    // Unlike a namespace's name, a part of an object's may be longer than 63.
    let is_part = |part: &str| {
        part.trim_matches('-') == part
            && !part.is_empty()
            && part
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

/// Whether `word` could be the value of a label, if that is not empty.
pub fn is_word(word: &str) -> bool {
    is_dns_label(&word.to_ascii_lowercase().replace(['_', '.'], "-"))
}

/// Whether `key` could be that of a label or an annotation.
pub fn is_qualified(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => is_subdomain(&prefix.to_ascii_lowercase()) && is_word(name),
        None => is_word(key),
    }
}

/// Borrowing accessors for the metadata of any kind.
pub trait Meta: Resource {
    /// The object's namespace and name.
    fn key(&self) -> ObjectKey {
        ObjectKey::new(self.meta().namespace.as_deref().unwrap_or_default(), self.name())
    }

    /// The object's name.
    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    /// The object's UID; empty until it is stored.
    fn uid_str(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    /// The generation of the object's spec; 0 until it is stored.
    fn generation(&self) -> i64 {
        self.meta().generation.unwrap_or_default()
    }

    /// The value of one label.
    fn label(&self, key: &str) -> Option<&str> {
        self.meta().labels.as_ref()?.get(key).map(String::as_str)
    }

    /// The value of one annotation.
    fn annotation(&self, key: &str) -> Option<&str> {
        self.meta().annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// Whether the object carries this finalizer.
    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.meta().finalizers.iter().flatten().any(|held| held == finalizer)
    }

    /// Whether the object has been deleted and only waits for its finalizers.
    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    /// Whether the metadata is that of `earlier`, but for what the server changes at any write.
    fn has_metadata_of(&self, earlier: &Self) -> bool {
        let [now, earlier] = [self, earlier].map(Self::meta).map(|it| {
            let life = (&it.uid, &it.deletion_timestamp, &it.finalizers, &it.owner_references);
            (life, &it.labels, &it.annotations)
        });
        now == earlier
    }
}

impl<T: Resource> Meta for T {}
