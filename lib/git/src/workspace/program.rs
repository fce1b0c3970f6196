//! Running a child program, cut off from our environment and within limits.

use std::{
    env,
    ffi::OsStr,
    io::{self, ErrorKind},
    path::Path,
    process::{Output, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
};

use crate::Error;

const MAX_OUTPUT_BYTES: u64 = 32 << 20;
const MAX_STDERR_BYTES: u64 = 1 << 20;
const MAX_MESSAGE_BYTES: usize = 900;
/// The only variables that a child inherits.
const INHERITED: [&str; 9] = [
    "PATH",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

/// A command line in the making. Neither the program nor a `git` that it starts can prompt, read
/// the machine's Git configuration, or clone from the local disk.
#[must_use]
pub struct Program {
    name: &'static str,
    command: Command,
    secrets: Vec<String>,
    max_memory: Option<u64>,
}

impl Program {
    /// The program of that name on `PATH`, with `home` as its home and working directory.
    pub fn new(name: &'static str, home: &Path) -> Self {
        Self::called(name, name, home)
    }

    /// As [`Program::new`], for an `executable` that errors call `name`.
    pub fn called(name: &'static str, executable: &str, home: &Path) -> Self {
        let mut command = Command::new(executable);
        command.env_clear().current_dir(home).process_group(0).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.env("HOME", home).env("TMPDIR", home).envs([
            ("LC_ALL", "C"),
            ("GIT_ALLOW_PROTOCOL", "https:http:ssh"),
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_SSH_COMMAND", "ssh -F /dev/null -o BatchMode=yes -o IdentityFile=none"),
            ("GIT_TERMINAL_PROMPT", "0"),
        ]);
        Self { name, command, secrets: Vec::new(), max_memory: None }
    }

    /// Adds arguments. A user's text goes after `--`, or after the `=` of an option.
    pub fn args<S: AsRef<OsStr>>(mut self, args: impl IntoIterator<Item = S>) -> Self {
        self.command.args(args);
        self
    }

    /// Has it work in another directory than its home.
    pub fn current_dir(mut self, dir: &Path) -> Self {
        self.command.current_dir(dir);
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Has a Go program trust the certificates in `dir` beside the system's. Its own option for that
    /// would have it trust nothing else, not even the storage that a server sends it on to.
    pub(crate) fn trusting(self, dir: &Path) -> Self {
        let inherited = env::var("SSL_CERT_DIR").unwrap_or_else(|_| "/etc/ssl/certs".into());
        self.env("SSL_CERT_DIR", format!("{}:{inherited}", dir.display()))
    }

    /// Refuses the program more than this many bytes of memory. Only Linux enforces that.
    pub fn within_memory(self, bytes: u64) -> Self {
        Self { max_memory: Some(bytes), ..self }
    }

    /// Keeps these texts out of any error.
    pub(crate) fn hiding<'s>(mut self, secrets: impl IntoIterator<Item = &'s str>) -> Self {
        self.secrets
            .extend(secrets.into_iter().filter(|secret| !secret.is_empty()).map(str::to_owned));
        self
    }

    /// Runs it, and returns what it printed. If the future is dropped or the deadline passes, the
    /// program is killed along with all that it started.
    pub async fn run(mut self, deadline: Duration) -> Result<Vec<u8>, Error> {
        let Output { status, stdout, stderr } = self.output(deadline).await?;
        if status.success() {
            return Ok(stdout);
        }
        let message = Some(self.message(&stderr)).filter(|message| !message.is_empty());
        let message = message.unwrap_or_else(|| status.to_string());
        Err(Error::Failed { program: self.name, message })
    }

    /// As [`Program::run`], for a program whose messages may quote secret values. Its failure is no
    /// error here, and no error holds anything that it printed.
    pub async fn output(&mut self, deadline: Duration) -> Result<Output, Error> {
        let program = self.name;
        let mut child = self.command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::NotInstalled(program),
            _ => Error::Failed { program, message: error.to_string() },
        })?;
        let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
        #[cfg(target_os = "linux")]
        if let Some((pid, bytes)) = group.0.zip(self.max_memory) {
            use rustix::process::{Resource, Rlimit, prlimit};
            let limit = Rlimit { current: Some(bytes), maximum: Some(bytes) };
            // It fails only if the program has exited already.
            let _ = prlimit(Some(pid), Resource::Data, limit);
        }
        let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
        let finish = async {
            let printed = tokio::try_join!(
                read(program, stdout, MAX_OUTPUT_BYTES),
                read(program, stderr, MAX_STDERR_BYTES),
            )?;
            Ok::<_, Error>((child.wait().await?, printed))
        };
        let too_slow = |_| Error::TooSlow { program, limit: deadline };
        let (status, (stdout, stderr)) =
            tokio::time::timeout(deadline, finish).await.map_err(too_slow)??;
        // Its ID may now go to another process.
        group.0 = None;
        Ok(Output { status, stdout, stderr })
    }

    fn message(&self, stderr: &[u8]) -> String {
        let text = String::from_utf8_lossy(stderr).into_owned();
        let text = self.secrets.iter().fold(text, |text, secret| text.replace(secret, "***"));
        let is_noise = |line: &&str| line.starts_with("# Warning") || line.starts_with("hint:");
        let lines = text.lines().filter(|line| !is_noise(line));
        let words = lines.flat_map(|line| line.split(|c: char| c == ' ' || c.is_control()));
        let text = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        // The innermost cause comes last.
        match text.ceil_char_boundary(text.len().saturating_sub(MAX_MESSAGE_BYTES)) {
            0 => text,
            cut => format!("…{}", text.split_at(cut).1),
        }
    }
}

async fn read(
    program: &str,
    pipe: Option<impl AsyncRead + Unpin>,
    limit: u64,
) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let pipe = pipe.ok_or_else(|| io::Error::from(ErrorKind::BrokenPipe))?;
    if pipe.take(limit + 1).read_to_end(&mut bytes).await? as u64 > limit {
        return Err(Error::TooLarge { what: format!("the output of {program}"), limit });
    }
    Ok(bytes)
}

struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            // It fails only if they have all exited already.
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}
