use std::sync::Arc;

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;
use towline_schema::placement::{Placement, label};

use super::*;
use crate::testing::{parse, set_of};

/// Each placement is its strategy, and its groups, such as `canary:a :bc`. A letter is a cluster.
fn layout(placements: &[(&str, &str)], annotations: &str) -> Result<Layout, String> {
    let mut set = set_of(&["ConfigMap/a"], "{}");
    set.metadata.annotations = Some(parse(annotations));
    let reference = |(n, (strategy, _)): (usize, &(&str, &str))| {
        parse(&format!("{{name: p{n}, rolloutStrategy: {strategy}}}"))
    };
    set.spec.placement_refs = placements.iter().enumerate().map(reference).collect();
    let group = |(index, text): (u32, &str)| {
        let (name, clusters) = text.split_once(':').unwrap();
        let clusters = clusters.chars().map(String::from).collect();
        Group { index: Some(index), name: name.into(), clusters }
    };
    let groups = placements.iter().map(|(_, text)| (0..).zip(text.split(' ')).map(group).collect());
    Layout::of(&set, &groups.collect::<Vec<_>>()).map_err(|refusal| refusal.message)
}

/// Each step as its clusters, then its cap after a `/`, and its tolerated failures after a `!`.
/// One that waits for its failures to pass has a `~` there.
fn shape(layout: &Layout) -> String {
    let step = |(number, step): (usize, &Step)| {
        let seated = layout.seats.iter().filter(|(_, seat)| seat.step == number);
        let clusters: String = seated.map(|(cluster, _)| cluster.as_str()).collect();
        let cap = step.cap.map(|cap| format!("/{}", cap.of(0))).unwrap_or_default();
        let vacant = if step.is_mandatory { "?" } else { "" };
        let tolerated =
            if step.is_patient { "~".into() } else { step.max_failures.of(0).to_string() };
        format!("{vacant}{clusters}{cap}!{tolerated}")
    };
    (1..).zip(&layout.policy.steps).map(step).collect::<Vec<_>>().join(" ")
}

const FLEET: &str = "dev:ab canary:c :def :g";

#[test]
fn each_strategy_makes_the_steps_that_ocm_would_take() {
    let progressive = |settings| format!("{{type: Progressive, progressive: {{{settings}}}}}");
    let per_group = |it| format!("{{type: ProgressivePerGroup, progressivePerGroup: {{{it}}}}}");
    let cases = [
        ("{}".into(), "abcdefg!~"),
        ("{type: Progressive}".into(), "abcdefg!0"),
        (
            progressive("maxConcurrency: 0, progressDeadline: None, minSuccessTime: '0'"),
            "abcdefg!0",
        ),
        (progressive("maxConcurrency: 25%, maxFailures: 1%"), "abcdefg/2!1"),
        (
            progressive(
                "maxConcurrency: 50%, maxFailures: 15%, mandatoryDecisionGroups: [{groupName: canary}]",
            ),
            "c!0 abdefg/3!2",
        ),
        (per_group("maxFailures: 34%"), "ab!1 c!1 def!2 g!1"),
        (
            per_group(
                "maxFailures: 1, mandatoryDecisionGroups: [{groupIndex: 3}, {groupName: canary}]",
            ),
            "c!0 g!0 ab!1 def!1",
        ),
        (per_group("mandatoryDecisionGroups: [{groupName: canry}]"), "?!0 ab!0 c!0 def!0 g!0"),
    ];
    for (strategy, expected) in cases {
        assert_eq!(shape(&layout(&[(&strategy, FLEET)], "{}").unwrap()), expected, "{strategy}");
    }
}

#[test]
fn placements_follow_each_other_unless_both_take_all_at_once() {
    let placements = [("{}", ":a"), ("{}", ":b"), ("{type: Progressive}", ":bc"), ("{}", ":d")];
    let all = layout(&placements, "{}").unwrap();
    assert_eq!((shape(&all).as_str(), all.seats["b"].placement.as_str()), ("ab!~ c!0 d!~", "p1"));
    let strict = layout(&placements, "{towline.dev/on-failure: rollback}").unwrap();
    assert_eq!(shape(&strict), "ab!0 c!0 d!0");
}

