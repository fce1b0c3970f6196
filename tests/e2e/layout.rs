//! The linker script of release builds, which no other test links with, and what generates it.

#[path = "../../benches/fleet/layout/script.rs"]
mod script;

use std::{fs, process::Command};

use script::{Group, stem};
use tempfile::TempDir;

#[test]
fn a_program_that_is_linked_with_the_script_runs() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("main.rs"), r#"fn main() { print!("linked") }"#).unwrap();
    let script = concat!("-Clink-arg=-T", env!("CARGO_MANIFEST_DIR"), "/layout.ld");
    let built = Command::new("rustc").args(["main.rs", script]).current_dir(&dir).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));

    let program = dir.path().join("main");
    assert_eq!(Command::new(&program).output().unwrap().stdout, b"linked");
    assert!(String::from_utf8_lossy(&fs::read(program).unwrap()).contains("\0.text.run\0"));
}

#[test]
fn a_stem_has_nothing_that_changes_from_build_to_build() {
    let cases = [
        ("_ZN7towline3hub3run17h0123456789abcdefE", "_ZN7towline3hub3run17h"),
        ("_ZN4core17hash_of_seventeen17h0123456789abcdefE.7", "_ZN4core17hash_of_seventeen17h"),
        ("_RNvCs1234_3std4exit", "_R"),
        ("sqlite3_free.part.0", "sqlite3_free"),
    ];
    for (symbol, expected) in cases {
        assert_eq!(stem(symbol), expected);
    }
}

#[test]
fn a_pattern_takes_in_small_neighbours_but_nothing_large_and_nothing_of_a_later_group() {
    let sizes = [
        ("hub_a", 9000),
        ("hub_b", 9000),
        ("hub_tiny", 10),
        ("sync_huge", 9000),
        ("sync_own", 10),
        ("sync_shared", 10),
    ];
    let group =
        |title, run: &[&str]| Group { title, run: run.iter().map(|&it| it.into()).collect() };
    let groups = [
        group("First", &["hub_a", "hub_b", "sync_shared"]),
        group("Second", &["sync_own", "sync_shared"]),
    ];
    let script = script::write(sizes.map(|(stem, size)| (stem.into(), size)).into(), &groups);
    let lines: Vec<_> = script.lines().skip_while(|line| *line != "/* First */").collect();
    let expected = [
        "/* First */",
        "*(.text.h*)",
        "*(.text.sync_s*)",
        "",
        "/* Second */",
        "*(.text.sync_o*)",
        "} } INSERT BEFORE .text;",
    ];
    assert_eq!(lines, expected);
}
