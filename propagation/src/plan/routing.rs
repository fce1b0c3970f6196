//! Agent mode taking an Application up, following its destination, and letting it go.

use towline_schema::{
    argo::Application,
    pull::{self, Model, PullWork, Route, wire::condition},
};

use super::{Action, Planner};
use crate::{
    draft::Draft,
    notice::{Notice, Refusal},
    routes::Routing,
};

/// What a syncer on the hub says of a destination that it cannot reach. None would take it back.
const OUTDATED: [&str; 3] = ["InvalidSpecError", "ComparisonError", "UnknownError"];

impl Planner<'_> {
    /// Records the Application's route, if that has changed. Returns whether it has, in which case
    /// all else is left to the pass that follows.
    pub(super) fn reroute(&mut self, app: &Application) -> bool {
        let (recorded, wanted) = (Route::of(app), self.seen.routing.route(app));
        if recorded == wanted {
            return false;
        }
        let mut conditions = app.status.conditions.clone();
        conditions.retain(|it| it.type_ != condition::ROUTE);
        if let (None, Some(route)) = (recorded, wanted) {
            // The pull label overrides the destination, so dropping it is no request for a move.
            for work in self.seen.works().filter(|work| work.cluster() != route.cluster) {
                if self.in_doubt() {
                    return true;
                } else if !work.is_leaving() && work.hold().is_none() {
                    self.update(Draft::of(work).disarm().freeze());
                }
            }
            conditions.retain(|it| !OUTDATED.contains(&it.type_.as_str()));
        }
        conditions.extend(wanted.map(|route| route.to_condition(self.seen.now)));
        self.plan.leaves_agent_mode = wanted.is_none() && !pull::is_labelled(app);
        self.plan.actions.push(Action::SetConditions(conditions));
        true
    }

    /// Freezes the works of an Application that has no target, and says why it has none.
    pub(super) fn pass_over(&mut self, app: &Application) {
        let routing = &self.seen.routing;
        // Replacing an Application loses its route, which it gets back once the fault is mended.
        let may_return =
            |work: PullWork<'_>| work.model() == Model::Agent && routing.refusal().is_some();
        for work in self.seen.works() {
            if self.continue_removal(work) || self.in_doubt() {
                continue;
            }
            self.update(
                Draft::of(work).disarm().freeze_if(!may_return(work) || self.is_disabled()),
            );
        }
        match routing {
            Routing::Refused(refusal) => self.notify(refusal.clone().into()),
            Routing::Aside(rival) => self.notify(Notice::StandsAside(rival.clone())),
            _ if pull::is_labelled(app) && self.seen.works.is_empty() => {
                self.notify(Refusal::NoCluster.into());
            }
            _ => {}
        }
    }
}
