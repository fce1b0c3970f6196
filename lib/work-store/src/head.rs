//! Whether a database is still the one that the hub has been writing to.
//!
//! An old work would undo later changes on its cluster, or finish a deletion that has since been
//! taken back. So a database that has gone back in time is not read at all until a person recovers it.

use sqlx::{Row, postgres::PgRow};
use towline_schema::work::StoreMark;

/// The columns that [`Head::of`] reads.
macro_rules! head_columns {
    () => {
        "head.id, head.base, head.version, head.works, head.is_rewound"
    };
}
pub(crate) use head_columns;

/// The row of `work_head`.
#[derive(Clone, Copy)]
pub(crate) struct Head {
    mark: StoreMark,
    is_rewound: bool,
}

/// Why a database is not trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Doubt {
    #[error("is empty, or is not the one that this hub has used")]
    Strange,
    #[error("has been restored to an older state")]
    Rewound,
    #[error("has {found} works where {written} were written")]
    Miscounted { found: i64, written: i64 },
}

impl Head {
    pub(crate) fn of(row: &PgRow) -> Result<Self, sqlx::Error> {
        let [id, base, version, works] =
            ["id", "base", "version", "works"].map(|it| row.try_get(it));
        let mark = StoreMark { id: id?, base: base?, version: version?, works: works? };
        Ok(Self { mark, is_rewound: row.try_get("is_rewound")? })
    }

    /// `seen` must be from before the head was read, or a racing read could have passed it.
    pub(crate) fn judge(self, seen: Option<StoreMark>) -> Result<StoreMark, Doubt> {
        match seen {
            Some(seen) if self.mark.id != seen.id => Err(Doubt::Strange),
            _ if self.is_rewound || Some(self.mark) < seen => Err(Doubt::Rewound),
            _ => Ok(self.mark),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Doubt::*, *};

    #[test]
    fn only_a_later_state_of_the_same_database_is_trusted() {
        let mark = |(id, base, version)| StoreMark { id, base, version, works: 0 };
        let seen = Some((7, 100, 150));
        let cases = [
            ("first use", None, (7, 100, 100), false, Ok(())),
            ("unchanged", seen, (7, 100, 150), false, Ok(())),
            ("written by another replica", seen, (7, 100, 170), false, Ok(())),
            ("restored", seen, (7, 100, 149), false, Err(Rewound)),
            ("restored, as another replica has found", None, (7, 100, 170), true, Err(Rewound)),
            ("restored to before a recovery", seen, (7, 50, 60), false, Err(Rewound)),
            ("another hub's", seen, (6, 50, 60), false, Err(Strange)),
            ("made anew", seen, (8, 200, 200), false, Err(Strange)),
            ("recovered", seen, (7, 200, 200), false, Ok(())),
        ];
        for (name, seen, now, is_rewound, expected) in cases {
            let head = Head { mark: mark(now), is_rewound };
            assert_eq!(head.judge(seen.map(mark)).map(drop), expected, "{name}");
        }
    }
}
