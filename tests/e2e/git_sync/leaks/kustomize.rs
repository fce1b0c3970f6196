//! Real failures of Kustomize.

use super::*;

const FILE: &str = "kustomization.yaml";
const SECRET: &str =
    "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {a: hunter2}\n";
const LITERAL: &str = "secretGenerator:\n- name: s\n  literals: [hunter2]";

#[test]
fn a_mistyped_literal_shows_nowhere() {
    check_through_a_hub(
        "web/web.yaml",
        &[("web/kustomization.yaml", "resources: [web.yaml]")],
        ("web/kustomization.yaml", &format!("resources: [web.yaml]\n{LITERAL}")),
        "web/kustomization.yaml, line 4: a generator",
    );
}

#[test]
fn a_faulty_generator_or_kustomization_is_named() {
    let generator = |fields: &str| format!("secretGenerator:\n- name: s\n  {fields}");
    check_all(
        &[],
        &[
            (&[(FILE, LITERAL)], "web/kustomization.yaml, line 3: a generator's literals"),
            (
                &[(FILE, &generator("literals: [{a: hunter2}]"))],
                "web/kustomization.yaml: a generator's literals",
            ),
            (
                &[(FILE, &generator("literals: [a=hunter2, a=b]"))],
                "web/kustomization.yaml: a generator sets one key twice",
            ),
            (
                &[(FILE, &generator("envs: [hunter2]"))],
                "web/kustomization.yaml, line 3: it lists a file or",
            ),
            (
                &[(FILE, &generator("files: [a=hunter2]"))],
                "web/kustomization.yaml, line 3: it lists a file or",
            ),
            (
                &[(FILE, &generator("files: [a=b=hunter2]"))],
                "web/kustomization.yaml, line 3: a generator's files",
            ),
            (
                &[(FILE, &generator("behavior: merge"))],
                "web/kustomization.yaml: a generator merges",
            ),
            (
                &[(FILE, "namePrefix: a\nhunter2: 1")],
                "web/kustomization.yaml, line 2: a kustomization has no such",
            ),
            (&[(FILE, "resources: hunter2")], "web/kustomization.yaml: a field has the wrong type"),
            (&[(FILE, "")], "web/kustomization.yaml: the kustomization is empty"),
            (
                &[(FILE, "kind: hunter2\nnamePrefix: a")],
                "web/kustomization.yaml: a kustomization or component",
            ),
            (
                &[(FILE, "namePrefix: a"), ("Kustomization", "")],
                "web/kustomization.yaml: a directory has more",
            ),
            (
                &[(FILE, "resources: [d]"), ("d/a.yaml", SECRET)],
                "web/kustomization.yaml, line 1: it lists a directory",
            ),
            (
                &[(FILE, "resources: [../a.yaml]"), ("../a.yaml", SECRET)],
                "web/kustomization.yaml, line 1: it lists a file outside",
            ),
            (
                &[(FILE, "resources: [../base]"), ("../base/kustomization.yaml", LITERAL)],
                "base/kustomization.yaml, line 3: a generator's literals",
            ),
            (
                &[
                    (FILE, "resources: [../base]"),
                    ("../base/kustomization.yaml", "resources: [../web]"),
                ],
                "base/kustomization.yaml, line 1: its bases lead in a circle",
            ),
            (
                &[(FILE, "helmCharts: [{name: a, valuesInline: {a: hunter2}}]")],
                "web/kustomization.yaml: Helm charts",
            ),
        ],
    );
}

#[test]
fn a_faulty_object_or_patch_is_named() {
    let with = |fields: &str| format!("resources: [s.yaml]\n{fields}");
    let (merge, targeted) = (
        with("patches: [{path: p.yaml}]"),
        with("patches: [{path: p.yaml, target: {kind: Secret}}]"),
    );
    let add = "- {op: add, path: /hunter2/b, value: hunter2}";
    check_all(
        &[(FILE, &with("")), ("s.yaml", SECRET)],
        &[
            (&[("s.yaml", "a: 1\nb: hunter2: x")], "web/s.yaml, line 2: it is not valid YAML"),
            (&[("s.yaml", "a: hunter2")], "web/s.yaml: a document is not"),
            (
                &[("s.yaml", &SECRET.replace("name", "nam"))],
                "web/s.yaml: an object is missing metadata.name",
            ),
            (
                &[("s.yaml", &format!("{SECRET}hunter2: 1\nhunter2: 1"))],
                "web/kustomization.yaml: one of its objects has a field twice",
            ),
            (
                &[(FILE, "resources: [s.yaml, t.yaml]"), ("t.yaml", SECRET)],
                "web/t.yaml: an object is defined twice",
            ),
            (
                &[(FILE, &with("patches: [{patch: hunter2}]"))],
                "web/kustomization.yaml: a patch is neither",
            ),
            (&[(FILE, &merge)], "web/kustomization.yaml, line 2: it lists a file or"),
            (&[(FILE, &merge), ("p.yaml", "a: b: hunter2")], "web/p.yaml: a patch is neither"),
            (
                &[(FILE, &merge), ("p.yaml", &SECRET.replace("name: s", "name: t"))],
                "web/kustomization.yaml: a patch matches no object",
            ),
            (&[(FILE, &merge), ("p.yaml", add)], "web/p.yaml: a JSON patch needs a target"),
            (
                &[(FILE, &targeted), ("p.yaml", add)],
                "web/kustomization.yaml: a JSON patch names a path",
            ),
            (
                &[(FILE, &with("replicas: [{name: hunter2, count: 1}]"))],
                "web/kustomization.yaml: replicas names",
            ),
            (
                &[(
                    FILE,
                    &with("replacements: [{source: {kind: hunter2}, targets: [{select: {}}]}]"),
                )],
                "web/kustomization.yaml: a replacement",
            ),
            (&[(FILE, "generators: [s.yaml]")], "web/kustomization.yaml: Kustomize's plugins"),
            (
                &[(FILE, &with("openapi: {version: hunter2}"))],
                "web/kustomization.yaml: kustomize failed for a reason",
            ),
        ],
    );
}

#[test]
fn an_env_file_that_is_not_text_is_named() {
    let shop = patient_shop();
    shop.repo.write("web/kustomization.yaml", "secretGenerator: [{name: s, envs: [a.env]}]");
    std::fs::write(shop.repo.path().join("web/a.env"), b"a=hunter2\xff").unwrap();
    shop.repo.commit();
    let app = shop.app("web", json!({"source": {"kustomize": {"namePrefix": "a"}}}));
    let message = wait_for_notice(&app, "ComparisonError", "web/a.env: a generator's env file");
    assert!(!message.contains(PASSWORD) && paste(&shop, &shop.repo, &message).contains(PASSWORD));
}
