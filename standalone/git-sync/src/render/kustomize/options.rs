//! `kustomize.buildOptions`, read as Kustomize would read its command line.
//!
//! A repository may manage `argocd-cm`, so this text is not trusted. Only options that are known
//! here are passed on, and the others are left out with a warning, so that they stop no build
//! that can do without them.

use crate::render::options::{ENABLE_EXEC, ENABLE_PLUGINS, HELM_COMMAND};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct BuildOptions {
    /// `--enable-helm`.
    pub(super) inflates_charts: bool,
    /// `--load-restrictor LoadRestrictionsNone`, which Kustomize itself is never given.
    pub(super) loads_any_file: bool,
    /// Whether any of the `arguments` lets Kustomize run a command.
    pub(super) runs_commands: bool,
    /// The other options, each as one word.
    pub(super) arguments: Vec<String>,
    pub(super) warnings: Vec<String>,
}

/// The options that are true or false. All others take a value.
const SWITCHES: [&str; 8] = [
    "as-current-user",
    ENABLE_PLUGINS,
    ENABLE_EXEC,
    "enable-helm",
    "enable-managedby-label",
    "helm-debug",
    "network",
    "stack-trace",
];
/// These say how the container of a plugin is run.
const FOR_CONTAINERS: [&str; 5] = ["as-current-user", "env", "mount", "network", "network-name"];

impl BuildOptions {
    /// `allowed` names the options that may run a command. An Application that `must_mend`
    /// `argocd-cm` gets all that it could be given, as the commit to be undone may have taken
    /// away an option that it needs.
    pub(super) fn read(text: &str, allowed: &[String], must_mend: bool) -> Self {
        let is_allowed = |name: &str| allowed.iter().any(|allowed| allowed == name);
        let mut options = Self::default();
        let (mut plugins, mut for_plugins, mut helm) = (Vec::new(), Vec::new(), "helm");
        for (name, value) in split(text) {
            let is_on = switch(value);
            match (name.as_str(), value) {
                ("enable-helm", _) if is_on.is_some() => {
                    options.inflates_charts = is_on == Some(true);
                }
                // The short values are those of Kustomize 3.
                ("load-restrictor", "LoadRestrictionsNone" | "none") => {
                    options.loads_any_file = true;
                }
                ("load-restrictor", "LoadRestrictionsRootOnly" | "rootOnly" | "") => {
                    options.loads_any_file = false;
                }
                (ENABLE_PLUGINS | ENABLE_EXEC, _) if is_on.is_some() => {
                    plugins.retain(|other| *other != name);
                    plugins.extend((is_on == Some(true)).then_some(name));
                }
                (HELM_COMMAND, _) if !value.is_empty() => helm = value,
                ("reorder", "legacy" | "none") | ("helm-api-versions", _) => {
                    options.arguments.push(format!("--{name}={value}"));
                }
                ("enable-managedby-label", _) if is_on.is_some() => {
                    options.arguments.push(format!("--{name}={value}"));
                }
                // Argo CD overrides the first, and the others only change what is never shown.
                ("helm-kube-version" | "helm-debug" | "stack-trace", _) => {}
                (name, _) if FOR_CONTAINERS.contains(&name) => {
                    for_plugins.push(format!("--{name}={value}"));
                }
                ("", _) => options.warn("a word that is no option is ignored"),
                _ => options.warn(&format!("--{name} is ignored, as it or its value is not known")),
            }
        }

        // With only one of the two, Kustomize would pass over a plugin without a word.
        if let Some(name) = plugins.iter().find(|name| !is_allowed(name)) {
            options.refuse(name);
            plugins.clear();
        }
        if must_mend {
            let all = [ENABLE_PLUGINS, ENABLE_EXEC].into_iter().filter(|name| is_allowed(name));
            plugins = all.map(Into::into).collect();
        }
        if !plugins.is_empty() {
            options.runs_commands = true;
            options.arguments.extend(plugins.iter().map(|name| format!("--{name}")));
            options.arguments.extend(for_plugins);
        }
        if helm != "helm" && is_allowed(HELM_COMMAND) {
            options.runs_commands = true;
            options.arguments.push(format!("--{HELM_COMMAND}={helm}"));
        } else if helm != "helm" {
            // Our own Helm would not do what that command does, such as decrypt values.
            options.refuse(HELM_COMMAND);
            options.inflates_charts = false;
        }
        options.inflates_charts |= must_mend;
        options.loads_any_file |= must_mend;
        options
    }

