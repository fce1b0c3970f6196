//! The demo's narration.

use std::{
    io::{self, IsTerminal, Write},
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use anstyle::{AnsiColor, Style};
use towline_sandbox::Progress;

use crate::commands::{common::Output, terminal::printable};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const GREEN: Style = AnsiColor::Green.on_default();
const CYAN: Style = AnsiColor::Cyan.on_default();
const ERASE_LINE: &str = "\r\x1b[K";

pub(super) struct Screen {
    /// Standard output is kept for JSON.
    use_stderr: bool,
    can_redraw: bool,
    /// The last thing shown was the progress of a step that is not done.
    in_progress: AtomicBool,
}

impl Screen {
    pub(super) fn new(output: Output) -> Self {
        let use_stderr = output == Output::Json;
        let is_terminal =
            if use_stderr { io::stderr().is_terminal() } else { io::stdout().is_terminal() };
        let can_redraw = is_terminal && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self { use_stderr, can_redraw, in_progress: AtomicBool::new(false) }
    }

    pub(super) fn heading(&self, text: &str) {
        self.line(&format!("\n{BOLD}{text}{BOLD:#}"));
    }

    pub(super) fn paragraph(&self, text: &str) {
        self.line(&format!("\n{text}"));
    }

    /// What is about to happen, or an explanation.
    pub(super) fn say(&self, text: &str) {
        for line in printable(text).lines() {
            self.line(&format!("  {line}"));
        }
    }

    /// A fact that was checked.
    pub(super) fn done(&self, fact: &str) {
        self.line(&format!("  {GREEN}✓{GREEN:#} {}", printable(fact)));
    }

    /// A fact that was checked, and how long it took to come true.
    pub(super) fn timed(&self, fact: &str, since: Instant) {
        let (fact, took) = (printable(fact), short(since.elapsed()));
        self.line(&format!("  {GREEN}✓{GREEN:#} {fact} {DIM}({took}){DIM:#}"));
    }

    /// A shell command, with what it printed.
    pub(super) fn command(&self, command: &str, output: &str) {
        self.line(&format!("  {DIM}${DIM:#} {CYAN}{}{CYAN:#}", printable(command)));
        for line in printable(output).lines() {
            self.line(format!("    {line}").trim_end());
        }
    }

    /// A shell command for the reader to copy.
    pub(super) fn suggest(&self, purpose: &str, commands: &[String]) {
        self.line(&format!("  {DIM}# {purpose}{DIM:#}"));
        for command in commands {
            self.line(&format!("  {CYAN}{}{CYAN:#}", printable(command)));
        }
    }

    pub(super) fn installing(&self, what: &str, step: &Progress) {
        self.progress(&match step {
            Progress::Waiting => format!("Waiting for another process to install {what}"),
            Progress::Installing { manager } => {
                format!("Installing {what} with {manager}, this once")
            }
            Progress::Downloading { received, total: Some(total) } => {
                format!("Downloading {what}: {} of {} MiB", received >> 20, total >> 20)
            }
            _ => format!("Downloading {what}"),
        });
    }

    /// A step under way. A terminal shows the latest until the step is done; a file, the first.
    pub(super) fn progress(&self, text: &str) {
        let is_update = self.in_progress.swap(true, Ordering::Relaxed);
        if self.can_redraw {
            self.write_raw(&format!("{ERASE_LINE}  … {text}"));
        } else if !is_update {
            self.write_raw(&format!("  … {text}\n"));
        }
    }

    pub(super) fn end_progress(&self) {
        if self.in_progress.swap(false, Ordering::Relaxed) && self.can_redraw {
            self.write_raw(ERASE_LINE);
        }
    }

    /// Styles are dropped off a terminal, and under `NO_COLOR`. A closed pipe is no failure.
    fn line(&self, styled: &str) {
        self.end_progress();
        let _ = if self.use_stderr {
            writeln!(anstream::stderr(), "{styled}")
        } else {
            writeln!(anstream::stdout(), "{styled}")
        };
    }

    fn write_raw(&self, text: &str) {
        let stream: &mut dyn Write =
            if self.use_stderr { &mut io::stderr() } else { &mut io::stdout() };
        let _ = stream.write_all(text.as_bytes()).and_then(|()| stream.flush());
    }
}

fn short(duration: Duration) -> String {
    match duration.as_millis() {
        millis @ ..1000 => format!("{millis} ms"),
        _ => format!("{:.1} s", duration.as_secs_f32()),
    }
}
