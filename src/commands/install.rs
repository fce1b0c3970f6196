//! `towline install`: the manifests that run the hub.

use anyhow::ensure;
use clap::{Args, Subcommand};
use towline_schema::meta::is_dns_label;

use super::common::Common;
use crate::manifests::{self, HUB_NAMESPACE, HubOptions};

#[derive(Args)]
#[command(mut_arg("namespace", |arg| arg.help("The hub's namespace [default: towline]")))]
pub(crate) struct InstallArgs {
    #[command(subcommand)]
    part: Part,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Part {
    /// Print the hub's manifests, for the namespace `towline` unless -n names one that exists
    ///
    /// They hold no CRDs, so that applying them cannot replace Argo CD's or OCM's. Run `towline
    /// crds hub --apply` for those.
    Hub(HubOptions),
}

impl InstallArgs {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let Part::Hub(options) = &self.part;
        let namespace = self.common.namespace.as_deref().unwrap_or(HUB_NAMESPACE);
        ensure!(
            is_dns_label(namespace),
            "{namespace:?} cannot name a namespace; use up to 63 lowercase letters, digits and \
             inner hyphens"
        );
        self.common.print_objects(&manifests::hub(options, namespace)?)
    }
}
