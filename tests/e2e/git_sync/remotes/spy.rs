//! An agent that has only some programs, and whose every call of one is noted.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::{env, fs};

use tempfile::TempDir;

use super::*;

pub(super) fn on_path(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap();
    let found = env::split_paths(&path).map(|dir| dir.join(name)).find(|file| file.exists());
    found.unwrap_or_else(|| panic!("put {name} on PATH, as .ci/run does"))
}

pub(super) struct Spy(TempDir);

impl Spy {
    /// The agent has `git` and these.
    pub(super) fn on(programs: &[PathBuf]) -> (Self, Shop) {
        let dir = TempDir::new().unwrap();
        for program in programs.iter().chain([&on_path("git")]) {
            let (file, calls) =
                (dir.path().join(program.file_name().unwrap()), dir.path().join("calls"));
            let (calls, program) = (calls.display(), program.display());
            let script = format!("#!/bin/sh\necho \"$*\" >>'{calls}'\nexec '{program}' \"$@\"\n");
            fs::write(&file, script).unwrap();
            fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
        }
        let shop =
            Shop::with(|agent| agent.env("PATH", dir.path()).flag("--git-poll-interval", "2s"));
        (Self(dir), shop)
    }

    /// Fails if one of `secrets` is in an argument, in the agent's log or among what was `said`.
    #[track_caller]
    pub(super) fn assert_kept(&self, shop: &Shop, said: &[String], secrets: &[&str]) {
        let calls = fs::read_to_string(self.0.path().join("calls")).unwrap();
        for text in said.iter().chain([&calls, &shop.agent.logs()]) {
            assert!(secrets.iter().all(|secret| !text.contains(secret)), "{text}");
        }
    }
}
