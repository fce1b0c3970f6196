//! Running the real `towline` binary.

use std::ffi::{OsStr, OsString};
use std::io::{Seek, Write};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{env, fmt, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use towline_sandbox::Process;

use super::servers::SANDBOX;
use super::wait::RUNTIME;
use super::{eventually, passes, unique};

const COMMAND_DEADLINE: Duration = Duration::from_mins(5);
const SHOWN_LOG_LINES: usize = 60;

/// A `towline` command that knows of no cluster.
pub(crate) fn towline<S: AsRef<str>>(args: impl IntoIterator<Item = S>) -> Launch {
    let args = args.into_iter().map(|arg| arg.as_ref().into()).collect();
    Launch { args, ..Launch::default() }.env("KUBECONFIG", "/nonexistent/kubeconfig")
}

/// A command line in the making.
#[derive(Debug, Clone, Default)]
#[must_use]
pub(crate) struct Launch {
    program: Option<OsString>,
    args: Vec<OsString>,
    flags: Vec<(String, Option<OsString>)>,
    env: Vec<(String, OsString)>,
    stdin: String,
    user: Option<String>,
}

impl Launch {
    pub(crate) fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().into());
        self
    }

    pub(crate) fn args<S: AsRef<OsStr>>(self, args: impl IntoIterator<Item = S>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    /// Passes `name=value`, in place of any earlier value.
    pub(crate) fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.set(name, Some(value.as_ref().into()))
    }

    /// Drops a flag that a fixture passes by default.
    pub(crate) fn without(mut self, name: &str) -> Self {
        self.flags.retain(|(flag, _)| flag != name);
        self
    }

    /// Has it elect a leader, by a lease that outlasts a slow request but soon runs out.
    pub(crate) fn with_short_lease(self) -> Self {
        (self.without("--disable-leader-election"))
            .flag("--leader-election-lease-duration", "12s")
            .flag("--leader-election-renew-deadline", "10s")
            .flag("--leader-election-retry-period", "1s")
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Has an agent sync the Applications of one namespace from local repositories.
    pub(crate) fn syncing(self, namespace: &str) -> Self {
        self.flag("--sync-applications", "true")
            .flag("--application-namespaces", namespace)
            .flag("--allow-local-repositories", "true")
            .flag("--git-poll-interval", "200ms")
    }

    /// What [`Self::run`] feeds it.
    pub(crate) fn stdin(mut self, text: &str) -> Self {
        text.clone_into(&mut self.stdin);
        self
    }

    /// Runs another program in place of `towline`.
    pub(crate) fn program(mut self, program: OsString) -> Self {
        self.program = Some(program);
        self
    }

    /// What a hub and an agent have in common. `user` is who their kubeconfigs sign in.
    pub(super) fn controller(mut self, user: &str) -> Self {
        self.user = Some(user.into());
        self.set("--disable-leader-election", None).flag("--listen", "127.0.0.1:0")
    }

    fn set(self, name: &str, value: Option<OsString>) -> Self {
        let mut launch = self.without(name);
        launch.flags.push((name.into(), value));
        launch
    }

    /// Starts it in the background, and does not wait for it to be ready.
    pub(crate) fn start(mut self) -> Daemon {
        // It will be killed, and so cannot remove its temporary files. A test's own value wins.
        self.env.insert(0, ("TMPDIR".into(), SANDBOX.dir().into()));
        let name = unique(self.args.first().and_then(|arg| arg.to_str()).unwrap_or("towline"));
        let process = SANDBOX.spawn(&name, &mut self.command()).unwrap();
        self.user.iter().for_each(|user| passes::register(user, &name));
        Daemon { name, launch: self, process }
    }

    /// Runs it to its end.
    #[track_caller]
    pub(crate) fn run(self) -> Output {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(self.stdin.as_bytes()).unwrap();
        stdin.rewind().unwrap();
        let mut command = tokio::process::Command::from(self.command());
        command.stdin(Stdio::from(stdin)).kill_on_drop(true);
        let run = async { tokio::time::timeout(COMMAND_DEADLINE, command.output()).await };
        let output = RUNTIME.block_on(run).expect("the command should end").unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Output { status: output.status, stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// The command, cut off from whatever would lead it to the developer's own clusters.
    pub(crate) fn command(&self) -> Command {
        let ours = OsStr::new(env!("CARGO_BIN_EXE_towline"));
        let mut command = Command::new(self.program.as_deref().unwrap_or(ours));
        for (name, _) in env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            let ours = ["TOWLINE_", "KUBERNETES_", "POD_"].iter().any(|p| upper.starts_with(p));
            if ours || upper.ends_with("_PROXY") {
                command.env_remove(name);
            }
        }
        command.envs(self.env.clone()).args(&self.args);
        for (name, value) in &self.flags {
            let mut flag = OsString::from(name);
            if let Some(value) = value {
                flag.extend([OsStr::new("="), value]);
            }
            command.arg(flag);
        }
        command
    }
}

/// What a finished command left.
pub(crate) struct Output {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Output {
    /// Its standard output. It must have succeeded.
    #[track_caller]
    pub(crate) fn success(self) -> String {
        assert!(self.status.success(), "the command should succeed, but: {self:?}");
        self.stdout
    }

    /// Its standard error. It must have failed, and not by a panic or a signal.
    #[track_caller]
    pub(crate) fn failure(self) -> String {
        let refused = !matches!(self.status.code(), None | Some(0 | 101));
        assert!(refused, "the command should fail cleanly, but: {self:?}");
        self.stderr
    }

    /// Its standard output, as JSON. It must have succeeded.
    #[track_caller]
    pub(crate) fn json(self) -> Value {
        let stdout = self.success();
        serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error} in:\n{stdout}"))
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n--- stdout\n{}--- stderr\n{}", self.status, self.stdout, self.stderr)
    }
}

/// A running `towline`. Dropping it kills it, and shows its log if the test is failing.
#[must_use = "dropping it kills the process"]
pub(crate) struct Daemon {
    name: String,
    launch: Launch,
    process: Process,
}

impl Daemon {
    /// Its name in the audit logs, unless the test gave it another kubeconfig.
    pub(crate) fn user(&self) -> &str {
        self.launch.user.as_deref().unwrap_or("admin")
    }

    /// All that it has printed, across restarts.
    pub(crate) fn logs(&self) -> String {
        self.process.log()
    }

    /// Waits for a moment at which one of its queues has no pass waiting or running.
    #[track_caller]
    pub(crate) fn wait_until_idle(&self, queue: &str) {
        super::passes::wait_until_idle(self.user(), &[queue]);
    }

    /// What it serves at a path, or nothing while it does not listen.
    pub(crate) fn get(&self, path: &str) -> String {
        let answer = passes::address(&self.name).and_then(|address| super::http_get(address, path));
        answer.unwrap_or_default().1
    }

    /// Waits for a line that contains `text`, and returns the line.
    #[track_caller]
    pub(crate) fn wait_for_log(&self, text: &str) -> String {
        eventually(&format!("{} logs {text:?}", self.name), || {
            self.logs().lines().find(|line| line.contains(text)).map(str::to_owned)
        })
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.process.exit_status().is_none()
    }

    #[track_caller]
    pub(crate) fn wait_for_exit(&mut self) -> ExitStatus {
        eventually(&format!("{} exits", self.name), || self.process.exit_status())
    }

    /// SIGTERM, and waits for the exit.
    #[track_caller]
    pub(crate) fn terminate(&mut self) -> ExitStatus {
        self.process.terminate();
        self.wait_for_exit()
    }

    /// Runs `act` while the process stands still. It keeps its connections.
    pub(crate) fn while_stopped(&self, act: impl FnOnce()) {
        let id = Pid::from_raw(self.process.id().cast_signed()).unwrap();
        kill_process(id, Signal::STOP).unwrap();
        act();
        kill_process(id, Signal::CONT).unwrap();
    }

    /// SIGKILL.
    pub(crate) fn kill(&mut self) {
        self.process.kill();
    }

    /// Kills it if it runs, and starts the same command again.
    pub(crate) fn restart(&mut self) {
        self.kill();
        self.process = SANDBOX.spawn(&self.name, &mut self.launch.command()).unwrap();
    }

    /// Prints the last lines of its log that are `relevant`.
    pub(super) fn show_log(&mut self, relevant: impl Fn(&str) -> bool) {
        let logs = self.logs();
        let lines: Vec<_> = logs.lines().filter(|line| relevant(line)).collect();
        let shown = &lines[lines.len().saturating_sub(SHOWN_LOG_LINES)..];
        let state = self.process.exit_status().map_or("running".into(), |end| end.to_string());
        eprintln!("--- log of {} ({state})\n{}", self.name, shown.join("\n"));
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        passes::unregister(&self.name);
        if thread::panicking() {
            self.show_log(|_| true);
        }
    }
}
