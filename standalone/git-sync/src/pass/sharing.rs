//! Telling the other Applications what this one declares, and giving them what they declare.

use tokio::time::Instant;
use towline_runtime::Error;
use towline_schema::meta::Meta;

use super::{Pass, Survey};
use crate::{
    cluster::Declaration, compare::ManagedResource, fault::Halt, spec::ResolvedSpec,
    status::writer::Awaited, sync::hand_over,
};

impl Pass<'_> {
    pub(super) fn declare(&self, Survey { resolved, rendered, comparison, .. }: &Survey) {
        let Some(rendered) = rendered.as_ref().ok().filter(|_| comparison.is_compared) else {
            return self.declare_failure(Some(resolved));
        };
        let permitted = comparison
            .resources
            .iter()
            .filter(|resource| resolved.project.permit_object(&resource.id).is_ok());
        let objects = permitted.filter_map(|resource| {
            Some((resource.id.clone(), resource.wanted.as_ref()?.is_tracked))
        });
        let revisions = resolved.sources.each.iter().zip(&rendered.revisions);
        let commits = revisions.filter(|(source, _)| source.chart.is_empty());
        let declaration = Declaration {
            owner: resolved.owner.clone(),
            objects: objects.collect(),
            sources: self.cache.sources,
            commits: commits.map(|(_, commit)| commit.clone()).collect(),
        };
        let mut declarations = self.context.neighbours.declarations.lock();
        declarations.declare(declaration, &comparison.rivals, self.ticket, Instant::now());
    }

    /// Without a `resolved`, no project permits the Application anything.
    pub(super) fn declare_failure(&self, resolved: Option<&ResolvedSpec>) {
        self.context.neighbours.declarations.lock().fail(
            &self.app.key(),
            |id| resolved.is_some_and(|resolved| resolved.project.permit_object(id).is_ok()),
            self.ticket,
            Instant::now(),
        );
    }

    /// Hands over those of the `unwanted` objects that another Application is sure to want, and
    /// returns whether there were any. This waits for no sync or wave: two Applications that swap
    /// objects could not begin one.
    pub(super) async fn hand_over_declared(
        &self,
        unwanted: Vec<&ManagedResource>,
    ) -> Result<bool, Error> {
        let (app, mut has_handed_over) = (self.app.key(), false);
        for resource in
            unwanted.into_iter().filter(|resource| resource.is_ours() && !resource.is_deleting())
        {
            let receiver = self.context.neighbours.declarations.lock().receiver(&resource.id, &app);
            if let Some(receiver) = receiver.filter(|receiver| receiver.is_current) {
                let handed = self
                    .writer
                    .waiting_for(Awaited::Object(&resource.id), hand_over(resource, &receiver));
                // The prune or deletion that follows meets the same refusal, and reports it.
                has_handed_over |= Halt::split(handed.await)?.is_ok();
            }
        }
        Ok(has_handed_over)
    }
}
