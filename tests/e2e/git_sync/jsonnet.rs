//! Jsonnet files in a directory.

use towline_sandbox::Tool;

use super::*;

const MAIN: &str = "local config = import 'config.libsonnet';
function(count, greeting = 'none') [
  config('made-%d' % index, '%s %s' % [greeting, std.extVar('app')])
  for index in std.range(1, count)
]";
const LIBRARY: &str = "function(name, value)
  {apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: name}, data: {value: value}}";

#[test]
#[ignore = "needs jsonnet on PATH"]
fn jsonnet_takes_variables_and_libraries_and_stays_in_the_repository() {
    tool(Tool::Jsonnet);
    let (shop, outside) = (Shop::open(), Repo::new());
    let commit = shop
        .repo
        .write("vendor/config.libsonnet", LIBRARY)
        .write("web/main.jsonnet", MAIN)
        .write("web/one.jsonnet", "(import '../vendor/config.libsonnet')('one', importstr 'a.txt')")
        .write("web/a.txt", "text")
        .write("web/plain.yaml", config("plain", "1"))
        .commit();
    let jsonnet = json!({
        "libs": ["vendor"],
        "extVars": [{"name": "app", "value": "$ARGOCD_APP_NAME"}],
        "tlas": [{"name": "count", "value": "1 + 1", "code": true}, {"name": "greeting", "value": "-'hi"}],
    });
    let app = shop.app("web", json!({"source": {"directory": {"jsonnet": jsonnet}}}));
    wait_until_synced(&app, &commit);
    let values = ["made-2", "one", "plain"].map(|name| shop.config(name).at("/data/value"));
    assert_eq!(values, ["-'hi web", "text", "1"]);

    // The agent hands each value over in a file, whose name the repository must not be able to take.
    let variable = json!({"extVars": [{"name": "a/b", "value": "'given'", "code": true}]});
    let commit = shop
        .repo
        .write("named/main.jsonnet", format!("({LIBRARY})('named', std.extVar('a/b'))"))
        .write("named/0/value", "'from the repository'")
        .commit();
    let named = shop.app("named", json!({"source": {"directory": {"jsonnet": variable}}}));
    wait_until_synced(&named, &commit);
    assert_eq!(shop.config("named").at("/data/value"), "given");

    let file = outside.write("a.txt", "hunter2").path().join("a.txt");
    let mistakes = [
        (format!("importstr {}", json!(file)), ": an import leads out"),
        ("\nerror 'hunter2'".into(), ", line 2: it raises an error"),
        ("\n\n{hunter2 hunter2}".into(), ", line 3: it is not valid Jsonnet"),
        ("std.extVar('hunter2')".into(), ", line 1: it needs a variable"),
    ];
    for (code, words) in mistakes {
        shop.repo.write("vendor/config.libsonnet", code).commit();
        let words = format!("vendor/config.libsonnet{words}");
        assert!(!wait_for_notice(&app, "ComparisonError", &words).contains("hunter2"));
    }
    assert!(shop.config("made-2").get().is_some());
}
