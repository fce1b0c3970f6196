//! The work that delivers an Application.

use std::collections::BTreeMap;

use k8s_openapi::{Resource, api::core::v1::Namespace};
use kube::core::ObjectMeta;
use serde_json::{Value, json};
use towline_schema::{
    argo::{self, AppProject, Application},
    details,
    gitops::install,
    json::RawJson,
    meta::{Meta, ObjectKey, is_dns_label},
    pull::{
        self, Model, PullWork, Target,
        wire::{annotation, feedback, label},
    },
    sync::annotation::LAST_APPLIED,
    text,
    work::{
        FeedbackPath, FeedbackRule, FeedbackScrapeType, FeedbackType, IgnoreCondition,
        IgnoreFields, ManifestConfig, ManifestWork, ManifestWorkSpec, ServerSideApply,
        StrategyType, UpdateStrategy,
    },
};

use crate::{notice::Refusal, requests::Handoff};

/// Upstream's value, whichever Argo CD runs on the spoke.
const MANAGING_INSTANCE: &str = "openshift-gitops";

type Strings = BTreeMap<String, String>;

/// Where a copy stands in relation to the hub Application that it is made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Position {
    /// On another cluster or in another namespace, under the same name.
    Apart,
    /// On the hub's own cluster, where its name is taken by the original, under another name.
    Beside,
}

impl Position {
    /// A work keeps the position that it has, unless its agent refuses that. A copy that is running
    /// would otherwise be abandoned for a new one, merely because a cluster's label has changed.
    pub(crate) fn of(
        app: &Application,
        target: Target<'_>,
        work: Option<PullWork<'_>>,
        is_aimed_at_hub: bool,
    ) -> Self {
        let is_beside = match work {
            Some(work) => {
                work.copy().is_some_and(|copy| copy.name == name_beside(app.name()))
                    || work.would_overwrite_original()
            }
            None => is_aimed_at_hub && app.metadata.namespace.as_deref() == Some(target.namespace),
        };
        if is_beside { Self::Beside } else { Self::Apart }
    }
}

/// The name of a copy that stands beside the original of this name.
pub(crate) fn name_beside(original: &str) -> String {
    const SUFFIX: &str = "-hub-copy";
    let stem = text::prefix(original, 253 - SUFFIX.len());
    format!("{}{SUFFIX}", stem.trim_end_matches('.'))
}

/// Everything that a work is made from.
pub(crate) struct Parts<'a> {
    pub(crate) app: &'a Application,
    pub(crate) target: Target<'a>,
    pub(crate) position: Position,
    pub(crate) project: &'a AppProject,
    pub(crate) handoff: &'a Handoff,
}

