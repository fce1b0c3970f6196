//! Writing an Application's status, and the records that it has in annotations.

use serde_json::json;
use towline_runtime::Error;
use towline_schema::{
    argo::REFRESH,
    meta::Meta,
    sync::annotation::{CONFIRMATION_ASKED, DELETE_HOOKS, HELD_PRUNE},
};

use super::Pass;
use crate::{spec::tree, status::Condition};

const MAX_CONFLICTS: usize = 5;

impl Pass<'_> {
    /// Saves, and removes the requests that this pass has seen to.
    pub(super) async fn save_and_acknowledge(&mut self) -> Result<(), Error> {
        let refresh = format!("/metadata/annotations/{}", REFRESH.replace('/', "~1"));
        let mut refreshed = self.app.annotation(REFRESH).map(|_| refresh.as_str());
        let mut conflicts = 0;
        loop {
            let requested = tree(self.writer.app().operation.as_ref());
            let is_taken = self.taken.as_ref().is_some_and(|taken| taken.written == requested);
            let removed: Vec<_> =
                refreshed.take().into_iter().chain(is_taken.then_some("/operation")).collect();
            let result = self.save(&removed).await;
            // An edit of the spec does not undo what was done. The status says which spec it is for.
            let is_outraced = self.has_acted && result.as_ref().is_err_and(Error::is_conflict);
            if !is_outraced || conflicts == MAX_CONFLICTS || !self.writer.rebase().await? {
                return result;
            }
            conflicts += 1;
        }
    }

    /// Fails unless the Application is still as this pass read it. `removed` has JSON pointers.
    pub(super) async fn save(&mut self, removed: &[&str]) -> Result<(), Error> {
        let question =
            self.confirmation.message().map(|ask| (Condition::ConfirmationRequiredError, ask));
        self.status.set_conditions(&[&self.conditions, question.as_slice()].concat());
        let (app, mut patch) = (self.writer.app(), Vec::new());
        // Argo CD's schema has no place for these in the status.
        let records = [
            (HELD_PRUNE, self.hold.prune().map(|prune| json!(prune))),
            (CONFIRMATION_ASKED, self.confirmation.question.as_ref().map(|asked| json!(asked))),
            (DELETE_HOOKS, self.delete_hooks.as_ref().map(|revisions| json!(revisions))),
        ]
        .map(|(key, record)| (key, record.map(|record| record.to_string())));
        if records.iter().any(|(key, record)| record.as_deref() != app.annotation(key)) {
            let mut annotations = app.metadata.annotations.clone().unwrap_or_default();
            for (key, record) in records {
                annotations.remove(key);
                annotations.extend(record.map(|record| (key.to_owned(), record)));
            }
            patch.push(json!({"op": "add", "path": "/metadata/annotations", "value": annotations}));
        }
        patch.extend(removed.iter().map(|path| json!({"op": "remove", "path": path})));
        if patch.is_empty() && self.status.to_value() == tree(app.status.as_ref()) {
            return Ok(());
        }
        self.writer.write(&mut self.status, patch).await
    }
}
