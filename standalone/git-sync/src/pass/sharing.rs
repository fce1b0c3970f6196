//! Telling the other Applications what this one declares, and giving them what they declare.

use tokio::time::Instant;
use towline_runtime::Error;
use towline_schema::meta::Meta;

use super::{Pass, Survey};
use crate::{
    declarations::Declaration, entry::Entry, fault::Halt, handover::hand_over, setup::Setup,
};

impl Pass<'_> {
    pub(super) fn declare(&self, setup: &Setup, Survey { target, comparison }: &Survey) {
        let Some(target) = target.as_ref().ok().filter(|_| comparison.is_compared) else {
            return self.declare_failure(Some(setup));
        };
        let permitted = comparison
            .entries
            .iter()
            .filter(|entry| setup.project.permit_object(&entry.id).is_ok());
        let objects = permitted
            .filter_map(|entry| Some((entry.id.clone(), entry.wanted.as_ref()?.is_tracked)));
        let revisions = setup.sources.each.iter().zip(&target.revisions);
        let commits = revisions.filter(|(source, _)| source.chart.is_empty());
        let declaration = Declaration {
            owner: setup.owner.clone(),
            objects: objects.collect(),
            sources: self.memory.sources,
            commits: commits.map(|(_, commit)| commit.clone()).collect(),
        };
        let mut declarations = self.controller.neighbours.declarations.lock();
        declarations.declare(declaration, &comparison.rivals, self.ticket, Instant::now());
    }

    /// Without a `setup`, no project permits the Application anything.
    pub(super) fn declare_failure(&self, setup: Option<&Setup>) {
        self.controller.neighbours.declarations.lock().fail(
            &self.app.key(),
            |id| setup.is_some_and(|setup| setup.project.permit_object(id).is_ok()),
            self.ticket,
            Instant::now(),
        );
    }

    /// Hands over those of the `unwanted` objects that another Application is sure to want, and
    /// returns whether there were any. This waits for no sync or wave: two Applications that swap
    /// objects could not begin one.
    pub(super) async fn hand_over_declared(&self, unwanted: Vec<&Entry>) -> Result<bool, Error> {
        let (app, mut has_handed_over) = (self.app.key(), false);
        for entry in unwanted.into_iter().filter(|entry| entry.is_ours() && !entry.is_deleting()) {
            let receiver = self.controller.neighbours.declarations.lock().receiver(&entry.id, &app);
            if let Some(receiver) = receiver.filter(|receiver| receiver.is_current) {
                let _turn = self.controller.turns.acquire().await;
                // The prune or deletion that follows meets the same refusal, and reports it.
                has_handed_over |= Halt::sort(hand_over(entry, &receiver).await)?.is_ok();
            }
        }
        Ok(has_handed_over)
    }
}
