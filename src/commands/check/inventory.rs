//! All that there is to check: what was written, and what the renders so far have brought.

use std::collections::{HashMap, HashSet};

use kube::core::DynamicObject;
use towline_git_sync::Finding;
use towline_schema::meta::Meta;

use super::object::{Identity, Object, Place, Role};

/// What the check of one Application or set has found.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) failure: Option<Finding>,
    pub(super) warnings: Vec<Finding>,
    /// The Applications, sets and settings that it deploys or generates.
    pub(super) children: Vec<Object>,
}

pub(super) type Outcomes = HashMap<Identity, Outcome>;

pub(super) struct Entry<'a> {
    pub(super) object: &'a Object,
    pub(super) identity: Identity,
    /// The Application that deploys it, or the set that generates it.
    pub(super) parent: Option<&'a Object>,
    /// Where it is written, or else where its nearest ancestor is.
    pub(super) place: Option<&'a Place>,
}

pub(super) struct Inventory<'a> {
    pub(super) entries: Vec<Entry<'a>>,
    /// Of two with one kind and name, the later counts.
    pub(super) settings: Vec<DynamicObject>,
}

impl<'a> Inventory<'a> {
    pub(super) fn new(written: &'a [Object], outcomes: &'a Outcomes) -> Self {
        let mut inventory = Self { entries: Vec::new(), settings: Vec::new() };
        let mut positions = HashMap::new();
        for object in written {
            inventory.add(object, None, &mut positions);
        }
        let mut next = 0;
        while let Some(entry) = inventory.entries.get(next) {
            for child in outcomes.get(&entry.identity).map_or(&[][..], |found| &found.children) {
                inventory.add(child, Some(next), &mut positions);
            }
            next += 1;
        }
        inventory
    }

    fn add(
        &mut self,
        object: &'a Object,
        parent: Option<usize>,
        positions: &mut HashMap<Identity, usize>,
    ) {
        match object.role {
            Role::Setting => return self.settings.push(object.manifest.clone()),
            Role::Unreadable => return,
            Role::Application | Role::ApplicationSet => {}
        }
        let parent = parent.map(|at| &self.entries[at]);
        let place = object.place.as_ref().or_else(|| parent?.place);
        let (identity, parent) = (object.identity(), parent.map(|parent| parent.object));
        if let Some(known) = positions.get(&identity) {
            let known = &mut self.entries[*known];
            known.parent = known.parent.or(parent);
        } else {
            positions.insert(identity.clone(), self.entries.len());
            self.entries.push(Entry { object, identity, parent, place });
        }
    }

    /// Leaves out each file's object that is deployed only in another form, as a Kustomize base
    /// is. That form takes over its place.
    pub(super) fn into_deployed(self) -> Vec<Entry<'a>> {
        let name = |entry: &Entry<'a>| (entry.object.role, entry.object.manifest.name());
        let is_patched = |entry: &&Entry| {
            entry.object.place.is_none()
                && entry.parent.is_some_and(|parent| parent.role == Role::Application)
        };
        let patched: HashSet<_> = self.entries.iter().filter(is_patched).map(name).collect();
        let (bases, mut entries): (Vec<_>, Vec<_>) = (self.entries.into_iter())
            .partition(|entry| entry.parent.is_none() && patched.contains(&name(entry)));
        for entry in entries.iter_mut().filter(|entry| entry.object.place.is_none()) {
            let base = bases.iter().find(|base| name(base) == name(entry));
            entry.place = base.and_then(|base| base.place).or(entry.place);
        }
        entries
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// From `name@spec`, and with a line if it is in a file.
    fn app(text: &str, line: Option<usize>) -> Object {
        let (name, spec) = text.split_once('@').unwrap();
        let manifest = json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "metadata": {"name": name},
            "spec": spec,
        });
        Object::of(manifest, line.map(|line| Place { file: "f".into(), line })).unwrap()
    }

    #[test]
    fn each_definition_is_listed_once_in_the_form_that_is_deployed() {
        // What the files hold, what the first of those renders, and each entry with its line.
        let cases = [
            ("root@1 a@1", "a@1", "root@1:1 a@1:2"),
            ("root@1", "a@1", "root@1:1 a@1:1"),
            ("root@1 a@1", "a@2", "root@1:1 a@2:2"),
            ("root@1 a@1 a@2", "a@1", "root@1:1 a@1:2 a@2:3"),
            ("root@1", "root@1", "root@1:1"),
            ("root@1", "root@2", "root@2:1"),
        ];
        for (files, rendered, expected) in cases {
            let written = files.split(' ').zip(1..).map(|(text, line)| app(text, Some(line)));
            let written: Vec<_> = written.collect();
            let outcome = Outcome { children: vec![app(rendered, None)], ..Outcome::default() };
            let outcomes = Outcomes::from([(written[0].identity(), outcome)]);
            let listed =
                Inventory::new(&written, &outcomes).into_deployed().into_iter().map(|entry| {
                    let (manifest, line) = (&entry.object.manifest, entry.place.unwrap().line);
                    format!(
                        "{}@{}:{line}",
                        manifest.name(),
                        manifest.data["spec"].as_str().unwrap()
                    )
                });
            assert_eq!(listed.collect::<Vec<_>>().join(" "), expected, "{files}, then {rendered}");
        }
    }
}
