//! Which Applications and sets a push concerns. In doubt it does, as a refresh does no harm.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    sync::Arc,
};

use serde_json::Value;
use towline_schema::{
    argo::{Application, ApplicationSet, hydrated_source},
    json::RawJson,
    meta::{Meta, ObjectKey},
    pull,
};

use crate::push::{Push, place};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reader {
    Application(ObjectKey),
    Set(ObjectKey),
}

impl fmt::Display for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Application(key) => write!(f, "Application {key}"),
            Self::Set(key) => write!(f, "ApplicationSet {key}"),
        }
    }
}

/// The readers of any of the pushes.
pub(crate) fn of(
    pushes: &[Push],
    applications: &[Arc<Application>],
    sets: &[Arc<ApplicationSet>],
) -> Vec<Reader> {
    let mut readers = Vec::new();
    let mut deployed = HashMap::<ObjectKey, HashSet<String>>::new();
    for app in applications.iter().filter(|app| !app.is_deleting()) {
        let sources = sources(&tree(app.spec.as_ref()));
        if let Some(set) = app.application_set() {
            let places = sources.iter().map(|source| source.place.clone());
            deployed.entry(ObjectKey::new(app.key().namespace, set)).or_default().extend(places);
        }
        // A source that is pinned names a commit, which no push moves.
        let follows = |push: &Push| {
            sources
                .iter()
                .any(|it| push.is_to(&it.place) && push.moved.moves(&it.revision, &it.tag_prefix))
        };
        if pull::target(app).is_some() && pushes.iter().any(follows) {
            readers.push(Reader::Application(app.key()));
        }
    }
    for set in sets.iter().filter(|set| !set.is_deleting()) {
        let mentions = Mentions::of(set, deployed.remove(&set.key()).unwrap_or_default());
        if pushes.iter().any(|push| mentions.include(push)) {
            readers.push(Reader::Set(set.key()));
        }
    }
    readers
}

struct Source {
    place: String,
    revision: String,
    tag_prefix: String,
}

fn tree(spec: Option<&RawJson>) -> Value {
    spec.and_then(|spec| spec.parse().ok()).unwrap_or_default()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default().trim()
}

fn sources(spec: &Value) -> Vec<Source> {
    let hydrated = hydrated_source(&spec["sourceHydrator"]);
    let all = spec["sources"].as_array().into_iter().flatten().chain([&spec["source"], &hydrated]);
    let source = |source: &Value| Source {
        place: place(text(&source["repoURL"])),
        revision: text(&source["targetRevision"]).to_owned(),
        tag_prefix: text(&source["tagPrefix"]).to_owned(),
    };
    all.map(source).filter(|source| !source.place.is_empty()).collect()
}

/// The repositories and the revisions that a set names. They are not kept in pairs, because a
/// generator's template may override either.
#[derive(Default)]
struct Mentions {
    places: HashSet<String>,
    /// Each with its tag prefix.
    revisions: Vec<(String, String)>,
    /// Whether a template decides on a revision.
    any_revision: bool,
}

impl Mentions {
    /// `deployed` has the places of its Applications, which is what its templates came to.
    fn of(set: &ApplicationSet, deployed: HashSet<String>) -> Self {
        let (spec, mut mentions) = (tree(set.spec.as_ref()), Self::default());
        mentions.gather(&spec["generators"]);
        // Any other set leaves the sources of its template for the clusters to read.
        if set.is_rolling() {
            mentions.gather(&spec["template"]);
            mentions.places.extend(deployed);
            mentions.any_revision |= !text(&spec["templatePatch"]).is_empty();
        }
        mentions
    }

