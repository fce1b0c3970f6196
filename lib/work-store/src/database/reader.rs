//! The three queries. Each is one statement, so its head and its rows are of one moment.

use sqlx::{PgPool, Row, postgres::PgRow, query};
use towline_runtime::store::{Change, Changes, Filter, Page};
use towline_schema::{json::RawJson, meta::ObjectKey};

use super::{KEPT_CHANGES, Shared, Trouble};
use crate::head::head_columns;

/// An answer ends with the row that passes either limit.
const MAX_ROWS: i64 = 300;
const MAX_BYTES: i64 = 1 << 20;

/// The rows of a table that pass a [`Filter`] in `$1` to `$4`, and the limits in `$5` and `$6`.
macro_rules! some_rows {
    ($table:literal, $columns:literal, after: $after:literal, by: $order:literal) => {
        concat!(
            "SELECT ",
            head_columns!(),
            ", found.* FROM work_head AS head LEFT JOIN (
                SELECT ",
            $columns,
            ", object, length,
                    sum(length) OVER (ORDER BY ",
            $order,
            ") AS bytes
                FROM ",
            $table,
            ", LATERAL (SELECT coalesce(octet_length(object), 0) AS length) AS size
                WHERE ",
            $after,
            " AND $1 IN ('', cluster) AND $2 IN ('', name)
                    AND ($3 = '' OR labels ->> $3 = $4 OR $4 = '' AND labels ? $3)
                ORDER BY ",
            $order,
            " LIMIT $5
            ) AS found ON bytes - length < $6 ORDER BY bytes"
        )
    };
}

pub(super) async fn get(
    shared: &Shared,
    pool: PgPool,
    key: &ObjectKey,
) -> Result<Option<RawJson>, Trouble> {
    const GET: &str = concat!(
        "SELECT ",
        head_columns!(),
        ", (SELECT object FROM works WHERE cluster = $1 AND name = $2) FROM work_head AS head"
    );
    let rows = query(GET).bind(&key.namespace).bind(&key.name).fetch_all(&pool);
    shared.trusted(rows).await?.1.first().map_or(Ok(None), object)
}

pub(super) async fn page(
    shared: &Shared,
    pool: PgPool,
    filter: &Filter,
    after: Option<&ObjectKey>,
) -> Result<Page, Trouble> {
    // The two bounds let the index find one cluster's works. No name of a cluster sorts after `~`.
    const PAGE: &str = some_rows!("works", "cluster, name",
        after: "(cluster, name) > ($7, $8) AND cluster <= coalesce(nullif($1, ''), '~')",
        by: "cluster, name");
    let (cluster, name) = after.map_or((&filter.namespace, ""), |key| (&key.namespace, &key.name));
    let rows = filtered(PAGE, filter).bind(cluster).bind(name).fetch_all(&pool);
    let (mark, rows) = shared.trusted(rows).await?;
    let mut objects = Vec::new();
    for row in &rows {
        objects.extend(key(row)?.zip(object(row)?));
    }
    Ok(Page { version: mark.version.cast_unsigned(), objects, has_more: is_cut(&rows)? })
}

/// `None` if some of them are no longer kept.
pub(super) async fn changes(
    shared: &Shared,
    pool: PgPool,
    filter: &Filter,
    after: i64,
) -> Result<Option<Changes>, Trouble> {
    const CHANGES: &str = some_rows!("work_changes", "version AS change, cluster, name",
        after: "version > $7", by: "version");
    let (mark, rows) =
        shared.trusted(filtered(CHANGES, filter).bind(after).fetch_all(&pool)).await?;
    if !(mark.base.max(mark.version - KEPT_CHANGES)..=mark.version).contains(&after) {
        return Ok(None);
    }
    let mut changes = Vec::new();
    for row in &rows {
        if let Some(key) = key(row)? {
            let version = row.try_get::<i64, _>("change")?.cast_unsigned();
            changes.push(Change { key, version, object: object(row)? });
        }
    }
    // Removals have no bytes, so the statement's order does not tell them apart.
    changes.sort_by_key(|change| change.version);
    let last = changes.last().map(|change| change.version);
    let reached = if is_cut(&rows)? { last } else { None };
    Ok(Some(Changes { reached: reached.unwrap_or(mark.version.cast_unsigned()), changes }))
}

fn filtered<'a>(
    sql: &'static str,
    Filter { namespace, name, label, value }: &'a Filter,
) -> query::Query<'a, sqlx::Postgres, sqlx::postgres::PgArguments> {
    query(sql).bind(namespace).bind(name).bind(label).bind(value).bind(MAX_ROWS).bind(MAX_BYTES)
}

/// Whether a limit has been reached.
fn is_cut(rows: &[PgRow]) -> Result<bool, sqlx::Error> {
    let bytes: Option<i64> = rows.last().map_or(Ok(None), |row| row.try_get("bytes"))?;
    Ok(i64::try_from(rows.len()) == Ok(MAX_ROWS) || bytes >= Some(MAX_BYTES))
}

/// `None` for the row that has only the head.
fn key(row: &PgRow) -> Result<Option<ObjectKey>, sqlx::Error> {
    let (cluster, name): (Option<&str>, Option<&str>) =
        (row.try_get("cluster")?, row.try_get("name")?);
    Ok(cluster.zip(name).map(|(cluster, name)| ObjectKey::new(cluster, name)))
}

/// A row that is no JSON reads as an empty object, which holds up no other.
pub(super) fn object(row: &PgRow) -> Result<Option<RawJson>, Trouble> {
    let parse = |text| serde_json::from_str(text).unwrap_or_else(|_| serde_json::json!({}).into());
    Ok(row.try_get::<Option<&str>, _>("object")?.map(parse))
}
