use serde_json::json;

use super::*;
use crate::{
    Site,
    testing::{generated, parse, set, with_inputs},
};

const DECIDED: &str =
    "{clusterDecisionResource: {configMapRef: how, labelSelector: {matchLabels: {placement: p}}}}";

fn secret(name: &str, env: &str) -> Value {
    let labels = json!({"argocd.argoproj.io/secret-type": "cluster", "env": env});
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": "hunter2"});
    json!({
        "apiVersion": "v1", "kind": "Secret",
        "metadata": {"name": name.to_lowercase(), "labels": labels, "annotations": annotations},
        "stringData": {"name": name, "server": format!("https://{env}")},
    })
}

fn decision(name: &str, placement: &str, clusters: &[&str]) -> Value {
    let decisions: Vec<_> =
        clusters.iter().map(|name| json!({"clusterName": name, "reason": "r"})).collect();
    json!({
        "apiVersion": "x/v1", "kind": "PlacementDecision",
        "metadata": {"name": name, "labels": {"placement": placement}},
        "status": {"decisions": decisions},
    })
}

fn fleet() -> Vec<Value> {
    let how = "{apiVersion: v1, kind: ConfigMap, metadata: {name: how}, data: {apiVersion: x/v1, \
               kind: placementdecisions, statusListKey: decisions, matchKey: clusterName}}";
    vec![
        secret("east", "prod"),
        secret("West_1", "dev"),
        parse(how),
        decision("p-1", "p", &["east", "north"]),
        decision("p-2", "p", &["north"]),
        decision("q-1", "q", &["south"]),
    ]
}

/// What `probe` renders to for each row, in order. A space after its first `{{` asks for Go.
fn probes(generator: &str, probe: &str) -> Vec<String> {
    probes_on(Site::Hub, &fleet(), generator, probe)
}

fn probes_on(site: Site, objects: &[Value], generator: &str, probe: &str) -> Vec<String> {
    let is_go = probe.starts_with("{{ ");
    let spec =
        Spec::of(&set(&format!("goTemplate: {is_go}\ngenerators: [{generator}]")), site).unwrap();
    with_inputs(objects, |inputs| {
        let mut evaluation = Evaluation::new(inputs, &spec);
        let rows = evaluation.rows(&spec.generators[0], &Arc::default())?;
        Ok(rows.iter().map(|row| evaluation.renderer.render(probe, row).unwrap()).collect())
    })
    .unwrap()
}

#[test]
fn generators_give_argo_cds_parameters() {
    let by_env = "{list: {elements: [{id: 1, env: prod}, {id: 2, env: none}]}}, \
                  {clusters: {selector: {matchLabels: {env: 'ENV'}}, values: {v: 'BOTH'}}}";
    let flat = format!("{{matrix: {{generators: [{by_env}]}}}}");
    let go = flat.replace("ENV", "{{.env}}").replace("BOTH", "{{.id}}{{.name}}");
    let flat = flat.replace("ENV", "{{env}}").replace("BOTH", "{{id}}{{name}}");
    let cases: [(&str, &str, &[&str]); 13] = [
        (
            "{list: {elements: [{id: 1, up: true, values: {v: x}}]}}",
            "{{id}} {{up}} {{values.v}}",
            &["1 true x"],
        ),
        ("{list: {elements: [{a: {b: [1, 2]}}]}}", "{{ index .a.b 1 }}", &["2"]),
        ("{list: {elements: [{id: 1}], elementsYaml: '- id: 2'}}", "{{id}}", &["1", "2"]),
        (
            "{list: {elements: [{id: 1}, {id: 2}]}, selector: {matchLabels: {id: '2'}}}",
            "{{id}}",
            &["2"],
        ),
        (
            "{clusters: {}}",
            "{{name}} {{nameNormalized}} {{server}} {{metadata.labels.env}}",
            &["West_1 west-1 https://dev dev", "east east https://prod prod"],
        ),
        (
            "{clusters: {values: {v: '{{ .name }}!'}}, selector: {matchLabels: {metadata.labels.env: prod}}}",
            "{{ .values.v }} {{ .metadata.annotations }}",
            &["east! map[]"],
        ),
        (
            "{clusters: {flatList: true, values: {v: '{{ .name }}'}}}",
            "{{ range .clusters }}{{ .values.v }};{{ end }}",
            &["West_1;east;"],
        ),
        (
            DECIDED,
            "{{name}} {{server}} {{reason}}",
            &["east https://prod r", "north https://north-control-plane r"],
        ),
        (
            "{clusterDecisionResource: {configMapRef: how, name: q-1, values: {v: 7}}}",
            "{{name}}{{values.v}}",
            &["south7"],
        ),
        (&flat, "{{env}} {{values.v}}", &["prod 1east"]),
        (&go, "{{ .env }} {{ .values.v }}", &["prod 1east"]),
        (
            "{matrix: {generators: [{list: {elements: [{a: [{b: 1}, {b: 2}]}]}}, {list: {elementsYaml: '{{ toJson .a }}'}}]}}",
            "{{ .b }}",
            &["1", "2"],
        ),
        (
            "{matrix: {generators: [{list: {elements: [{a: 1}]}}, {matrix: {generators: [\
             {list: {elements: [{a: 0, b: 2}]}}, {list: {elements: [{c: '{{.a}}{{.b}}'}]}}]}}]}}",
            "{{ .a }}{{ .b }}",
            &["12"],
        ),
    ];
    for (generator, probe, expected) in cases {
        assert_eq!(probes(generator, probe), expected, "{generator}");
    }
}

