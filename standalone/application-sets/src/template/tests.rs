use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;
use crate::params;

const GO: Dialect = Dialect::Go(MissingKey::Invalid);

fn row() -> Arc<Params> {
    let row = json!({
        "name": "East_1", "n": 3, "on": true, "blank": null, "list": ["b", "a", "b"],
        "labels": {"env": "prod", "a.b/c": "x"}, "deep": {"a": {"b": 1}},
    });
    Arc::new(params::from_object(row.as_object().unwrap()))
}

fn render(dialect: Dialect, template: &str) -> Result<String, String> {
    Renderer::new(dialect).render(template, &row())
}

#[test]
fn a_flat_template_replaces_what_it_knows() {
    let cases = [
        ("{{name}}-{{ name }}", "East_1-East_1"),
        ("{{other}} {{ .Values.x }} {{}}", "{{other}} {{ .Values.x }} {{}}"),
        ("{{name}} {{name", "East_1 {{name"),
    ];
    for (template, expected) in cases {
        assert_eq!(render(Dialect::Flat, template).unwrap(), expected);
    }
}

const CALLS: &[(&str, &str)] = &[
    (".missing", "<no value>"),
    (r#"index .labels "a.b/c""#, "x"),
    (r#"index .labels "missing""#, ""),
    ("index .list 1", "a"),
    (r#"printf "%s-%02d" .name .n"#, "East_1-03"),
    (r#"and .on (eq .n 3) (or .missing "z")"#, "z"),
    (r#".missing | default "d""#, "d"),
    (r#".name | default "d""#, "East_1"),
    ("empty .missing", "true"),
    (r#"coalesce .missing "" .name"#, "East_1"),
    (r#".on | ternary "y" "n""#, "y"),
    (r#"kindIs "slice" .list"#, "true"),
    ("kindOf .labels", "map"),
    (r#"add (atoi "2") (int "3") (int64 .n) | add1"#, "9"),
    ("list (sub 5 2) (mul 2 3) (div 7 2) (mod 7 2) (max 1 3) (min 1 3)", "[3 6 3 1 3 1]"),
    (r#""a" | b64enc | printf "%s" | b64dec"#, "a"),
    (r#"sha1sum "a" | trunc 8"#, "86f7e437"),
    (r#"sha256sum "a" | trunc -4"#, "48bb"),
    (r#"dict "a" "<" | toJson"#, r#"{"a":"\u003c"}"#),
    (r#"dict "a" "<" | toRawJson"#, r#"{"a":"<"}"#),
    ("toPrettyJson .deep.a", "{\n  \"b\": 1\n}"),
    (r#"(fromJson "{\"a\": 1}").a"#, "1"),
    ("toYaml .deep", "a:\n  b: 1"),
    (r#"(dict "a" "yes" | toYaml | fromYaml).a"#, "yes"),
    (r#"fromYamlArray "[1, 2]""#, "[1 2]"),
    (r#"cat (lower .name) (upper .name) (title "a b-c")"#, "east_1 EAST_1 A B-C"),
    (r#"trim " $a$ " | trimAll "$""#, "a"),
    (r#".name | trimPrefix "E" | trimSuffix "_1" | trimSuffix "x""#, "ast"),
    (r#"nospace "a b""#, "ab"),
    (
        r#"list (contains "st" .name) (hasPrefix "E" .name) (hasSuffix "E" .name)"#,
        "[true true false]",
    ),
    (r#"list (substr 1 3 .name) (substr 4 99 .name) (trunc 2 "aé")"#, "[as _1 a]"),
    (r#".name | replace "_" "-" | repeat 2"#, "East-1East-1"),
    (r#""a\nb" | indent 1 | nindent 1"#, "\n  a\n  b"),
    (r#"cat (quote "a\"") (squote (toString .n))"#, r#""a\"" '3'"#),
    (r#"splitList "_" .name | last"#, "1"),
    (r#"(split "_" .name)._0"#, "East"),
    (r#"list (base "a/b.c") (dir "a/./b/c") (dir "a") (ext "a/b.c")"#, "[b.c a/b . .c]"),
    (r#"list (regexMatch "^E" .name) (regexFind "\\d+" .name)"#, "[true 1]"),
    (r#"list (regexFindAll "[a-z]" .name 2) (regexSplit "_" .name -1)"#, "[[a s] [East 1]]"),
    (r#"regexReplaceAll "(.*)_(.)" .name "${2}-$1""#, "1-East"),
    (r#"list (regexMatch `^[\w-]{1,63}$` .name) (regexMatch `\w` "é")"#, "[true false]"),
    (r#"regexReplaceAllLiteral "_" .name "$1""#, "East$11"),
    (r#"normalize "_My App.v2_""#, "my-app.v2"),
    (r#"slugify "feat/A really__long.name""#, "feat-a-really-long-name"),
    (r#"list (slugify 9 "feat/a-really") (slugify 9 false "feat/a-really")"#, "[feat-a feat-a-re]"),
    (r#"list (slugify 4 false "fix/a") (slugify 6 false "fix//a-b")"#, "[fix fix-a]"),
    ("list (first .list) (rest .list) (initial .list)", "[b [a b] [b a]]"),
    (r#"prepend (append .list "") "c" | compact | uniq | reverse"#, "[a b c]"),
    (r#"without (concat .list (until 2)) "b""#, "[a 0 1]"),
    (r#"list (has "a" .list) (has "a" .missing)"#, "[true false]"),
    (r#"toStrings .list | sortAlpha | join ",""#, "a,b,b"),
    (r#"list (get .labels "env") (hasKey .labels "x")"#, "[prod false]"),
    (r#"list (keys (pick .labels "env")) (values (omit .labels "env"))"#, "[[env] [x]]"),
    (r#"list (dig "a" "b" 0 .deep) (dig "a" "x" "none" .deep)"#, "[1 none]"),
    (r#"list (typeOf .list) (typeIs "string" .name) (hello)"#, "[[]interface {} true Hello!]"),
    ("list (all 1 .on) (any 0 .blank) (deepEqual .deep (deepCopy .deep))", "[true false true]"),
    (
        r#"list (snakecase "HTTP20xOK") (kebabcase "Bld4Floor3rd my_App.v2") (snakecase "NoHTTPS2m3s")"#,
        "[http_20x_ok bld4-floor-3rd-my-app.v2 no_https_2m3s]",
    ),
    (
        r#"list (camelcase "_complex__case_") (camelcase "GO_is-myApp")"#,
        "[_Complex_Case_ GoIsMyApp]",
    ),
    (r#"list (swapcase .name) (untitle "A Bc") (initials "A bc")"#, "[eAST_1 a bc Ab]"),
    (r#"list (plural "a" "b" 1) (abbrev 5 "hello world")"#, "[a he...]"),
    (r#"abbrevboth 5 10 "1234 5678 9123""#, "...5678..."),
    (r#"list (wrap 3 "a b long c") (wrapWith 3 "|" "a b long c")"#, "[a b\nlong\nc a b|lon|g c]"),
    (
        r#"list (splitn "." 2 "a.b.c")._1 (clean "a//b/../c/") (isAbs "/a") (dir "/a")"#,
        "[b.c a/c true /]",
    ),
    (r#"regexQuoteMeta "a-b.c""#, r"a-b\.c"),
    (r#"list (float64 "1.5") (toDecimal "0777") (add1f 1.1) (addf 0.1 0.2)"#, "[1.5 511 2.1 0.3]"),
    ("list (subf 1.1 1) (mulf 1.1 3) (divf 10 4) (maxf 1 2.5) (minf 1 2.5)", "[0.1 3.3 2.5 2.5 1]"),
    ("list (ceil 1.1) (floor 1.9) (round 123.555 2) (round 1.4 0 0.3)", "[2 1 123.56 2]"),
    (
        "list (until -2) (untilStep 3 8 2) (seq 2) (seq 4 -2 0) (seq 0 -1 3)",
        "[[0 -1] [3 5 7] 1 2 4 2 0 ]",
    ),
    (r#"list (b32enc "a") (b32dec "ME======") (adler32sum "abc")"#, "[ME====== a 38600999]"),
    (r#"list (sha512sum "a" | trunc 8) (fromJson "{") (mustFromJson "1")"#, "[1f40fc92 <nil> 1]"),
    (
        r#"urlParse "https://u:p@h:443/a%20b?q=1#f""#,
        "map[fragment:f host:h:443 hostname:h opaque: path:/a b query:q=1 scheme:https userinfo:u:p]",
    ),
    (r#"urlParse "https://u@h:443/a%20b?q=1#f" | urlJoin"#, "https://u@h:443/a%20b?q=1#f"),
    (r#"toDate "2006-01-02" "2024-02-28" | dateModify "25h30m""#, "2024-02-29 01:30:00 +0000 UTC"),
    (r#"toDate "2006-01-02T15:04:05Z07:00" "1970-01-01T02:00:00+01:00" | unixEpoch"#, "3600"),
    (r#"dateInZone "Mon Jan _2 3:04PM Z07:00" 60 "UTC""#, "Thu Jan  1 12:01AM Z"),
    (
        r#"list (date "06.01" 0) (htmlDate 0) (htmlDateInZone 0 "UTC")"#,
        "[70.01 1970-01-01 1970-01-01]",
    ),
    (r#"list (duration "3695") (durationRound "2h10m5s")"#, "[1h1m35s 2h]"),
    ("list (chunk 2 .list) (mustSlice .list 1 2) (mustFirst (tuple 1))", "[[[b a] [b]] [a] 1]"),
    (r#"list (pluck "env" .labels .deep) (keys .deep .deep.a)"#, "[[prod] [a b]]"),
    (r#"merge (dict "a" 1 "b" "") (dict "a" 2 "b" 2 "c" 2)"#, "map[a:1 b:2 c:2]"),
    (r#"mergeOverwrite (dict "a" (dict "b" 2 "c" 2)) .deep"#, "map[a:map[b:1 c:2]]"),
    (
        r#"$d := dict "x" 1}}{{range .list}}{{$_ := set $d . 1}}{{end}}{{$_ := unset $d "x"}}{{$d"#,
        "map[a:1 b:1]",
    ),
    (r#"define "a"}}<{{.}}>{{end}}{{template "a" .n}}{{block "b" .n}}{{.}}{{end"#, "<3>3"),
    (r#"list (eq .missing "a") (ne .blank "a")"#, "[false true]"),
    (r#"list (semver "v1.30.2-eks").Minor (semverCompare ">=1.29-0" "v1.30.2-eks")"#, "[30 true]"),
    (r#"list (int "-1.0") (int "1.5") (int "010") (int "0x10") (int "0")"#, "[-1 0 8 16 0]"),
    (r#"if false}}{{fail "no"}}{{else}}y{{end"#, "y"),
    ("range 2}}{{if 0}}a{{else if 1}}b{{end}}{{end}}{{1", "bb1"),
    (r#"/* {{end}} " */}}{{print "\"}}{{end}}" `\`"#, r#""}}{{end}}\"#),
    ("range $k, $v := .labels}}{{$k}}={{$v}};{{end", "a.b/c=x;env=prod;"),
];

#[test]
fn functions_give_what_sprig_gives() {
    for (call, expected) in CALLS {
        assert_eq!(render(GO, &format!("{{{{{call}}}}}")).as_deref(), Ok(*expected), "{call}");
    }
    let words = || CALLS.iter().flat_map(|(call, _)| call.split(|c: char| !c.is_alphanumeric()));
    let untested: Vec<_> =
        sprig::names().filter(|name| !words().any(|word| word == *name)).collect();
    assert_eq!(untested, [""; 0]);
}

#[test]
fn a_fault_is_named_and_a_runaway_is_stopped() {
    let cases = [
        ("{{if false}}{{now}}{{end}}", r#"the function "now" is not supported"#),
        ("{{name}}", "write .name"),
        ("{{upper .missing}}", "upper: argument 1 is a parameter that does not exist"),
        ("{{upper .n}}", "must be a string"),
        ("{{upper}}", "wrong number of arguments"),
        ("{{div 1 0}}", "divides by zero"),
        (r#"{{fail "no region"}}"#, "no region"),
        ("{{if .on}}a", "an {{end}} is missing"),
        ("a{{- end}}b", "{{end}} with no if"),
        ("a{{else}}b", "{{else}} with no if"),
        (&format!("{{{{if 0}}}}{}{{{{end}}}}", "{{else if 0}}".repeat(9999)), "deeper than 40"),
        (r#"{{define "a"}}{{template "a"}}{{end}}{{template "a"}}"#, "without end"),
        ("{{uuidv4}}", "differs at each call"),
        (r#"{{$_ := set .deep "a" 1}}"#, "set can change only a variable"),
        (r#"{{date "2006" .name}}"#, "must come from toDate"),
        (r#"{{repeat 9999999999 "a"}}"#, "limit of 1 MiB"),
        ("{{until 9999999999}}", "limit of 1 MiB"),
        ("{{range 9999999999}}{{end}}", "100000 turns"),
        (r#"{{$x := "a"}}{{range 99}}{{$x = print $x $x}}{{end}}"#, "limit of 1 MiB"),
        ("{{$x := 1}}{{range 99}}{{$x = list $x $x}}{{end}}", "limit of 1 MiB"),
        ("{{$x := 1}}{{range 9999}}{{$x = list $x}}{{end}}", "limit of 1 MiB"),
        (r#"{{printf (repeat 999 "%[1]s") "a"}}"#, "at most 128 verbs"),
        (r#"{{$x := repeat 999999 "a"}}{{$x}}{{$x}}"#, "limit of 1 MiB"),
        (r#"{{range 9999}}{{$x := repeat 999999 "a"}}{{end}}"#, "limit of 256 MiB"),
    ];
    for (template, expected) in cases {
        let error = render(GO, template).unwrap_err();
        assert!(error.contains(expected), "{template}: {error}");
    }
}

#[test]
fn a_missing_key_reads_as_its_option_says() {
    let missing = Err(r#"there is no parameter "region""#);
    let cases = [
        (MissingKey::Error, "{{.labels.region}}", missing),
        (MissingKey::Error, "{{.blank.region}}", missing),
        (MissingKey::Error, "{{$.blank.region}}", missing),
        (MissingKey::ZeroValue, "{{.labels.region}}", Ok("")),
        (MissingKey::ZeroValue, "{{.deep.region}}", Ok("<no value>")),
        (MissingKey::Invalid, "{{.labels.region}}", Ok("<no value>")),
    ];
    for (option, template, expected) in cases {
        let rendered = render(Dialect::Go(option), template);
        assert_eq!(rendered.as_deref().map_err(String::as_str), expected, "{option} {template}");
    }
}

#[test]
fn the_deepest_template_that_is_allowed_fits_the_stack() {
    let call = format!("{{{{{}$.name{}}}}}", "(printf ".repeat(55), ")".repeat(55));
    let nested = format!("{}{call}{}", "{{range 1}}".repeat(40), "{{end}}".repeat(40));
    assert_eq!(render(GO, &nested).as_deref(), Ok("East_1"));
    let again = format!(
        r#"{}{call}{{{{template "a" $}}}}{}"#,
        "{{range 1}}".repeat(39),
        "{{end}}".repeat(40)
    );
    let recursive = format!(r#"{{{{define "a"}}}}{again}{{{{template "a" .}}}}"#);
    assert!(render(GO, &recursive).unwrap_err().contains("without end"));
}

#[test]
fn only_a_free_form_key_may_hold_a_parameter() {
    let fill = |template| Renderer::new(Dialect::Flat).fill(&template, &row());
    assert_eq!(fill(json!({"labels": {"{{name}}": 1}})), Ok(json!({"labels": {"East_1": 1}})));
    let error = fill(json!({"spec": [{"{{name}}": 1}]})).unwrap_err();
    assert_eq!(error, ".spec[0]: a parameter cannot name a field, as in {{name}}");
    assert!(
        fill(json!({"labels": {"{{name}}": 1, "East_1": 2}})).unwrap_err().contains("two keys")
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_value_arrives_as_the_string_that_it_was(value in r#"[-a"'\\{}.v,: \n]{0,20}"#) {
        let row = Arc::new(params::texts([("v", &value)]));
        for (dialect, template) in [(Dialect::Flat, "{{v}}"), (GO, "{{.v}}")] {
            let filled = Renderer::new(dialect).fill(&json!({"a": template}), &row);
            prop_assert_eq!(filled, Ok(json!({"a": value})));
        }
    }

    #[test]
    fn no_text_panics(text in r#"(\{\{-?|-?\}\}|if|else|end|range|/\*|\*/|:=|[ .$1é"'`\\()|]){0,14}"#) {
        prop_assert!(!render(GO, &text).is_err_and(|error| error.contains("panicked")));
    }

    #[test]
    fn no_call_panics(
        name in prop::sample::select(sprig::names().collect::<Vec<_>>()),
        args in prop::collection::vec(
            prop::sample::select(&["-1", "0", "2", r#""""#, r#""é/é""#, ".list", ".deep", ".x", "true"][..]),
            0..4,
        ),
    ) {
        let outcome = render(GO, &format!("{{{{{name} {}}}}}", args.join(" ")));
        prop_assert!(!outcome.is_err_and(|error| error.contains("panicked")));
    }
}
