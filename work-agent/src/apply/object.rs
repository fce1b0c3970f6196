//! One manifest, during one pass: its object is read, enforced and described.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::Value;
use towline_apply::secret;
use towline_schema::{
    applied::{AppliedManifestWork, AppliedResource},
    details,
    meta::Meta,
    pull::PullWork,
    work::{
        ConditionRule, ManifestStatus, ManifestWork, ResourceIdentifier,
        wire::condition::{APPLIED, COMPLETE},
    },
};

use crate::{
    apply::{
        enforce::{ATTEMPTS, Enforcer, Live, is_paused},
        state::{ObjectState, WorkState},
    },
    controller::{Agent, off_thread},
    error::{Error, Fault},
    manifest::{Location, Manifest},
    spoke::{
        executor::Access, finalizers, originals, originals::Original, owners::Owner,
        records as record,
    },
    status,
    status::{
        feedback,
        manifest::{Availability, Entry},
        rules,
    },
};

pub(crate) struct Visit<'a> {
    pub(crate) agent: &'a Agent,
    pub(crate) name: &'a Arc<str>,
    pub(crate) work: &'a ManifestWork,
    pub(crate) record: &'a AppliedManifestWork,
    pub(crate) manifest: &'a Manifest,
    pub(crate) previous: Option<&'a ManifestStatus>,
    pub(crate) work_is_complete: bool,
    /// Whether the work delivers an Application to the hub's own cluster.
    pub(crate) is_on_hub: bool,
}

pub(crate) struct Finding {
    pub(crate) entry: ManifestStatus,
    presence: Presence,
    /// Set if trying again may help.
    pub(crate) failure: Option<Error>,
}

enum Presence {
    Unknown,
    Absent,
    Present { uid: String },
}

impl Finding {
    /// Brings a record's list of objects up to date with what was seen.
    pub(crate) fn list_in(
        &self,
        objects: &mut BTreeMap<ResourceIdentifier, AppliedResource>,
        manifest: &Manifest,
    ) {
        match (&self.presence, &manifest.target) {
            (Presence::Present { uid }, Ok(target)) => {
                objects.insert(target.id.clone(), target.recorded_as(uid));
            }
            (Presence::Absent, Ok(target)) => drop(objects.remove(&target.id)),
            _ => {}
        }
    }
}

