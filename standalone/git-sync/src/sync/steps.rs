//! The order of a sync.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use towline_schema::details::clip;

use super::{handover::Delay, policy::NoPruning, removal::Removal};
use crate::{
    compare::{ManagedResource, ResourceState},
    fault::Fault,
    resource::ResourceId,
    spec::SyncPhase,
    status::{OperationPhase, ResourceResult, ResultCode},
};

/// Within a wave, what others depend on comes first. Kinds that are not listed come last.
/// The order follows `kindOrder` in Argo CD's `sync_tasks.go`, and adds two that others need.
const KIND_ORDER: &str = "Namespace NetworkPolicy ResourceQuota LimitRange PodDisruptionBudget \
    PriorityClass ServiceAccount Secret ConfigMap StorageClass PersistentVolume \
    PersistentVolumeClaim CustomResourceDefinition ClusterRole ClusterRoleBinding Role RoleBinding \
    Service DaemonSet Pod ReplicationController ReplicaSet Deployment HorizontalPodAutoscaler \
    StatefulSet Job CronJob IngressClass Ingress APIService AppProject";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Apply,
    RunHook,
    Prune,
    /// The object is extra, and stays for this reason.
    Keep(&'static str),
}

/// What a task or a sync waits for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Wait {
    /// This, with when to look again if no watch would tell.
    For(String, Option<Duration>),
    /// The end of an object that this sync has deleted, in order to create it again.
    Recreation(ResourceId),
    /// Other Applications, before something is pruned.
    Handover(Delay),
    /// A person, before these objects are pruned.
    Confirmation(Vec<ResourceId>),
}

/// How a task stands in this pass.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum TaskState {
    Pending,
    /// It cannot start yet.
    Blocked(Wait),
    /// Its write is done, and this pass has not looked at the effect.
    Started,
    Unfinished(Wait),
    Succeeded,
    Failed,
}

pub(super) struct Task<'a> {
    pub(super) resource: &'a ManagedResource,
    pub(super) phase: SyncPhase,
    pub(super) action: Action,
    pub(super) state: TaskState,
}

impl Task<'_> {
    pub(super) fn result(
        &self,
        status: ResultCode,
        outcome: OperationPhase,
        message: &str,
    ) -> ResourceResult {
        ResourceResult {
            id: self.resource.id.clone(),
            version: self.resource.version.clone(),
            sync_phase: self.phase,
            hook_type: (self.action == Action::RunHook).then_some(self.phase),
            status,
            outcome,
            message: clip(message),
        }
    }

    pub(super) fn failure(&self, fault: Fault) -> ResourceResult {
        let origin = self.resource.wanted.as_ref().map_or("pruning", |wanted| &wanted.origin);
        self.result(ResultCode::SyncFailed, OperationPhase::Failed, &fault.at(origin).to_string())
    }
}

/// Tasks that start together, once all earlier ones have succeeded.
pub(super) type Step<'a> = Vec<Task<'a>>;

/// How much a sync is to do.
#[expect(clippy::struct_excessive_bools, reason = "the facts are independent")]
pub(crate) struct Extent<'a> {
    pub(crate) no_pruning: Option<NoPruning>,
    pub(crate) runs_hooks: bool,
    /// If any are named, all others are left alone.
    pub(crate) only: &'a [ResourceId],
    /// Whether the operation's strategy has `force`.
    pub(crate) is_forced: bool,
    pub(crate) is_automated: bool,
    /// Whether it is automated, and the Application has been rolled back.
    pub(crate) is_rollback: bool,
}

impl Extent<'_> {
    pub(crate) const EVERYTHING: Self = Self {
        no_pruning: None,
        runs_hooks: true,
        only: &[],
        is_forced: false,
        is_automated: false,
        is_rollback: false,
    };

    /// Whether the sync only undoes drift.
    pub(super) fn heals(&self) -> bool {
        self.is_automated && !self.only.is_empty()
    }

    fn covers(&self, id: &ResourceId) -> bool {
        let names = |named: &ResourceId| {
            named.name == id.name
                && id.is(&named.group, &named.kind)
                && ["", &id.namespace].contains(&named.namespace.as_str())
        };
        self.only.is_empty() || self.only.iter().any(names)
    }
}