#[test]
fn the_steps_keep_their_meaning_while_clusters_come_and_go_but_not_groups() {
    let digest =
        |groups| layout(&[("{type: ProgressivePerGroup}", groups)], "{}").unwrap().policy.selectors;
    assert_eq!(digest("dev:a prod:b"), digest("dev:ac prod:"));
    assert_ne!(digest("dev:a prod:b"), digest("prod:b"));
}

#[test]
fn what_is_wrong_is_named() {
    let many = vec![":a"; 101].join(" ");
    let cases = [
        ("{progressive: {maxConcurrency: 1}}", ":a", "rolloutStrategy has the settings of another"),
        ("{all: {progressDeadline: 0s}}", ":a", "rolloutStrategy.all.progressDeadline is zero"),
        ("{all: {progressDeadline: '10'}}", ":a", "all.progressDeadline is \"10\": write it like"),
        (
            "{type: Progressive, progressive: {maxConcurrency: -1}}",
            ":a",
            "maxConcurrency is \"-1\"",
        ),
        ("{type: ProgressivePerGroup}", &many, "its groups make 101 steps"),
    ];
    for (strategy, groups, expected) in cases {
        let said = layout(&[(strategy, groups)], "{}").unwrap_err();
        assert!(said.contains(expected), "{said}");
    }
    let said = layout(&[("{}", ":a")], "{towline.dev/approve-steps: '2'}").unwrap_err();
    assert!(said.contains("from 1 to 1"), "{said}");
}

#[test]
fn a_placement_or_a_decision_that_is_missing_is_not_read_as_empty() {
    let status = "{decisionGroups: [{decisions: [one]}, {decisions: [two]}]}";
    let placement: Placement = parse(&format!("{{metadata: {{}}, spec: {{}}, status: {status}}}"));
    let page = |name, index: &str, cluster| {
        let metadata = json!({"name": name, "labels": {label::GROUP_INDEX: index}});
        let status = json!({"decisions": [{"clusterName": cluster}]});
        Arc::new(parse(&json!({"metadata": metadata, "status": status}).to_string()))
    };
    let pages = [page("one", "10", "a"), page("two", "9", "b")];
    let found = groups("p", Some(&placement), &pages).unwrap();
    assert_eq!(found.iter().map(|it| it.index).collect::<Vec<_>>(), [Some(9), Some(10)]);
    for (placement, pages) in [(None, &pages[..]), (Some(&placement), &pages[..1])] {
        assert_eq!(groups("p", placement, pages).unwrap_err().reason, reason::DECISION_NOT_FOUND);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_cluster_has_a_step_and_mandatory_ones_come_first(
        groups in prop::collection::vec("(dev|canary|):[a-z]{0,3}", 1..6),
        type_ in prop::sample::select(vec!["Progressive, progressive", "ProgressivePerGroup, progressivePerGroup"]),
    ) {
        let strategy = format!("{{type: {type_}: {{mandatoryDecisionGroups: [{{groupName: canary}}]}}}}");
        let layout = layout(&[(&strategy, &groups.join(" "))], "{}").unwrap();
        let of = |prefix| {
            let named = groups.iter().filter(move |group| group.starts_with(prefix));
            named.flat_map(|group| group.split(':').skip(1)).collect::<String>()
        };
        let (all, canaries) = (of(""), of("canary"));
        let step = |cluster: char| layout.seats[&cluster.to_string()].step;
        let last_canary = canaries.chars().map(step).max().unwrap_or(1);
        prop_assert_eq!(layout.policy.steps[0].is_mandatory, canaries.is_empty());
        for cluster in all.chars().filter(|cluster| !canaries.contains(*cluster)) {
            prop_assert!((last_canary + 1..=layout.policy.steps.len()).contains(&step(cluster)));
        }
    }
}
