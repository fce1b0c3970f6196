//! An Application as it is stored, and the fields of its spec that are supported.
//!
//! A field with no place here is refused by name: see [`crate::json::read`].

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::{
    Metadata, NamespaceResourceScope, Resource, apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::Value;
use towline_schema::{argo, json::RawJson, mirror, pull};

use super::{argocd_cm::is_argocd_cm, manifest::Manifest, source::Source};
use crate::resource::ResourceId;

/// Unlike [`argo::Application`], it keeps the whole status, which is written back.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Application {
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: Option<RawJson>,
    pub(crate) operation: Option<RawJson>,
    pub(crate) status: Option<RawJson>,
}

impl Application {
    /// The objects in its status, which are all that it could prune or delete.
    pub(crate) fn listed_objects(&self) -> Vec<ResourceId> {
        #[derive(Deserialize)]
        struct Status {
            resources: Vec<ResourceId>,
        }
        let status = self.status.as_ref().and_then(|status| status.parse::<Status>().ok());
        status.map(|status| status.resources).unwrap_or_default()
    }
}

impl Resource for Application {
    const API_VERSION: &str = argo::Application::API_VERSION;
    const GROUP: &str = argo::Application::GROUP;
    const KIND: &str = argo::Application::KIND;
    const VERSION: &str = argo::Application::VERSION;
    const URL_PATH_SEGMENT: &str = argo::Application::URL_PATH_SEGMENT;
    type Scope = NamespaceResourceScope;
}

impl Metadata for Application {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// Whether an Application is a hub's original, which only its copy deploys, or a mirror. A hub that
/// is also a spoke holds those too.
pub(crate) fn is_original(app: &Application) -> bool {
    let mut view = argo::Application::default();
    view.metadata.labels.clone_from(&app.metadata.labels);
    // A status can be large, and few have a route.
    let status =
        app.status.as_ref().filter(|it| it.as_str().contains(pull::wire::condition::ROUTE));
    view.status = status.and_then(|status| status.parse().ok()).unwrap_or_default();
    pull::model(&view).is_some() || mirror::is_written_by_an_agent(&app.metadata)
}

/// [`is_original`], for an Application that has been read as any object is.
pub(crate) fn is_original_object(object: &Value) -> bool {
    let metadata = ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default();
    let status = Some(object["status"].clone().into());
    is_original(&Application { metadata, status, ..Application::default() })
}

/// A field as a tree, which is null if the field is absent.
pub(crate) fn tree(field: Option<&RawJson>) -> Value {
    field.and_then(|json| json.parse().ok()).unwrap_or_default()
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) project: String,
    pub(crate) source: Option<Source>,
    pub(crate) sources: Vec<Source>,
    pub(super) source_hydrator: Value,
    pub(crate) destination: Destination,
    pub(crate) sync_policy: SyncPolicy,
    pub(crate) ignore_differences: Vec<IgnoreRule>,
    #[serde(deserialize_with = "at_least_zero")]
    pub(crate) revision_history_limit: Option<usize>,
    #[serde(rename = "info")]
    _info: Value,
}

fn at_least_zero<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<usize>, D::Error> {
    Ok(Some(i64::deserialize(deserializer)?.try_into().unwrap_or(0)))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Destination {
    pub(crate) server: String,
    pub(crate) name: String,
    pub(crate) namespace: String,
}

#[derive(Clone, Default, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct IgnoreRule {
    pub(crate) group: String,
    pub(crate) kind: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) json_pointers: Vec<String>,
    pub(crate) jq_path_expressions: Vec<String>,
    pub(crate) managed_fields_managers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SyncPolicy {
    automated: Option<Automated>,
    pub(crate) sync_options: Vec<String>,
    pub(crate) managed_namespace_metadata: Option<NamespaceMetadata>,
    /// Checked here, and copied into each automated operation.
    #[serde(rename = "retry")]
    _retry: Retry,
    #[serde(skip)]
    pub(crate) suspension: Suspension,
}

/// Whether pruning has to wait for a setting that cannot be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Suspension {
    #[default]
    None,
    Full,
    /// For the Application that manages `argocd-cm`, whose fix may be to prune that.
    WhileArgoCdCmIsWanted,
}

impl Suspension {
    pub(crate) fn holds_for(self, wanted: &[Arc<Manifest>]) -> bool {
        match self {
            Self::None => false,
            Self::Full => true,
            Self::WhileArgoCdCmIsWanted => wanted.iter().any(|each| is_argocd_cm(&each.id)),
        }
    }
}

