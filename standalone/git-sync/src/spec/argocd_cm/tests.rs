use proptest::{prelude::*, test_runner::RngSeed};
use towline_schema::sync::annotation::TRACKING_ID;

use super::*;
use crate::{
    spec::Ignored,
    testing::{argocd_cm, owner},
};

const EXCLUSIONS: &str = "resource.exclusions";
const FOR_DEPLOYMENTS: &str = "resource.customizations.ignoreDifferences.apps_Deployment";

fn read(data: &[(&str, &str)]) -> ArgoCdConfig {
    ArgoCdConfig::read(&argocd_cm(data), &ArgoCdConfig::default())
}

fn id(group: &str, kind: &str, name: &str) -> ResourceId {
    ResourceId {
        group: group.into(),
        kind: kind.into(),
        namespace: "argocd".into(),
        name: name.into(),
    }
}

fn gravities(config: &ArgoCdConfig, id: &ResourceId) -> Vec<Gravity> {
    let bearing = config.notices().filter(|notice| notice.bears_on([id].into_iter()));
    bearing.map(|notice| notice.gravity).collect()
}

#[test]
fn kinds_are_excluded_on_the_clusters_that_a_rule_names() {
    let cases = [
        (EXCLUSIONS, "", false),
        (EXCLUSIONS, "- {apiGroups: [''], kinds: [ConfigMap]}", true),
        (EXCLUSIONS, "- {apiGroups: ['*.io'], kinds: ['*']}", false),
        (EXCLUSIONS, "- {kinds: ['*'], clusters: ['https://other']}", false),
        ("resource.inclusions", "- {kinds: [Secret]}", true),
        ("resource.inclusions", "- {kinds: [Secret], clusters: ['https://other']}", false),
    ];
    for (key, value, excluded) in cases {
        let config = read(&[(key, value)]);
        assert_eq!(config.excludes(&id("", "ConfigMap", "a")), excluded, "{value}");
        assert!(!config.excludes(&id("", "ConfigMap", SETTINGS)), "{value}");
    }
}

#[test]
fn a_key_is_told_of_only_to_those_that_it_bears_on() {
    use Gravity::Unknown;
    let cases: [(&str, &str, &[Gravity], &[Gravity]); 14] = [
        ("ui.bannercontent", "{", &[], &[]),
        ("a.key.of.next.year", "1", &[], &[]),
        ("resource.customizations.actions.apps_Deployment", "{", &[], &[]),
        ("resource.compareoptions", "ignoreResourceStatusField: off", &[], &[]),
        ("resource.customizations.health.apps_Deployment", "return {", &[], &[]),
        ("resource.customizations", "'a*/*': {health.lua: x, actions: y}", &[], &[]),
        (FOR_DEPLOYMENTS, "jqPathExpressions: ['.a[']", &[Unknown], &[]),
        ("resource.customizations.ignoreDifference.Secret", "{}", &[], &[Unknown]),
        (EXCLUSIONS, "- {kind: [Secret]}", &[Unknown], &[Unknown]),
        ("resource.compareoptions", "ignoreAggregatedRoles: 7", &[Unknown], &[Unknown]),
        ("application.resourceTrackingMethod", "labels", &[Unknown], &[Unknown]),
        ("application.instanceLabelKey", "my app", &[Unknown], &[Unknown]),
        ("globalProjects", "- labelSelector: {}", &[Unknown], &[Unknown]),
        ("resource.customizations", "a/b/c: {}", &[Unknown], &[Unknown]),
    ];
    for (key, value, for_deployments, for_secrets) in cases {
        let config = read(&[(key, value)]);
        assert_eq!(gravities(&config, &id("apps", "Deployment", "a")), for_deployments, "{key}");
        assert_eq!(gravities(&config, &id("", "Secret", "a")), for_secrets, "{key}");
    }
}

#[test]
fn an_unreadable_key_keeps_its_last_good_value_until_it_is_mended_or_removed() {
    let secret = id("", "Secret", "a");
    let versions: [(&[_], _, &[_]); 5] = [
        (&[(EXCLUSIONS, "- kinds: [Secret]")], true, &[]),
        (&[(EXCLUSIONS, "- kinds: ["), (BUILD_OPTIONS, "--enable-helm")], true, &[Gravity::Stale]),
        (&[(EXCLUSIONS, "kinds")], true, &[Gravity::Stale]),
        (&[], false, &[]),
        (&[(EXCLUSIONS, "kinds")], false, &[Gravity::Unknown]),
    ];
    let mut config = ArgoCdConfig::default();
    for (data, is_excluded, expected) in versions {
        config = ArgoCdConfig::read(&argocd_cm(data), &config);
        assert_eq!(config.excludes(&secret), is_excluded, "{data:?}");
        assert_eq!(gravities(&config, &secret), expected, "{data:?}");
        assert_eq!(config.kustomize_build_options("").is_empty(), data.len() < 2, "{data:?}");
    }
}

