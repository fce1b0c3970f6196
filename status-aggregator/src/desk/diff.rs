//! Asking each cluster what a sync would change, and telling identical answers once.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use towline_schema::{
    meta::ObjectKey,
    question::{
        Cause, Diff, DiffGroup, DiffReply, FleetDiff, ObjectChange, Place, Question, Refusal,
        Revision, Selection, Unanswered, wire::right,
    },
};

use super::{CLUSTERS_AT_ONCE, Caller, Desk};

/// So that a question fits its limit, with names of any length.
const APPLICATIONS_PER_QUESTION: usize = 150;
/// Of all distinct diffs together. It leaves room in an answer for the names of many clusters.
const MAX_DISTINCT_BYTES: usize = 2 << 20;
const OF_A_MIRROR: &str = "it is a mirror, and what its sources render stays on its cluster";

impl Desk {
    /// What a sync of each selected Application would change, at `revision` or else at its own.
    pub(crate) async fn diff(
        &self,
        caller: &Caller,
        selection: &Selection,
        revision: Option<Revision>,
    ) -> Result<FleetDiff, Refusal> {
        let _turn = self.admit(caller)?;
        let right = revision.as_ref().map(|_| right::REVISIONS);
        let (tally, mut clusters) = (Mutex::<Tally>::default(), BTreeMap::<_, Vec<_>>::new());
        for target in self.targets(caller, selection, right).await? {
            let is_mirror = self
                .0
                .board
                .get(&target.place.application)
                .is_some_and(|it| it.mirror_of.is_some());
            match if is_mirror { Err(Cause::Unsupported.because(OF_A_MIRROR)) } else { target.copy }
            {
                Ok(copy) => {
                    let cluster = target.place.cluster.clone();
                    clusters.entry(cluster).or_default().push((copy, target.place));
                }
                Err(refusal) => tally.lock().add(target.place, Err(refusal)),
            }
        }
        let asked = clusters
            .iter()
            .map(|(cluster, copies)| self.diff_cluster(cluster, copies, revision.as_ref(), &tally));
        stream::iter(asked.collect::<Vec<_>>()).buffer_unordered(CLUSTERS_AT_ONCE).count().await;
        Ok(tally.into_inner().finish())
    }

    async fn diff_cluster(
        &self,
        cluster: &str,
        copies: &[(ObjectKey, Place)],
        revision: Option<&Revision>,
        tally: &Mutex<Tally>,
    ) {
        for batch in copies.chunks(APPLICATIONS_PER_QUESTION) {
            let mut awaited: BTreeMap<_, _> = batch.iter().cloned().collect();
            let applications = awaited.keys().cloned().collect();
            let question = Question::Diff { applications, revision: revision.cloned() };
            let answered = async {
                let mut replies = self.ask(cluster, &question).await?;
                while let Some(DiffReply { application, outcome }) = replies.try_next().await? {
                    // An agent speaks only for what it was asked about.
                    if let Some(place) = awaited.remove(&application) {
                        tally.lock().add(place, outcome);
                    }
                }
                Ok(())
            };
            let refusal = answered.await.err();
            let refusal = refusal.unwrap_or_else(|| Refusal::failed("the agent has left it out"));
            for place in awaited.into_values() {
                tally.lock().add(place, Err(refusal.clone()));
            }
        }
    }
}

#[derive(Default)]
struct Tally {
    groups: BTreeMap<Vec<ObjectChange>, (BTreeSet<Place>, BTreeSet<String>)>,
    unanswered: BTreeMap<Refusal, BTreeSet<Place>>,
    bytes: usize,
}

impl Tally {
    fn add(&mut self, place: Place, outcome: Result<Diff, Refusal>) {
        match outcome.and_then(|diff| self.make_room(diff)) {
            Ok(Diff { revision, changes }) => {
                let (places, revisions) = self.groups.entry(changes).or_default();
                places.insert(place);
                revisions.insert(revision);
            }
            Err(Refusal { cause, message }) => {
                self.unanswered.entry(cause.because(message)).or_default().insert(place);
            }
        }
    }

    fn make_room(&mut self, diff: Diff) -> Result<Diff, Refusal> {
        if !self.groups.contains_key(&diff.changes) {
            let bytes = serde_json::to_vec(&diff).map_err(Refusal::failed)?.len();
            if self.bytes + bytes > MAX_DISTINCT_BYTES {
                return Err(Cause::OverLimit.because(format!(
                    "the diffs that differ have over {} MiB together; ask one cluster with --cluster",
                    MAX_DISTINCT_BYTES >> 20
                )));
            }
            self.bytes += bytes;
        }
        Ok(diff)
    }

    fn finish(self) -> FleetDiff {
        let groups = self.groups.into_iter().map(|(changes, (places, revisions))| DiffGroup {
            applications: Vec::from_iter(places),
            revisions,
            changes,
        });
        let mut groups: Vec<_> = groups.collect();
        groups.sort_by_key(|group| std::cmp::Reverse(group.applications.len()));
        let unanswered = self
            .unanswered
            .into_iter()
            .map(|(refusal, places)| Unanswered { applications: Vec::from_iter(places), refusal });
        FleetDiff { groups, unanswered: unanswered.collect() }
    }
}

#[cfg(test)]
mod tests {
    use towline_schema::question::Action;

    use super::*;

    fn diff(revision: &str, patch: &str) -> Diff {
        let (group, kind, namespace, name) = Default::default();
        let (action, patch) = (Action::Update, patch.to_owned());
        let change = ObjectChange { action, group, kind, namespace, name, patch, note: None };
        Diff { revision: revision.into(), changes: vec![change] }
    }

    #[test]
    fn identical_diffs_are_told_once_and_the_most_common_first() {
        let huge = "x".repeat(MAX_DISTINCT_BYTES);
        let outcomes = [
            ("a", Ok(diff("1", "+rare"))),
            ("d", Ok(diff("1", "+usual"))),
            ("b", Ok(diff("2", "+usual"))),
            ("c", Err(Cause::Silent.because("silent"))),
            ("e", Ok(diff("1", &huge))),
        ];
        let mut tally = Tally::default();
        for (cluster, outcome) in outcomes {
            let application = ObjectKey::new("argocd", "web");
            tally.add(Place { cluster: cluster.into(), application }, outcome);
        }
        let FleetDiff { groups, unanswered } = tally.finish();
        let names = |places: &[Place]| places.iter().map(|it| &*it.cluster).collect::<String>();
        let groups: Vec<_> =
            groups.iter().map(|it| (names(&it.applications), it.revisions.len())).collect();
        assert_eq!(groups, [("bd".into(), 2), ("a".into(), 1)]);
        let unanswered: Vec<_> =
            unanswered.iter().map(|it| (names(&it.applications), it.refusal.cause)).collect();
        assert_eq!(unanswered, [("e".into(), Cause::OverLimit), ("c".into(), Cause::Silent)]);
    }
}