impl SyncPolicy {
    pub(crate) fn automated(&self) -> Option<Automated> {
        self.automated.filter(|automated| automated.enabled != Some(false))
    }

    /// Whether `automated.prune` is written, even beside `enabled: false`.
    pub(crate) fn says_prune(&self) -> bool {
        self.automated.is_some_and(|automated| automated.prune)
    }

    pub(crate) fn allows_empty(&self) -> bool {
        self.automated.is_some_and(|automated| automated.allow_empty)
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Automated {
    enabled: Option<bool>,
    allow_empty: bool,
    pub(crate) prune: bool,
    pub(crate) self_heal: bool,
}

#[derive(Clone, Default, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct NamespaceMetadata {
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Retry {
    /// Negative for no limit.
    limit: i64,
    backoff: Backoff,
    /// A changed source always ends the retries of an automated sync.
    #[serde(rename = "refresh")]
    _refresh: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Backoff {
    #[serde(deserialize_with = "duration")]
    duration: Option<Duration>,
    factor: Option<u32>,
    #[serde(deserialize_with = "duration")]
    max_duration: Option<Duration>,
}

/// Reads `2m`, or a bare number of seconds.
fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let text = String::deserialize(deserializer)?;
    let read =
        || text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(&text));
    (!text.is_empty()).then(read).transpose().map_err(D::Error::custom)
}

impl Retry {
    /// How long to wait after `retries` retries have failed too, if another is allowed.
    pub(crate) fn delay(&self, retries: u32) -> Option<Duration> {
        let Backoff { duration, factor, max_duration } = self.backoff;
        let growth = factor.unwrap_or(2).saturating_pow(retries);
        let delay = duration.unwrap_or(Duration::from_secs(5)).saturating_mul(growth);
        let delay = delay.min(max_duration.unwrap_or(Duration::from_mins(3)));
        let is_allowed = self.limit < 0 || i64::from(retries) < self.limit;
        is_allowed.then(|| delay.clamp(Duration::from_secs(1), Duration::from_hours(24)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::json::{Read, read};

    #[test]
    fn an_unknown_field_is_named_unless_it_is_empty() {
        let jsonnet = |jsonnet| json!({"source": {"directory": {"jsonnet": jsonnet}}});
        let cases = [
            (json!({"sources": [{}, {"novel": "v"}]}), Some("spec.sources[1].novel: no such")),
            (jsonnet(json!({"lib": ["a"]})), Some("spec.source.directory.jsonnet.lib: no")),
            (jsonnet(json!({"lib": []})), None),
            (json!({"syncPolicy": {"automated": {"selfheal": true}}}), Some("automated.selfheal")),
            (json!({"syncPolicy": {"automated": {"prune": "yes"}}}), Some("automated.prune: inv")),
            (json!({"syncPolicy": {"retry": {"backoff": {"duration": "x"}}}}), Some("duration: ")),
            (json!({"revisionHistoryLimit": -1, "sourceHydrator": {"drySource": {}}}), None),
            (json!({"syncPolicy": null, "info": [{"name": "a"}], "source": {"helm": null}}), None),
        ];
        for (spec, expected) in cases {
            let fault = read::<Spec>("spec", &spec).and_then(Read::whole).err();
            assert_eq!(fault.is_some(), expected.is_some(), "{spec}: {fault:?}");
            assert!(
                fault.iter().zip(expected).all(|(fault, text)| fault.to_string().contains(text)),
                "{fault:?}"
            );
        }
    }

    #[test]
    fn retries_back_off_up_to_their_limit() {
        let tuned =
            json!({"limit": -1, "backoff": {"duration": "2", "factor": 3, "maxDuration": "1m"}});
        let cases = [
            (json!({}), 0, None),
            (json!({"limit": 2}), 1, Some(10)),
            (json!({"limit": 2}), 2, None),
            (json!({"limit": 1, "backoff": {"duration": "0s"}}), 0, Some(1)),
            (tuned.clone(), 2, Some(18)),
            (tuned, u32::MAX, Some(60)),
        ];
        for (retry, retries, seconds) in cases {
            let delay = read::<Retry>("retry", &retry).unwrap().value.delay(retries);
            assert_eq!(delay, seconds.map(Duration::from_secs), "{retry} after {retries}");
        }
    }
}