    fn gather(&mut self, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.gather(item)),
            Value::Object(fields) => {
                let url = fields.get("repoURL");
                let names = ["revision", "targetRevision", "targetBranch"];
                let revision = names.into_iter().find_map(|name| fields.get(name));
                if url.or(revision).is_some() {
                    let (revision, prefix) = (revision.map_or("", text), text(&value["tagPrefix"]));
                    self.places.extend(url.map(|url| place(text(url))));
                    self.any_revision |= revision.contains("{{") || prefix.contains("{{");
                    self.revisions.push((revision.to_owned(), prefix.to_owned()));
                }
                fields.values().for_each(|field| self.gather(field));
            }
            _ => {}
        }
    }

    fn include(&self, push: &Push) -> bool {
        let is_moved = |(revision, prefix): &(String, String)| push.moved.moves(revision, prefix);
        self.places.iter().any(|place| push.is_to(place))
            && (self.any_revision || self.revisions.iter().any(is_moved))
    }
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::json;

    use super::*;
    use crate::push::tests::push;

    const SHOP: &str = "git@git.example:team/shop.git";
    const OTHER: &str = "git@git.example:team/other.git";

    fn decode<T: DeserializeOwned>(object: &Value) -> Arc<T> {
        Arc::new(serde_json::from_str(&object.to_string()).unwrap())
    }

    fn source(url: &str, revision: &str) -> Value {
        json!({"repoURL": url, "targetRevision": revision})
    }

    fn application(spec: &Value, is_delivered: bool) -> Arc<Application> {
        let owner = json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "name": "shop", "uid": "1",
        });
        decode(&json!({"spec": spec, "metadata": {
            "namespace": "team", "name": "web", "ownerReferences": [owner],
            "labels": {"apps.open-cluster-management.io/pull-to-ocm-managed-cluster": is_delivered.to_string()},
            "annotations": {"apps.open-cluster-management.io/ocm-managed-cluster": "east"},
        }}))
    }

    #[test]
    fn an_application_is_refreshed_if_it_is_delivered_and_follows_the_ref() {
        let hydrator =
            json!({"drySource": source(SHOP, "dry"), "syncSource": {"targetBranch": "main"}});
        let cases = [
            (json!({"source": source(SHOP, "main")}), true, true),
            (json!({"source": source(SHOP, "main")}), false, false),
            (json!({"source": {"repoURL": SHOP}}), true, true),
            (json!({"source": source(SHOP, &"a".repeat(40))}), true, false),
            (json!({"sources": [source(OTHER, "v1"), source(SHOP, "HEAD")]}), true, true),
            (json!({"sources": [source(OTHER, "main"), source(SHOP, "v1")]}), true, false),
            (json!({"sourceHydrator": hydrator}), true, true),
            (json!({"source": 7, "sources": "x", "sourceHydrator": []}), true, false),
        ];
        for (spec, is_delivered, expected) in cases {
            let readers = of(&[push("refs/heads/main")], &[application(&spec, is_delivered)], &[]);
            assert_eq!(!readers.is_empty(), expected, "{spec}");
        }
    }

    #[test]
    fn a_set_is_refreshed_if_it_generates_from_the_ref_or_pins_it() {
        let git = |url, revision| {
            let git = json!({"git": {"repoURL": url, "revision": revision}});
            json!({"generators": [{"matrix": {"generators": [{"clusters": {}}, git]}}]})
        };
        let template = |kind, url, revision| json!({"strategy": {"type": kind}, "template": {"spec": {"source": source(url, revision)}}});
        let cases = [
            (git(SHOP, "HEAD"), true),
            (git(SHOP, "next"), false),
            (git(OTHER, "main"), false),
            (template("RollingSync", SHOP, "main"), true),
            (template("RollingSync", SHOP, "next"), false),
            (template("RollingSync", SHOP, "{{.branch}}"), true),
            (template("RollingSync", "{{.url}}", "main"), true),
            (template("AllAtOnce", SHOP, "main"), false),
        ];
        let pinned = [application(&json!({"source": source(SHOP, &"a".repeat(40))}), true)];
        for (spec, expected) in cases {
            let set = json!({"metadata": {"namespace": "team", "name": "shop"}, "spec": spec});
            let readers = of(&[push("refs/heads/main")], &pinned, &[decode(&set)]);
            let shop = expected.then(|| Reader::Set(ObjectKey::new("team", "shop")));
            assert_eq!(readers, Vec::from_iter(shop), "{spec}");
        }
    }
}
