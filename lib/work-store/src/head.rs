//! Whether a database is still the one that the hub has been writing to.
//!
//! An old work would undo later changes on its cluster, or finish a deletion that has since been
//! taken back. So a database that has gone back in time is not read at all until a person recovers it.

use serde::{Deserialize, Serialize};
use sqlx::{Row, postgres::PgRow};

/// The columns that [`Head::of`] reads.
macro_rules! head_columns {
    () => {
        "head.base, head.version, head.is_recovered, head.is_rewound"
    };
}
pub(crate) use head_columns;

/// How far a database has been seen to have come. A later line has a higher base.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) base: i64,
    pub(crate) version: i64,
}

/// The row of `work_head`.
#[derive(Clone, Copy)]
pub(crate) struct Head {
    pub(crate) mark: Mark,
    is_recovered: bool,
    is_rewound: bool,
}

/// Why a database is not trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Doubt {
    #[error("is empty, or is not the one that this hub has used")]
    Empty,
    #[error("has been restored to an older state")]
    Rewound,
    #[error("has {found} works where {written} were written")]
    Miscounted { found: i64, written: i64 },
}

impl Head {
    pub(crate) fn of(row: &PgRow) -> Result<Self, sqlx::Error> {
        let mark = Mark { base: row.try_get("base")?, version: row.try_get("version")? };
        let (is_recovered, is_rewound) = (row.try_get("is_recovered")?, row.try_get("is_rewound")?);
        Ok(Self { mark, is_recovered, is_rewound })
    }

    /// `seen` must be from before the head was read, or a racing read could have passed it.
    pub(crate) fn judge(self, seen: Option<Mark>) -> Result<Mark, Doubt> {
        match seen {
            _ if self.is_rewound => Err(Doubt::Rewound),
            Some(seen) if self.mark < seen => Err(Doubt::Rewound),
            Some(seen) if self.mark.base != seen.base && !self.is_recovered => Err(Doubt::Empty),
            _ => Ok(self.mark),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Doubt::*, *};

    #[test]
    fn only_the_same_line_or_a_recovered_one_is_trusted() {
        let seen = Some(Mark { base: 100, version: 150 });
        let cases = [
            ("first use", None, (100, 100), false, false, Ok(())),
            ("unchanged", seen, (100, 150), false, false, Ok(())),
            ("written by another replica", seen, (100, 170), false, false, Ok(())),
            ("restored", seen, (100, 149), false, false, Err(Rewound)),
            ("restored, as another replica has found", None, (100, 170), false, true, Err(Rewound)),
            ("restored to before a recovery", seen, (50, 60), true, false, Err(Rewound)),
            ("made anew", seen, (200, 200), false, false, Err(Empty)),
            ("recovered", seen, (200, 200), true, false, Ok(())),
        ];
        for (name, seen, (base, version), is_recovered, is_rewound, expected) in cases {
            let head = Head { mark: Mark { base, version }, is_recovered, is_rewound };
            assert_eq!(head.judge(seen).map(drop), expected, "{name}");
        }
    }
}
