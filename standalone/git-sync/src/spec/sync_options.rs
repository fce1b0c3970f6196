//! Sync options, as an Application, an operation or one object sets them.

use crate::fault::Fault;

/// An unset option falls back to the level above.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SyncOptions {
    pub(crate) create_namespace: Option<bool>,
    pub(crate) prune: Option<bool>,
    pub(crate) delete: Option<bool>,
    pub(crate) prune_last: Option<bool>,
    pub(crate) replace: Option<bool>,
    pub(crate) respect_ignore_differences: Option<bool>,
    pub(crate) client_side_apply_migration: Option<bool>,
}

/// Options that ask for what is always done, or that mean nothing to a server-side apply.
const WITHOUT_EFFECT: [&str; 5] = [
    "ApplyOutOfSyncOnly",
    "FailOnSharedResource",
    "ServerSideApply",
    "SkipDryRunOnMissingResource",
    "Validate",
];

impl SyncOptions {
    pub(crate) fn parse<'o>(options: impl IntoIterator<Item = &'o str>) -> Result<Self, Fault> {
        let (options, unsupported) = Self::salvage(options);
        unsupported.map_or(Ok(options), Err)
    }

    /// Also reads options that cannot be honoured. Whatever is not plainly `true` is off, so that
    /// `Delete=confirm` or a slip of the pen keeps an object.
    pub(crate) fn salvage<'o>(options: impl IntoIterator<Item = &'o str>) -> (Self, Option<Fault>) {
        let (mut parsed, mut unsupported) = (Self::default(), None);
        for option in options {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let (name, value) = (name.trim(), value.trim());
            let is_boolean = matches!(value, "true" | "false");
            let is_known = match parsed.named(name) {
                Some(slot) => {
                    *slot = Some(value == "true");
                    is_boolean
                }
                None if name == "PrunePropagationPolicy" => {
                    matches!(value, "foreground" | "background")
                }
                None => (is_boolean && WITHOUT_EFFECT.contains(&name)) || option == "Force=false",
            };
            if !is_known {
                unsupported
                    .get_or_insert(Fault::unsupported(format!("the sync option {option:?}")));
            }
        }
        (parsed, unsupported)
    }

    pub(crate) fn or(self, above: Self) -> Self {
        Self {
            create_namespace: self.create_namespace.or(above.create_namespace),
            prune: self.prune.or(above.prune),
            delete: self.delete.or(above.delete),
            prune_last: self.prune_last.or(above.prune_last),
            replace: self.replace.or(above.replace),
            respect_ignore_differences: self
                .respect_ignore_differences
                .or(above.respect_ignore_differences),
            client_side_apply_migration: self
                .client_side_apply_migration
                .or(above.client_side_apply_migration),
        }
    }

    fn named(&mut self, name: &str) -> Option<&mut Option<bool>> {
        Some(match name {
            "CreateNamespace" => &mut self.create_namespace,
            "Prune" => &mut self.prune,
            "Delete" => &mut self.delete,
            "PruneLast" => &mut self.prune_last,
            "Replace" => &mut self.replace,
            "RespectIgnoreDifferences" => &mut self.respect_ignore_differences,
            "ClientSideApplyMigration" => &mut self.client_side_apply_migration,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_is_honoured_or_named() {
        for known in ["Replace=true", "Validate=false", "PrunePropagationPolicy=foreground"] {
            assert!(SyncOptions::parse([known]).is_ok(), "{known}");
        }
        for other in ["Force=true", "Prune=confirm", "prune=false", "PrunePropagationPolicy=orphan"]
        {
            assert!(
                SyncOptions::parse([other]).unwrap_err().to_string().contains(other),
                "{other}"
            );
        }
    }

    #[test]
    fn doubt_about_deleting_keeps_the_object() {
        for option in ["Delete=false", "Delete=False", "Delete=confirm", " Delete = false"] {
            assert_eq!(SyncOptions::salvage([option]).0.delete, Some(false), "{option}");
        }
    }
}
