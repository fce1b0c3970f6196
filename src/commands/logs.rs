//! `towline logs`: the logs of an Application's pods.

use std::io::{self, Write};

use anyhow::{Context, ensure};
use clap::{Args, value_parser};
use serde::Serialize;
use towline_schema::question::{LogEntry, LogOptions, LogSource, Request};

use super::{
    ask::{SelectionArgs, follow},
    common::{Common, Output},
    terminal::printable,
};

#[derive(Args)]
pub(crate) struct LogsArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// One pod [default: up to ten, the unhealthy first]
    #[arg(long)]
    pod: Option<String>,
    /// One container [default: each pod's failing one, or else its usual one]
    #[arg(short, long)]
    container: Option<String>,
    /// Read the run before the last restart
    #[arg(short, long, conflicts_with = "follow")]
    previous: bool,
    /// How many of each container's last lines to show
    #[arg(
        long,
        default_value_t = LogOptions::DEFAULT_TAIL,
        value_parser = value_parser!(u32).range(..=i64::from(LogOptions::MAX_TAIL)),
        allow_negative_numbers = true,
        value_name = "N"
    )]
    tail: u32,
    /// Go on with new lines, for up to ten minutes
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    common: Common,
}

impl LogsArgs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let Self { selection, pod, container, previous, tail, follow: goes_on, common } = self;
        let client = common.connect().await?;
        let options = LogOptions { pod, container, previous, tail, follow: goes_on };
        let request = Request::Logs { selection: selection.resolve(&common, &client)?, options };
        let mut printer = Printer { output: common.output, sources: Vec::new(), unreadable: 0 };
        follow(&common, &client, &request, |entry| printer.print(entry)).await?;
        ensure!(printer.unreadable < printer.sources.len().max(1), "no log could be read");
        Ok(())
    }
}

struct Printer {
    output: Output,
    sources: Vec<LogSource>,
    unreadable: usize,
}

impl Printer {
    /// Returns whether anyone still reads.
    fn print(&mut self, entry: LogEntry) -> anyhow::Result<bool> {
        match entry {
            LogEntry::Sources { read, omitted } => {
                if omitted > 0 {
                    eprintln!("note: {omitted} more pods are left out; name one with --pod");
                }
                self.sources = read;
            }
            LogEntry::Unreadable { source, why } => {
                let LogSource { pod, container, .. } = self.source(source)?;
                eprintln!("{}", printable(&format!("warning: {pod}/{container}: {why}")));
                self.unreadable += 1;
            }
            LogEntry::Line { source, text } => {
                return match writeln!(io::stdout(), "{}", self.line(source, &text)?) {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
                    written => written.map(|()| true).context("cannot write the output"),
                };
            }
        }
        Ok(true)
    }

    fn line(&self, source: usize, text: &str) -> anyhow::Result<String> {
        #[derive(Serialize)]
        struct Line<'a> {
            #[serde(flatten)]
            source: &'a LogSource,
            text: &'a str,
        }
        let source = self.source(source)?;
        let line = match (self.output, self.sources.len()) {
            (Output::Json, _) => return Ok(serde_json::to_string(&Line { source, text })?),
            (Output::Text, 1) => text,
            (Output::Text, _) => &format!("[{}/{}] {text}", source.pod, source.container),
        };
        // Stack traces are indented with tabs, which do a terminal no harm.
        Ok(line.split('\t').map(printable).collect::<Vec<_>>().join("\t"))
    }

    fn source(&self, index: usize) -> anyhow::Result<&LogSource> {
        self.sources.get(index).context("the answer speaks of a container that it has not named")
    }
}
