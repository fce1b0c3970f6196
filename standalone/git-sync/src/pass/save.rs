//! Writing an Application's status, and the record of a held prune.

use serde_json::json;
use towline_runtime::Error;
use towline_schema::{argo::REFRESH, meta::Meta, sync::annotation::HELD_PRUNE};

use super::Pass;
use crate::spec::application::{is_original, tree};

const MAX_CONFLICTS: usize = 5;

impl Pass<'_> {
    /// Fails unless the Application is still as this pass read it.
    pub(super) async fn save(&mut self) -> Result<(), Error> {
        self.write(&[]).await
    }

    /// Also removes the requests that this pass has seen to.
    pub(super) async fn save_and_acknowledge(&mut self) -> Result<(), Error> {
        let refresh = format!("/metadata/annotations/{}", REFRESH.replace('/', "~1"));
        let mut refreshed = self.app.annotation(REFRESH).map(|_| refresh.as_str());
        let mut conflicts = 0;
        loop {
            let is_taken = self.taken == Some(tree(self.app.operation.as_ref()));
            let removed: Vec<_> =
                refreshed.take().into_iter().chain(is_taken.then_some("/operation")).collect();
            let error = match self.write(&removed).await {
                Err(error)
                    if error.is_conflict() && self.has_acted && conflicts < MAX_CONFLICTS =>
                {
                    error
                }
                result => return result,
            };
            // An edit of the spec does not undo what was done. The status says which spec it is for.
            let fresh = self.controller.applications.api().get(&self.app.key()).await?;
            let fresh = fresh.filter(|fresh| {
                fresh.uid_str() == self.app.uid_str()
                    && fresh.status == self.app.status
                    && !is_original(&fresh.metadata)
            });
            self.app = self.controller.applications.record(fresh.ok_or(error)?);
            conflicts += 1;
        }
    }

    async fn write(&mut self, removed: &[&str]) -> Result<(), Error> {
        self.status.set_conditions(&self.conditions);
        let held = self.hold.prune().map(|prune| json!(prune).to_string());
        let is_hold_recorded = held.as_deref() == self.app.annotation(HELD_PRUNE);
        if removed.is_empty()
            && is_hold_recorded
            && self.status.to_value() == tree(self.app.status.as_ref())
        {
            return Ok(());
        }
        let _turn = self.controller.turns.acquire().await;
        self.status.stamp();
        let version = &self.app.metadata.resource_version;
        let mut patch = vec![
            json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}),
            json!({"op": "add", "path": "/status", "value": self.status.to_value()}),
        ];
        if !is_hold_recorded {
            // Argo CD's schema has no place for it in the status.
            let mut annotations = self.app.metadata.annotations.clone().unwrap_or_default();
            annotations.remove(HELD_PRUNE);
            annotations.extend(held.map(|held| (HELD_PRUNE.to_owned(), held)));
            patch.push(json!({"op": "add", "path": "/metadata/annotations", "value": annotations}));
        }
        patch.extend(removed.iter().map(|path| json!({"op": "remove", "path": path})));
        let applications = &self.controller.applications;
        self.app =
            applications.record(applications.api().json_patch(&self.app.key(), &patch).await?);
        Ok(())
    }
}
