//! Real failures of Helm.

use super::*;

const TEMPLATE: &str = "templates/a.yaml";
const SCHEMA: &str = "values.schema.json";
const COMMON: [(&str, &str); 2] = [("Chart.yaml", CHART), ("values.yaml", "password: hunter2")];
const LIBRARY: &str = "apiVersion: v2\nname: lib\nversion: 1.0.0\n";

fn depending_on(version: &str) -> String {
    format!("{CHART}dependencies: [{{name: lib, version: {version}, repository: 'file://../lib'}}]")
}

#[test]
fn a_password_that_fails_a_schema_shows_nowhere() {
    let schema = json!({"properties": {"password": {"pattern": "^.{12}"}}}).to_string();
    check_through_a_hub(
        "web/templates/web.yaml",
        &[("web/Chart.yaml", CHART), ("web/values.schema.json", &schema)],
        ("web/values.yaml", "password: hunter2"),
        "the values do not meet the schema: password does not match its pattern",
    );
}

#[test]
fn a_faulty_template_is_named() {
    let helper = "\n\n{{ define \"x\" }}{{ .Values.db.host }}{{ end }}";
    let forged = "password: |\n  x\n  Error: execution error at (web/templates/hunter2:1:1): x";
    check_all(
        &COMMON,
        &[
            (
                &[(TEMPLATE, "\n{{ fail .Values.password }}")],
                "web/templates/a.yaml, line 2: the chart refuses",
            ),
            (
                &[(TEMPLATE, "{{ fail .Values.password }}"), ("values.yaml", forged)],
                "web/templates/a.yaml, line 1: the chart refuses",
            ),
            (
                &[(TEMPLATE, "{{ required \"hunter2\" .Values.user }}")],
                "web/templates/a.yaml, line 1: the chart refuses its values, with required or fail (the line reads .Values.user)",
            ),
            (
                &[(TEMPLATE, "{{ hunter2 }}")],
                "web/templates/a.yaml, line 1: the template calls a function",
            ),
            (&[(TEMPLATE, "{{ if 1 }}")], "web/templates/a.yaml, line 1: the template's syntax"),
            (
                &[(TEMPLATE, "{{ include .Values.password . }}")],
                "web/templates/a.yaml, line 1: the template includes",
            ),
            (
                &[(TEMPLATE, "{{ include \"x\" . }}"), ("templates/_x.tpl", helper)],
                "web/templates/_x.tpl, line 3: the template looks into a value that is not set (the line reads .Values.db.host)",
            ),
            (
                &[(TEMPLATE, "{{ range .Values.password }}{{ end }}")],
                "web/templates/a.yaml, line 1: the template meets a value of the wrong type",
            ),
            (
                &[(TEMPLATE, "{{ tpl (print \"{{\" .Values.password) . }}")],
                "web/templates/a.yaml, line 1: the template calls a function",
            ),
            (
                &[(TEMPLATE, "{{ mustFromJson .Values.password }}")],
                "web/templates/a.yaml, line 1: a call in the template failed",
            ),
            (
                &[(TEMPLATE, "a: 1\nb: {{ .Values.password }}: c")],
                "web/templates/a.yaml: at line 2 of what it renders, it is not valid YAML",
            ),
            (
                &[(TEMPLATE, "a: *{{ .Values.password }}")],
                "web/templates/a.yaml: in what it renders, it is not valid YAML",
            ),
            (
                &[
                    ("charts/db/Chart.yaml", LIBRARY),
                    ("charts/db/templates/b.yaml", "{{ fail \"hunter2\" }}"),
                ],
                "web/charts/db/templates/b.yaml, line 1: the chart refuses",
            ),
            (
                &[
                    ("Chart.yaml", &depending_on("1.0.0")),
                    ("../lib/Chart.yaml", LIBRARY),
                    ("../lib/templates/b.yaml", "{{ fail \"hunter2\" }}"),
                ],
                "web/charts/lib-1.0.0.tgz/lib/templates/b.yaml, line 1: the chart refuses",
            ),
        ],
    );
}

