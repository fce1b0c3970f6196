//! A pass that only says what a sync would change. It writes nothing, not even the status.

use std::sync::Arc;

use tokio::time::Instant;
use towline_git::normalise;
use towline_runtime::off_thread;
use towline_schema::question::{Diff, Revision};

use super::{AppCache, Pass, operation::obstacle};
use crate::{
    fault::{Fault, Halt},
    spec::{Source, Sources, SyncOptions},
    status::writer::StatusWriter,
    sync::{Extent, changed_hooks},
};

impl AppCache {
    /// A cache for a preview. It has the renders of `live`, since a chart may draw new random
    /// values each time, and it asks the repositories again unless that was done after `asked`.
    pub(crate) fn for_preview(live: Option<&Self>, asked: Instant) -> Self {
        let source_cache = live.map(|live| live.source_cache.fork()).unwrap_or_default();
        Self { source_cache: source_cache.no_older_than(asked), ..Self::default() }
    }
}

impl Pass<'_> {
    pub(crate) async fn preview(mut self, revision: Option<&Revision>) -> Result<Diff, Halt> {
        self.writer = Arc::new(StatusWriter::silent(&self.app));
        let resolved = Arc::new(self.context.resolve(&self.app).await?);
        resolved.refusal.clone().map_or(Ok(()), Err)?;
        let revisions = revision.map(|revision| pins(&resolved.sources, revision)).transpose()?;
        let revisions = revisions.unwrap_or_default();
        let rendered = self.render(&resolved, &resolved.sources, &revisions).await?;
        // Beside a revision that cannot be rendered, every hook is new.
        let own = self.render(&resolved, &resolved.sources, &[]).await.unwrap_or_default();
        let hooks = off_thread({
            let (resolved, rendered) = (Arc::clone(&resolved), Arc::clone(&rendered));
            move || changed_hooks(&resolved, &own, &rendered)
        });
        let hooks = hooks.await;
        let comparison = self.compare(&resolved, Some(&rendered), None).await?;
        obstacle(&comparison).map_or(Ok(()), Err)?;
        let (options, extent) = (SyncOptions::default(), Extent::EVERYTHING);
        let attempt = self.prepare(&resolved, &comparison.resources, options, extent, "preview");
        let changes = [attempt.preview().await?, hooks].concat();
        Ok(Diff { revision: rendered.revisions.join(","), changes })
    }
}

/// For each source, the revision to render in place of its own, or else nothing.
fn pins(sources: &Sources, revision: &Revision) -> Result<Vec<String>, Fault> {
    let address = |source: &Source| normalise(&source.repo_url);
    let repository = if let Some(named) = &revision.repository {
        normalise(named)
    } else {
        // A pull request is made to a Git repository, and not to the chart that its values are for.
        let has_git = sources.each.iter().any(Source::is_git);
        let mut meant = sources.each.iter().filter(|it| it.is_git() == has_git).map(address);
        let first = meant.next().unwrap_or_default();
        if meant.any(|other| other != first) {
            let why = "its sources are in several repositories; say which one with --repo";
            return Err(Fault::invalid(why));
        }
        first
    };
    if !sources.each.iter().any(|source| address(source) == repository) {
        return Err(Fault::invalid("none of its sources is in the repository that --repo names"));
    }
    let pin = |source| if address(source) == repository { &*revision.name } else { "" };
    Ok(sources.each.iter().map(|source| pin(source).into()).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_revision_is_of_the_only_git_repository_or_the_named_one() {
        let (apps, values, charts) =
            ("https://a.invalid/apps", "https://a.invalid/values", "https://c.invalid");
        let cases: [(&[&str], _, Option<&[&str]>); 7] = [
            (&[apps], None, Some(&["pr"])),
            (&[charts], None, Some(&["pr"])),
            (&[charts, values], None, Some(&["", "pr"])),
            (&[apps, "https://A.invalid/apps.git"], None, Some(&["pr", "pr"])),
            (&[apps, values], None, None),
            (&[apps, values], Some(values), Some(&["", "pr"])),
            (&[apps], Some(values), None),
        ];
        for (addresses, repository, expected) in cases {
            let source = |&url: &&str| {
                let chart = if url == charts { "web" } else { "" };
                serde_json::from_value(json!({"repoURL": url, "chart": chart})).unwrap()
            };
            let sources = Sources::new(None, &addresses.iter().map(source).collect::<Vec<_>>());
            let revision = Revision { name: "pr".into(), repository: repository.map(Into::into) };
            let expected = expected.map(|pins| pins.iter().map(ToString::to_string).collect());
            assert_eq!(pins(&sources, &revision).ok(), expected, "{addresses:?} {repository:?}");
        }
    }
}
