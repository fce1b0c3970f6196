//! Telling drift from what a server does to every write.

use json_patch::PatchOperation;
use serde_json::Value;
use towline_apply::compare::{contains, fingerprint, normalise};

/// What is known of earlier writes of this very manifest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum History {
    Unknown,
    /// The work's status says that it was applied, as before a restart.
    Reported {
        /// Whether nobody else has written the object's content.
        untouched: bool,
    },
    /// This process saw it through, and the object then differed from the manifest by `residue`.
    Settled {
        residue: Residue,
    },
}

/// A digest of how an object differs from its manifest. Servers default and rewrite fields, so
/// what differs right after our own write is not drift. `None` means no difference.
pub(crate) type Residue = Option<u64>;

/// How an object compares with its manifest.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Diff {
    pub(crate) write: Option<Write>,
    pub(crate) residue: Residue,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Write {
    Create(Value),
    Replace(Value),
    /// For a change that the server allows no other way.
    Recreate(Value),
    Apply(Value),
}

/// Compares what we would write with what is there. Returns the residue, and whether it is drift.
pub(super) fn compare(mut wanted: Value, mut seen: Value, history: History) -> (Residue, bool) {
    normalise(&mut wanted);
    normalise(&mut seen);
    if wanted == seen {
        return (None, false);
    }
    let both_ways = [json_patch::diff(&seen, &wanted), json_patch::diff(&wanted, &seen)];
    let lacks_nothing = both_ways[0].iter().all(|step| matches!(step, PatchOperation::Remove(_)));
    let residue = Some(fingerprint(&both_ways.map(|patch| patch.to_string())));
    let is_drift = match history {
        History::Unknown => true,
        History::Reported { untouched } => {
            !(untouched && lacks_nothing && contains(&seen, &wanted))
        }
        History::Settled { residue: accepted } => residue != accepted,
    };
    (residue, is_drift)
}
