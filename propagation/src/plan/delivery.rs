//! An Application that wants to be on a cluster: its own work, and any others that name it.

use towline_schema::{
    argo::{self, Application},
    meta::Meta,
    pull::{self, HoldReason, PullWork, Target, wire::annotation},
    work::{ManifestWork, wire::condition},
};
use towline_switch::State;

use super::{
    Action, Planner, is_moving,
    removal::{Cause, is_untouched},
};
use crate::{
    draft::Draft,
    notice::{Notice, Refusal},
    observed::Observed,
    render::{Parts, Position, copy_finalizers},
    requests::{Handoff, half_taken},
    termination::Termination,
};

/// An Application, its target, and the work that serves it there.
#[derive(Clone, Copy)]
struct Delivery<'a> {
    seen: &'a Observed,
    app: &'a Application,
    target: Target<'a>,
    own: Option<PullWork<'a>>,
}

impl<'a> Delivery<'a> {
    fn new(seen: &'a Observed, app: &'a Application, target: Target<'a>) -> Self {
        let own = pull::own_work(app, target, seen.works()).filter(|work| !work.is_leaving());
        Self { seen, app, target, own }
    }

    fn others(self) -> impl Iterator<Item = PullWork<'a>> + Clone {
        let own = self.own.map(|own| own.work().uid_str());
        self.seen.works().filter(move |work| Some(work.work().uid_str()) != own)
    }

    fn render(self) -> Result<(ManifestWork, Handoff), Notice> {
        let Self { seen, app, target, own } = self;
        if own.is_none() {
            self.check_the_way_is_clear()?;
        }
        let project = seen.admission.as_ref().map_err(Clone::clone)?;
        let handoff = Handoff::next(app, own, &self.others(), seen.now);
        let position = Position::of(app, target, own, seen.is_aimed_at_hub);
        let parts = Parts { app, target, position, project, handoff: &handoff };
        Ok((parts.render(seen.manifest_limit)?, handoff))
    }

    fn check_the_way_is_clear(self) -> Result<(), Notice> {
        for work in self.others().filter(|work| work.cluster() == self.target.cluster) {
            if work.is_leaving() {
                return Err(Notice::AwaitingAgent(work.work().key()));
            }
            if work.hold().is_none() || work.work().name() == pull::work_name(self.app) {
                let from = work.copy().map(|copy| copy.namespace.clone()).unwrap_or_default();
                let to = self.target.namespace.into();
                return Err(Refusal::NamespaceChanged { app: self.app.key(), from, to }.into());
            }
        }
        Ok(())
    }

    /// The work that the Application is leaving, if its cluster has just changed. Any other work
    /// on another cluster was left behind by someone else, for reasons that nobody recorded.
    fn just_left(self) -> Option<PullWork<'a>> {
        let is_marked = |work: PullWork<'_>| is_moving(work) || work.hold().is_some();
        let mut unmarked = self.others().filter(|&work| {
            work.cluster() != self.target.cluster && !is_marked(work) && !work.is_leaving()
        });
        let (only, more) = (unmarked.next(), unmarked.next());
        // A predecessor's work is no evidence of a move, so it must not take a workload along.
        let may_go = |work: &PullWork<'_>| {
            !work.cascades() || work.work().name() == pull::work_name(self.app)
        };
        only.filter(|work| more.is_none() && self.own.is_none_or(is_marked) && may_go(work))
    }
}

impl<'a> Planner<'a> {
    pub(super) fn deliver(&mut self, app: &'a Application, target: Target<'a>) {
        let delivery = Delivery::new(self.seen, app, target);
        let own = delivery.own;
        if let Some(own) = own.filter(|&own| self.is_being_deleted(own)) {
            self.continue_removal(own);
            return self.notify(Notice::AwaitingAgent(own.work().key()));
        }
        self.plan.kept = own.map(|own| own.work().uid_str().into());
        // The hub may have stopped in the middle of handing a request to the old cluster of a move.
        for work in delivery.others().filter(|_| self.seen.switch.is_enabled()) {
            let requests = half_taken(app, work);
            if !requests.is_empty() {
                return self.plan.actions.push(Action::Take(work.work().key(), requests));
            }
        }
        let stop = match &self.seen.switch {
            State::Doubt(doubt) => Some(Notice::Doubt(doubt.clone())),
            State::Disabled => Some(Notice::Disabled(self.seen.model)),
            State::Enabled => {
                own.is_some_and(PullWork::is_frozen).then(|| Notice::Frozen(app.key()))
            }
        };
        let rendered = match (delivery.render(), stop) {
            (Err(notice), _) => Err(Some(notice)),
            (Ok(rendered), None) => Ok(rendered),
            // A stop is worth a condition only where it keeps something from the spoke.
            (Ok((work, handoff)), stop) => {
                let sent = own.map(|own| &own.work().spec.workload);
                let is_asked = handoff.queued.is_some() || handoff.termination.is_some();
                Err(stop.filter(|_| sent != Some(&work.spec.workload) || is_asked))
            }
        };

        // The move is recorded first. After the next write, nothing else would tell of it.
        let is_placed = (own.is_some() || rendered.is_ok()) && !self.in_doubt();
        let just_left = delivery.just_left().filter(|_| is_placed);
        if let Some(old) = just_left {
            let draft = Draft::of(old).disarm().annotate(annotation::MOVING_TO, target.cluster);
            self.update(draft.freeze_if(self.is_disabled()));
        }
        let is_current = match rendered {
            Ok((work, handoff)) => self.write(own, work, handoff),
            Err(notice) => {
                self.notice = notice;
                if let Some(own) = own.filter(|_| !self.in_doubt()) {
                    self.update(self.undelivered(own));
                }
                false
            }
        };
        let has_arrived = is_current
            && delivery.others().any(is_moving)
            && own.is_some_and(|own| own.is_ready(app, target) && self.seen.is_reachable(own));
        let just_left = just_left.map(|old| old.work().uid_str());
        for work in delivery.others().filter(|work| Some(work.work().uid_str()) != just_left) {
            if is_placed {
                self.tend_other(delivery, work, has_arrived);
            } else if !self.continue_removal(work) {
                self.leave(work);
            }
        }
        if let Some(own) = own.filter(|own| is_current && own.is_confirmed()) {
            self.report_companions(own);
        }
    }

