//! The add-on asks that each placed cluster can sync Applications. This says whether it can.

use std::collections::BTreeMap;

use towline_schema::{gitops::Syncer, text::some_of};

use crate::conditions::Finding;

/// A write that was refused is among its causes, and no watch tells when that would succeed.
pub(super) const INSTALL_FAILED: &str = "InstallFailed";

/// What is known of a cluster. Those that keep the add-on from being ready come first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ability {
    InstallFails(String),
    Unable,
    Unreachable,
    Untold,
    Installing(String),
    ByTowline,
    ByArgoCd,
    /// By the Argo CD that the add-on has installed.
    Installed,
}

impl Ability {
    pub(super) fn of(syncer: Option<Syncer>, is_unreachable: bool) -> Self {
        match syncer {
            _ if is_unreachable => Self::Unreachable,
            Some(Syncer::Towline) => Self::ByTowline,
            Some(Syncer::ArgoCd) => Self::ByArgoCd,
            Some(Syncer::Nobody) => Self::Unable,
            _ => Self::Untold,
        }
    }
}

/// Names each cluster, with what syncs there or why nothing is known to.
pub(super) fn judge<'a>(clusters: impl IntoIterator<Item = (&'a str, Ability)>) -> Finding {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (cluster, ability) in clusters {
        groups.entry(ability).or_default().push(cluster);
    }
    let sentence = |(ability, clusters): (&Ability, &Vec<&str>)| {
        let words = match ability {
            Ability::Unable => "Give the agent --sync-applications, or install Argo CD, on",
            Ability::Unreachable => "Nothing is known of these unreachable clusters:",
            Ability::Untold => "No agent has said what syncs; start or upgrade towline's on",
            Ability::ByTowline => "towline's agent syncs on",
            Ability::ByArgoCd => "Argo CD syncs on",
            Ability::Installed => "Argo CD is installed, and manages itself, on",
            Ability::Installing(_) => "Argo CD is being installed on",
            Ability::InstallFails(_) => "Installing Argo CD fails on",
        };
        match ability {
            // A long list would push the cause out of the condition.
            Ability::Installing(why) | Ability::InstallFails(why) => {
                format!("{words} {}: {}.", some_of(clusters, 10), why.trim_end_matches('.'))
            }
            _ => format!("{words} {}.", clusters.join(", ")),
        }
    };
    let message = groups.iter().map(sentence).collect::<Vec<_>>().join(" ");
    match groups.keys().next() {
        None => Finding::yes("ClustersCanSync", "The placement has no cluster that needs it."),
        Some(Ability::ByTowline | Ability::ByArgoCd | Ability::Installed) => {
            Finding::yes("ClustersCanSync", message)
        }
        Some(Ability::InstallFails(_)) => Finding::no(INSTALL_FAILED, message),
        Some(Ability::Installing(_)) => Finding::no("Installing", message),
        Some(_) => Finding::no("ClustersCannotSync", message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_cluster_that_may_not_sync_is_named_first() {
        let cases = [
            (Some(Syncer::ArgoCd), false, true),
            (Some(Syncer::Towline), true, false),
            (Some(Syncer::Nobody), false, false),
            (None, false, false),
        ];
        for (syncer, is_unreachable, expected) in cases {
            let west = ("west", Ability::of(syncer, is_unreachable));
            let Finding { holds, message, .. } = judge([("east", Ability::ByTowline), west]);
            assert_eq!(holds, expected, "{message}");
            assert_eq!(message.ends_with("east."), !expected, "{message}");
        }
    }
}
