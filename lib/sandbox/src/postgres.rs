//! A real PostgreSQL server.

use std::ffi::OsStr;
use std::fmt;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use rustix::process::{Signal, geteuid};

use crate::programs::find_or_install_postgres;
use crate::scope::check_name;
use crate::{Error, Port, Process, Progress, Sandbox, pki};

/// The name of the database, and of the superuser who owns it.
const NAME: &str = "towline";
/// The database that `initdb` makes.
const MAINTENANCE: &str = "postgres";

const SETTINGS: &[&str] = &[
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    // As for etcd: the data dies with the sandbox, so waiting for the disk buys nothing.
    "fsync=off",
    // The default would leave files in /dev/shm if the server is killed.
    "dynamic_shared_memory_type=mmap",
];

/// Leaves a database as it was created. If this deadlocks with a client, the client's own shorter
/// timeout makes it the one that gives way.
const EMPTY: &str = r"
SET deadlock_timeout = '20s';
DO $$ DECLARE name text; BEGIN
    FOR name IN SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)' LOOP
        EXECUTE format('DROP SCHEMA %I CASCADE', name);
    END LOOP;
END $$;
CREATE SCHEMA public";

/// A PostgreSQL server on loopback, which asks for a password. Dropping it stops it.
///
/// Its workers leave the sandbox's process group, but they end by themselves when it does.
pub struct Postgres {
    name: String,
    server: Mutex<Option<Process>>,
    port: Port,
    password: String,
    bin: PathBuf,
    dumps_written: AtomicUsize,
    sandbox: Sandbox,
}

impl Postgres {
    pub(crate) async fn start(
        sandbox: Sandbox,
        name: &str,
        report: impl Fn(Progress) + Sync,
    ) -> Result<Self, Error> {
        check_name(name)?;
        let postgres = Self {
            name: format!("postgres-{name}"),
            server: Mutex::new(None),
            port: Port::reserve()?,
            password: pki::password()?,
            bin: find_or_install_postgres(&report).await?,
            dumps_written: AtomicUsize::new(0),
            sandbox,
        };
        postgres.initialize().await?;
        postgres.restart().await?;
        output(postgres.psql(MAINTENANCE).arg(format!("--command=CREATE DATABASE {NAME}"))).await?;
        Ok(postgres)
    }

    /// The URL of the database `towline`, without the password.
    pub fn url(&self) -> String {
        format!("postgres://{NAME}@{}/{NAME}", self.address())
    }

    /// The password of the URL's user, who is a superuser.
    pub fn password(&self) -> &str {
        &self.password
    }

    /// Where it listens, also after a restart.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The ID of the process whose children do all its work, unless it is stopped.
    pub fn id(&self) -> Option<u32> {
        self.server.lock().as_ref().map(Process::id)
    }

    /// Ends it as a crash would, and waits until all its processes are gone. What was committed
    /// is kept.
    pub async fn stop(&self) {
        let Some(mut server) = self.server.lock().take() else { return };
        // On this signal it aborts its workers, and outlasts them.
        server.signal(Signal::QUIT);
        server.exited().await;
    }

    /// Stops it if it runs, starts it again with the same data, and waits until it serves.
    pub async fn restart(&self) -> Result<(), Error> {
        self.stop().await;
        let mut command = self.server_command("postgres");
        command.args(["-D", "data", "-p", &self.address().port().to_string()]);
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        let mut server = self.sandbox.spawn(&self.name, &mut command)?;
        let answers =
            || async { output(&mut self.client("pg_isready", MAINTENANCE)).await.is_ok() };
        server.ready(answers).await?;
        *self.server.lock() = Some(server);
        Ok(())
    }

    /// Runs SQL, and returns a line for each row, with `|` between columns and no final newline.
    pub async fn sql(&self, statement: &str) -> Result<String, Error> {
        output(self.psql(NAME).arg("--command").arg(statement)).await
    }

    /// Writes a backup of the database to a new file in the sandbox.
    pub async fn dump(&self) -> Result<PathBuf, Error> {
        let number = self.dumps_written.fetch_add(1, Ordering::Relaxed);
        let file = self.dir().join(format!("{number}.sql"));
        output(self.client("pg_dump", NAME).arg("--file").arg(&file)).await?;
        Ok(file)
    }

    /// Replaces everything in the database with a [dump](Self::dump), in one transaction. Clients
    /// stay connected.
    pub async fn restore(&self, dump: &Path) -> Result<(), Error> {
        let mut psql = self.psql(NAME);
        psql.args(["--single-transaction", "--command", EMPTY, "--file"]).arg(dump);
        output(&mut psql).await.map(drop)
    }

    async fn initialize(&self) -> Result<(), Error> {
        let dir = self.dir();
        fs::create_dir(&dir).map_err(Error::io("create", &dir))?;
        self.sandbox.write(&format!("{}/password", self.name), &self.password)?;
        let mut command = self.server_command("initdb");
        command.args(["--pgdata=data", "--username", NAME, "--pwfile=password"]);
        command.args(["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]);
        // Knowing the zone saves it a search through all of them.
        let mut initdb = self.sandbox.spawn(&self.name, command.env("TZ", "UTC"))?;
        let status = initdb.exited().await;
        if status.success() { Ok(()) } else { Err(initdb.failure(status)) }
    }

    /// These programs refuse to run as root, and no other user can reach root's cache or sandbox.
    /// In a user namespace root goes by another number, and still owns its files.
    fn server_command(&self, program: &str) -> Command {
        let program = self.bin.join(program);
        let mut command = if geteuid().is_root() {
            let mut unshare = without_settings("unshare");
            // With `--ipc`, the kernel frees the shared memory of a server that is killed.
            unshare.args(["--user", "--map-user=nobody", "--ipc"]).arg(program);
            unshare
        } else {
            without_settings(program)
        };
        command.current_dir(self.dir());
        command
    }

    fn psql(&self, database: &str) -> tokio::process::Command {
        let mut psql = self.client("psql", database);
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"]);
        psql.arg("--set=ON_ERROR_STOP=1");
        psql
    }

    fn client(&self, program: &str, database: &str) -> tokio::process::Command {
        let mut command = without_settings(self.bin.join(program));
        command.envs([
            ("PGHOST", "127.0.0.1"),
            ("PGPORT", &self.address().port().to_string()),
            ("PGDATABASE", database),
            ("PGUSER", NAME),
            ("PGPASSWORD", &self.password),
            ("PGGSSENCMODE", "disable"),
            ("PGCONNECT_TIMEOUT", "30"),
        ]);
        command.into()
    }

    fn dir(&self) -> PathBuf {
        self.sandbox.dir().join(&self.name)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // SIGKILL would not wait for the workers, nor free the shared memory.
        if let Some(server) = self.server.get_mut() {
            server.end_by(Signal::QUIT);
        }
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.name, self.address())
    }
}

/// The user's own `PG…` variables could send a command to another server.
fn without_settings(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

async fn output(command: &mut tokio::process::Command) -> Result<String, Error> {
    let program = PathBuf::from(command.as_std().get_program());
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.map_err(Error::io("run", &program))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned();
    if output.status.success() {
        return Ok(text(&output.stdout));
    }
    let name = program.file_name().unwrap_or_default().display().to_string();
    Err(Error::Exited { name, status: output.status, log: text(&output.stderr) })
}
