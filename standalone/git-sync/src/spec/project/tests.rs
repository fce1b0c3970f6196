use serde_json::json;

use super::*;

fn project(spec: &Value) -> Project {
    Project::read(ObjectKey::new("argocd", "p"), spec).and_then(Read::whole).unwrap()
}

#[test]
fn a_repository_needs_one_pattern_for_it_and_none_against() {
    let cases = [
        (json!([]), false),
        (json!(["*"]), true),
        (json!(["https://example.com/*"]), false),
        (json!(["https://example.com/**"]), true),
        (json!(["https://Example.com/team/app"]), true),
        (json!(["*", "!https://example.com/team/*"]), false),
        (json!(["!https://example.com/other/*"]), true),
    ];
    for (patterns, permitted) in cases {
        let project = project(&json!({"sourceRepos": patterns}));
        let outcome = project.permit_source("https://example.com/team/app.git");
        assert_eq!(outcome.is_ok(), permitted, "{patterns}");
    }
}

#[test]
fn a_destination_needs_one_entry_for_it_and_none_against() {
    let anywhere = json!({"server": "*", "namespace": "*"});
    let cases = [
        (json!([]), false),
        (json!([{"name": "in-cluster", "namespace": "sh*"}]), true),
        (json!([{"server": "https://other", "namespace": "*"}]), false),
        (json!([{"server": "*"}]), false),
        (json!([anywhere, {"server": "*", "namespace": "!shop"}]), false),
        (json!([anywhere, {"server": "*", "namespace": "!kube-*"}]), true),
        (json!([anywhere, {"server": "!https://kubernetes.*", "namespace": "*"}]), false),
    ];
    for (destinations, permitted) in cases {
        let outcome = project(&json!({"destinations": destinations})).permit_destination("shop");
        assert_eq!(outcome.is_ok(), permitted, "{destinations}");
    }
}

#[test]
fn cluster_kinds_are_denied_and_namespaced_ones_allowed_unless_listed() {
    let secret =
        ResourceId { kind: "Secret".into(), namespace: "a".into(), ..ResourceId::default() };
    let (all, secrets) = (json!([{"group": "*", "kind": "*"}]), json!([{"kind": "Secret"}]));
    let named = |name| json!([{"group": "", "kind": "Namespace", "name": name}]);
    let cases = [
        (json!({}), false, true),
        (json!({"clusterResourceWhitelist": named("team-*")}), true, true),
        (json!({"clusterResourceWhitelist": named("other")}), false, true),
        (
            json!({"clusterResourceWhitelist": all, "clusterResourceBlacklist": named("")}),
            false,
            true,
        ),
        (json!({"namespaceResourceWhitelist": []}), false, false),
        (json!({"namespaceResourceWhitelist": secrets}), false, true),
        (json!({"namespaceResourceBlacklist": secrets}), false, false),
    ];
    for (mut spec, namespaces, secrets) in cases {
        spec["destinations"] = json!([{"server": "*", "namespace": "*"}]);
        let permits = |id| project(&spec).permit_object(id).is_ok();
        let namespace = ResourceId::of_namespace("team-a");
        assert_eq!((permits(&namespace), permits(&secret)), (namespaces, secrets), "{spec}");
    }
}

fn object(kind: &str, name: &str) -> ResourceId {
    ResourceId {
        group: String::new(),
        kind: kind.into(),
        namespace: "shop".into(),
        name: name.into(),
    }
}

#[test]
fn an_unreadable_pattern_stops_only_the_namespaces_that_no_other_permits() {
    let project = project(&json!({"sourceNamespaces": ["/(?<!a)b/", "/^team-[ab]$/"]}));
    assert!(project.permit_application("argocd").and(project.permit_application("team-a")).is_ok());
    assert!(project.permit_application("team-c").unwrap_err().to_string().contains("(?<!a)b"));
}

#[test]
fn a_secret_grants_a_repository_unless_the_project_denies_it() {
    for (patterns, permitted) in [(json!([]), true), (json!(["!https://example.com/*"]), false)] {
        let mut project = project(&json!({"sourceRepos": patterns}));
        project.add_scoped(&["https://example.com/app.git".into()], &[]);
        assert_eq!(project.permit_source("https://example.com/app").is_ok(), permitted);
        assert!(project.permit_source("https://example.com/other").is_err());
    }
}

