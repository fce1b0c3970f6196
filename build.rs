//! Has the linker put the code that hubs and agents run side by side.
//!
//! Linux maps the 64 KiB around each page of a program that is touched. With that code scattered,
//! a process keeps most of the program in memory, though it runs a sixth of it.

use std::env;

/// `cargo bench -- layout` writes it.
const LAYOUT: &str = "layout.ld";

fn main() {
    println!("cargo::rerun-if-changed={LAYOUT}");
    let variable = |name| env::var(name).unwrap_or_default();
    // The toolchain's own linkers read such a script, but one that a user has chosen may not.
    let has_other_linker = env::var_os("RUSTC_LINKER").is_some()
        || ["fuse-ld", "ld-path", "linker="]
            .iter()
            .any(|it| variable("CARGO_ENCODED_RUSTFLAGS").contains(it));
    let is_for_linux = variable("CARGO_CFG_TARGET_OS") == "linux";
    if variable("PROFILE") == "release" && is_for_linux && !has_other_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/{LAYOUT}", variable("CARGO_MANIFEST_DIR"));
    }
}
