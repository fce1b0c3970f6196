//! One manifest, during one pass: its object is read, protected, enforced and described.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use towline_apply::{Discovery, secret};
use towline_runtime::telling_if_slow;
use towline_schema::{
    applied::AppliedManifestWork,
    details::{self, Details, Symptom},
    meta::Meta,
    pull::PullWork,
    work::{
        ConditionRule, ManifestStatus, ManifestWork,
        wire::condition::{APPLIED, COMPLETE},
        wire::reason::WAITING,
    },
};

use super::{
    enforce::{Enforcement, Enforcer},
    live::Live,
    protection::{self, Content, Patch},
    state::{ObjectState, WorkState},
};
use crate::{
    diagnose::Examiner,
    error::{Error, Fault},
    key::Key,
    manifest::{Location, Manifest},
    metadata::is_paused,
    spoke::{
        executor::Access,
        originals,
        owners::{Owner, is_read_only},
    },
    status::{
        conditions::{TRUE, is_applied, is_complete},
        feedback,
        manifest::{self, Availability, Findings},
        rules,
    },
};

pub(super) struct ObjectPass<'a> {
    pub(super) enforcer: &'a Enforcer,
    pub(super) discovery: &'a Discovery,
    pub(super) examiner: Option<&'a Examiner>,
    pub(super) max_json_raw: Option<usize>,
    pub(super) name: &'a Arc<str>,
    pub(super) work: &'a ManifestWork,
    pub(super) record: &'a AppliedManifestWork,
    pub(super) manifest: &'a Manifest,
    pub(super) previous: Option<&'a ManifestStatus>,
    pub(super) work_is_complete: bool,
    /// Whether the work delivers an Application to the hub's own cluster.
    pub(super) is_on_hub: bool,
}

pub(super) struct Outcome {
    pub(super) status: ManifestStatus,
    pub(super) presence: Presence,
    /// Set if trying again may help.
    pub(super) failure: Option<Error>,
}

pub(super) enum Presence {
    Unknown,
    Absent,
    Present { uid: String },
}