impl Visit<'_> {
    pub(crate) async fn run(&self, memory: &mut WorkState) -> Finding {
        let target = match &self.manifest.target {
            Ok(target) => target,
            Err(Fault::Request(error)) => return self.unread(error),
            Err(fault) => {
                let sight = if matches!(fault, Fault::NoNamespace) {
                    Availability::Absent { rules: Vec::new() }
                } else {
                    Availability::Unidentified
                };
                return self.finding(
                    self.entry(Some(fault), sight),
                    Presence::Unknown,
                    Some(fault),
                );
            }
        };
        let Some(followed) = memory.objects.get_mut(&target.id) else {
            return self.finding(
                self.entry(None, Availability::Unidentified),
                Presence::Unknown,
                None,
            );
        };
        match followed.tracked.read().await {
            Ok(live) => self.tend(target, followed, live.map(Live::from)).await,
            Err(error) => {
                if matches!(error, towline_runtime::Error::NotServed { .. }) {
                    self.agent.discovery.forget(&target.endpoint);
                }
                self.unread(&error)
            }
        }
    }

    fn unread(&self, error: &towline_runtime::Error) -> Finding {
        let fault = Fault::Request(error.clone());
        let entry = self.entry(
            Some(&fault).filter(|_| !self.was_applied()),
            Availability::Failed(error.to_string()),
        );
        self.finding(entry, Presence::Unknown, Some(&fault))
    }

    async fn tend(
        &self,
        target: &Location,
        followed: &mut ObjectState,
        mut live: Option<Live>,
    ) -> Finding {
        let completion = self.completion(target, followed, live.as_ref()).await;
        let delivery = PullWork::new(self.work);
        let original = delivery.filter(|_| self.is_on_hub).and_then(|work| {
            originals::on_hub(work, &target.id, live.as_ref().map(|seen| &*seen.object))
        });
        let is_copy = original.is_none()
            && delivery.and_then(PullWork::copy).is_some_and(|copy| *copy == target.id);
        let owns = original.is_none() && record::owns(&self.work.spec, &target.id);
        let owner = Owner { record: self.record, owns };

        // These two protect the object and its workload, so nothing else that is amiss may delay them.
        let mut fault = None;
        if !owns {
            fault = patch(followed, &mut live, |object| owner.patch(object)).await.err();
        }
        if is_copy
            && self.work.spec.orphans(&target.id)
            && !delivery.is_some_and(PullWork::is_releasing)
        {
            let disarm = |object: &Value| finalizers::disarm(object, &self.manifest.text);
            fault = fault.or(patch(followed, &mut live, disarm).await.err());
        }
        if original == Some(Original::Application) {
            fault = fault.or(Some(Fault::WouldOverwriteOriginal));
        }
        if !self.work_is_complete && completion.is_none() && fault.is_none() && original.is_none() {
            let mut enforcer = Enforcer {
                agent: self.agent,
                work: self.name,
                executor: self.work.spec.executor.as_ref(),
                target,
                owner,
                reported: self.was_applied(),
                was_ever_applied: self.was_ever_applied(),
                followed,
                live,
            };
            fault = enforcer.run().await.err();
            live = enforcer.live;
        }
        // A copy whose manifest the cluster rejects must still go when its deletion is approved.
        // Upstream's works own their copies from the start, which says nothing of a deletion.
        let is_armed = owns && self.work.annotation(details::ANNOTATION).is_some();
        if is_copy && is_armed && matches!(fault, Some(Fault::Request(_))) {
            let arm = |object: &Value| finalizers::arm(object, &self.manifest.text);
            // The rejection is the fault to report, and it has these tried again too.
            if patch(followed, &mut live, arm).await.is_ok() {
                let _ = patch(followed, &mut live, |object| owner.patch(object)).await;
            }
        }

        let (sight, presence) = match &live {
            None => (
                Availability::Absent { rules: self.rules_in_absence(target, completion.as_ref()) },
                Presence::Absent,
            ),
            Some(seen) => {
                let uid = seen.object["metadata"]["uid"].as_str().unwrap_or_default().into();
                let sight = if self.may_report(followed) {
                    self.observe(target, followed, seen).await
                } else {
                    Availability::Withheld
                };
                (sight, Presence::Present { uid })
            }
        };
        let mut entry = self.entry(fault.as_ref(), sight);
        entry.is_paused = live.is_some_and(|seen| is_paused(&seen.object));
        entry.is_polled = followed.tracked.is_polled();
        self.finding(entry, presence, fault.as_ref())
    }

    /// The `Complete` condition, if the object has run to its end and is to be left alone.
    async fn completion(
        &self,
        target: &Location,
        followed: &mut ObjectState,
        live: Option<&Live>,
    ) -> Option<Condition> {
        let previous = self.previous?;
        self.condition_rules(target).iter().find(|rule| rule.condition == COMPLETE)?;
        let conditions = match (live, status::is_complete(&previous.conditions)) {
            (Some(seen), true) => self.rule(target, followed, seen).await,
            (Some(_), false) => return None,
            (None, true) => previous.conditions.clone(),
            // It may have finished and been cleaned up between two passes.
            (None, false) => {
                let last = followed.tracked.final_state().filter(|_| self.was_applied())?;
                self.rule(target, followed, &last.into()).await
            }
        };
        conditions.into_iter().find(|it| it.type_ == COMPLETE && it.status == status::TRUE)
    }

    /// Feedback must not show a work's author more than its executor may read.
    fn may_report(&self, followed: &ObjectState) -> bool {
        self.work.spec.executor.is_none()
            || followed
                .permit
                .map_or_else(|| self.is_left_alone() && self.was_ever_applied(), Access::allows)
    }

    fn is_left_alone(&self) -> bool {
        self.work_is_complete || self.previous.is_some_and(|it| status::is_complete(&it.conditions))
    }

    async fn observe(
        &self,
        target: &Location,
        followed: &mut ObjectState,
        seen: &Live,
    ) -> Availability {
        let mut lists = self.work.spec.configs_for(&target.id).map(|config| &config.feedback_rules);
        let request = feedback::Request {
            rules: lists.find(|rules| !rules.is_empty()).cloned().unwrap_or_default(),
            max_json_raw: self.agent.options.max_json_raw,
            details: self.work.annotation(details::ANNOTATION) == Some(details::APPLICATION),
        };
        let object = Arc::clone(&seen.object);
        let feedback = off_thread(request.is_slow(), move || request.read(&object)).await;
        Availability::Present { feedback, rules: self.rule(target, followed, seen).await }
    }

    fn condition_rules(&self, target: &Location) -> &[ConditionRule] {
        let mut lists =
            self.work.spec.configs_for(&target.id).map(|config| config.condition_rules.as_slice());
        lists.find(|rules| !rules.is_empty()).unwrap_or_default()
    }

    async fn rule(
        &self,
        target: &Location,
        followed: &mut ObjectState,
        seen: &Live,
    ) -> Vec<Condition> {
        let rules = self.condition_rules(target);
        if rules.is_empty() {
            return Vec::new();
        }
        if let Some((_, conditions)) =
            followed.ruling.as_deref().filter(|(version, _)| version == seen.version())
        {
            return conditions.clone();
        }
        let (rules, object) = (rules.to_vec(), Arc::clone(&seen.object));
        let conditions = off_thread(true, move || rules::evaluate(&rules, &object)).await;
        followed.ruling = Some(Box::new((seen.version().into(), conditions.clone())));
        conditions
    }

    /// Only completion outlasts an object. What else its rules said is no longer known.
    fn rules_in_absence(
        &self,
        target: &Location,
        completion: Option<&Condition>,
    ) -> Vec<Condition> {
        let rules = self.condition_rules(target);
        let earlier = self
            .previous
            .iter()
            .flat_map(|entry| &entry.conditions)
            .filter(|it| status::is_from_rule(it));
        let lapsed = earlier.filter(|it| rules.iter().any(|rule| rule.condition == it.type_));
        let lapsed = lapsed
            .filter(|it| completion.is_none() || it.type_ != COMPLETE)
            .map(|it| rules::unknowable(&it.type_));
        lapsed.chain(completion.cloned()).collect()
    }

    fn was_applied(&self) -> bool {
        self.previous
            .is_some_and(|entry| status::is_applied(&entry.conditions, self.work.generation()))
    }

    fn was_ever_applied(&self) -> bool {
        self.previous
            .and_then(|it| it.condition(APPLIED))
            .is_some_and(|it| it.status == status::TRUE)
    }

    fn entry(&self, fault: Option<&Fault>, sight: Availability) -> Entry {
        let kept = self
            .previous
            .and_then(|entry| entry.condition(APPLIED))
            .filter(|_| self.work_is_complete);
        let failed = fault.map(|fault| (fault, self.describe(fault)));
        let applied = kept
            .cloned()
            .unwrap_or_else(|| status::manifest::applied(failed, self.work.generation()));
        Entry { applied, sight, is_paused: false, is_polled: false }
    }

    fn finding(&self, entry: Entry, presence: Presence, fault: Option<&Fault>) -> Finding {
        let failure = fault
            .filter(|fault| {
                fault.may_pass() && (self.manifest.target.is_ok() || !self.work_is_complete)
            })
            .map(|fault| Error::Manifest {
                ordinal: self.manifest.meta.ordinal,
                message: self.describe(fault),
                fault: fault.clone(),
            });
        Finding {
            entry: entry.finish(&self.manifest.meta, self.previous, self.work.generation()),
            presence,
            failure,
        }
    }

    fn describe(&self, fault: &Fault) -> String {
        secret::scrub(fault.to_string(), &self.manifest.text.parse().unwrap_or_default())
    }
}

/// Sends the patch that `plan` makes for the object, if any, and notes the result in `live`.
async fn patch(
    followed: &ObjectState,
    live: &mut Option<Live>,
    plan: impl Fn(&Value) -> Option<Value>,
) -> Result<(), Fault> {
    // The hub takes `Applied` as proof that the patch is in place, so a lost race is run again.
    for attempts_left in (0..ATTEMPTS).rev() {
        let Some(patch) = live.as_ref().and_then(|seen| plan(&seen.object)) else { break };
        *live = match followed.tracked.merge_patch(&patch).await {
            Err(error) if (error.is_conflict() || error.is_not_found()) && attempts_left > 0 => {
                followed.tracked.fetch().await?.map(Live::from)
            }
            patched => Some(patched?.into()),
        };
    }
    Ok(())
}
