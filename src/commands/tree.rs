//! `towline tree`: an Application's objects down to pods, as its cluster has them now.

use anyhow::{bail, ensure};
use clap::Args;
use jiff::Timestamp;
use serde::Serialize;
use towline_schema::{
    meta::ObjectKey,
    question::{ContainerFacts, LiveTree, Node, ObjectEvent, Place, Request, Tree},
};
use towline_status_aggregator::age;

use super::{
    ask::{SelectionArgs, ask},
    common::Common,
    terminal::table,
};

/// Of one Application, in text. Warnings come before others.
const MAX_EVENTS: usize = 20;

#[derive(Args)]
pub(crate) struct TreeArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    common: Common,
}

#[derive(Serialize)]
struct Listing<'a> {
    trees: &'a [Tree],
}

impl TreeArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let client = self.common.connect().await?;
        let selection = self.selection.resolve(&self.common, &client)?;
        let trees: Vec<Tree> = ask(&self.common, &client, &Request::Tree { selection }).await?;
        if let [Tree { place, refusal: Some(refusal), .. }] = &trees[..] {
            bail!("cluster {}: {refusal}", place.cluster);
        }
        let now = Timestamp::now();
        self.common.print(&Listing { trees: &trees }, || {
            trees.iter().map(|tree| describe(tree, now)).collect::<Vec<_>>().join("\n\n")
        })?;
        let missing = trees.iter().filter(|tree| tree.refusal.is_some()).count();
        ensure!(missing == 0, "{missing} of the {} trees are missing", trees.len());
        Ok(())
    }
}

fn describe(Tree { place, live, refusal }: &Tree, now: Timestamp) -> String {
    let Place { cluster, application } = place;
    let heading = format!("{application} on {cluster}");
    let Some(LiveTree { root, gaps }) = live else {
        return format!("{heading}: {}", refusal.as_ref().map_or("", |it| &it.message));
    };
    let mut rows = Vec::new();
    add_rows(root, None, ("", ""), &mut rows);
    let objects = table(["OBJECT", "SYNC", "HEALTH", "DETAILS"], rows);
    let notes = gaps.iter().map(|gap| format!("NOTE {gap}"));
    let sections = [format!("{heading}\n{objects}")].into_iter().chain(events(root, now));
    sections.chain(notes).collect::<Vec<_>>().join("\n\n")
}

/// `branch` leads up to the node itself, and `stem` to its children.
fn add_rows(
    node: &Node,
    parent: Option<&Node>,
    (branch, stem): (&str, &str),
    rows: &mut Vec<[String; 4]>,
) {
    let is_implied = parent.is_some_and(|it| it.namespace == node.namespace && node.sync.is_none());
    let name = ObjectKey::new(if is_implied { "" } else { &node.namespace }, &node.name);
    let or_dash = |cell: &Option<String>| cell.clone().unwrap_or_else(|| "-".into());
    let object = format!("{branch}{} {name}", node.kind);
    rows.push([object, or_dash(&node.sync), or_dash(&node.health), details(node)]);
    for (index, child) in node.children.iter().enumerate() {
        let is_last = index + 1 == node.children.len();
        let (twig, below) = if is_last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        add_rows(child, Some(node), (&format!("{stem}{twig}"), &format!("{stem}{below}")), rows);
    }
}

fn details(node: &Node) -> String {
    let told = |ContainerFacts { name, state, restarts, .. }: &ContainerFacts| match restarts {
        0 => format!("{name}: {state}"),
        1 => format!("{name}: {state}, 1 restart"),
        _ => format!("{name}: {state}, {restarts} restarts"),
    };
    let containers = node.pod.iter().flat_map(|pod| &pod.containers).map(told);
    let mut parts: Vec<_> = containers.collect();
    if !node.message.is_empty() && !parts.iter().any(|part| part.contains(&node.message)) {
        parts.push(node.message.clone());
    }
    parts.join("; ")
}

fn events(root: &Node, now: Timestamp) -> Option<String> {
    let mut all: Vec<(&Node, &ObjectEvent)> =
        root.walk().flat_map(|node| node.events.iter().map(move |event| (node, event))).collect();
    all.sort_by_key(|(_, event)| (event.warning, event.at));
    let mut shown = all.split_off(all.len().saturating_sub(MAX_EVENTS));
    shown.sort_by_key(|(_, event)| event.at);
    let rows = shown.iter().map(|(node, ObjectEvent { at, warning, reason, message, count })| {
        let times = if *count > 1 { &format!(" (x{count})") } else { "" };
        [
            at.map_or_else(|| "-".into(), |at| age(at, now)) + times,
            if *warning { "Warning" } else { "Normal" }.into(),
            reason.clone(),
            format!("{} {}", node.kind, node.name),
            message.clone(),
        ]
    });
    let more = match all.len() {
        0 => "",
        count => &format!("\n`-o json` has {count} more events."),
    };
    (!shown.is_empty())
        .then(|| table(["LAST SEEN", "TYPE", "REASON", "OBJECT", "EVENT"], rows) + more)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tree_reads_from_the_application_down_to_the_reason() {
        let pod = json!({
            "kind": "Pod", "namespace": "shop", "name": "web-1", "health": "Degraded",
            "message": "CrashLoopBackOff",
            "pod": {"containers": [{"name": "main", "state": "CrashLoopBackOff", "restarts": 4}]},
            "events": [{"at": "2030-01-01T00:00:00Z", "warning": true, "reason": "BackOff", "message": "a\nb", "count": 2}],
        });
        let children = json!([
            {"kind": "Job", "namespace": "shop", "name": "web", "sync": "Synced", "children": [pod]},
            {"kind": "Secret", "namespace": "shop", "name": "key", "sync": "OutOfSync", "health": "Missing"},
        ]);
        let root = json!({"kind": "Application", "namespace": "argocd", "name": "web", "children": children});
        let tree = json!({"cluster": "east", "namespace": "team", "name": "web", "root": root, "gaps": []});
        let now = "2030-01-01T00:02:00Z".parse().unwrap();
        let expected = "\
team/web on east
OBJECT                   SYNC        HEALTH     DETAILS
Application argocd/web   -           -
├─ Job shop/web          Synced      -
│  └─ Pod web-1          -           Degraded   main: CrashLoopBackOff, 4 restarts
└─ Secret shop/key       OutOfSync   Missing

LAST SEEN   TYPE      REASON    OBJECT      EVENT
2m (x2)     Warning   BackOff   Pod web-1   a b";
        assert_eq!(describe(&serde_json::from_value(tree).unwrap(), now), expected);
    }
}
