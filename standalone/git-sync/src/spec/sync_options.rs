//! Sync options, as an Application, an operation or one object sets them.

use towline_runtime::Propagation;

/// Whether an object may be pruned, or deleted. The later, the stricter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Consent {
    Given,
    OnceConfirmed,
    Refused,
}

/// An unset option falls back to the level above.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SyncOptions {
    pub(crate) create_namespace: Option<bool>,
    pub(crate) prune: Option<Consent>,
    pub(crate) delete: Option<Consent>,
    pub(crate) prune_last: Option<bool>,
    pub(crate) prune_propagation: Option<Propagation>,
    pub(crate) replace: Option<bool>,
    pub(crate) force: Option<bool>,
    pub(crate) apply_out_of_sync_only: Option<bool>,
    pub(crate) respect_ignore_differences: Option<bool>,
    pub(crate) client_side_apply_migration: Option<bool>,
    pub(crate) server_side_apply: Option<bool>,
}

/// Options that ask for what is always done, or that mean nothing to a server-side apply.
const WITHOUT_EFFECT: [&str; 3] =
    ["FailOnSharedResource", "SkipDryRunOnMissingResource", "Validate"];

impl SyncOptions {
    /// Also returns a warning about the first option that is not one of Argo CD's. Such an option is
    /// ignored, as there, unless it looks like a guard: a slip of the pen must keep an object.
    pub(crate) fn salvage<'o>(
        options: impl IntoIterator<Item = &'o str>,
    ) -> (Self, Option<String>) {
        let (mut parsed, mut warning) = (Self::default(), None);
        for option in options.into_iter().map(str::trim) {
            if parsed.take(option).is_none() {
                let fate = if parsed.take_guards(option) { "taken for a guard" } else { "ignored" };
                warning
                    .get_or_insert(format!("the sync option {option:?} is unknown, and is {fate}"));
            }
        }
        (parsed, warning)
    }

    pub(crate) fn or(self, above: Self) -> Self {
        Self {
            create_namespace: self.create_namespace.or(above.create_namespace),
            prune: self.prune.or(above.prune),
            delete: self.delete.or(above.delete),
            prune_last: self.prune_last.or(above.prune_last),
            prune_propagation: self.prune_propagation.or(above.prune_propagation),
            replace: self.replace.or(above.replace),
            force: self.force.or(above.force),
            apply_out_of_sync_only: self.apply_out_of_sync_only.or(above.apply_out_of_sync_only),
            respect_ignore_differences: self
                .respect_ignore_differences
                .or(above.respect_ignore_differences),
            client_side_apply_migration: self
                .client_side_apply_migration
                .or(above.client_side_apply_migration),
            server_side_apply: self.server_side_apply.or(above.server_side_apply),
        }
    }

    /// Whether an apply takes over the fields that plain updates have written.
    pub(crate) fn migrates(self) -> bool {
        self.client_side_apply_migration != Some(false) && self.replace != Some(true)
    }

    /// Takes an option that is spelt exactly as Argo CD spells it.
    fn take(&mut self, option: &str) -> Option<()> {
        let (name, value) = option.split_once('=')?;
        let switch = value.parse::<bool>().ok();
        match name {
            "Prune" => self.prune = self.prune.max(Some(consent(value)?)),
            "Delete" => self.delete = self.delete.max(Some(consent(value)?)),
            "PrunePropagationPolicy" => self.prune_propagation = Some(propagation(value)?),
            "CreateNamespace" => self.create_namespace = Some(switch?),
            "PruneLast" => self.prune_last = Some(switch?),
            "Replace" => self.replace = Some(switch?),
            "Force" => self.force = Some(switch?),
            "ApplyOutOfSyncOnly" => self.apply_out_of_sync_only = Some(switch?),
            "RespectIgnoreDifferences" => self.respect_ignore_differences = Some(switch?),
            "ClientSideApplyMigration" => self.client_side_apply_migration = Some(switch?),
            "ServerSideApply" => self.server_side_apply = Some(switch?),
            _ => return (switch.is_some() && WITHOUT_EFFECT.contains(&name)).then_some(()),
        }
        Some(())
    }

    /// Takes whatever reads as a guard in any case, with any punctuation, or with one wrong letter.
    /// Returns whether there was any.
    fn take_guards(&mut self, option: &str) -> bool {
        let option = option.to_lowercase();
        let words = option.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let mut has_guard = false;
        for (word, next) in words.clone().zip(words.skip(1).chain([""])) {
            let resembles = |name| strsim::osa_distance(word, name) <= 1;
            let guard = Some(consent(next).unwrap_or(Consent::Refused));
            match guard {
                Some(Consent::Given) => continue,
                _ if resembles("prune") => self.prune = self.prune.max(guard),
                _ if resembles("delete") => self.delete = self.delete.max(guard),
                _ if resembles("orphan") => self.prune_propagation = Some(Propagation::Orphan),
                _ => continue,
            }
            has_guard = true;
        }
        has_guard
    }
}

impl Consent {
    /// Whether an option that is set so keeps an object from going unasked.
    pub(crate) fn guards(self) -> bool {
        self != Self::Given
    }
}

fn consent(value: &str) -> Option<Consent> {
    match value {
        "true" => Some(Consent::Given),
        "confirm" => Some(Consent::OnceConfirmed),
        "false" => Some(Consent::Refused),
        _ => None,
    }
}

fn propagation(value: &str) -> Option<Propagation> {
    match value {
        "foreground" => Some(Propagation::Foreground),
        "background" => Some(Propagation::Background),
        "orphan" => Some(Propagation::Orphan),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::{Consent::*, *};

    #[test]
    fn argo_cds_options_are_known_and_all_others_are_ignored_with_a_warning() {
        for known in ["Force=true", "Validate=false", "PrunePropagationPolicy=orphan", "Prune=true"]
        {
            assert_eq!(SyncOptions::salvage([known]).1, None, "{known}");
        }
        for other in
            ["Force=True", "Replace = true", "selfHeal=true", "prune=true", "PruneLast", ""]
        {
            let (options, warning) = SyncOptions::salvage([other]);
            assert_eq!(options, SyncOptions::default(), "{other}");
            assert!(warning.unwrap().ends_with(&format!("{other:?} is unknown, and is ignored")));
        }
    }

    #[test]
    fn doubt_about_deleting_keeps_the_object() {
        let cases = [
            ("Delete=confirm", None, Some(OnceConfirmed)),
            ("Delete=False", None, Some(Refused)),
            (" Delete = false", None, Some(Refused)),
            ("prune=false", Some(Refused), None),
            ("Purne: no", Some(Refused), None),
            ("Prune=Confirm", Some(OnceConfirmed), None),
            ("Prune=confrim", Some(Refused), None),
            ("Prune=false;Delete=confirm", Some(Refused), Some(OnceConfirmed)),
        ];
        for (option, prune, delete) in cases {
            let options = SyncOptions::salvage([option]).0;
            assert_eq!((options.prune, options.delete), (prune, delete), "{option}");
        }
        let options = SyncOptions::salvage(["PrunePropagationPolicy=Orphan"]).0;
        assert_eq!(options.prune_propagation, Some(Propagation::Orphan));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_other_option_lifts_a_guard(other in "(Prune=true|[Pp]rune.{0,9}|.{0,20})") {
            for options in [["Prune=false", &other], [&other, "Prune=false"]] {
                prop_assert_eq!(SyncOptions::salvage(options).0.prune, Some(Refused));
            }
        }
    }
}
