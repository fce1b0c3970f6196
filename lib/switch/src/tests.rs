//! The switch as people type it.

use k8s_openapi::api::core::v1::ConfigMap;
use proptest::{prelude::*, test_runner::RngSeed};
use towline_schema::pull::{Model, wire::SWITCH_KEY};

use crate::{
    State, States,
    edit::{with_switch, with_switches},
};

fn config(data: &[(&str, &str)]) -> ConfigMap {
    let data = data.iter().map(|&(key, text)| (key.to_owned(), text.to_owned()));
    ConfigMap { data: Some(data.collect()), ..ConfigMap::default() }
}

fn read(text: &str) -> State {
    State::from(&config(&[(SWITCH_KEY, text)]))
}

fn moved(text: &str, disabled: bool) -> Option<String> {
    with_switch(&config(&[(SWITCH_KEY, text)]), Model::Basic, disabled)
        .ok()?
        .data?
        .remove(SWITCH_KEY)
}

fn file(value: &str) -> String {
    format!("pullModel:\n  basic:\n    disabled: {value}\n")
}

const OFF: &str = "pullModel: {basic: {disabled: true}}";

#[test]
fn booleans_mean_what_they_say() {
    for word in ["true", "\"true\"", "'TRUE'", "Yes", "on", "y", "true # incident 7"] {
        assert_eq!(read(&file(word)), State::Disabled, "{word}");
    }
    for word in ["false", "\"False\"", "NO", "off", "n"] {
        assert_eq!(read(&file(word)), State::Enabled, "{word}");
    }
}

#[test]
fn layout_and_other_sections_do_not_matter() {
    let off = [
        "PULLMODEL:\n  Basic:\n    Disabled: true",
        "\u{feff}pullModel:\r\n  basic:\r\n    disabled: true\r\n",
        "---\npullModel: {basic: {disabled: true}}\n---\n",
        "{\n  \"pullModel\": {\"basic\": {\"disabled\": true}}\n}",
        "other: [{a: {b: {c: [1]}}}]\npullModel:\n  advanced: {disabled: false}\n  basic: {disabled: on}",
        "script: |\n  a\n  \tb\npullModel: {basic: {disabled: true}}",
    ];
    for text in off {
        assert_eq!(read(text), State::Disabled, "{text:?}");
    }
    let on = [
        "",
        "# pullModel: {basic: {disabled: true}}",
        "pullModel:",
        "pullModel:\n  basic: {}\n",
        "pullModel:\n  basic:\n",
        "pushModel: {basic: {disabled: true}}",
        "pullModel: {advanced: {disabled: true}}",
    ];
    for text in on {
        assert_eq!(read(text), State::Enabled, "{text:?}");
    }
}

#[test]
fn a_typo_is_doubt_that_names_its_line() {
    let cases = [
        ("pullModel:\n\tbasic:\n\t\tdisabled: true\n", 2, "tab"),
        ("pullModel:\n  basic:\n\tdisabled: true\n", 3, "tab"),
        ("pullModel:\n  basic:\n  \tdisabled: true\n", 3, "tab"),
        ("a: 1\npullModel.basic.disabled: true", 2, "one key"),
        ("pullModel:\n  basic.disabled: true", 2, "one key"),
        ("pullModel:\n  basic:\n    disable: true", 3, "`disable`"),
        ("pullModel:\n  basic:\n    disabled: true\n    enabled: true", 4, "`enabled`"),
        ("pullModel:\n  basic:\n    disabled: maybe", 3, "`maybe`"),
        ("pullModel:\n  basic:\n    disabled: 1", 3, "`1`"),
        ("pullModel:\n  basic:\n    disabled:", 3, "`true` or `false`"),
        ("pullModel:\n  basic:\n    disabled: [true]", 3, "`true` or `false`"),
        ("pullModel:\n  basic:\n    disabled:true", 3, "space after"),
        ("pullModel:\n  basic:\n  disabled: true", 3, "belongs under `basic`"),
        ("pullModel:\nbasic:\n  disabled: true", 2, "belongs under `pullModel`"),
        ("pullModel:\n\u{a0}\u{a0}basic: {disabled: true}", 2, "with spaces"),
        ("pull-model: {basic: {disabled: true}}", 1, "expected `pullModel`"),
        ("pullModel: {baisc: {disabled: true}}", 1, "expected `basic`"),
        ("pullModel: false", 1, "expected the key `basic`"),
        ("pullModel: {basic: {}}\npullmodel: {basic: {disabled: true}}", 2, "twice"),
        ("a: 1\n---\npullModel: {basic: {disabled: true}}", 3, "second document"),
        ("pullModel.basic.disabled=true", 1, "key: value"),
        ("pullModel: {basic: {disabled: \"\\e[2J\"}}", 1, "\\u{1b}"),
        ("pullModel: {basic: ]", 1, "not YAML"),
    ];
    for (text, line, hint) in cases {
        let State::Doubt(doubt) = read(text) else { panic!("{text:?} was understood") };
        assert_eq!(doubt.line(), Some(line), "{text:?}: {doubt}");
        assert!(doubt.to_string().contains(hint), "{text:?}: {doubt}");
    }
}