impl Parts<'_> {
    /// The disarmed work, if the Application is well formed and its manifests fit in `limit` bytes.
    pub(crate) fn render(&self, limit: usize) -> Result<ManifestWork, Refusal> {
        let mut work = ManifestWork { metadata: self.metadata(), spec: self.spec(), status: None };
        let finalizers = pull::withhold(&mut work, &copy_finalizers(self.app));
        let manifests =
            [self.namespace()?, self.project(), self.copy(finalizers)?].map(RawJson::from);
        let size = manifests.iter().map(|manifest| manifest.as_str().len()).sum();
        if size > limit {
            return Err(Refusal::TooLarge { size, limit });
        }
        work.spec.workload.manifests = manifests.into();
        Ok(work)
    }

    fn copy_name(&self) -> String {
        match self.position {
            Position::Apart => self.app.name().into(),
            Position::Beside => name_beside(self.app.name()),
        }
    }

    fn set(&self) -> Option<ObjectKey> {
        Some(ObjectKey::new(self.app.key().namespace, self.app.application_set()?))
    }

    fn metadata(&self) -> ObjectMeta {
        let ObjectKey { namespace, name } = self.app.key();
        let mut annotations = Strings::from([
            (annotation::HUB_NAMESPACE.into(), namespace),
            (annotation::HUB_NAME.into(), name),
            (details::ANNOTATION.into(), details::APPLICATION.into()),
        ]);
        annotations.extend(self.handoff.marks());
        if pull::model(self.app) == Some(Model::Agent) {
            annotations.insert(annotation::MODEL.into(), Model::Agent.key().into());
        }
        let labels = match self.set() {
            None => Strings::from([(label::PULL.into(), "true".into())]),
            Some(set) => {
                annotations.insert(annotation::HOSTING_SET.into(), set.to_string());
                Strings::from([
                    (label::APPLICATION_SET.into(), "true".into()),
                    (label::APPLICATION_SET_HASH.into(), pull::set_hash(&set)),
                ])
            }
        };
        ObjectMeta {
            name: Some(pull::work_name(self.app)),
            namespace: Some(self.target.cluster.into()),
            labels: Some(labels),
            annotations: Some(annotations),
            ..ObjectMeta::default()
        }
    }

    /// All of the spec but its manifests.
    fn spec(&self) -> ManifestWorkSpec {
        let project = self.project.key();
        let project = pull::identifier::<AppProject>(&project.namespace, &project.name);
        let rules = feedback::RULES.map(|(name, path)| (name, path.to_owned()));
        let rules =
            rules.into_iter().chain(self.handoff.feedback()).map(|(name, path)| FeedbackRule {
                type_: FeedbackType::JsonPaths,
                json_paths: vec![FeedbackPath {
                    name: name.into(),
                    path,
                    ..FeedbackPath::default()
                }],
            });
        let mut manifest_configs = vec![ManifestConfig {
            resource_identifier: pull::identifier::<Application>(
                self.target.namespace,
                &self.copy_name(),
            ),
            feedback_rules: rules.collect(),
            update_strategy: Some(copy_strategy()),
            // OCM's agent would replay a consumed request along with any edit, so the hub
            // must hear of that at once. Its watches are few, and not for keeping.
            feedback_scrape_type: if self.handoff.is_pending() {
                FeedbackScrapeType::Watch
            } else {
                FeedbackScrapeType::Poll
            },
            ..ManifestConfig::default()
        }];
        let configure = |resource_identifier, strategy: StrategyType| ManifestConfig {
            resource_identifier,
            update_strategy: Some(strategy.into()),
            ..ManifestConfig::default()
        };
        if self.position == Position::Beside {
            // These are the hub's own, and writing them back could undo a newer edit.
            let namespace = pull::identifier::<Namespace>("", self.target.namespace);
            manifest_configs
                .extend([namespace, project].map(|id| configure(id, StrategyType::ReadOnly)));
        } else if project.name == argo::DEFAULT_PROJECT {
            // A spoke's own `default` project governs Applications that the hub knows nothing of.
            manifest_configs.push(configure(project, StrategyType::CreateOnly));
        }
        ManifestWorkSpec { manifest_configs, ..Default::default() }
    }

    fn namespace(&self) -> Result<Value, Refusal> {
        let name = self.target.namespace;
        if !is_dns_label(name) {
            return Err(Refusal::BadNamespace(name.into()));
        }
        let metadata = ObjectMeta {
            name: Some(name.into()),
            labels: Some([(argo::MANAGED_BY.into(), MANAGING_INSTANCE.into())].into()),
            annotations: Some([(argo::SYNC_OPTIONS.into(), "Delete=false".into())].into()),
            ..ObjectMeta::default()
        };
        Ok(manifest::<Namespace>(&metadata, []))
    }

    fn project(&self) -> Value {
        let hub = &self.project.metadata;
        let metadata = ObjectMeta {
            name: hub.name.clone(),
            namespace: hub.namespace.clone(),
            labels: non_empty(without(hub.labels.as_ref(), &[])),
            annotations: non_empty(without(hub.annotations.as_ref(), &[LAST_APPLIED])),
            ..ObjectMeta::default()
        };
        let spec = self.project.spec.as_ref().and_then(|spec| spec.parse().ok());
        manifest::<AppProject>(&metadata, [("spec", spec.unwrap_or_else(|| json!({})))])
    }

    fn copy(&self, finalizers: Vec<String>) -> Result<Value, Refusal> {
        let hub_only = [
            annotation::CLUSTER,
            annotation::TARGET_NAMESPACE,
            annotation::REQUEST,
            argo::SKIP_RECONCILE,
            argo::REFRESH,
        ];
        let hub_only = [&hub_only[..], &argo::BOOKKEEPING].concat();
        // With the add-on's label, an agent would take the copy for the installation of Argo CD.
        let mut labels = without(self.app.metadata.labels.as_ref(), &[label::PULL, install::LABEL]);
        let mut annotations = without(self.app.metadata.annotations.as_ref(), &hub_only);
        annotations.extend(self.handoff.annotations());
        annotations
            .extend(self.destination().map(|names| (annotation::HUB_DESTINATION.into(), names)));
        if let Some(set) = self.set() {
            labels.insert(label::APPLICATION_SET.into(), "true".into());
            annotations.insert(annotation::HOSTING_SET.into(), set.to_string());
        }
        if self.position == Position::Beside {
            // The set would take a copy with this mark for one of the Applications that it generates.
            annotations.remove(argo::set::GENERATED_BY);
            annotations.insert(annotation::ORIGINAL_NAME.into(), self.app.name().into());
        }
        let metadata = ObjectMeta {
            name: Some(self.copy_name()),
            namespace: Some(self.target.namespace.into()),
            labels: non_empty(labels),
            annotations: non_empty(annotations),
            finalizers: Some(finalizers).filter(|list| !list.is_empty()),
            ..ObjectMeta::default()
        };
        let operation = self.handoff.operation().map(|operation| ("operation", operation.clone()));
        let fields = [("spec", self.copy_spec()?)].into_iter().chain(operation);
        Ok(manifest::<Application>(&metadata, fields))
    }

    /// What the destination is called before it is rewritten, if a sync window may ask for that.
    fn destination(&self) -> Option<String> {
        self.project.spec.as_ref().filter(|spec| spec.as_str().contains("\"syncWindows\""))?;
        let spec: Value = self.app.spec.as_ref()?.parse().ok()?;
        let names = ["name", "server"].map(|field| spec["destination"][field].as_str());
        let is_news = |name: &&str| !["", argo::IN_CLUSTER_SERVER].contains(name);
        let names: Vec<_> = names.into_iter().flatten().filter(is_news).collect();
        (!names.is_empty()).then(|| names.join(","))
    }

    fn copy_spec(&self) -> Result<Value, Refusal> {
        let malformed = |field| Refusal::Malformed { field, expected: "an object" };
        let spec = self.app.spec.as_ref().and_then(|spec| spec.parse().ok());
        let mut spec = spec.filter(Value::is_object).ok_or(malformed("spec"))?;
        if spec.get("destination").is_some_and(|destination| !destination.is_object()) {
            return Err(malformed("spec.destination"));
        }
        pull::aim_at_own_cluster(&mut spec, self.target);
        Ok(spec)
    }
}

