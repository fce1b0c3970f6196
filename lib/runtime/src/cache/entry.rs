//! One version of one object, as the layers, views and indexes of a cache share it.

use std::sync::Arc;

use kube::Resource;
use towline_schema::meta::{Meta, ObjectKey};

use super::shelf::Shelved;

/// A namespace and a name.
pub(super) type Key<'a> = (&'a str, &'a str);

pub(super) fn borrowed(key: &ObjectKey) -> Key<'_> {
    (&key.namespace, &key.name)
}

/// Versions of one kind rise with each write. One that is no number sorts first.
pub(super) fn number(version: &str) -> u64 {
    version.parse().unwrap_or_default()
}

pub(super) fn version_of(object: &impl Resource) -> u64 {
    number(object.meta().resource_version.as_deref().unwrap_or_default())
}

pub(super) enum Entry<T> {
    Plain(Arc<T>),
    Shelved(Arc<Shelved<T>>),
}

impl<T> Clone for Entry<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Plain(object) => Self::Plain(Arc::clone(object)),
            Self::Shelved(shelved) => Self::Shelved(Arc::clone(shelved)),
        }
    }
}

/// Only the clones of one entry are equal.
impl<T> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Plain(one), Self::Plain(other)) => Arc::ptr_eq(one, other),
            (Self::Shelved(one), Self::Shelved(other)) => Arc::ptr_eq(one, other),
            _ => false,
        }
    }
}

impl<T: Resource> Entry<T> {
    pub(super) fn key(&self) -> Key<'_> {
        match self {
            Self::Plain(object) => {
                (object.meta().namespace.as_deref().unwrap_or_default(), object.name())
            }
            Self::Shelved(shelved) => borrowed(&shelved.key),
        }
    }

    pub(super) fn owned_key(&self) -> ObjectKey {
        let (namespace, name) = self.key();
        ObjectKey::new(namespace, name)
    }

    pub(super) fn uid(&self) -> &str {
        match self {
            Self::Plain(object) => object.uid_str(),
            Self::Shelved(shelved) => &shelved.uid,
        }
    }

    pub(super) fn version(&self) -> u64 {
        match self {
            Self::Plain(object) => version_of(&**object),
            Self::Shelved(shelved) => shelved.version,
        }
    }

    /// The object, which may have to be unpacked.
    pub(super) fn open(&self) -> Arc<T> {
        match self {
            Self::Plain(object) => Arc::clone(object),
            Self::Shelved(shelved) => shelved.open(),
        }
    }
}
