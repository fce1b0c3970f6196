//! `towline diff`: what a sync would change on each cluster, with identical diffs shown once.

mod markdown;
mod text;

use std::process::ExitCode;

use anyhow::ensure;
use clap::{Args, builder::NonEmptyStringValueParser};
use towline_git::holds_password;
use towline_schema::question::{FleetDiff, Request, Revision};

use super::{
    ask::{SelectionArgs, ask},
    common::{Common, Output},
    terminal::{printable, report, write_line},
};

/// As `kubectl diff` exits.
const DIFFERS: u8 = 1;
const FAILED: u8 = 2;

#[derive(Args)]
#[command(
    after_help = "It exits with 0 if nothing would change, 1 if something would, and 2 if a \
    cluster has not answered, a sync would fail, or on any other error."
)]
pub(crate) struct DiffArgs {
    #[command(flatten)]
    selection: SelectionArgs,
    /// A branch, tag, ref, commit or chart version [default: each Application's own]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    revision: Option<String>,
    /// The repository that --revision is of, if the sources are in several
    #[arg(long, requires = "revision", value_name = "URL")]
    repo: Option<String>,
    /// Print Markdown, for a comment on a pull request
    #[arg(long, conflicts_with = "output")]
    markdown: bool,
    #[command(flatten)]
    common: Common,
}

impl DiffArgs {
    pub(crate) async fn run(self) -> ExitCode {
        match self.show().await {
            Ok(diff) if diff.has_failures() => FAILED.into(),
            Ok(diff) if diff.differs() => DIFFERS.into(),
            Ok(_) => ExitCode::SUCCESS,
            Err(error) => {
                report(&error);
                FAILED.into()
            }
        }
    }

    async fn show(self) -> anyhow::Result<FleetDiff> {
        let Self { selection, revision, repo: repository, markdown, common } = self;
        // A question is not sealed, as its answer is.
        ensure!(
            !repository.as_deref().is_some_and(holds_password),
            "leave the password out of --repo"
        );
        let client = common.connect().await?;
        let selection = selection.resolve(&common, &client)?;
        let at = revision.as_ref().map(|name| format!(" at {name}")).unwrap_or_default();
        let name = format!("{}{at}", selection.subject.key);
        let revision = revision.map(|name| Revision { name, repository });
        let diff = ask(&common, &client, &Request::Diff { selection, revision }).await?;
        match common.output {
            Output::Text if markdown => write_line(&printable(&markdown::of(&name, &diff)))?,
            _ => common.print(&diff, || text::of(&diff))?,
        }
        Ok(diff)
    }
}
