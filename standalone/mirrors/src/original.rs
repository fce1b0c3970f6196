//! An Application on the spoke, cut down to what its mirror shows.

use std::collections::BTreeMap;

use k8s_openapi::{
    Metadata, NamespaceResourceScope, Resource, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use towline_git::Remote;
use towline_schema::{
    argo::{self, Application},
    details::clip,
    json::RawJson,
    meta::Meta,
    mirror::{self, Report},
    pull,
};

const MAX_SOURCES: usize = 20;
/// What is shown of a source beside its address. Values, parameters and variables may be secret.
const SOURCE_FIELDS: [&str; 5] = ["path", "chart", "targetRevision", "ref", "name"];

#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Original {
    /// Only what names it and its version.
    metadata: ObjectMeta,
    /// `None` if it is not to be mirrored.
    pub(crate) picture: Option<Picture>,
}

/// All of a mirror that its agent writes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Picture {
    annotations: BTreeMap<String, String>,
    spec: RawJson,
}

impl TryFrom<Value> for Original {
    type Error = serde_json::Error;

    fn try_from(object: Value) -> Result<Self, Self::Error> {
        let mut app = Application::default();
        app.metadata = ObjectMeta::deserialize(&object["metadata"])?;
        let conditions = Deserialize::deserialize(&object["status"]["conditions"]);
        app.status.conditions = conditions.unwrap_or_default();
        // The last two are found where the spoke is a hub as well.
        let is_hidden = app.label(mirror::LABEL) == Some("false")
            || mirror::is_written_by_an_agent(&app.metadata)
            || pull::model(&app).is_some();
        let picture = (!is_hidden).then(|| Picture {
            annotations: BTreeMap::from([
                (mirror::ORIGINAL.into(), app.key().to_string()),
                (mirror::REPORT.into(), Report::of(&object).to_annotation()),
                (argo::SKIP_RECONCILE.into(), "true".into()),
            ]),
            spec: inert(&object["spec"]).into(),
        });
        let ObjectMeta { namespace, name, uid, resource_version, .. } = app.metadata;
        let metadata = ObjectMeta { name, namespace, resource_version, uid, ..Default::default() };
        Ok(Self { metadata, picture })
    }
}

impl Picture {
    /// Whether a mirror has this picture, and nothing that would make anyone act on it.
    pub(crate) fn is_on(&self, live: &Application) -> bool {
        let ObjectMeta { labels, annotations, finalizers, owner_references, .. } = &live.metadata;
        *labels == Some(Self::labels())
            && annotations.as_ref() == Some(&self.annotations)
            && live.spec.as_ref() == Some(&self.spec)
            && (finalizers, owner_references, &live.operation) == (&None, &None, &None)
    }

    /// The mirror, in place of any that is `live`. That keeps only its status, which is the hub's.
    pub(crate) fn to_mirror(&self, name: &str, live: Option<&Value>) -> Value {
        let mut mirror = json!({
            "apiVersion": Application::API_VERSION,
            "kind": Application::KIND,
            "metadata": {"name": name, "labels": Self::labels(), "annotations": self.annotations},
            "spec": self.spec,
        });
        if let Some(live) = live {
            mirror["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            if let Some(status) = live.get("status") {
                mirror["status"] = status.clone();
            }
        }
        mirror
    }

    fn labels() -> BTreeMap<String, String> {
        [(mirror::LABEL.into(), "true".into())].into()
    }
}

/// A spec that says where the workload comes from, and with which nothing can be deployed.
fn inert(spec: &Value) -> Value {
    let text = |value: &Value| clip(value.as_str().unwrap_or_default());
    let mut inert = json!({
        "project": text(&spec["project"]),
        "destination": {"server": mirror::NOWHERE, "namespace": text(&spec["destination"]["namespace"])},
    });
    let sources = argo::sources(spec);
    match &sources.iter().take(MAX_SOURCES).map(source).collect::<Vec<_>>()[..] {
        [] => {}
        [only] => inert["source"] = only.clone(),
        several => inert["sources"] = several.into(),
    }
    inert
}

