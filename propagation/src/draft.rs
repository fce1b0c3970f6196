//! The changes that the hub makes to a work without rebuilding it.

use jiff::Timestamp;
use k8s_openapi::Resource;
use serde_json::{Value, json};
use towline_schema::{
    argo::{AppProject, Application},
    json::RawJson,
    meta::Meta,
    pull::{self, FreezeOrder, Hold, HoldReason, PullWork, wire::annotation},
    sync::annotation::DELETION_DECISIONS,
    work::{ManifestWork, StrategyType, UpdateStrategy},
};

use crate::render::copy_strategy;

/// A work as it should be, next to the work as it is.
pub(crate) struct Draft<'a> {
    live: PullWork<'a>,
    next: ManifestWork,
}

impl<'a> Draft<'a> {
    pub(crate) fn of(live: PullWork<'a>) -> Self {
        let ManifestWork { metadata, spec, .. } = live.work();
        Self {
            live,
            next: ManifestWork { metadata: metadata.clone(), spec: spec.clone(), status: None },
        }
    }

    /// The work to write, unless writing it would change nothing.
    pub(crate) fn changes(self) -> Option<ManifestWork> {
        let live = self.live.work();
        (self.next.metadata != live.metadata || self.next.spec != live.spec).then_some(self.next)
    }

    /// Takes labels, annotations and spec wholesale from a freshly rendered work.
    pub(crate) fn replace(mut self, rendered: ManifestWork) -> Self {
        self.next.metadata.labels = rendered.metadata.labels;
        self.next.metadata.annotations = rendered.metadata.annotations;
        self.next.spec = rendered.spec;
        // The order that it names may still stand.
        match self.live.work().annotation(annotation::EXEMPT_FROM) {
            Some(order) => self.annotate(annotation::EXEMPT_FROM, order),
            None => self,
        }
    }

    /// Gives the project that the work carries another spec, if it is the one of this name.
    pub(crate) fn with_project(mut self, name: &str, spec: &RawJson) -> Self {
        for manifest in &mut self.next.spec.workload.manifests {
            if let Ok(mut object) = manifest.parse::<Value>()
                && object["kind"] == AppProject::KIND
                && object["metadata"]["name"] == name
            {
                object["spec"] = json!(spec);
                *manifest = object.into();
            }
        }
        self
    }

    pub(crate) fn exempt_from(mut self, order: Option<&FreezeOrder>) -> Self {
        order.inspect(|order| order.exempt(&mut self.next));
        self
    }

    pub(crate) fn freeze(mut self) -> Self {
        pull::freeze(&mut self.next);
        self
    }

    pub(crate) fn freeze_if(self, wanted: bool) -> Self {
        if wanted { self.freeze() } else { self }
    }

    /// Lets the agent write and delete the copy again, and nothing else.
    pub(crate) fn thaw_copy(self) -> Self {
        self.with_copy_strategy(&copy_strategy())
    }

    /// Has the agent drop its owner reference from the copy, and change nothing else.
    pub(crate) fn disown(self, copy_exists: bool) -> Self {
        // OCM's agent touches owners only under a strategy that writes. `CreateOnly` is the
        // mildest of those, but it would bring an absent copy back.
        let strategy = if copy_exists { StrategyType::CreateOnly } else { StrategyType::ReadOnly };
        self.freeze().with_copy_strategy(&strategy.into()).disarm()
    }

    fn with_copy_strategy(mut self, strategy: &UpdateStrategy) -> Self {
        let Some(copy) = self.live.copy() else { return self };
        let configs = self.next.spec.manifest_configs.iter_mut();
        for config in configs.filter(|config| config.resource_identifier.selects(&copy)) {
            config.update_strategy = Some(strategy.clone());
        }
        self
    }

    /// Makes the work take its copy along when it is deleted.
    pub(crate) fn arm(mut self) -> Self {
        pull::arm(&mut self.next);
        self
    }

    /// Makes the work safe to delete. See [`pull::disarm`].
    pub(crate) fn disarm(mut self) -> Self {
        pull::disarm(&mut self.next);
        self
    }

    /// Disarms the work, and notes the finalizers that decide whether the workload is to go.
    pub(crate) fn with_finalizers(mut self, finalizers: Option<&[String]>) -> Self {
        match finalizers {
            Some(finalizers) => pull::set_copy_finalizers(&mut self.next, finalizers),
            None => pull::disarm(&mut self.next),
        }
        self
    }

    /// Records a hold. An approval that predates it does not count.
    pub(crate) fn hold(self, reason: HoldReason, because: &str, since: Timestamp) -> Self {
        let mut draft = self.unmark();
        Hold::put(&mut draft.next, reason, because, since);
        draft
    }

    /// Forgets that the work was to be deleted: its hold, its approval, its move and its arming.
    pub(crate) fn unmark(mut self) -> Self {
        Hold::lift(&mut self.next);
        if let Some(annotations) = &mut self.next.metadata.annotations {
            annotations.remove(annotation::MOVING_TO);
            annotations.remove(annotation::ARMED_UNTIL);
        }
        self.disarm()
    }

    /// Puts on a work that is being deleted what a person has decided on its Application. A later
    /// confirmation, which was put on the work itself, stays.
    pub(crate) fn pass_on_decisions(mut self, app: &Application) -> Self {
        let time = |value: Option<&str>| value?.parse::<Timestamp>().ok();
        for key in DELETION_DECISIONS {
            if let Some(value) = app.annotation(key)
                && time(Some(value)) >= time(self.next.annotation(key))
            {
                self = self.annotate(key, value);
            }
        }
        self
    }

    pub(crate) fn annotate(mut self, key: &str, value: &str) -> Self {
        self.next.metadata.annotations.get_or_insert_default().insert(key.into(), value.into());
        self
    }
}
