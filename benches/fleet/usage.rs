//! What processes have used, read from Linux's `/proc`.

use std::{fs, ops::Range, path::Path};

use anyhow::{Context, ensure};
use rustix::{
    fs::{Advice, fadvise},
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use towline_sandbox::Process;

/// The unit of the times in `/proc`, on every architecture that Kubernetes runs on.
const TICKS_PER_SECOND: f64 = 100.0;

// Fields of `stat`, counted from the one after the program's name.
const PARENT: Range<usize> = 1..2;
const OWN_TIMES: Range<usize> = 11..13;
const OWN_AND_ENDED_CHILDRENS_TIMES: Range<usize> = 11..15;

pub(crate) fn cpu_seconds<'a>(
    processes: impl IntoIterator<Item = &'a Process>,
) -> anyhow::Result<f64> {
    processes.into_iter().map(|process| cpu_seconds_of(process.id())).sum()
}

pub(crate) fn cpu_seconds_of(id: u32) -> anyhow::Result<f64> {
    Ok(stat(id, OWN_TIMES)? / TICKS_PER_SECOND)
}

/// With that of its children, whether they still run or not.
pub(crate) fn cpu_seconds_with_children(id: u32) -> anyhow::Result<f64> {
    let all = fs::read_dir("/proc")?.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
    let children = all.filter(|&it| stat(it, PARENT).ok() == Some(id.into()));
    let running: f64 = children.filter_map(|child| stat(child, OWN_TIMES).ok()).sum();
    Ok((running + stat(id, OWN_AND_ENDED_CHILDRENS_TIMES)?) / TICKS_PER_SECOND)
}

/// Drops a program from the page cache, so that it starts from the disk. Linux may keep a file that
/// was just written in large pieces, and maps each whole. That adds megabytes to the same program.
pub(crate) fn evict(program: &Path) -> anyhow::Result<()> {
    let file =
        fs::File::open(program).with_context(|| format!("cannot open {}", program.display()))?;
    file.sync_all()?;
    Ok(fadvise(&file, 0, None, Advice::DontNeed)?)
}

/// The most memory that it has had resident, its own code included.
pub(crate) fn peak_mib(process: &Process) -> anyhow::Result<f64> {
    peak_mib_of(process.id())
        .with_context(|| format!("{} has ended:\n{}", process.name(), process.log_tail()))
}

pub(crate) fn peak_mib_of(id: u32) -> anyhow::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{id}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = line.and_then(|line| line.split_whitespace().next());
    Ok(kib.with_context(|| format!("process {id} has no memory"))?.parse::<f64>()? / 1024.0)
}

/// The sum of some fields.
fn stat(id: u32, fields: Range<usize>) -> anyhow::Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
    let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    after_name.take(fields.end).skip(fields.start).map(|field| Ok(field.parse::<f64>()?)).sum()
}

/// Lifts this process's limit on open files as far as it may. Its children inherit that.
pub(crate) fn allow_open_files(needed: u64) -> anyhow::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    ensure!(
        maximum.is_none_or(|maximum| maximum > needed),
        "this run needs over {needed} open files; raise `ulimit -Hn`"
    );
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}