#[tokio::test]
async fn differences_are_ignored_in_every_spelling() {
    let legacy = "
        apps/Deployment: {ignoreDifferences: 'jsonPointers: [/a]'}
        '*.example.com/*': {ignoreDifferences: 'jsonPointers: [/b]'}
        Service: {ignoreDifferences: 'jsonPointers: [/c]'}";
    let config = read(&[
        ("resource.customizations", legacy),
        (FOR_DEPLOYMENTS, "jqPathExpressions: [.b]"),
        ("resource.customizations.ignoreDifferences._Secret", "jsonPointers: [/a]"),
        // The first fails on these objects, as on any that it was not written for.
        ("resource.customizations.ignoreDifferences.all", "jqPathExpressions: ['.a[]', .d]"),
    ]);
    let cases = [
        (id("apps", "Deployment", "a"), "ac"),
        (id("db.example.com", "Table", "a"), "ac"),
        (id("", "Service", "a"), "ab"),
        (id("", "Secret", "a"), "bc"),
        (id("", "ConfigMap", "a"), "abc"),
        (id("", "ConfigMap", SETTINGS), "abcd"),
    ];
    let rules: Vec<_> = config.ignore_rules().cloned().collect();
    for (id, compared) in cases {
        let object = json!({"a": 1, "b": 1, "c": 1, "d": 1});
        let left = Ignored::of(&rules, &id).removed_from(object, &Value::Null).await.unwrap();
        assert_eq!(left.as_object().unwrap().keys().cloned().collect::<String>(), compared, "{id}");
    }
}

#[test]
fn a_version_of_kustomize_has_its_own_options_if_any_are_given() {
    let config = read(&[(BUILD_OPTIONS, "--a"), ("kustomize.buildOptions.v5", "--b")]);
    let options = ["", "v4", "v5"].map(|version| config.kustomize_build_options(version));
    assert_eq!(options, ["--a", "--a", "--b"]);
}

#[test]
fn a_limit_stops_those_that_it_is_about_and_never_the_manager() {
    let optional = (IMPERSONATION_ENFORCED, "false");
    let cases: [(&[_], _, _); 6] = [
        (&[(IMPERSONATION_ENABLED, "true")], false, false),
        (&[(IMPERSONATION_ENABLED, "true"), optional], true, false),
        (&[(IMPERSONATION_ENABLED, "true"), optional], false, true),
        (&[(IN_CLUSTER_ENABLED, "false")], false, false),
        (&[(HELM_ENABLED, "false")], true, false),
        (&[(KUSTOMIZE_ENABLED, "false")], true, true),
    ];
    for (data, has_account, is_permitted) in cases {
        let permits = |config: &ArgoCdConfig| {
            config.permit_own_rights(has_account).and(config.permit_tool(Tool::Helm)).is_ok()
        };
        assert_eq!(permits(&read(data)), is_permitted, "{data:?}");
        assert!(read(data).for_manager(&owner()).is_none());

        let mut managed = argocd_cm(data);
        let mark = owner().tracking_id(&id("", "ConfigMap", SETTINGS));
        managed.metadata.annotations = Some([(TRACKING_ID.into(), mark)].into());
        let config = ArgoCdConfig::read(&managed, &ArgoCdConfig::default());
        assert!(permits(&config.for_manager(&owner()).unwrap()), "{data:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_value_of_one_key_disturbs_another(
        key in prop::sample::select(vec![
            "globalProjects", "installationID", "resource.customizations", FOR_DEPLOYMENTS,
            "resource.compareoptions", "application.instanceLabelKey",
        ]),
        value in r"(- |jsonPointers: |[a/*{}\[\]:,'\n ]){0,12}",
    ) {
        let config = read(&[(key, &value), (EXCLUSIONS, "- kinds: [Secret]")]);
        prop_assert!(config.excludes(&id("", "Secret", "a")));
        prop_assert_eq!(config.get(key).is_some(), config.unreadable.is_empty());
    }
}
