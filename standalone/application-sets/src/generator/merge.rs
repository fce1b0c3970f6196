//! The `merge` generator: later generators override the parameters of the first one's rows.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;

use super::Rows;
use crate::{
    budget::{Budget, STEP},
    params::{self, Params},
};

/// The rows of `base`, each under the row of `overrides` that has the same values for `keys`.
pub(super) fn overlay(
    base: &Rows,
    overrides: &Rows,
    keys: &[String],
    budget: &Budget,
) -> Result<Rows, String> {
    let overrides = by_identity(overrides, keys, budget)?;
    let merged = base.iter().map(|row| match overrides.get(&identity(row, keys, budget)?) {
        Some(over) => {
            budget.spend(STEP * (row.len() + over.len()))?;
            Ok(Arc::new(params::merge(over, row)))
        }
        None => Ok(Arc::clone(row)),
    });
    merged.collect()
}

/// Fails if the keys do not tell the rows apart.
pub(super) fn by_identity<'a>(
    rows: &'a Rows,
    keys: &[String],
    budget: &Budget,
) -> Result<HashMap<String, &'a Params>, String> {
    let mut known = HashMap::new();
    for row in rows {
        let identity = identity(row, keys, budget)?;
        if known.contains_key(&identity) {
            return Err(format!(
                "two rows have the same mergeKeys, {identity}; add a key that tells them apart. \
                 With goTemplate, a key must be a parameter at the top level"
            ));
        }
        known.insert(identity, &**row);
    }
    Ok(known)
}

/// As in Argo CD, a key that a row lacks counts as null.
fn identity(row: &Params, keys: &[String], budget: &Budget) -> Result<String, String> {
    let value = |key: &str| row.get(key).map_or(Value::Null, params::to_json);
    let identity = keys.iter().map(|key| (key, value(key))).collect::<Value>().to_string();
    budget.spend(STEP + identity.len()).map(|()| identity)
}
