//! A ManifestWork, read as the delivery of one Application.

use std::borrow::Cow;

use jiff::Timestamp;
use k8s_openapi::{Resource, apimachinery::pkg::apis::meta::v1::Condition};

use super::{
    Hold, Model, Target,
    arming::armed_finalizers,
    identifier, is_application,
    wire::{annotation, feedback, label},
};
use crate::{
    argo::{self, Application},
    details::Details,
    meta::{Meta, ObjectKey},
    work::{
        ManifestStatus, ManifestWork, ResourceIdentifier, StrategyType,
        wire::{condition, reason},
    },
};

/// A work that delivers an Application. The Application on the spoke is called its *copy*.
#[derive(Clone, Copy, Debug)]
pub struct PullWork<'a>(&'a ManifestWork);

impl<'a> PullWork<'a> {
    /// Reads a work as the pull model's, if it is marked as such.
    pub fn new(work: &'a ManifestWork) -> Option<Self> {
        let marked = [label::PULL, label::APPLICATION_SET].map(|key| work.label(key));
        let named = work.annotation(annotation::HUB_NAME).is_some_and(|name| !name.is_empty());
        (named && marked.contains(&Some("true"))).then_some(Self(work))
    }

    /// The work itself.
    pub fn work(self) -> &'a ManifestWork {
        self.0
    }

    /// The cluster that it is for.
    pub fn cluster(self) -> &'a str {
        self.0.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// The hub Application that it was made from.
    pub fn application(self) -> ObjectKey {
        let part = |key| self.0.annotation(key).unwrap_or_default();
        ObjectKey::new(part(annotation::HUB_NAMESPACE), part(annotation::HUB_NAME))
    }

    /// How that Application was selected when the work was last built.
    pub fn model(self) -> Model {
        let is_agents = self.0.annotation(annotation::MODEL) == Some(Model::Agent.key());
        if is_agents { Model::Agent } else { Model::Basic }
    }

    /// The ApplicationSet that owns that Application.
    pub fn application_set(self) -> Option<ObjectKey> {
        let (namespace, name) = self.0.annotation(annotation::HOSTING_SET)?.split_once('/')?;
        Some(ObjectKey::new(namespace, name))
    }

    /// Names the copy, unless the work has been edited to hold no Application.
    pub fn copy(self) -> Option<Cow<'a, ResourceIdentifier>> {
        let spec = &self.0.spec;
        let mut ids = spec.manifest_configs.iter().map(|config| &config.resource_identifier);
        let configured = ids.find(|id| {
            id.resource == Application::URL_PATH_SEGMENT
                && Some(id.name.as_str()) == self.0.annotation(annotation::HUB_NAME)
                && !id.namespace.contains('*')
        });
        configured.map(Cow::Borrowed).or_else(|| {
            let ObjectKey { namespace, name } = self.manifest()?.key();
            Some(Cow::Owned(identifier::<Application>(&namespace, &name)))
        })
    }

    /// The copy as the work ships it. Each call decodes it.
    pub fn manifest(self) -> Option<Application> {
        let mut manifests = self.0.spec.workload.manifests.iter();
        manifests.rfind(|manifest| is_application(manifest))?.parse().ok()
    }

    /// Whether the workload goes too, once the work is armed and deleted.
    pub fn cascades(self) -> bool {
        armed_finalizers(self.0).iter().any(|finalizer| argo::cascades(finalizer))
    }

    /// Whether deleting the work as it stands would delete the copy.
    pub fn is_armed(self) -> bool {
        self.copy().is_some_and(|copy| !self.0.spec.orphans(&copy))
    }

    /// Until when the hub is to leave the work as `cluster remove --delete-workloads` armed it.
    pub fn armed_until(self) -> Option<Timestamp> {
        self.0.annotation(annotation::ARMED_UNTIL)?.parse().ok()
    }

    /// Whether the cluster is known to have no copy.
    pub fn is_copy_absent(self) -> bool {
        let available = self.copy_condition(condition::AVAILABLE);
        self.can_have_no_copy() || available.is_some_and(|available| available.status == "False")
    }

    /// Whether the copy cannot exist at all, so that it has deployed nothing either.
    pub fn can_have_no_copy(self) -> bool {
        // With no resource name, the cluster does not serve Applications.
        self.would_overwrite_original()
            || self.copy_status().is_some_and(|status| status.resource_meta.resource.is_empty())
    }

    /// Whether the agent has found a hub Application in the place of the copy, and left it alone.
    pub fn would_overwrite_original(self) -> bool {
        let applied = self.copy_condition(condition::APPLIED);
        applied.is_some_and(|applied| applied.reason == reason::WOULD_OVERWRITE_ORIGINAL)
    }

    /// Whether the work delivers to this cluster and namespace.
    pub fn serves(self, target: Target<'_>) -> bool {
        self.cluster() == target.cluster
            && self.copy().is_none_or(|copy| copy.namespace == target.namespace)
    }

    /// Whether the copy's strategy is `ReadOnly`, whoever set that.
    pub fn is_frozen(self) -> bool {
        self.copy().is_some_and(|copy| {
            let strategy = self.0.spec.strategy_for(&copy);
            strategy.is_some_and(|strategy| strategy.type_ == StrategyType::ReadOnly)
        })
    }

    /// Whether the switch would freeze it. A release that is under way is seen through.
    pub fn can_be_frozen(self) -> bool {
        self.copy().is_some() && !self.is_frozen() && !self.is_releasing()
    }

    /// Whether the copy is being handed over to its spoke, after which the work goes.
    pub fn is_releasing(self) -> bool {
        self.is_set(annotation::RELEASE)
    }

    /// Whether the work is on its way out, so that no Application can claim it any more.
    pub fn is_leaving(self) -> bool {
        self.0.is_deleting() || self.is_releasing()
    }

    /// The work's deletion, if it has been held for a person.
    pub fn hold(self) -> Option<Hold<'a>> {
        Hold::of(self.0)
    }

    /// What the agent last reported about the copy, perhaps for an older generation.
    pub fn copy_status(self) -> Option<&'a ManifestStatus> {
        let copy = self.copy()?;
        // An agent leaves `resource` empty if its cluster does not serve Applications.
        self.0.status.as_ref()?.resource_status.manifests.iter().find(|entry| {
            let meta = &entry.resource_meta;
            meta.is(&copy) || (meta.kind == Application::KIND && meta.name == copy.name)
        })
    }

    /// One condition of that report.
    pub fn copy_condition(self, type_: &str) -> Option<&'a Condition> {
        self.copy_status()?.condition(type_)
    }

    /// The copy's `Applied` condition, if the agent has answered the work's current generation.
    pub fn answer(self) -> Option<&'a Condition> {
        let applied = self.copy_condition(condition::APPLIED)?;
        (applied.observed_generation == self.0.metadata.generation).then_some(applied)
    }

    /// Whether the agent has applied the current generation to the copy. The work's own `Applied`
    /// condition does not tell: it also fails when another work disagrees about the project.
    pub fn is_confirmed(self) -> bool {
        self.answer().is_some_and(|applied| applied.status == "True")
    }

    /// Whether it carries a request for a sync, which the hub has not yet seen the cluster take.
    pub fn requests_sync(self) -> bool {
        let rules = self.0.spec.manifest_configs.iter().flat_map(|config| &config.feedback_rules);
        rules.flat_map(|rule| &rule.json_paths).any(|path| path.name == feedback::PENDING_OPERATION)
    }

    /// When the sync began that the cluster last reported as running, if it did.
    pub fn running_sync(self) -> Option<Timestamp> {
        self.feedback(feedback::OPERATION_PHASE).filter(|phase| *phase == argo::RUNNING)?;
        self.feedback(feedback::OPERATION_STARTED_AT)?.parse().ok()
    }

    /// When the sync began that the agent is to terminate, if there is one.
    pub fn sync_to_terminate(self) -> Option<Timestamp> {
        self.0.annotation(annotation::TERMINATE)?.parse().ok()
    }

    /// Whether the copy was reported on by towline's agent, as OCM's sends no details.
    pub fn has_details(self) -> bool {
        self.copy_status().is_some_and(|copy| Details::from_feedback(copy).spec.is_some())
    }

    /// A text value that was fed back about the copy.
    pub fn feedback(self, name: &str) -> Option<&'a str> {
        self.copy_status()?.feedback(name)?.as_str()
    }

    fn is_set(self, key: &str) -> bool {
        self.0.annotation(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}
