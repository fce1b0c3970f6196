use std::{fs, os::unix::fs::symlink};

use serde_json::json;

use super::*;
use crate::testing::checkout;

const ALL: &str = "--enable-helm --load-restrictor LoadRestrictionsNone";

/// Surveys `app`, whose base has this kustomization.
fn survey(base: &str, options: &str, fetched: &[Fetched]) -> Result<Plan, String> {
    let (_parent, files) = checkout(&[
        ("app/kustomization.yaml", "bases: [../base]"),
        ("base/Kustomization", base),
        ("base/charts/local/Chart.yaml", ""),
        (
            "base/patcher.yaml",
            "{apiVersion: builtin, kind: PatchTransformer, path: ../shared/a.env}",
        ),
        ("other/kustomization.yaml", "namePrefix: a"),
        ("shared/a.env", "a=b"),
    ]);
    symlink("../shared/a.env", files.root().join("base/link")).unwrap();
    let options = BuildOptions::read(options, &[], false);
    Survey::run((&files, Path::new("app")), Ok, &options, fetched).map_err(|why| why.to_string())
}

fn rewritten(plan: &Plan) -> Value {
    serde_json::from_str(&plan.kustomizations[1].1).unwrap()
}

#[test]
fn nothing_leads_out_of_the_repository() {
    let generator = |fields: &str| {
        format!(
            "generators: ['{{apiVersion: builtin, kind: HelmChartInflationGenerator, {fields}}}']"
        )
    };
    let cases = [
        ("resources: [../..]", "leads out"),
        ("Components: [/srv]", "leads out"),
        ("secretGenerator: [{files: [key=/srv/a]}]", "leads out"),
        ("configMapGenerator: [{ENVS: [../../a]}]", "leads out"),
        ("patches: [{path: ../../a}]", "leads out"),
        ("helmCharts: [{name: local, valuesFile: /srv/a}]", "leads out"),
        ("helmCharts: [{name: local, additionalValuesFiles: [../../a]}]", "leads out"),
        ("helmCharts: [{name: local, additionalValuesFiles: ['a,/srv/a']}]", "no comma"),
        (
            "helmCharts: [{name: local, additionalValuesFiles: ['http://a.test/a']}]",
            "must be files",
        ),
        ("helmCharts: [{name: local, releaseName: --debug}]", "dash"),
        ("helmCharts: [{name: ../charts/local}]", "not the name"),
        ("helmCharts: [{name: a, repo: r, version: /../../../..}]", "leads out"),
        ("{helmCharts: [{name: a}], helmglobals: {chartHome: /srv}}", "leads out"),
        ("helmChartInflationGenerator: [{chartName: a, chartHome: ../..}]", "leads out"),
        (&generator("name: a, chartHome: /srv"), "leads out"),
        ("{helmCharts: [{name: local}], generators: [../other]}", "only from files"),
        ("{helmCharts: [{name: local}], generators: ['{kind: List, items: []}']}", "of its own"),
        ("{helmCharts: [{name: a, repo: r}], resources: [charts/a]}", "does not exist"),
        ("{helmCharts: [{name: local}], resources: [../shared]}", "no kustomization"),
    ];
    for (base, words) in cases {
        let fault = survey(base, ALL, &[]).err().unwrap_or_default();
        assert!(fault.contains(words), "{base}: {fault}");
    }
}

#[test]
fn files_from_elsewhere_are_borrowed_only_if_the_restrictor_is_lifted() {
    let base = "{secretGenerator: [{files: [k=../shared/a.env, link, patcher.yaml]}], transformers: [patcher.yaml]}";
    assert!(!survey(base, "", &[]).unwrap().is_changed);
    let plan = survey(base, ALL, &[]).unwrap();
    let files = ["k=.towline-0/a.env", ".towline-1/link", "patcher.yaml"];
    let expected =
        json!({"secretGenerator": [{"files": files}], "transformers": [".towline-3/plugins.yaml"]});
    assert_eq!(rewritten(&plan), expected);
    assert_eq!(plan.in_own_words("no '.towline-0/a.env'"), "no '../shared/a.env'");
}

#[test]
fn a_missing_chart_is_pulled_once_and_helm_gets_no_home() {
    let base = "helmGlobals: {ConfigHome: home}\n\
        helmCharts: [{name: local, repo: r}, {name: a, repo: r, version: '1'}, {name: b, repo: r}, {name: b, repo: r}]";
    assert!(!survey(base, "", &[]).unwrap().has_charts);
    let plan = survey(base, ALL, &[]).unwrap();
    let pulls = plan.pulls.iter().map(|pull| format!("{} {}", pull.dir.display(), pull.versions));
    assert_eq!(pulls.collect::<Vec<_>>(), ["0/base/charts/a-1/a 1", "0/base/charts/b *"]);
    assert_eq!(rewritten(&plan)["helmGlobals"], json!({"configHome": ""}));
}

#[test]
fn only_files_at_addresses_are_left_for_kustomize_to_download() {
    let cases = [
        ("resources: [https://a.test/o/r//d?ref=v1, 'git@a.test:o/r']", (2, false)),
        ("resources: [https://a.test/o/r/a.yaml]", (0, true)),
        ("patches: [{path: https://a.test/a}]", (0, true)),
        ("commonAnnotations: {docs: https://a.test/a}", (0, false)),
    ];
    for (base, expected) in cases {
        let plan = survey(base, "", &[]).unwrap();
        assert_eq!((plan.unfetched.len(), plan.downloads), expected, "{base}");
    }
}

#[test]
fn a_remote_base_is_surveyed_and_laid_out_beside_the_repository() {
    let (parent, remote) = checkout(&[
        ("good/kustomization.yaml", "namePrefix: a"),
        ("bad/kustomization.yaml", "resources: [../../0/app]"),
    ]);
    let remote = Arc::new(remote);
    let repository = Pinned { url: "https://a.test/o/r".into(), revision: String::new() };
    let fetched = [(repository, Ok(Arc::clone(&remote)))];
    let with = |dir| survey(&format!("resources: [https://a.test/o/r/{dir}]"), ALL, &fetched);
    assert!(with("bad").err().unwrap().starts_with("https://a.test/o/r: bad/kustomization.yaml"));
    assert!(with("/absent").err().unwrap().contains("absent does not exist"));
    assert_eq!(with("releases/install").unwrap().doubtful.len(), 1);

    let mut plan = with("good").unwrap();
    assert_eq!(rewritten(&plan), json!({"resources": ["../../1/good"]}));
    plan.kustomizations.drain(..2);
    let workspace = plan.lay_out(parent.path(), &[(1, Arc::clone(&remote))], &[]).unwrap();
    let read = |dir: &Path| fs::read_to_string(dir.join("good/kustomization.yaml")).unwrap();
    assert_eq!(read(&workspace.root().join("1")), r#"{"namePrefix":"a"}"#);
    assert_eq!(read(remote.root()), "namePrefix: a");
}
