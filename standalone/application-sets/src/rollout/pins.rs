//! Replacing the branches, tags and ranges in a set's Applications by what they name now.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_git::{Protocol, Registry, Remote, Repository, VersionRange, highest_chart, is_digest};
use towline_runtime::off_thread;

use crate::{
    Problem,
    body::Body,
    generate::{Generated, generate},
    generator::Tree,
    inputs::{Collection, MAX_INPUTS, Objects, Revision, Source},
    service::{Answer, Query},
    spec::{Spec, Text},
};

/// The part of a source that says which files it means.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Pointer {
    #[serde(rename = "repoURL")]
    pub(crate) url: String,
    chart: String,
    target_revision: Text,
    tag_prefix: String,
}

/// The commit, version or digest that each pointer has been resolved to.
pub(super) type Pins = BTreeMap<Pointer, String>;

impl Pointer {
    pub(crate) fn protocol(&self) -> Protocol {
        let is_git = self.chart.is_empty() && !self.url.trim().starts_with("oci://");
        if is_git { Protocol::Git } else { Protocol::Helm }
    }

    fn of_generator(Revision { url, name, .. }: &Revision) -> Self {
        Self { url: url.clone(), target_revision: Text(name.clone()), ..Self::default() }
    }

    pub(super) fn revision(&self) -> &str {
        self.target_revision.0.trim()
    }

    /// Whether it is a pin already, so that no server has to be asked.
    fn is_fixed(&self) -> bool {
        match self.protocol() {
            Protocol::Git => is_commit(self.revision()),
            _ if self.chart.is_empty() => is_digest(self.revision()),
            _ => VersionRange::of_revision(self.revision()).is_none(),
        }
    }

    pub(crate) async fn commit_in(&self, repository: &Repository) -> Result<String, Problem> {
        let found = repository.resolve_with_prefix(self.revision(), &self.tag_prefix).await;
        Ok(found.map_err(Problem::unreadable)?.commit.to_string())
    }

    /// The version of its chart, or the digest of its artifact. Files are kept under `dir`.
    pub(crate) async fn version_at(&self, remote: &Remote, dir: &Path) -> Result<String, Problem> {
        let range = VersionRange::of_revision(self.revision()).filter(|_| !self.chart.is_empty());
        let Some(range) = range else {
            let digest =
                async { Registry::open(remote, dir).await?.resolve(self.revision()).await };
            return digest.await.map_err(Problem::unreadable);
        };
        // Argo CD takes an address with `oci://` for that of the chart itself.
        if self.url.trim().starts_with("oci://")
            && let Ok(version) = highest_chart(remote, &self.chart, &range, dir).await
        {
            return Ok(version);
        }
        let remote = if remote.is_oci() { &remote.below(&self.chart) } else { remote };
        highest_chart(remote, &self.chart, &range, dir).await.map_err(Problem::unreadable)
    }
}

pub(super) fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && towline_git::is_hash(revision)
}

/// The part of an Application's spec that rollouts read.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Outline {
    project: String,
    source: Option<Pointer>,
    sources: Option<Vec<Pointer>>,
    source_hydrator: Option<Value>,
    pub(super) sync_policy: Value,
}

impl Outline {
    /// As in Argo CD, `sources` takes the place of `source`.
    pub(super) fn pointers(&self) -> &[Pointer] {
        let several = self.sources.as_deref().filter(|sources| !sources.is_empty());
        several.unwrap_or(self.source.as_slice())
    }

    fn of(name: &str, body: &Body) -> Result<Self, Problem> {
        let refuse = |cause: &str| Problem::invalid(format!("Application {name:?}: {cause}"));
        let outline: Self = body.spec.parse().map_err(|cause| refuse(&format!("spec: {cause}")))?;
        if outline.source_hydrator.is_some() {
            let way_out = "name the hydrated branch as its source, or remove the strategy";
            return Err(refuse(&format!("a sourceHydrator cannot be pinned; {way_out}")));
        }
        Ok(outline)
    }
}

/// The set's Applications as its inputs are now, and what they and its generators were pinned to.
pub(crate) async fn pinned(
    spec: &Arc<Spec>,
    source: &mut impl Source,
) -> Result<(Generated, BTreeMap<Pointer, String>), Problem> {
    let mut noting = Pinning { source, pins: Pins::new(), is_closed: false };
    let generated = generate(spec, &mut noting).await?;
    let (generated, wanted) = off_thread(move || {
        let wanted = unfixed(&generated.applications);
        (generated, wanted)
    })
    .await;
    let Pinning { source, mut pins, .. } = noting;
    let mut wanted = wanted?;
    wanted.retain(|pointer, _| !pins.contains_key(pointer));
    for (pointer, (name, project)) in wanted {
        let place = format!("cannot pin Application {name:?}");
        let pin = source.resolve(&pointer, &project).await;
        pins.insert(pointer, pin.map_err(|problem| problem.at(&place))?);
    }
    off_thread(move || {
        let Generated { applications, doubt } = generated;
        let pin = |(name, body): (String, Body)| Some((name, with_pins(&body, &pins)?));
        let applications = applications.into_iter().filter_map(pin).collect();
        Ok((Generated { applications, doubt }, pins))
    })
    .await
}