#[test]
fn a_misnamed_data_key_is_doubt() {
    let state = |data: &[(&str, &str)]| State::from(&config(data));
    let doubted = [
        &[("config.yml", OFF)][..],
        &[("Config.yaml", "")],
        &[(SWITCH_KEY, ""), ("config.yml", OFF)],
        &[(SWITCH_KEY, ""), ("pullModel.basic.disabled", "true")],
    ];
    for data in doubted {
        assert!(matches!(state(data), State::Doubt(_)), "{data:?}");
    }
    assert_eq!(state(&[]), State::Enabled);
    assert_eq!(state(&[(SWITCH_KEY, ""), ("notes", "ask the platform team")]), State::Enabled);
    assert_eq!(state(&[(SWITCH_KEY, OFF), ("config.yaml.bak", "pullModel: {}")]), State::Disabled);
}

#[test]
fn deep_nesting_does_not_exhaust_the_stack() {
    let text = format!("a: {}", "[".repeat(200_000));
    assert!(matches!(read(&text), State::Doubt(_)));
}

#[test]
fn moving_the_switch_keeps_the_rest_of_the_file() {
    let cases = [
        ("", "pullModel:\n  basic:\n    disabled: true\n"),
        (
            "a: 1 # é\r\nb: 2",
            "a: 1 # é\r\nb: 2\r\npullModel:\r\n  basic:\r\n    disabled: true\r\n",
        ),
        ("pullModel:\n  basic: {}\n", "pullModel:\n  basic: {disabled: true}\n"),
        ("pullModel: # é\nz: 1\n", "pullModel: {basic: {disabled: true}} # é\nz: 1\n"),
        ("pullModel:\n  basic: ~\n", "pullModel:\n  basic: {disabled: true}\n"),
        ("pullModel:\n   x: 1\n", "pullModel:\n   basic: {disabled: true}\n   x: 1\n"),
        ("{\"a\": 1}", "{pullModel: {basic: {disabled: true}}, \"a\": 1}"),
        (
            "\u{feff}PullModel: {basic: {Disabled: 'no'}} # é",
            "\u{feff}PullModel: {basic: {Disabled: true}} # é",
        ),
        (&file("maybe # why"), &file("true # why")),
        (&file("Yes"), &file("Yes")),
    ];
    for (before, after) in cases {
        assert_eq!(moved(before, true).as_deref(), Some(after), "{before:?}");
    }
    assert_eq!(moved("pullModel: {basic: {disable: true}}", true), None);
}