fn source(source: &Value) -> Value {
    let field = |name: &str| Some((name.to_owned(), clip(source[name].as_str()?).into()));
    let mut shown: Map<_, _> = SOURCE_FIELDS.into_iter().filter_map(field).collect();
    shown.insert("repoURL".into(), address(source["repoURL"].as_str().unwrap_or_default()).into());
    shown.into()
}

/// An address without its login or query, either of which may be a token.
fn address(url: &str) -> String {
    let plain = match Remote::public(url) {
        Ok(remote) => remote.url().to_owned(),
        Err(_) if url.contains('@') => return "(an address with a login)".into(),
        // Such as a registry's, which has no scheme.
        Err(_) => url.to_owned(),
    };
    clip(plain.split(['?', '#']).next().unwrap_or_default())
}

impl Resource for Original {
    const API_VERSION: &str = Application::API_VERSION;
    const GROUP: &str = Application::GROUP;
    const KIND: &str = Application::KIND;
    const VERSION: &str = Application::VERSION;
    const URL_PATH_SEGMENT: &str = Application::URL_PATH_SEGMENT;
    type Scope = NamespaceResourceScope;
}

impl Metadata for Original {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picture(mut object: Value) -> Option<Picture> {
        (object["metadata"]["namespace"], object["metadata"]["name"]) = ("a".into(), "web".into());
        Original::try_from(object).unwrap().picture
    }

    #[test]
    fn an_address_loses_whatever_may_be_a_token() {
        let cases = [
            ("https://git.test/a.git", "https://git.test/a.git"),
            ("https://TOKEN@git.test/a.git", "https://git.test/a.git"),
            ("https://git.test/a.git?token=TOKEN", "https://git.test/a.git"),
            ("https://me:TOKEN@git.test/a.git", "(an address with a login)"),
            ("https://me:TO/KEN@git.test/a.git", "(an address with a login)"),
            ("git@git.test:a.git", "git@git.test:a.git"),
            ("registry.test/charts", "registry.test/charts"),
        ];
        for (written, shown) in cases {
            assert_eq!(address(written), shown);
        }
    }

    #[test]
    fn a_picture_does_not_depend_on_anything_that_may_be_secret() {
        let with = |secret: &str| {
            let source = json!({
                "repoURL": "https://git.test/a.git",
                "helm": {"valuesObject": {"password": secret}, "parameters": [{"value": secret}]},
                "plugin": {"env": [{"name": "KEY", "value": secret}]},
            });
            picture(json!({
                "metadata": {"labels": {"a": secret}, "annotations": {"b": secret}},
                "spec": {"source": source, "info": [{"value": secret}]},
                "operation": {"sync": {"source": source}},
                "status": {
                    "sync": {"status": "Synced", "comparedTo": {"source": source}},
                    "history": [{"source": source}],
                },
            }))
        };
        assert!(with("one").is_some());
        assert_eq!(with("one"), with("two"));
    }

    #[test]
    fn a_picture_is_bounded() {
        let long = "x".repeat(100_000);
        let source = json!({"repoURL": long, "path": long});
        let status = json!({"health": {"status": long, "message": long}});
        let picture = picture(json!({"spec": {"sources": vec![source; 50]}, "status": status}));
        assert!(picture.unwrap().to_mirror("web.a", None).to_string().len() < 50_000);
    }

    #[test]
    fn what_opts_out_or_belongs_to_a_hub_has_no_picture() {
        let cases = [
            (json!({"labels": {mirror::LABEL: "false"}}), false),
            (json!({"labels": {mirror::LABEL: "true"}}), true),
            (json!({"annotations": {mirror::ORIGINAL: "a/web"}}), false),
            (json!({"labels": {pull::wire::label::PULL: "1"}}), false),
        ];
        for (metadata, is_shown) in cases {
            assert_eq!(picture(json!({"metadata": metadata})).is_some(), is_shown, "{metadata}");
        }
    }
}