    /// Whether Kustomize would leave out what an `exec` function yields, and still succeed.
    pub(super) fn skips_executables(&self) -> bool {
        let has = |name| self.arguments.contains(&format!("--{name}"));
        has(ENABLE_PLUGINS) && !has(ENABLE_EXEC)
    }

    fn refuse(&mut self, name: &str) {
        self.warn(&format!(
            "--{name} runs commands, and is ignored until the agent is started with \
             --allow-kustomize-options={name}"
        ));
    }

    fn warn(&mut self, warning: &str) {
        self.warnings.push(format!("argocd-cm: kustomize.buildOptions: {warning}"));
    }
}

/// Each option's long name and its value. A word that is no option has an empty name.
fn split(text: &str) -> Vec<(String, &str)> {
    let (mut words, mut options) = (text.split_whitespace().peekable(), Vec::new());
    while let Some(word) = words.next() {
        let (name, value) = if let Some(long) = word.strip_prefix("--") {
            long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)))
        } else if let Some((short, value)) = word.split_at_checked(2)
            && let Some(name) = [("-e", "env"), ("-o", "output")].iter().find(|of| of.0 == short)
        {
            (name.1, Some(value.trim_start_matches('=')).filter(|value| !value.is_empty()))
        } else {
            ("", Some(""))
        };
        // Kustomize 3 had underscores.
        let name = name.replace('_', "-");
        let value = value.unwrap_or_else(|| {
            if SWITCHES.contains(&name.as_str()) {
                return "true";
            }
            words.next_if(|next| !next.starts_with('-')).unwrap_or_default()
        });
        options.push((name, value));
    }
    options
}

/// As Go's `strconv.ParseBool`.
fn switch(value: &str) -> Option<bool> {
    match value {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    #[test]
    fn every_spelling_is_read() {
        let cases = [
            ("", (false, false, 0)),
            ("--enable-helm --load-restrictor LoadRestrictionsNone", (true, true, 0)),
            ("--load-restrictor=LoadRestrictionsNone\n--enable-helm=T", (true, true, 0)),
            ("--load_restrictor none --helm-command helm --enable-helm", (true, true, 0)),
            ("--enable-helm --enable-helm=false --helm-debug", (false, false, 0)),
            (
                "--load-restrictor=none --load-restrictor LoadRestrictionsRootOnly",
                (false, false, 0),
            ),
            ("--new value --enable-helm -o /a stray", (true, false, 3)),
            ("--load-restrictor --enable-helm=maybe", (false, false, 1)),
            ("--enable-helm --helm-command=./wrapper", (false, false, 1)),
        ];
        for (text, expected) in cases {
            let read = BuildOptions::read(text, &[], false);
            assert_eq!((read.inflates_charts, read.loads_any_file, read.warnings.len()), expected);
            assert!(read.arguments.is_empty(), "{text}");
        }
    }

    #[test]
    fn a_command_needs_both_the_setting_and_the_admins_leave() {
        let (both, all) = ("--enable-alpha-plugins --enable-exec", [ENABLE_PLUGINS, ENABLE_EXEC]);
        let cases: [(&str, &[&str], bool, &str); 6] = [
            (both, &all, false, both),
            (both, &[ENABLE_PLUGINS], false, ""),
            ("--network", &all, false, ""),
            ("", &all, true, both),
            ("--enable-alpha-plugins -eA=b", &all, false, "--enable-alpha-plugins --env=A=b"),
            (
                "--helm-command /a --reorder none",
                &[HELM_COMMAND],
                false,
                "--reorder=none --helm-command=/a",
            ),
        ];
        for (text, allowed, must_mend, expected) in cases {
            let allowed: Vec<_> = allowed.iter().map(|&name| name.into()).collect();
            assert_eq!(BuildOptions::read(text, &allowed, must_mend).arguments.join(" "), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_text_runs_a_command_or_lifts_the_restrictor(
            words in prop::collection::vec(select(vec![
                "--enable-exec", "--enable_alpha_plugins", "--helm-command", "--load-restrictor",
                "--reorder", "--helm-api-versions", "none", "-e", "-o", "--", "=", " ", " ", "é",
            ]), 0..10),
            must_mend: bool,
        ) {
            let read = BuildOptions::read(&words.concat(), &[], must_mend);
            let is_harmless = |word: &String| word.starts_with("--reorder=") || word.starts_with("--helm-api-versions=");
            prop_assert!(!read.runs_commands && read.arguments.iter().all(is_harmless));
        }
    }
}