/// Nothing is pruned until everything has been applied, so a sync that fails on the way has
/// removed nothing.
pub(super) fn plan_steps<'a>(pruning: &Removal<'a>, extent: &Extent) -> Vec<Step<'a>> {
    let mut resources: Vec<_> =
        pruning.resources.iter().filter(|resource| extent.covers(&resource.id)).collect();
    resources.sort_by_cached_key(|resource| (rank(&resource.id.kind), &resource.id.name));

    let (mut writes, mut prunes) = (Vec::new(), BTreeMap::<_, Step>::new());
    for resource in resources {
        let task = |phase, action| Task { resource, phase, action, state: TaskState::Pending };
        let mut add = |phase, action| writes.push(task(phase, action));
        match (resource.state, resource.hook()) {
            (ResourceState::Synced | ResourceState::OutOfSync, _) => {
                add(SyncPhase::Sync, Action::Apply);
            }
            (ResourceState::Hook, Some(hook)) if extent.runs_hooks => {
                hook.phases.iter().for_each(|phase| add(*phase, Action::RunHook));
            }
            (ResourceState::Extra, _) => {
                let spared = extent.no_pruning.filter(|why| why.spares(&resource.id));
                let kept =
                    spared.map(NoPruning::reason).or_else(|| pruning.reason_to_keep(resource));
                let own = resource.live.as_ref().and_then(|live| live.options.prune_last);
                let is_last = own.or(pruning.options.prune_last) == Some(true);
                // What stays is only reported, and must not make the sync wait.
                let place = kept.is_none().then_some((is_last, Reverse(resource.wave())));
                let action = kept.map_or(Action::Prune, Action::Keep);
                prunes.entry(place).or_default().insert(0, task(SyncPhase::Sync, action));
            }
            _ => {}
        }
    }

    let mut waves = in_waves(writes);
    let later = waves.split_off(&(SyncPhase::PostSync, i32::MIN));
    let mut steps: Vec<Step> = waves.into_values().collect();
    let mut with_last_wave = prunes.remove(&None).unwrap_or_default();
    let first = prunes.first_entry().filter(|first| matches!(first.key(), Some((false, _))));
    with_last_wave.extend(first.into_iter().flat_map(|first| first.remove_entry().1));
    match steps.last_mut().filter(|step| step.iter().all(|task| task.phase == SyncPhase::Sync)) {
        Some(last_wave) => last_wave.extend(with_last_wave),
        None => steps.push(with_last_wave),
    }
    steps.extend(prunes.into_values().chain(later.into_values()));
    steps.retain(|step| !step.is_empty());
    steps
}

fn rank(kind: &str) -> usize {
    KIND_ORDER.split(' ').take_while(|listed| *listed != kind).count()
}

/// What an object cannot be created without.
#[derive(PartialEq, Eq, Hash)]
enum Prerequisite<'a> {
    Namespace(&'a str),
    Kind { group: &'a str, kind: &'a str },
}

impl<'a> Prerequisite<'a> {
    fn needed_by(ManagedResource { id, .. }: &'a ManagedResource) -> [Self; 2] {
        [Self::Namespace(&id.namespace), Self::Kind { group: &id.group, kind: &id.kind }]
    }

    fn met_by(resource: &'a ManagedResource) -> Option<Self> {
        match &resource.wanted.as_ref()?.definition {
            Some(defined) => Some(Self::Kind { group: &defined.group, kind: &defined.kind }),
            None => resource.id.is_namespace().then_some(Self::Namespace(&resource.id.name)),
        }
    }
}

