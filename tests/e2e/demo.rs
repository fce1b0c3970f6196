//! `towline demo`, which starts clusters of its own.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use crate::harness::*;

/// The directory that a demo takes for `/tmp`. All its processes work below it.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        // Installs the programs if need be, so that no demo's deadline includes that.
        programs();
        Self(TempDir::with_prefix("demo's tmp ").unwrap())
    }

    fn demo(&self) -> Launch {
        towline(["demo"]).env("TMPDIR", self.0.path())
    }

    /// The names of the programs that run in it.
    fn processes(&self) -> Vec<String> {
        let root = self.0.path().canonicalize().unwrap();
        let all = fs::read_dir("/proc").unwrap().filter_map(|entry| Some(entry.ok()?.path()));
        all.filter(|process| {
            process.join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(&root))
        })
        .filter_map(|process| Some(fs::read_to_string(process.join("comm")).ok()?.trim().into()))
        .collect()
    }

    fn leftovers(&self) -> (Vec<String>, Vec<PathBuf>) {
        let files = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path());
        (self.processes(), files.collect())
    }

    /// A `git` that a killed controller had started ends by itself, a moment later.
    #[track_caller]
    fn assert_cleared(&self) {
        let (mut running, files) = self.leftovers();
        running.retain(|name| !name.starts_with("git") && name != "sh");
        assert_eq!((running, files), NOTHING);
        self.wait_until_empty();
    }

    #[track_caller]
    fn wait_until_empty(&self) {
        eventually("nothing is left", || match self.leftovers() {
            left if left == NOTHING => Ok(()),
            left => Err(left),
        });
    }
}

const NOTHING: (Vec<String>, Vec<PathBuf>) = (Vec::new(), Vec::new());

/// A demo in a process group of its own, as a shell would start it.
struct Job {
    child: Child,
    output: TempDir,
}

impl Job {
    fn start(launch: &Launch) -> Self {
        let output = TempDir::new().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let mut command = launch.command();
        command.process_group(0).stdout(file("stdout")).stderr(file("stderr"));
        Self { child: command.spawn().unwrap(), output }
    }

    fn printed(&self, stream: &str) -> String {
        fs::read_to_string(self.output.path().join(stream)).unwrap()
    }

    /// Waits for some narration. Each step of the tour gets a deadline of its own.
    #[track_caller]
    fn wait_for(&self, text: &str) {
        let said = eventually_within(Duration::from_mins(3), text, || {
            let said = self.printed("stderr");
            if said.contains(text) || said.contains("\nerror: ") { Ok(said) } else { Err(said) }
        });
        assert!(said.contains(text), "the demo failed before {text:?}:\n{said}");
    }

    #[track_caller]
    fn wait_for_the_tour(&self) {
        for stage in [
            "Real control planes are up",
            "4. The report",
            "6. A deletion",
            "8. A bad commit",
            "Press Ctrl-C",
        ] {
            self.wait_for(stage);
        }
    }

    /// Runs the commands that it suggests.
    #[track_caller]
    fn try_suggestions(&self) {
        let said = self.printed("stderr");
        let (_, suggestions) = said.split_once("in another terminal").unwrap();
        let (script, _) = suggestions.split_once("# Follow the logs").unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).env("KUBECACHEDIR", self.output.path().join("cache"));
        let tried = shell.env("KUBECONFIG", "/nonexistent").output().unwrap();
        assert!(tried.status.success(), "{}", String::from_utf8_lossy(&tried.stderr));
    }

    fn signal(&mut self, signal: Signal) -> ExitStatus {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
        eventually("the demo exits", || self.child.try_wait().unwrap())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn once_tours_two_spokes_and_leaves_nothing() {
    let scratch = Scratch::new();

    let said = scratch.demo().arg("--once").run().success();

    for fact in [
        "spoke-2 pulled its Application",
        "`git revert` took every spoke back to web:1",
        "The agent scaled it back",
        "every spoke Synced and Healthy",
        "The pods are simulated",
        "guestbook was frozen",
        "billing is gone from every spoke",
        "web:2 went through the steps to every spoke",
        "Failed: shop-spoke-1 on spoke-1, in step 1",
        "It was stopped at spoke-1, which is back at web:2",
        "Every step checked out",
    ] {
        assert!(said.contains(fact), "{fact:?} is not in:\n{said}");
    }
    assert!(!said.contains('\x1b'), "a pipe gets no styles");
    scratch.assert_cleared();
}

#[test]
fn it_stays_up_with_working_suggestions_until_ctrl_c() {
    let scratch = Scratch::new();
    let mut demo = Job::start(&scratch.demo().args(["--clusters", "1", "-o", "json"]));
    demo.wait_for_the_tour();

    demo.try_suggestions();
    let result: Value =
        eventually("it prints JSON", || serde_json::from_str(&demo.printed("stdout")));
    assert!(fs::exists(result["kubeconfigs"]["spoke-1"].as_str().unwrap()).unwrap());
    assert!(scratch.processes().len() >= 7, "etcd, two control planes, a hub and an agent");

    assert!(demo.signal(Signal::INT).success());
    scratch.assert_cleared();
}

#[test]
fn with_works_in_postgres_it_tours_and_suggests_what_works_there() {
    let scratch = Scratch::new();
    let flags = ["--clusters", "1", "--work-store", "postgres", "-o", "json"];
    let mut demo = Job::start(&scratch.demo().args(flags));
    demo.wait_for_the_tour();

    let said = demo.printed("stderr");
    assert!(said.contains("the hub's API server holds none"), "{said}");
    assert!(!said.contains("listening on"), "no log line belongs in the narration:\n{said}");
    assert!(!said.contains("get manifestworks"), "{said}");
    demo.try_suggestions();
    assert!(scratch.processes().contains(&"postgres".into()));

    // PostgreSQL's workers leave the process group that is killed along with the demo.
    demo.signal(Signal::KILL);
    scratch.wait_until_empty();
}

#[test]
fn a_signal_while_it_starts_leaves_nothing() {
    for signal in [Signal::INT, Signal::KILL] {
        let scratch = Scratch::new();
        let mut demo = Job::start(&scratch.demo().args(["--clusters", "1"]));
        eventually("an API server runs", || scratch.processes().contains(&"kube-apiserver".into()));

        assert!(!demo.signal(signal).success(), "{signal:?}");

        scratch.wait_until_empty();
    }
}

#[test]
fn a_server_that_cannot_start_is_quoted_and_leaves_nothing() {
    let (scratch, assets) = (Scratch::new(), TempDir::new().unwrap());
    // A shell is no etcd, and complains of etcd's flags.
    for program in ["etcd", "kube-apiserver", "kube-controller-manager"] {
        std::os::unix::fs::symlink("/bin/sh", assets.path().join(program)).unwrap();
    }

    let error = scratch.demo().env("KUBEBUILDER_ASSETS", assets.path()).run().failure();

    assert!(error.contains("etcd ended") && error.contains("option"), "{error}");
    assert_eq!(scratch.leftovers(), NOTHING);
}

#[test]
fn options_that_make_no_sense_are_refused() {
    for (option, complaint) in [
        ("--clusters=0", "1..=20"),
        ("--clusters=21", "1..=20"),
        ("--context=production", "only clusters of its own"),
    ] {
        let error = towline(["demo", option]).run().failure();
        assert!(error.contains(complaint), "{option}: {error}");
    }
}