#[test]
fn a_merge_overrides_the_rows_of_its_first_generator() {
    let merge = |keys: &str, generators: &[&str]| {
        format!("{{merge: {{mergeKeys: [{keys}], generators: [{}]}}}}", generators.join(", "))
    };
    let all = "{clusters: {values: {a: base, b: base}}}";
    let prod = "{clusters: {selector: {matchLabels: {env: prod}}, values: {b: prod}}}";
    let named = "{list: {elements: [{name: east, values: {a: ''}}, {name: other}]}}";
    let layered = merge("name", &[all, prod, named]);
    let selected = layered.replacen('{', "{selector: {matchLabels: {values.b: prod}}, ", 1);
    let by_outer =
        merge("name", &[all, "{list: {elements: [{name: '{{.pick}}', values: {b: picked}}]}}"]);
    let in_matrix = format!(
        "{{matrix: {{generators: [{{list: {{elements: [{{pick: east}}]}}}}, {by_outer}]}}}}"
    );
    let matrix = format!(
        "{{matrix: {{generators: [{all}, {{list: {{elements: [{{i: 1}}, {{i: 2}}]}}}}]}}}}"
    );
    let around =
        merge("name, i", &[&matrix, "{list: {elements: [{name: east, i: 2, server: s}]}}"]);
    let cases: [(&str, &str, &[&str]); 5] = [
        (&layered, "{{name}} {{values.a}} {{values.b}}", &["West_1 base base", "east  prod"]),
        (&layered, "{{ .values }}", &["map[a:base b:base]", "map[a: b:prod]"]),
        (&selected, "{{ .name }}", &["east"]),
        (&in_matrix, "{{ .values.b }}", &["base", "picked"]),
        (&around, "{{server}}", &["https://dev", "https://dev", "https://prod", "s"]),
    ];
    for (generator, probe, expected) in cases {
        assert_eq!(probes(generator, probe), expected, "{generator}");
    }
}

#[test]
fn a_spoke_is_in_cluster_unless_a_selector_or_a_secret_says_otherwise() {
    let (other, own) = (secret("east", "prod"), secret("home", "kubernetes.default.svc"));
    let cases: [(_, &[Value], &[&str]); 4] = [
        ("{}", &[], &["in-cluster https://kubernetes.default.svc"]),
        ("{}", &[other], &["east https://prod", "in-cluster https://kubernetes.default.svc"]),
        ("{}", &[own], &["home https://kubernetes.default.svc"]),
        ("{selector: {matchLabels: {env: prod}}}", &[], &[]),
    ];
    for (settings, secrets, expected) in cases {
        let generator = format!("{{clusters: {settings}}}");
        assert_eq!(probes_on(Site::Spoke, secrets, &generator, "{{name}} {{server}}"), expected);
    }
}

#[test]
fn what_no_parameter_can_stand_for_stays_as_written() {
    for (go_template, row, text) in [(true, "{}", "{{ .Values.a }}"), (false, "{'': x}", "{{ }}")] {
        let set = set(&format!(
            "goTemplate: {go_template}\n\
             generators: [{{list: {{elements: [{row}]}}}}]\n\
             template: {{metadata: {{name: a, annotations: {{note: '{text}'}}}}}}"
        ));
        let body = generated(&set, &[]).unwrap().applications.remove("a").unwrap();
        assert_eq!(body.annotations["note"], text);
        assert_eq!(body.cascades(), row != "{}");
    }
}