/// Sorts tasks into their phases and waves. As in Argo CD's `adjustDeps`, a Namespace or a CRD
/// moves up to just before the first object that needs it.
fn in_waves(mut tasks: Vec<Task<'_>>) -> BTreeMap<(SyncPhase, i32), Step<'_>> {
    let own_wave = |task: &Task| (task.phase, task.resource.wave());
    tasks.sort_by_key(own_wave);
    let (mut first_needs, mut placed) = (HashMap::new(), Vec::new());
    for (position, task) in tasks.into_iter().enumerate() {
        let own = (own_wave(&task), position);
        // A hook of several phases meets the need in the first, and stays put in the others.
        let met = Prerequisite::met_by(task.resource);
        let needed_at = met.and_then(|met| first_needs.insert(met, None)).flatten();
        for needed in Prerequisite::needed_by(task.resource) {
            first_needs.entry(needed).or_insert(Some(own));
        }
        placed.push((needed_at.unwrap_or(own), needed_at.is_none(), task));
    }
    placed.sort_by_key(|(place, has_stayed, _)| (*place, *has_stayed));

    let mut waves = BTreeMap::<_, Step>::new();
    for ((wave, _), _, task) in placed {
        waves.entry(wave).or_default().push(Task { phase: wave.0, ..task });
    }
    waves
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;
    use towline_schema::{
        argo::SYNC_OPTIONS,
        sync::annotation::{HOOK, WAVE},
    };

    use super::*;
    use crate::{
        spec::{Definition, SyncOptions},
        sync::removal::Cause,
        testing::{extra, owner, wanted},
    };

    const EVERYTHING: Extent = Extent::EVERYTHING;

    /// Steps apart by `|`, with `-` before what is pruned and `=` before what is kept.
    fn order(resources: &[ManagedResource], extent: &Extent) -> String {
        let (options, owner) = (SyncOptions::default(), &owner());
        let name = |task: &Task| match task.action {
            Action::Prune => format!("-{}", task.resource.id.name),
            Action::Keep(_) => format!("={}", task.resource.id.name),
            _ => task.resource.id.name.clone(),
        };
        let steps = plan_steps(&Removal { cause: Cause::Prune, resources, options, owner }, extent);
        let step = |step: &Step| step.iter().map(name).collect::<Vec<_>>().join(" ");
        steps.iter().map(step).collect::<Vec<_>>().join(" | ")
    }

    #[test]
    fn phases_come_before_waves_and_waves_before_kinds() {
        let resources = [
            wanted("Pod", "undo", json!({HOOK: "SyncFail"})),
            wanted("Pod", "check", json!({HOOK: "PreSync,PostSync", WAVE: "9"})),
            wanted("Widget", "widget", json!({})),
            wanted("Secret", "secret", json!({})),
            wanted("Pod", "early", json!({WAVE: "-1"})),
            extra("Pod", "old", json!({})),
            extra("Pod", "top", json!({WAVE: "3"})),
            extra("Pod", "last", json!({WAVE: "5", SYNC_OPTIONS: "PruneLast=true"})),
            extra("Pod", "kept", json!({SYNC_OPTIONS: "Prune=false"})),
        ];
        let only = [ResourceId { namespace: String::new(), ..resources[2].id.clone() }];
        let cases = [
            (EVERYTHING, "check | early | secret widget =kept -top | -old | -last | check | undo"),
            (
                Extent { no_pruning: Some(NoPruning::Held), runs_hooks: false, ..EVERYTHING },
                "early | secret widget =top =old =last =kept",
            ),
            (Extent { only: &only, ..EVERYTHING }, "widget"),
        ];
        for (extent, expected) in cases {
            assert_eq!(order(&resources, &extent), expected);
        }
    }

    #[test]
    fn a_namespace_or_crd_moves_ahead_of_the_first_object_that_needs_it() {
        let crd = |kind: &str, annotations| {
            let mut crd = wanted("CustomResourceDefinition", "crd", annotations);
            let defined = Definition::of(&json!({"names": {"kind": kind}}));
            Arc::make_mut(crd.wanted.as_mut().unwrap()).definition = Some(defined);
            crd
        };
        let namespace = |name, annotations| wanted("Namespace", name, annotations);
        let hook = |kind, phases| wanted(kind, "hook", json!({HOOK: phases}));
        let plain = |kind| wanted(kind, "plain", json!({}));
        let cases = [
            (vec![namespace("shop", json!({})), hook("Job", "PreSync")], "shop hook"),
            (vec![namespace("other", json!({})), hook("Job", "PreSync")], "hook | other"),
            (vec![namespace("shop", json!({WAVE: "2"})), plain("Pod")], "shop plain"),
            (vec![namespace("shop", json!({WAVE: "-2"})), plain("Pod")], "shop | plain"),
            (
                vec![namespace("shop", json!({HOOK: "Sync,PostSync"})), hook("Job", "PreSync")],
                "shop hook | shop",
            ),
            (vec![crd("Widget", json!({WAVE: "1"})), plain("Widget")], "crd plain"),
            (vec![crd("Gadget", json!({WAVE: "1"})), plain("Widget")], "plain | crd"),
            // Calico has a kind of this name.
            (vec![crd("NetworkPolicy", json!({})), plain("NetworkPolicy")], "crd plain"),
            (
                vec![
                    crd("Widget", json!({})),
                    namespace("shop", json!({})),
                    hook("Widget", "PreSync"),
                    plain("Pod"),
                ],
                "shop crd hook | plain",
            ),
        ];
        for (resources, expected) in cases {
            assert_eq!(order(&resources, &EVERYTHING), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_object_has_one_task_and_no_apply_follows_a_prune(
            objects in prop::collection::vec((any::<bool>(), any::<bool>(), -2..3), 0..8),
        ) {
            let resource = |&(is_extra, is_last, wave): &(bool, bool, i32)| {
                let annotations = json!({WAVE: wave.to_string(), SYNC_OPTIONS: format!("PruneLast={is_last}")});
                if is_extra { extra("Pod", "x", annotations) } else { wanted("Pod", "a", annotations) }
            };
            let order = order(&objects.iter().map(resource).collect::<Vec<_>>(), &EVERYTHING);
            prop_assert_eq!(order.matches(['a', 'x']).count(), objects.len());
            prop_assert!(order.split_once('-').is_none_or(|(_, rest)| !rest.contains('a')), "{}", order);
        }
    }
}
