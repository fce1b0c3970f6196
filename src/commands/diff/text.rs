//! A fleet's diff in words, whole for a terminal and in pieces for Markdown.

use std::collections::BTreeSet;

use towline_schema::{
    question::{Action, Cause, DiffGroup, FleetDiff, ObjectChange, Place, Unanswered},
    text::{short_revision, some_of},
};

/// Of those that have one diff. Those that have not answered are all named.
const MAX_NAMED: usize = 10;

pub(super) fn of(diff: &FleetDiff) -> String {
    let fleet = Fleet::of(diff);
    let groups = diff.groups.iter().map(|group| {
        let heading = format!("{}\n{}", fleet.summary(group), fleet.some(&group.applications));
        [heading]
            .into_iter()
            .chain(group.changes.iter().map(change))
            .collect::<Vec<_>>()
            .join("\n\n")
    });
    let unanswered = diff.unanswered.iter().map(|group| {
        format!("{}, as {}\n{}", fleet.lack(group), group.refusal, fleet.all(&group.applications))
    });
    groups.chain(unanswered).collect::<Vec<_>>().join("\n\n")
}

/// A heading whose first character tells the action, as a patch's lines do, and then the patch.
pub(super) fn change(change: &ObjectChange) -> String {
    let sign = match change.action {
        Action::Create => '+',
        Action::Prune => '-',
        Action::Update => '~',
        Action::Keep => '=',
        Action::Fail => '!',
    };
    let note = change.note.as_ref().map(|note| format!(": {}", note.replace('\n', " ")));
    let heading = format!("{sign} {} {change}{}", change.action.as_str(), note.unwrap_or_default());
    format!("{heading}\n{}", change.patch).trim_end().into()
}

/// How to speak of the Applications of one diff.
pub(super) struct Fleet {
    /// Whether each is on a cluster of its own, and so can go by that cluster's name.
    is_by_cluster: bool,
}

impl Fleet {
    pub(super) fn of(diff: &FleetDiff) -> Self {
        let answered = diff.groups.iter().map(|group| &group.applications);
        let mut all =
            answered.chain(diff.unanswered.iter().map(|group| &group.applications)).flatten();
        let mut seen = BTreeSet::new();
        Self { is_by_cluster: all.all(|place| seen.insert(&place.cluster)) }
    }

    pub(super) fn count(&self, places: &[Place]) -> String {
        let noun = if self.is_by_cluster { "cluster" } else { "Application" };
        format!("{} {noun}{}", places.len(), if places.len() == 1 { "" } else { "s" })
    }

    /// As in "212 clusters: 1 to update, 2 to prune, at 1a2b3c4".
    pub(super) fn summary(
        &self,
        DiffGroup { applications, revisions, changes }: &DiffGroup,
    ) -> String {
        let mut parts = Vec::new();
        for action in [Action::Fail, Action::Create, Action::Update, Action::Prune] {
            let count = changes.iter().filter(|change| change.action == action).count();
            let verb = if action == Action::Fail { "would" } else { "to" };
            parts.extend((count > 0).then(|| format!("{count} {verb} {}", action.as_str())));
        }
        let what = if parts.is_empty() { "no changes" } else { &parts.join(", ") };
        let at = match &Vec::from_iter(revisions)[..] {
            [only] => short_revision(only),
            several => format!("{} revisions", several.len()),
        };
        format!("{}: {what}, at {at}", self.count(applications))
    }

    /// As in "3 clusters: no answer".
    pub(super) fn lack(&self, Unanswered { applications, refusal }: &Unanswered) -> String {
        let lacking = if refusal.cause == Cause::Silent { "answer" } else { "diff" };
        format!("{}: no {lacking}", self.count(applications))
    }

    pub(super) fn some(&self, places: &[Place]) -> String {
        self.names(places, MAX_NAMED)
    }

    pub(super) fn all(&self, places: &[Place]) -> String {
        self.names(places, places.len())
    }

    fn names(&self, places: &[Place], most: usize) -> String {
        let name = |Place { cluster, application }: &Place| {
            if self.is_by_cluster {
                cluster.clone()
            } else {
                format!("{} on {cluster}", application.name)
            }
        };
        format!("  {}", some_of(places.iter().map(name), most))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    pub(in super::super) fn example(patch: &str) -> FleetDiff {
        let on = |clusters: &[&str]| {
            let place = |cluster| json!({"cluster": cluster, "namespace": "argocd", "name": "web"});
            clusters.iter().map(place).collect::<Vec<_>>()
        };
        let changes = json!([
            {"action": "Update", "group": "", "kind": "ConfigMap", "namespace": "", "name": "a", "patch": patch},
            {"action": "Prune", "group": "", "kind": "Pod", "namespace": "b", "name": "c", "note": "later"},
        ]);
        let diff = json!({
            "groups": [
                {"applications": on(&["east", "west"]), "revisions": ["ab".repeat(20)], "changes": changes},
                {"applications": on(&["north"]), "revisions": ["1", "2"], "changes": []},
            ],
            "unanswered": [{"applications": on(&["south"]), "cause": "Silent", "message": "it is away"}],
        });
        serde_json::from_value(diff).unwrap()
    }

    #[test]
    fn each_diff_is_told_once_with_its_clusters() {
        let expected = "\
2 clusters: 1 to update, 1 to prune, at abababa
  east, west

~ update ConfigMap a
- x
+ y

- prune Pod b/c: later

1 cluster: no changes, at 2 revisions
  north

1 cluster: no answer, as it is away
  south";
        assert_eq!(of(&example("- x\n+ y\n")), expected);
    }
}
