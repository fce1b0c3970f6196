//! The flags that let a render run commands.

use std::path::PathBuf;

use clap::{Args, builder::PossibleValuesParser};
use towline_git_sync::RenderOptions;

#[derive(Args)]
#[command(about = None, long_about = None)]
pub(crate) struct RenderingArgs {
    /// ConfigManagementPlugins, as plugin.yaml files or directories of them
    #[arg(long, env = "TOWLINE_PLUGINS", value_delimiter = ',', value_name = "PATH")]
    plugins: Vec<PathBuf>,
    /// Variables of this process that plugins inherit, Kustomize's too
    #[arg(long, env = "TOWLINE_PLUGIN_ENV", value_delimiter = ',', value_name = "NAME")]
    plugin_env: Vec<String>,
    /// Options that kustomize.buildOptions may set, although they let a repository run commands
    #[arg(
        long,
        env = "TOWLINE_ALLOW_KUSTOMIZE_OPTIONS",
        value_delimiter = ',',
        value_parser = PossibleValuesParser::new(RenderOptions::KUSTOMIZE_COMMAND_OPTIONS),
        value_name = "OPTION"
    )]
    allow_kustomize_options: Vec<String>,
}

impl RenderingArgs {
    pub(crate) fn options(&self) -> RenderOptions {
        let mut options = RenderOptions::default();
        options.plugins.clone_from(&self.plugins);
        options.plugin_env.clone_from(&self.plugin_env);
        options.allowed_kustomize_options.clone_from(&self.allow_kustomize_options);
        options
    }
}