#[test]
fn a_cluster_secret_names_this_cluster_and_may_grant_it() {
    let anywhere = json!({"server": "*", "namespace": "*"});
    let only_scoped = json!({"destinations": [anywhere], "permitOnlyProjectScopedClusters": true});
    let cases = [
        (json!({}), "p", &[][..], true),
        (json!({}), "p", &["shop"], true),
        (json!({}), "p", &["other"], false),
        (json!({}), "q", &[], false),
        (json!({"destinations": [{"name": "prod", "namespace": "*"}]}), "", &[], true),
        (json!({"destinations": [anywhere, {"name": "!prod", "namespace": "*"}]}), "p", &[], false),
        (only_scoped.clone(), "p", &[], true),
        (only_scoped, "", &[], false),
    ];
    for (spec, scope, namespaces, permitted) in cases {
        let namespaces = namespaces.iter().map(|&name| name.into()).collect();
        let mut project = project(&spec);
        project.add_scoped(
            &[],
            &[Registration { name: "prod".into(), project: scope.into(), namespaces }],
        );
        let outcome = project.permit_this_cluster().and(project.permit_destination("shop"));
        assert_eq!(outcome.is_ok(), permitted, "{spec} for {scope:?}");
    }
}

#[test]
fn a_global_project_lends_its_grants_and_its_denials() {
    let denials = [
        json!({"namespaceResourceBlacklist": [{"kind": "Secret"}]}),
        json!({"namespaceResourceWhitelist": [{"kind": "Pod"}]}),
        json!({"destinations": [{"server": "*", "namespace": "*"}, {"server": "*", "namespace": "!shop"}]}),
    ];
    for denial in denials {
        let mut global = json!({"destinations": [{"server": "*", "namespace": "*"}]});
        global.as_object_mut().unwrap().extend(denial.as_object().unwrap().clone());
        let permits = |inheritance| {
            let mut heir = project(&json!({}));
            heir.inherit(project(&global), inheritance);
            heir.permit_object(&object("Secret", "a")).is_ok()
        };
        assert!(!permits(Inheritance::Whole) && permits(Inheritance::WithoutDenials), "{denial}");
    }
}

#[test]
fn signatures_stop_only_the_repositories_that_need_them() {
    let keys = json!([{"keyID": "4AEE18F83AFDEB23"}]);
    let policy = |urls: &[&str], mode: &str| {
        let repos: Vec<_> = urls.iter().map(|url| json!({"url": url})).collect();
        let policies = json!([{"repos": repos, "gpg": {"mode": mode, "keys": ["a"]}}]);
        json!({"signatureKeys": keys, "sourceIntegrity": {"git": {"policies": policies}}})
    };
    let cases = [
        (json!({"signatureKeys": []}), true),
        (json!({"signatureKeys": keys}), false),
        (policy(&["https://example.com/*"], "head"), false),
        (policy(&["*"], "none"), true),
        (policy(&["https://other/*", "!https://third/*"], "strict"), true),
        (policy(&["*", "!*/team/*"], "head"), true),
    ];
    for (spec, permitted) in cases {
        let outcome = project(&spec).permit_unsigned_commits("https://example.com/team/app");
        assert_eq!(outcome.is_ok(), permitted, "{spec}");
    }
}

#[test]
fn an_orphan_counts_unless_it_is_built_in_ignored_or_denied() {
    let project = project(&json!({
        "destinations": [{"server": "*", "namespace": "*"}],
        "namespaceResourceBlacklist": [{"kind": "ResourceQuota"}],
        "orphanedResources": {"ignore": [{"name": "*.example.com"}, {"group": "apps", "kind": "Pod"}]},
    }));
    let cases = [
        ("Pod", "a", true),
        ("Service", "kubernetes", true),
        ("ServiceAccount", "default", false),
        ("ConfigMap", "kube-root-ca.crt", false),
        ("Secret", "www.example.com", false),
        ("ResourceQuota", "a", false),
    ];
    for (kind, name, expected) in cases {
        assert_eq!(project.minds_orphan(&object(kind, name)), expected, "{kind} {name}");
    }
}
