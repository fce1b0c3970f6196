//! Logs, on standard error.

use std::io;

use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub(crate) struct LogArgs {
    /// The least severe level to log: error, warn, info or debug
    #[arg(
        long,
        global = true,
        env = "TOWLINE_LOG_LEVEL",
        default_value = "info",
        value_name = "LEVEL"
    )]
    log_level: LevelFilter,
    /// How log lines are written
    #[arg(
        long,
        global = true,
        env = "TOWLINE_LOG_FORMAT",
        value_enum,
        ignore_case = true,
        default_value = "text",
        value_name = "FORMAT"
    )]
    log_format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl LogArgs {
    /// A command that `reads_once` reports a repository's failure itself, and does not retry.
    pub(crate) fn init(&self, reads_once: bool) {
        // Libraries stay silent: some of them log whole objects, Secrets included.
        let mut only_ours = Targets::new().with_target("towline", self.log_level);
        if reads_once && self.log_level < LevelFilter::DEBUG {
            only_ours = only_ours.with_target("towline_git::", LevelFilter::OFF);
        }
        let colour = crate::commands::colour::is_wanted(&io::stderr());
        let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
        let lines = match self.log_format {
            Format::Text => lines.with_ansi(colour).boxed(),
            Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
        };
        tracing_subscriber::registry().with(lines.with_filter(only_ours)).init();
    }
}