    /// A work whose Application is not delivered as it stands. It keeps its copy as it was, but not
    /// a project that has been narrowed: under that, the copy would go on syncing new commits.
    fn undelivered<'w>(&self, own: PullWork<'w>) -> Draft<'w> {
        let draft = Draft::of(own).unmark().freeze_if(self.is_disabled());
        match &self.seen.admission {
            Err(Refusal::DestinationNotPermitted { project, narrowed: Some(spec), .. })
                if self.seen.switch.is_enabled() && !own.is_frozen() =>
            {
                draft.with_project(&project.name, spec)
            }
            _ => draft,
        }
    }

    /// Tells if the namespace or project beside the copy was not applied. Many works share them,
    /// and disagree for a moment after each change, so only a lasting failure counts.
    fn report_companions(&mut self, work: PullWork<'_>) {
        let mut entries =
            work.work().status.iter().flat_map(|status| &status.resource_status.manifests);
        let failed = entries.find_map(|entry| {
            let failure =
                entry.condition(condition::APPLIED).filter(|applied| applied.status == "False")?;
            Some((&entry.resource_meta, failure))
        });
        if let Some((object, failure)) = failed
            && self.has_lasted(failure.last_transition_time.0)
        {
            self.notify(Notice::PartlyApplied {
                cluster: work.cluster().into(),
                kind: object.kind.clone(),
                name: object.name.clone(),
                cause: failure.message.clone(),
            });
        }
    }

    /// Brings the Application's own work up to date. Returns whether it was so already.
    fn write(&mut self, own: Option<PullWork<'_>>, work: ManifestWork, handoff: Handoff) -> bool {
        let key = own.map_or_else(|| work.key(), |own| own.work().key());
        let is_current = if let Some(own) = own {
            !self.update(Draft::of(own).replace(work))
        } else {
            self.plan.actions.push(Action::Create(work));
            false
        };
        let answer = own.filter(|_| is_current).and_then(PullWork::answer);
        if let Some(failure) = answer.filter(|applied| applied.status == "False") {
            let (cluster, cause) = (key.namespace.clone(), failure.message.clone());
            self.notify(Notice::NotApplied { cluster, cause });
        }
        match handoff.termination {
            Some(Termination::After(wait)) => self.wake_in(wait),
            Some(Termination::Impossible) => {
                self.notify(Notice::CannotTerminate(key.namespace.clone()));
            }
            Some(Termination::Due(_)) | None => {}
        }
        if let Some(kind) = handoff.queued {
            self.notify(Notice::Queued(kind.name()));
        }
        if !handoff.taken.is_empty() {
            self.plan.actions.push(Action::Take(key, handoff.taken));
        }
        is_current
    }

    fn tend_other(&mut self, delivery: Delivery<'_>, work: PullWork<'_>, has_arrived: bool) {
        let key = work.work().key();
        if work.serves(delivery.target) && !work.is_leaving() {
            // A twin shares the copy, so it must go without taking the copy along.
            let is_frozen = work.is_frozen() || delivery.own.is_some_and(PullWork::is_frozen);
            if is_frozen || self.is_disabled() {
                self.update(Draft::of(work).unmark().freeze_if(self.is_disabled()));
            } else if is_untouched(work) {
                self.plan.actions.push(Action::Delete(key));
            } else {
                self.update(Draft::of(work).annotate(annotation::RELEASE, "true"));
            }
        } else if self.continue_removal(work) {
            if work.hold().is_some_and(|hold| !hold.approved) && !work.is_leaving() {
                self.notify(Notice::Held(key));
            }
        } else if !is_moving(work) {
            self.hold(work, HoldReason::SecondWork, Draft::of(work));
        } else if has_arrived {
            // The Application may be a new one, and its predecessor deleted without a cascade.
            let mut last = copy_finalizers(delivery.app);
            last.retain(|finalizer| work.cascades() || !argo::cascades(finalizer));
            self.remove(work, &Cause::Intended(last));
        } else {
            self.leave(work);
            self.notify(Notice::Moving { from: key.namespace, to: delivery.target.cluster.into() });
        }
    }
}

/// The writes that rebuild an Application's frozen work and dismiss its frozen twins.
pub(crate) fn thaw(
    seen: &Observed,
    app: &Application,
    target: Target<'_>,
) -> Result<Vec<ManifestWork>, Notice> {
    let delivery = Delivery::new(seen, app, target);
    let (rendered, _) = delivery.render()?;
    let own = delivery
        .own
        .map(|own| Draft::of(own).replace(rendered).exempt_from(seen.orders.get(target.cluster)));
    let twins = delivery.others().filter(|&work| work.serves(target) && !work.is_leaving());
    let dismissals = twins.map(|twin| Draft::of(twin).annotate(annotation::RELEASE, "true"));
    Ok(own.into_iter().chain(dismissals).filter_map(Draft::changes).collect())
}