#[test]
fn each_model_has_its_own_key_and_its_own_doubt() {
    let cases = [
        (OFF, ["disabled", "enabled"]),
        ("pullModel: {agent: {disabled: true}}", ["enabled", "disabled"]),
        ("pullModel: {agent: {disable: true}}", ["enabled", "doubt"]),
        ("pullModel: {argoCDAgent: {disabled: true}}", ["enabled", "doubt"]),
        ("pullModel: {}\nagent: {disabled: true}", ["enabled", "doubt"]),
        ("pullModel: {basic: {agent: {disabled: true}}}", ["doubt", "doubt"]),
        ("pullModel: {agent: {basic: {disabled: true}}}", ["doubt", "doubt"]),
        ("pullModel.agent.disabled: true", ["doubt", "doubt"]),
    ];
    for (text, expected) in cases {
        let states = States::from(&config(&[(SWITCH_KEY, text)]));
        assert_eq!(Model::ALL.map(|model| states.of(model).name()), expected, "{text:?}");
    }
    for text in ["", OFF, &file("true")] {
        let before = config(&[(SWITCH_KEY, text)]);
        let after = with_switch(&before, Model::Agent, true).unwrap();
        assert_eq!(States::from(&after), States { basic: read(text), agent: State::Disabled });
    }
}

#[test]
fn an_unrelated_data_key_may_have_agent_in_its_name() {
    for (key, expected) in [("agent-config.yaml", "enabled"), ("agent", "doubt")] {
        let states = States::from(&config(&[(SWITCH_KEY, ""), (key, "disabled: true")]));
        assert_eq!((states.basic.name(), states.agent.name()), ("enabled", expected), "{key}");
    }
}

#[test]
fn a_fault_under_agent_fails_only_a_move_of_that_model_alone() {
    let bad_agent = "pullModel: {argoCDAgent: {}, basic: {disabled: true}}";
    let bad_basic = "pullModel: {basic: {disable: true}, agent: {disabled: true}}";
    let cases = [
        (bad_agent, &Model::ALL[..], false, ["enabled", "doubt"], false),
        ("pullModel: {argoCDAgent: {}}", &Model::ALL, true, ["disabled", "doubt"], false),
        (bad_agent, &[Model::Agent], true, ["disabled", "doubt"], true),
        (bad_basic, &Model::ALL, false, ["doubt", "disabled"], true),
        ("pullModel: {basic: {disable: true}}", &Model::ALL, true, ["doubt", "disabled"], true),
    ];
    for (text, models, disabled, expected, fails) in cases {
        let (after, fault) = with_switches(&config(&[(SWITCH_KEY, text)]), models, disabled);
        let states = States::from(&after);
        let names = Model::ALL.map(|model| states.of(model).name());
        assert_eq!((names, fault.is_some()), (expected, fails), "{text:?}");
    }
}

fn fragments() -> impl Strategy<Value = String> {
    let pieces = vec![
        "pullModel:",
        "basic:",
        "disabled:",
        "other:",
        " true",
        " no",
        " ~",
        "\n",
        "\n  ",
        "\n    ",
        "\r\n",
        "\t",
        " {",
        "}",
        " [",
        "]",
        ",",
        " # é",
        " &a",
        " *a",
        "---",
        "\"",
        " |",
        "\u{feff}",
    ];
    prop::collection::vec(prop::sample::select(pieces), 0..12).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_edit_says_what_was_asked_or_is_refused(text in fragments(), disabled: bool) {
        if let Some(after) = moved(&text, disabled) {
            prop_assert_eq!(read(&after), if disabled { State::Disabled } else { State::Enabled });
            prop_assert_eq!(after.matches("other").count(), text.matches("other").count());
            prop_assert_eq!(after.matches('é').count(), text.matches('é').count());
        }
    }

    #[test]
    fn one_slip_in_a_key_never_reads_as_enabled(key in 0..3_usize, at in 0..5_usize, slip in "[a-z_ ]?", which in 0..2_usize) {
        let mut keys = crate::parse::path(Model::ALL[which]).map(String::from);
        keys[key].replace_range(at..=at, &slip);
        let [section, model, switch] = keys;
        let text = format!("{section}:\n  {model}:\n    {switch}: true\n");
        let state = State::read(&config(&[(SWITCH_KEY, &text)]), Model::ALL[which]);
        prop_assert_ne!(state, State::Enabled, "{}", text);
    }
}