impl ObjectPass<'_> {
    /// Creates the object if it is the work's copy and does not exist, which spares reading it.
    /// [`Self::run`] follows, and meets and reports whatever stood in the way.
    pub(super) async fn create_copy_if_absent(&self, state: &mut WorkState) {
        if let Ok(location) = &self.manifest.location
            && self.as_delivery_of(location).is_some()
            && let Some(state) = state.objects.get_mut(&location.id)
            && let plan = protection::plan(self.observe(location, None, false))
            && plan.content == Content::Enforce
            && let Err(fault) =
                self.enforcement(&plan, location, state, &mut None).create_if_absent().await
        {
            tracing::debug!(
                work = &**self.name,
                "reading the copy first: {}",
                self.describe(&fault)
            );
        }
    }

    /// `if_stuck` is run if the cluster takes long to answer a write.
    pub(super) async fn run(
        &self,
        state: &mut WorkState,
        if_stuck: impl Future<Output = ()>,
    ) -> Outcome {
        let location = match &self.manifest.location {
            Ok(location) => location,
            Err(Fault::Request(error)) => return self.unreadable(error),
            Err(fault @ Fault::NoNamespace) => {
                return self.unseen(Some(fault), Availability::Absent { rules: Vec::new() });
            }
            Err(fault) => return self.unseen(Some(fault), Availability::Unidentified),
        };
        let Some(state) = state.objects.get_mut(&location.id) else {
            return self.unseen(None, Availability::Unidentified);
        };
        let mut live = match state.tracked.read().await {
            Ok(live) => live.map(Live::from),
            Err(error) => {
                if matches!(error, towline_runtime::Error::NotServed { .. }) {
                    self.discovery.forget(&location.endpoint);
                }
                return self.unreadable(&error);
            }
        };
        let completion = self.completion(location, state, live.as_ref()).await;
        let plan = protection::plan(self.observe(location, live.as_ref(), completion.is_some()));
        let fault =
            telling_if_slow(self.execute(plan, location, state, &mut live), if_stuck).await.err();

        let (availability, presence) = if let Some(live) = &live {
            let uid = live.object["metadata"]["uid"].as_str().unwrap_or_default().into();
            (self.read_back(location, state, live).await, Presence::Present { uid })
        } else {
            state.examination = None;
            let rules = rules::in_absence(self.rules(location), self.previous, completion);
            (Availability::Absent { rules }, Presence::Absent)
        };
        let findings = Findings {
            is_paused: live.is_some_and(|live| is_paused(&live.object)),
            is_polled: state.tracked.is_polled(),
            ..self.findings(fault.as_ref(), availability)
        };
        self.outcome(findings, presence, fault.as_ref())
    }

    fn observe(
        &self,
        Location { id, .. }: &Location,
        live: Option<&Live>,
        is_complete: bool,
    ) -> protection::Observed {
        let (delivery, object) = (PullWork::new(self.work), live.map(|live| &*live.object));
        let on_hub = delivery.filter(|_| self.is_on_hub);
        protection::Observed {
            original: on_hub.and_then(|work| originals::on_hub(work, id, object)),
            is_copy: delivery.and_then(PullWork::copy).is_some_and(|copy| *copy == *id),
            is_orphaned: self.work.spec.orphans(id),
            is_read_only: is_read_only(&self.work.spec, id),
            is_complete: is_complete || self.work_is_complete,
            is_releasing: delivery.is_some_and(PullWork::is_releasing),
            is_from_towline: self.work.annotation(details::ANNOTATION).is_some(),
        }
    }

    fn enforcement<'a>(
        &'a self,
        plan: &protection::Plan,
        location: &'a Location,
        state: &'a mut ObjectState,
        live: &'a mut Option<Live>,
    ) -> Enforcement<'a> {
        Enforcement {
            enforcer: self.enforcer,
            work: self.name,
            executor: self.work.spec.executor.as_ref(),
            location,
            owner: Owner { record: self.record, owns: plan.owns },
            was_applied: self.was_applied(),
            was_ever_applied: self.was_ever_applied(),
            state,
            live,
        }
    }

    async fn execute(
        &self,
        plan: protection::Plan,
        location: &Location,
        state: &mut ObjectState,
        live: &mut Option<Live>,
    ) -> Result<(), Fault> {
        let mut object = self.enforcement(&plan, location, state, live);
        let mut protected = Ok(());
        for &patch in plan.first {
            protected = protected.and(object.protect(patch).await);
        }
        protected?;
        let delivery = self.as_delivery_of(location).filter(|work| !work.is_frozen());
        let terminated = match delivery.and_then(PullWork::sync_to_terminate) {
            Some(sync) if plan.content == Content::Enforce => {
                object.protect(Patch::Terminate(sync)).await
            }
            _ => Ok(()),
        };
        let outcome = match plan.content {
            Content::Enforce => object.enforce().await,
            Content::Leave => Ok(()),
            Content::Refuse => Err(Fault::WouldOverwriteOriginal),
        };
        let is_rejected = matches!(outcome, Err(Fault::Request(_)));
        for &patch in plan.if_rejected.iter().filter(|_| is_rejected) {
            // The rejection is the fault to report, and it has these tried again too.
            let Ok(()) = object.protect(patch).await else { break };
        }
        outcome.and(terminated)
    }

    /// The `Complete` condition, if the object has run to its end and is to be left alone.
    async fn completion(
        &self,
        location: &Location,
        state: &mut ObjectState,
        live: Option<&Live>,
    ) -> Option<Condition> {
        let previous = self.previous?;
        self.rules(location).iter().find(|rule| rule.condition == COMPLETE)?;
        let conditions = match (live, is_complete(&previous.conditions)) {
            (Some(live), true) => self.evaluate_rules(location, state, live).await,
            (Some(_), false) => return None,
            (None, true) => previous.conditions.clone(),
            // It may have finished and been cleaned up between two passes.
            (None, false) => {
                let last = state.tracked.final_state().filter(|_| self.was_applied())?;
                self.evaluate_rules(location, state, &last.into()).await
            }
        };
        conditions.into_iter().find(|found| found.type_ == COMPLETE && found.status == TRUE)
    }

    /// What the work asks to know of the object, unless that is more than its executor may read.
    async fn read_back(
        &self,
        location: &Location,
        state: &mut ObjectState,
        live: &Live,
    ) -> Availability {
        let is_left_alone = self.work_is_complete
            || self.previous.is_some_and(|status| is_complete(&status.conditions));
        let may_read =
            state.access.map_or(is_left_alone && self.was_ever_applied(), Access::allows);
        if self.work.spec.executor.is_some() && !may_read {
            return Availability::Withheld;
        }
        let mut lists =
            self.work.spec.configs_for(&location.id).map(|config| &config.feedback_rules);
        let request = feedback::Request {
            rules: lists.find(|rules| !rules.is_empty()).cloned().unwrap_or_default(),
            max_json_raw: self.max_json_raw,
            details: self.work.annotation(details::ANNOTATION) == Some(details::APPLICATION),
            symptoms: self.symptoms(location, state, live),
        };
        let object = Arc::clone(&live.object);
        let feedback = towline_expr::evaluate(move || request.read(&object)).await;
        Availability::Present { feedback, rules: self.evaluate_rules(location, state, live).await }
    }

    fn symptoms(&self, location: &Location, state: &mut ObjectState, live: &Live) -> Vec<Symptom> {
        let is_asked = self.work.annotation(details::ANNOTATION) == Some(details::APPLICATION);
        let Some(examiner) =
            self.examiner.filter(|_| is_asked && self.as_delivery_of(location).is_some())
        else {
            state.examination = None;
            return Vec::new();
        };
        let reported = || self.previous.map(Details::from_feedback).unwrap_or_default().symptoms;
        let (queue, name) = (self.enforcer.queue.clone(), Arc::clone(self.name));
        let on_news = move || queue.add(Key::Work(Arc::clone(&name)));
        examiner.follow(&mut state.examination, &live.object, reported, on_news)
    }

    /// The work, if the object is its copy. An executor's rights were checked for its manifests
    /// alone, so nothing beyond those is read or written for one.
    fn as_delivery_of(&self, location: &Location) -> Option<PullWork<'_>> {
        let delivery = PullWork::new(self.work).filter(|_| self.work.spec.executor.is_none())?;
        delivery.copy().is_some_and(|copy| *copy == location.id).then_some(delivery)
    }

    fn rules(&self, location: &Location) -> &[ConditionRule] {
        self.work.spec.rules_for(&location.id)
    }

    async fn evaluate_rules(
        &self,
        location: &Location,
        state: &mut ObjectState,
        live: &Live,
    ) -> Vec<Condition> {
        match (self.rules(location), state.evaluated.as_deref()) {
            ([], _) => Vec::new(),
            (_, Some((version, conditions))) if *version == live.version() => conditions.clone(),
            (rules, _) => {
                let (rules, object) = (rules.to_vec(), Arc::clone(&live.object));
                let conditions =
                    towline_expr::evaluate(move || rules::evaluate(&rules, &object)).await;
                state.evaluated = Some(Box::new((live.version(), conditions.clone())));
                conditions
            }
        }
    }

    fn was_applied(&self) -> bool {
        self.previous.is_some_and(|status| is_applied(&status.conditions, self.work.generation()))
    }

    fn previous_applied(&self) -> Option<&Condition> {
        self.previous?.condition(APPLIED)
    }

    fn was_ever_applied(&self) -> bool {
        // A wait only ever takes the place of `True`.
        self.previous_applied()
            .is_some_and(|applied| applied.status == TRUE || applied.reason == WAITING)
    }

    /// A failed read does not take back that the manifest was applied.
    fn unreadable(&self, error: &towline_runtime::Error) -> Outcome {
        let fault = Some(&Fault::Request(error.clone()));
        let failed = Availability::Failed(error.to_string());
        let findings = self.findings(fault.filter(|_| !self.was_applied()), failed);
        self.outcome(findings, Presence::Unknown, fault)
    }

    fn unseen(&self, fault: Option<&Fault>, availability: Availability) -> Outcome {
        self.outcome(self.findings(fault, availability), Presence::Unknown, fault)
    }

    fn findings(&self, fault: Option<&Fault>, availability: Availability) -> Findings {
        let kept = self.previous_applied().filter(|_| self.work_is_complete).cloned();
        let failed = fault.map(|fault| (fault, self.describe(fault)));
        let applied = kept.unwrap_or_else(|| manifest::applied(failed, self.work.generation()));
        Findings { applied, availability, is_paused: false, is_polled: false }
    }

    fn outcome(&self, findings: Findings, presence: Presence, fault: Option<&Fault>) -> Outcome {
        let Manifest { meta, location, .. } = self.manifest;
        let retried =
            fault.filter(|fault| fault.may_pass() && (location.is_ok() || !self.work_is_complete));
        let failure = retried.map(|fault| Error::Manifest {
            ordinal: meta.ordinal,
            message: self.describe(fault),
            fault: fault.clone(),
        });
        let status = findings.into_status(meta, self.previous, self.work.generation());
        Outcome { status, presence, failure }
    }

    fn describe(&self, fault: &Fault) -> String {
        secret::scrub(fault.to_string(), &self.manifest.text.parse().unwrap_or_default())
    }
}