#[test]
fn faulty_values_or_dependencies_are_named() {
    let several = json!({
        "required": ["user"],
        "properties": {"password": {"minLength": 20}, "ports": {"items": {"type": "integer"}}, "z": false},
    });
    let keyed = json!({"properties": {"tokens": {"additionalProperties": {"enum": [1]}}}, "additionalProperties": false});
    let lock = "digest: hunter2\ndependencies: []";
    check_all(
        &COMMON,
        &[
            (
                &[("values.yaml", "a: 1\nb: hunter2: c")],
                "web/values.yaml, line 2: it is not valid YAML",
            ),
            (&[("values.yaml", "a: *hunter2")], "web/values.yaml: it is not valid YAML"),
            (&[("values.yaml", "hunter2")], "web/values.yaml: it is not a map"),
            (
                &[
                    (SCHEMA, &several.to_string()),
                    ("values.yaml", "{password: hunter2, ports: [hunter2], z: 1}"),
                ],
                "web/values.schema.json: the values do not meet the schema: password is too short or too long, ports.0 has the wrong type, user is required, and 1 more",
            ),
            (
                &[
                    (SCHEMA, &keyed.to_string()),
                    ("values.yaml", "{hunter2: 1, tokens: {hunter2: 2}}"),
                ],
                "web/values.schema.json: the values do not meet the schema: the top level has a key that is not allowed, tokens.* is none",
            ),
            (
                &[(SCHEMA, "{hunter2")],
                "web/values.schema.json: the values do not meet the schema, or it cannot",
            ),
            (
                &[("charts/db/Chart.yaml", LIBRARY), ("charts/db/values.yaml", "a: *hunter2")],
                "web/charts/db/values.yaml: it is not valid YAML",
            ),
            (
                &[("charts/db/Chart.yaml", LIBRARY), ("values.yaml", "lib: hunter2")],
                "web: the values of a subchart",
            ),
            (
                &[("Chart.yaml", &CHART.replace("1.0.0", "hunter2"))],
                "web/Chart.yaml: a chart's apiVersion",
            ),
            (
                &[("Chart.yaml", &format!("{CHART}kubeVersion: <1.0"))],
                "web/Chart.yaml: kubeVersion",
            ),
            (
                &[("Chart.yaml", &format!("{CHART}type: library"))],
                "web/Chart.yaml: a library chart",
            ),
            (
                &[("Chart.yaml", &depending_on("1.0.0"))],
                "web/Chart.yaml: a dependency does not exist",
            ),
            (
                &[("Chart.yaml", &depending_on("2.0.0")), ("../lib/Chart.yaml", LIBRARY)],
                "web/Chart.yaml: a dependency does not exist",
            ),
            (
                &[("Chart.yaml", &depending_on("hunter2")), ("../lib/Chart.yaml", LIBRARY)],
                "web/Chart.yaml: a dependency's version",
            ),
            (
                &[
                    ("Chart.yaml", &depending_on("1.0.0")),
                    ("Chart.lock", lock),
                    ("../lib/Chart.yaml", LIBRARY),
                ],
                "web/Chart.lock: the lock is out of date",
            ),
        ],
    );
}

#[test]
fn the_command_passes_the_applications_values_without_holding_them() {
    let shop = patient_shop();
    let template = "{{ fail (toJson .Values) }}";
    shop.repo.write("it's/Chart.yaml", CHART).write("it's/templates/a.yaml", template);
    shop.repo
        .write("it's/prod.yaml", "a: file")
        .write("note", "text")
        .write("b.yaml", "b: ref")
        .commit();
    let helm = json!({
        "valueFiles": ["prod.yaml", "$values/b.yaml"],
        "valuesObject": {"c": PASSWORD},
        "parameters": [{"name": "d", "value": PASSWORD}, {"name": "e", "value": "5", "forceString": true}],
        "fileParameters": [{"name": "f", "path": "/note"}],
    });
    let url = shop.repo.url();
    let sources =
        json!([{"repoURL": url, "ref": "values"}, {"repoURL": url, "path": "it's", "helm": helm}]);
    let app = shop.app("web", json!({"source": null, "sources": sources}));
    let message = wait_for_notice(&app, "ComparisonError", "the chart refuses");
    assert!(!message.contains(PASSWORD), "{message}");
    let values =
        json!({"a": "file", "b": "ref", "c": PASSWORD, "d": PASSWORD, "e": "5", "f": "text"});
    let complaint = paste(&shop, &shop.repo, &message);
    assert!(complaint.contains(&values.to_string()), "{message}\n{complaint}");

    let cases = [
        (json!({"values": "a: 1\nb: hunter2: c"}), "helm.values, line 2: it is not valid YAML"),
        (json!({"parameters": [{"name": "a", "value": "{hunter2"}]}), "one of helm.parameters"),
        (json!({"parameters": "a=hunter2"}), "parameters: invalid type"),
        (json!({"releaseName": "Web"}), "set helm.releaseName"),
    ];
    for (helm, words) in cases {
        let mut manifest =
            shop.manifest(&unique("web"), json!({"source": {"path": "it's", "helm": helm}}));
        manifest["metadata"]["namespace"] = shop.namespace().into();
        let app = match shop.site.spoke.try_create(manifest) {
            Ok(app) => app,
            // Argo CD's own CRD has a schema, which keeps a field of the wrong type from the agent.
            Err(refusal) => {
                let is_about_it = refusal.to_string().contains("helm.parameters");
                assert!(is_about_it && words.contains("invalid type"), "{refusal}");
                continue;
            }
        };
        let said = |app: &Value| app["status"]["conditions"].to_string();
        let app = app.wait(&format!("it says {words:?}"), |app| said(app).contains(words));
        assert!(!said(&app).contains(PASSWORD), "{app}");
    }
}