#[test]
fn a_patch_adds_fields_and_a_null_for_helm_stays() {
    let mut set = set(r"
        goTemplate: true
        strategy: {deletionOrder: Reverse}
        generators: [{list: {elements: [{name: a, auto: true}, {name: b, auto: null}]}}]
        goTemplateOptions: [missingkey=error]
        template: {metadata: {name: '{{.name}}'}}
        templatePatch: |
          {{- if .auto }}
          spec: {project: admin, syncPolicy: {automated: {prune: {{ .auto }}}}}
          metadata: {finalizers: [example.com/own]}
          {{- end }}");
    let mut spec: Value = set.spec.as_ref().unwrap().parse().unwrap();
    spec["template"]["spec"]["source"] = parse("helm: {valuesObject: {cpu: null}}");
    set.spec = Some(spec.into());
    let applications = generated(&set, &[]).unwrap().applications;
    let mut expected =
        parse("{project: default, destination: {}, source: {helm: {valuesObject: {cpu: null}}}}");
    assert_eq!(applications["b"].tree("b")["spec"], expected);
    expected["syncPolicy"] = parse("automated: {prune: true}");
    assert_eq!(applications["a"].tree("a")["spec"], expected);
    assert_eq!(applications["a"].finalizers, ["example.com/own", RESOURCES_FINALIZER]);
}

#[test]
fn a_generators_template_goes_over_the_sets() {
    let set = set("
        generators:
        - list:
            elements: [{name: a}]
            template: {metadata: {labels: {own: true}}, spec: {project: '', source: {path: own}}}
        - list: {elements: [{name: b}]}
        template: {metadata: {labels: {all: x}}, spec: {source: {path: all, repoURL: r}}}");
    let applications = generated(&set, &[]).unwrap().applications;
    let expected = "
        metadata: {name: a, labels: {all: x, own: 'true'}, annotations: {}, finalizers: [resources-finalizer.argocd.argoproj.io]}
        spec: {project: default, destination: {}, source: {path: own, repoURL: r}}";
    assert_eq!(applications["a"].tree("a"), parse(expected));
    assert_eq!(applications["b"].tree("b")["spec"]["source"]["path"], "all");
}

#[test]
fn bad_input_is_refused_with_its_place_and_cause() {
    let many = format!("{{list: {{elements: [{}]}}}}", "{},".repeat(200));
    let huge = format!("generators: [{{matrix: {{generators: [{many}, {many}]}}}}]");
    let unmatched = format!("generators: [{}]", DECIDED.replace("placement: p", "placement: z"));
    let unconfigured = format!("generators: [{}]", DECIDED.replace("how", "other"));
    let cases = [
        ("generators: null", "missing field `generators`"),
        ("syncpolicy: {}", "unknown field `syncpolicy`"),
        ("syncPolicy: {applicationsSync: create_only}", "unknown variant `create_only`"),
        ("strategy: {type: Rolling}", r#"spec.strategy.type: "Rolling" is not a type"#),
        (
            "{strategy: {type: RollingSync, rollingSync: {steps: [{}]}}, syncPolicy: {applicationsSync: create-only}}",
            "spec.syncPolicy.applicationsSync: a rollout has to update",
        ),
        ("templatePatch: 'a: b'", "unknown field `a`"),
        ("templatePatch: '[1]'", "templatePatch: expected an object"),
        ("templatePatch: 'spec: ['", "templatePatch: line 1"),
        ("generators: [{merge: {mergeKeys: [], generators: []}}]", "a merge takes mergeKeys"),
        (
            "generators: [{merge: {mergeKeys: [x], generators: [{clusters: {}}, {clusters: {}}]}}]",
            r#"merge.generators[0].clusters: two rows have the same mergeKeys, {"x":null}"#,
        ),
        (
            "generators: [{matrix: {generators: [{clusters: {}, list: {}}, {clusters: {}}]}}]",
            "generators[0]: it has several generators",
        ),
        ("goTemplateOptions: [strict]", r#""strict" is not an option"#),
        ("ignoreApplicationDifferences: [{jsonPointers: [spec]}]", "starts with /"),
        ("generators: [{scm: {}}]", r#"spec.generators[0]: the generator "scm" is not"#),
        ("generators: [{scmProvider: {bitbucket: {}}}]", r#""bitbucket" is not supported"#),
        ("generators: [{pullRequest: {azuredevops: {}}}]", r#""azuredevops" is not supported"#),
        ("generators: [{scmProvider: {}}]", "give one of github, gitlab and gitea"),
        ("generators: [{scmProvider: {gitea: {owner: a}}}]", "give its api"),
        ("generators: [{scmProvider: {gitea: {ownr: a}}}]", "gitea: unknown field `ownr`"),
        ("generators: [{scmProvider: {gitea: {owner: a, api: 'http://u:p@h'}}}]", "hold no login"),
        ("generators: [{pullRequest: {github: {repo: a}}}]", "name the owner and repo"),
        ("generators: [{pullRequest: {filters: [{titleMatch: '('}]}}]", "unclosed group"),
        (
            "generators: [{pullRequest: {gitlab: {project: 7, tokenRef: {secretName: east, key: k}}}}]",
            "Secret east has no k",
        ),
        ("generators: [{plugin: {configMapRef: {name: how}}}]", "ConfigMap how has no baseUrl"),
        ("generators: [{list: null, elements: []}]", "found elements; check the indentation"),
        ("generators: [{list: {elements: [{name: 1.10}]}}]", r#"value of "name" in quotes"#),
        (
            "generators: [{clusters: {selector: {env: prod}}}]",
            "generators[0].clusters: unknown field `env`",
        ),
        ("generators: [{git: {repoURL: r}}]", "either directories or files"),
        ("generators: [{matrix: {generators: [{clusters: {}}]}}]", "two generators, not 1"),
        (
            "generators: [{matrix: {generators: [{clusters: {}}, {list: {elements: [{name: x}]}}]}}]",
            r#"parameter "name", with different"#,
        ),
        (&huge, "at least 40000 Applications, and the limit is 20000"),
        (&unmatched, "none of the placementdecisions.x in this namespace matches"),
        (&unconfigured, r#"there is no ConfigMap "other""#),
        (
            "generators: [{list: {elements: [{name: a}, {name: a}]}}]",
            r#"duplicate name: two Applications would be "a""#,
        ),
        ("generators: [{clusters: {}}]", r#"Application "West_1": its name is not valid"#),
        (
            "template: {metadata: {name: '{{nmae}}'}}",
            "a parameter that its generator does not give",
        ),
        ("template: {metadata: {name: '{{.name}}'}}", "set `goTemplate: true`"),
        ("template: {metadata: {labels: {a: 'b c'}}}", r#"label a cannot be "b c""#),
        ("template: {metadata: {annotations: {'a b': c}}}", "not a valid name for a label"),
        ("template: {spec: {project: null}}", "spec.project must name"),
        ("goTemplate: true\ngenerators: [{list: {elements: []}}]", r#"function "name" is not"#),
        ("goTemplate: true", r#"template.metadata.name: the function "name" is not supported"#),
    ];
    for (changes, expected) in cases {
        let problem = generated(&set(changes), &fleet()).unwrap_err();
        assert!(problem.message.contains(expected), "{changes}: {problem}");
    }
}

#[test]
fn a_decision_with_no_status_is_doubted_and_an_empty_one_is_not() {
    let set = set(&format!("generators: [{DECIDED}]"));
    let mut objects = fleet();
    objects.push(decision("p-3", "p", &[]));
    assert_eq!(generated(&set, &objects).unwrap().doubt, None);
    objects.last_mut().unwrap()["status"].take();
    let doubt = generated(&set, &objects).unwrap().doubt;
    assert_eq!(doubt.as_deref(), Some("placementdecisions p-3 has no status.decisions yet"));
}

#[test]
fn an_input_that_is_blank_is_doubted() {
    let cases = [
        ("{clusters: {}}", Some("no cluster Secrets at all")),
        ("{list: {elementsYaml: 'null'}}", Some("blank or null")),
        ("{list: {elements: null}}", Some("has no elements")),
        ("{list: {elementsYaml: '[]'}}", None),
    ];
    for (generator, words) in cases {
        let doubt = generated(&set(&format!("generators: [{generator}]")), &[]).unwrap().doubt;
        assert_eq!(doubt.is_some(), words.is_some(), "{generator}");
        assert!(doubt.unwrap_or_default().contains(words.unwrap_or_default()), "{generator}");
    }
}
