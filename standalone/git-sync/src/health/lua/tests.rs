use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;

fn outcome(source: &str, has_open_libs: bool) -> String {
    let script = HealthScript { source: source.into(), origin: String::new(), has_open_libs };
    let object = json!({"spec": {"replicas": 3, "list": [1, null, 2], "map": {"b": 1, "a": 2}}});
    match run(&script, &object) {
        Ok(Some(health)) => format!("{:?}: {}", health.status, health.message),
        Ok(None) => "none".into(),
        Err(failure) => failure.why,
    }
}

#[test]
fn an_answer_is_read_as_argo_cd_reads_it() {
    let cases = [
        ("return {status = 'Degraded', message = 'why'}", "Degraded: why"),
        ("return {Status = 'Suspended', Message = 7}", "Suspended: 7"),
        ("return 1, {status = 'Unknown'}", "Unknown: "),
        ("\u{feff}-- Saved on Windows.\r\nreturn {status = 'Healthy'}\r\n", "Healthy: "),
        ("return {}", "none"),
        ("local unused", "none"),
        ("return {status = 'Fine'}", "it returned the status \"Fine\", which does not exist"),
        ("return 'Healthy'", "it returned a string, not a table"),
        ("\nreturn obj.status.phase", "script:2: attempt to index field 'status' (a nil value)"),
        ("return {", "script:1: unexpected symbol near <eof>"),
    ];
    for (source, expected) in cases {
        assert_eq!(outcome(source, false), expected, "{source}");
    }
}

#[test]
fn a_script_finds_what_gopher_lua_gives_it() {
    let cases = [
        ("obj.spec.replicas .. '/' .. 6 / 2", "3/3"),
        ("table.getn(obj.spec.list) .. select(2, unpack(obj.spec.list))", "22"),
        ("(function() for i = 1, 2 do goto on ::on:: end return 'went' end)()", "went"),
        ("(function() for key in pairs(obj.spec.map) do return key end end)()", "a"),
        ("('%v of %d%%v'):format(true, 2)", "true of 2%v"),
        ("require('os').date('!%Y', 0)", "1970"),
        ("select(2, xpcall(function() error('a', 0) end, string.upper))", "A"),
        (
            "(function(t) table.insert(t, 'a') table.insert(t, 1, 'c') table.sort(t) \
             return table.remove(t, 1) .. table.remove(t) .. table.concat(t) end)({'b'})",
            "acb",
        ),
    ];
    for (expression, expected) in cases {
        let source = format!("return {{status = 'Healthy', message = {expression}}}");
        assert_eq!(outcome(&source, true), format!("Healthy: {expected}"), "{expression}");
    }
}

#[test]
fn only_open_libs_bring_strings_and_nothing_brings_the_machine() {
    let has = |name: &str, has_open_libs| {
        outcome(&format!("return {name} and {{status = 'Healthy'}}"), has_open_libs) == "Healthy: "
    };
    for name in ["string", "math", "os", "('').len"] {
        assert_eq!([has(name, false), has(name, true)], [false, true], "{name}");
    }
    let closed = "io debug package coroutine load loadstring loadfile dofile collectgarbage \
        os.execute os.getenv os.remove os.exit string.dump ('').dump require('io') _G.io";
    for name in closed.split_whitespace() {
        assert!(!has(name, true), "{name}");
    }
}

#[test]
fn a_metatable_works_and_makes_no_table_weak() {
    let source = "
        local early, late = {__mode = 'v', __index = {'inherited'}}, {}
        local a, b = setmetatable({kept = {}}, early), setmetatable({kept = {}}, late)
        getmetatable(b).__mode = 'v'
        for i = 1, 1e5 do local garbage = {} end
        assert(a.kept and b.kept and getmetatable(b) == late)
        return {status = 'Healthy', message = a[1]}";
    assert_eq!(outcome(source, false), "Healthy: inherited");
}

#[test]
fn no_script_outruns_its_limits() {
    let (steps, memory) = ("million steps", "32 MiB");
    let long = "setmetatable({}, {__len = function() return 2^31 - 2 end})";
    let cases = [
        ("while true do end", steps),
        ("while true do pcall(function() while true do end end) end", steps),
        ("local function spin() while true do end end xpcall(spin, spin)", steps),
        ("('a'):rep(40):find(('a*'):rep(40) .. 'b')", steps),
        ("('a'):rep(1e6):find(('a'):rep(6e4) .. 'b', 1, true)", steps),
        (&format!("table.remove({long}, 1)"), steps),
        (&format!("table.insert({long}, 1, 1)"), steps),
        ("setmetatable({}, {__gc = function() while true do end end})", "none"),
        ("for i = 1, 1000 do string.rep('', 2^31 - 1) end", "none"),
        ("string.rep('a', 2^30)", memory),
        ("local s = 'a' while true do s = s .. s end", memory),
        ("local function f() ('a'):gsub('a', f) end f()", memory),
        ("local function f() table.sort({1, 2}, f) end f()", "stack overflow"),
        ("('a'):find(('a?'):rep(201))", "too complex"),
    ];
    for (source, expected) in cases {
        let outcome = outcome(source, true);
        assert!(outcome.contains(expected), "{source}: {outcome}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn patterns_match_as_in_luas_own_library(
        text in "[ab1 ()]{0,8}",
        start in "\\^?",
        pattern in r"(([ab1.]|%[adsW(]|\[\^?(a-b|%d|\]a)\])[*+?-]?|\(\)|%b\(\)|\([ab.][*+-]?\)(%1)?){0,4}\$?",
        from in -3..4,
    ) {
        let body = format!(
            "local text, pattern, all = '{text}', '{start}{pattern}', {{}}
            local function note(...)
              for i = 1, select('#', ...) do all[#all + 1] = tostring((select(i, ...))) end
            end
            note(text:find(pattern, {from})) note(text:match(pattern))
            note(text:gsub(pattern, '<%0%1%%>')) note(text:gsub(pattern, {{a = 'x'}}, 2))
            for a, b in text:gmatch('{pattern}') do note(a, b) end
            local message = table.concat(all, ',')"
        );
        let own: String = Lua::new().load(format!("{body} return message")).eval().unwrap();
        let ours = outcome(&format!("{body} return {{status = 'Healthy', message = message}}"), true);
        prop_assert_eq!(ours, format!("Healthy: {own}"));
    }
}
