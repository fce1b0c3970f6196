//! What the cluster's admin lets a render do. Nothing in a repository can add to it.

use std::{env, path::PathBuf};

use towline_git::Program;

/// The commands that may be run to render a source. By default there are none.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RenderOptions {
    /// Files that define plugins as Argo CD's `plugin.yaml` does, or directories of them.
    pub plugins: Vec<PathBuf>,
    /// The names of this process's variables that plugins inherit, Kustomize's too.
    pub plugin_env: Vec<String>,
    /// Those of [`Self::KUSTOMIZE_COMMAND_OPTIONS`] that `argocd-cm` may set.
    pub allowed_kustomize_options: Vec<String>,
    /// Whether a failure has what the program printed, which may quote secret values.
    pub quotes_failures: bool,
}

pub(super) const ENABLE_PLUGINS: &str = "enable-alpha-plugins";
pub(super) const ENABLE_EXEC: &str = "enable-exec";
pub(super) const HELM_COMMAND: &str = "helm-command";

impl RenderOptions {
    /// The options of `kustomize build` that run a command of a repository's choice.
    pub const KUSTOMIZE_COMMAND_OPTIONS: [&str; 3] = [ENABLE_PLUGINS, ENABLE_EXEC, HELM_COMMAND];

    pub(super) fn pass_env(&self, program: Program) -> Program {
        let set = self.plugin_env.iter().filter_map(|name| Some((name, env::var_os(name)?)));
        set.fold(program, |program, (name, value)| program.env(name, value))
    }
}
