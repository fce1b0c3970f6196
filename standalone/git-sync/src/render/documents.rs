//! Finding the objects in a file, or in a program's output.

use std::path::Path;

use serde_json::Value;
use towline_git::Checkout;
use towline_schema::yaml;

use crate::{fault::Fault, json::text, spec::Manifest};

/// An Application's status lists each object twice, and must fit in etcd.
const MAX_OBJECTS: usize = 1500;
const MAX_BYTES: usize = 32 << 20;
pub(super) const MAX_FILE_BYTES: u64 = 10 << 20;

/// The first document of a file.
pub(super) fn read_yaml(files: &Checkout, file: &Path) -> Result<Value, Fault> {
    let documents = yaml::documents(&files.read(file, MAX_FILE_BYTES)?);
    let documents =
        documents.map_err(|error| Fault::Invalid(format!("{}, {error}", file.display())))?;
    Ok(documents.into_iter().next().map(|document| document.value).unwrap_or_default())
}

#[derive(Debug, Default)]
pub(super) struct Found {
    pub(super) manifests: Vec<Manifest>,
    pub(super) skipped: Vec<String>,
    /// About settings that were not honoured.
    pub(super) warnings: Vec<String>,
    bytes: usize,
}

impl Found {
    /// Reads a file. `origin` names a place in it, given the line.
    pub(super) fn read(
        &mut self,
        file: &[u8],
        origin: impl Fn(usize) -> String,
    ) -> Result<(), Fault> {
        let documents = yaml::documents(file)
            .map_err(|error| Fault::Invalid(error.cause).at(origin(error.line)))?;
        documents
            .into_iter()
            .try_for_each(|document| self.take(document.value, &origin(document.line)))
    }

    pub(super) fn append(&mut self, other: Self) -> Result<(), Fault> {
        self.skipped.extend(other.skipped);
        self.warnings.extend(other.warnings);
        other.manifests.into_iter().try_for_each(|manifest| self.push(manifest))
    }

    pub(super) fn take(&mut self, mut document: Value, origin: &str) -> Result<(), Fault> {
        let is_object = |value: &Value| {
            ["apiVersion", "kind", "metadata"].iter().any(|field| value.get(field).is_some())
        };
        // Argo CD's `findManifests` passes over data that lies beside manifests, such as values and patches.
        let is_data = match &document {
            Value::Object(_) => !is_object(&document),
            Value::Array(items) => !items.iter().any(is_object),
            _ => false,
        };
        let is_list = text(&document["kind"]).ends_with("List");
        match document.get_mut("items").filter(|_| is_list) {
            Some(Value::Array(items)) => {
                items.drain(..).try_for_each(|item| self.take(item, origin))
            }
            Some(Value::Null) => Ok(()),
            _ if is_data => {
                self.skipped.push(origin.to_owned());
                Ok(())
            }
            _ => self.push(Manifest::new(document, origin.to_owned())?),
        }
    }

    fn push(&mut self, manifest: Manifest) -> Result<(), Fault> {
        self.bytes += manifest.json.as_str().len();
        if self.manifests.len() == MAX_OBJECTS || self.bytes > MAX_BYTES {
            let limits = format!("{MAX_OBJECTS} objects or {} MiB", MAX_BYTES >> 20);
            return Err(Fault::Invalid(format!(
                "the Application has more than {limits}; split it"
            )));
        }
        self.manifests.push(manifest);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OBJECT: &str = "{apiVersion: v1, kind: Pod, metadata: {name: a}}";

    fn read(file: &str) -> Result<(usize, usize), String> {
        let mut found = Found::default();
        found
            .read(file.as_bytes(), |line| format!("line {line}"))
            .map_err(|fault| fault.to_string())?;
        Ok((found.manifests.len(), found.skipped.len()))
    }

    #[test]
    fn lists_are_unpacked_and_data_is_passed_over() {
        assert_eq!(read(&format!("kind: List\nitems: [{OBJECT}, {OBJECT}]")), Ok((2, 0)));
        assert_eq!(read(&format!("replicas: 1\n---\n{OBJECT}\n---\n- op: add")), Ok((1, 2)));
        assert_eq!(read("# nothing\n---\nkind: List\nitems:"), Ok((0, 0)));
    }

    #[test]
    fn what_is_left_of_a_manifest_is_an_error_and_not_an_absence() {
        let remains =
            ["apiVer", "apiVersion: v1", "kind: Pod\nmetadata: {name: a}", "a: [", "- kind: Pod"];
        for remains in remains {
            let fault = read(&format!("{OBJECT}\n---\n{remains}")).unwrap_err();
            assert!(fault.starts_with("line 3: ") || fault.starts_with("line 4: "), "{fault}");
        }
    }

    #[test]
    fn the_number_of_objects_is_limited() {
        let file = |count| format!("{OBJECT}\n---\n").repeat(count);
        assert_eq!(read(&file(MAX_OBJECTS)), Ok((MAX_OBJECTS, 0)));
        assert!(read(&file(MAX_OBJECTS + 1)).unwrap_err().contains("1500 objects"));
    }
}