/// The hub owns the copy's fields, but Argo CD must be free to consume requests.
pub(crate) fn copy_strategy() -> UpdateStrategy {
    let requests = IgnoreFields {
        condition: IgnoreCondition::OnSpokeChange,
        json_paths: vec![
            ".operation".into(),
            format!(".metadata.annotations[\"{}\"]", argo::REFRESH),
        ],
        ..IgnoreFields::default()
    };
    let options =
        ServerSideApply { force: true, ignore_fields: vec![requests], ..Default::default() };
    UpdateStrategy { type_: StrategyType::ServerSideApply, server_side_apply: Some(options) }
}

/// An Application's finalizers, less those that the hub's garbage collector adds on deletion, and
/// those of delete hooks: Argo CD would run the hooks for a copy that is deleted by mistake.
pub(crate) fn copy_finalizers(app: &Application) -> Vec<String> {
    let is_the_hubs =
        |name: &str| matches!(name, "foregroundDeletion" | "orphan") || argo::runs_hooks(name);
    app.metadata.finalizers.iter().flatten().filter(|name| !is_the_hubs(name)).cloned().collect()
}

fn manifest<K: Resource>(
    metadata: &ObjectMeta,
    fields: impl IntoIterator<Item = (&'static str, Value)>,
) -> Value {
    let head = [
        ("apiVersion", K::API_VERSION.into()),
        ("kind", K::KIND.into()),
        ("metadata", json!(metadata)),
    ];
    head.into_iter().chain(fields).collect()
}

fn without(map: Option<&Strings>, keys: &[&str]) -> Strings {
    let kept = map.into_iter().flatten().filter(|(key, _)| !keys.contains(&key.as_str()));
    kept.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// The API server drops an empty map from a manifest, which would then never compare equal.
fn non_empty(map: Strings) -> Option<Strings> {
    Some(map).filter(|map| !map.is_empty())
}