/// The set's Applications, unpinned, as its Git generators would give them at `pins`.
pub(super) async fn generate_at(
    spec: &Arc<Spec>,
    pins: &Pins,
    source: &mut impl Source,
) -> Result<Generated, Problem> {
    generate(spec, &mut Pinning { source, pins: pins.clone(), is_closed: true }).await
}

/// The pointers to resolve, each with the name and project of its first Application.
fn unfixed(
    applications: &BTreeMap<String, Body>,
) -> Result<BTreeMap<Pointer, (String, String)>, Problem> {
    let mut wanted = BTreeMap::new();
    for (name, body) in applications {
        let outline = Outline::of(name, body)?;
        for pointer in outline.pointers().iter().filter(|pointer| !pointer.is_fixed()) {
            wanted
                .entry(pointer.clone())
                .or_insert_with(|| (name.clone(), outline.project.clone()));
        }
    }
    if wanted.len() > MAX_INPUTS {
        return Err(Problem::invalid(format!(
            "its Applications follow more than the limit of {MAX_INPUTS} revisions; split the set"
        )));
    }
    Ok(wanted)
}

/// `None` if one of its sources has no pin.
pub(super) fn with_pins(body: &Body, pins: &Pins) -> Option<Body> {
    let (outline, mut spec) =
        (body.spec.parse::<Outline>().ok()?, body.spec.parse::<Value>().ok()?);
    let is_listed = outline.sources.as_ref().is_some_and(|sources| !sources.is_empty());
    for (n, pointer) in outline.pointers().iter().enumerate().filter(|(_, it)| !it.is_fixed()) {
        let place = if is_listed { format!("/sources/{n}") } else { "/source".into() };
        let source = spec.pointer_mut(&place)?.as_object_mut()?;
        source.insert("targetRevision".into(), pins.get(pointer)?.as_str().into());
    }
    Some(Body { spec: spec.into(), ..body.clone() })
}

/// What the sources of a body are pinned to.
pub(super) fn revisions(body: &Body) -> Vec<String> {
    let outline = body.spec.parse::<Outline>().unwrap_or_default();
    outline.pointers().iter().map(|pointer| pointer.revision().to_owned()).collect()
}

/// Gives generators the commits in `pins`, so that they and the sources see the same files.
struct Pinning<'a, S> {
    source: &'a mut S,
    pins: Pins,
    /// Whether a revision that has no pin is refused. If not, it gets one.
    is_closed: bool,
}

impl<S: Source> Source for Pinning<'_, S> {
    async fn objects(&mut self, collection: &Collection) -> Result<Objects, Problem> {
        self.source.objects(collection).await
    }

    async fn tree(&mut self, revision: &Revision, project: &str) -> Result<Tree, Problem> {
        let pointer = Pointer::of_generator(revision);
        if let Some(commit) = self.pins.get(&pointer) {
            let pinned = Revision { name: commit.clone(), ..revision.clone() };
            return self.source.tree(&pinned, project).await;
        } else if self.is_closed {
            return Err(Problem::generating("the change did not read this revision"));
        }
        let tree = self.source.tree(revision, project).await?;
        self.pins.insert(pointer, tree.commit.to_string());
        Ok(tree)
    }

    async fn answer(&mut self, query: &Query) -> Result<Arc<Answer>, Problem> {
        self.source.answer(query).await
    }

    async fn resolve(&mut self, pointer: &Pointer, project: &str) -> Result<String, Problem> {
        self.source.resolve(pointer, project).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::parse;

    fn body(spec: &str) -> Body {
        Body::from_tree(&parse(&format!("spec: {spec}"))).unwrap().1
    }

    #[test]
    fn only_what_can_move_is_resolved() {
        let (commit, digest) = ("a".repeat(40), format!("sha256:{}", "b".repeat(64)));
        let cases = [
            ("repoURL: g".to_owned(), "pin"),
            ("repoURL: g, targetRevision: 1.2.3".into(), "pin"),
            ("repoURL: g, targetRevision: aaaaaaa, ref: values".into(), "pin"),
            (format!("repoURL: g, targetRevision: {commit}"), &commit),
            ("repoURL: h, chart: web, targetRevision: 1.2.3".into(), "1.2.3"),
            ("repoURL: h, chart: web, targetRevision: 1.*".into(), "pin"),
            ("repoURL: 'oci://r', targetRevision: 1.2.3".into(), "pin"),
            (format!("repoURL: 'oci://r', targetRevision: '{digest}'"), &digest),
        ];
        for (source, expected) in cases {
            for spec in
                [format!("{{source: {{{source}}}}}"), format!("{{sources: [{{{source}}}]}}")]
            {
                let wanted = unfixed(&[("web".into(), body(&spec))].into()).unwrap();
                assert_eq!(with_pins(&body(&spec), &Pins::new()).is_none(), expected == "pin");
                let pins = wanted.into_keys().map(|pointer| (pointer, "pin".into())).collect();
                assert_eq!(
                    revisions(&with_pins(&body(&spec), &pins).unwrap()),
                    [expected],
                    "{spec}"
                );
            }
        }
    }

    #[test]
    fn a_hydrator_is_refused() {
        let refused = unfixed(&[("web".into(), body("{sourceHydrator: {}}"))].into()).unwrap_err();
        assert!(refused.message.contains("\"web\": a sourceHydrator cannot be pinned"));
    }
}
