//! Keeps the live values of ignored fields in an object that is about to be written.
//!
//! Leaving such a field out would delete it whenever the writer is its only owner. List items are
//! paired by their key, because either side may have added, dropped or moved others.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use json_patch::jsonptr::{Pointer, PointerBuf};
use serde_json::{Value, json};

/// What tells list items apart: `name`, then the `patchMergeKey`s of Kubernetes' own types.
const KEYS: [&str; 7] =
    ["name", "mountPath", "devicePath", "containerPort", "port", "ip", "topologyKey"];

/// Gives each ignored field of `wanted` its live value, or removes it if `live` has none. A list
/// item that `live` lacks is new, and keeps its own values. Nothing is added, as suits an apply.
///
/// `in_wanted` and `in_live` are what the same selectors find in the two objects.
pub fn keep_live_values(
    wanted: &mut Value,
    live: &Value,
    in_wanted: &[PointerBuf],
    in_live: &[PointerBuf],
) {
    keep(wanted, live, &Ignored::at(in_wanted), &Ignored::at(in_live));
}

/// As [`keep_live_values`], and also adds the ignored fields that only `live` has, as suits a
/// write that replaces the whole object. `locate` runs one selector. Missing parents are created,
/// except those in `never_created`.
pub fn restore_live_values<E>(
    wanted: &mut Value,
    live: &Value,
    never_created: &[&str],
    locate: impl Fn(&Value) -> Result<Vec<PointerBuf>, E>,
) -> Result<(), E> {
    let in_live = locate(live)?;
    keep_live_values(wanted, live, &locate(wanted)?, &in_live);
    let (mut ours, theirs) = (Ignored::at(&locate(wanted)?), Ignored::at(&in_live));
    for source in &in_live {
        let mut tried = wanted.clone();
        let Some(place) = add(&mut tried, live, source, &ours, &theirs) else { continue };
        let is_created = |parent: &&str| {
            place != *parent && wanted.pointer(parent).is_none() && tried.pointer(parent).is_some()
        };
        // An item without a key may be another one, to which the value does not belong.
        let found = locate(&tried)?;
        if found.contains(&place) && !never_created.iter().any(is_created) {
            (*wanted, ours) = (tried, Ignored::at(&found));
        }
    }
    Ok(())
}

/// The ignored parts of a value, as a tree.
#[derive(Default)]
struct Ignored {
    whole: bool,
    parts: BTreeMap<String, Ignored>,
}

impl Ignored {
    fn at(places: &[PointerBuf]) -> Self {
        let mut root = Self::default();
        for place in places {
            let steps = place.tokens().map(|token| token.decoded().into_owned());
            steps.fold(&mut root, |node, step| node.parts.entry(step).or_default()).whole = true;
        }
        root
    }

    fn field(&self, name: &str) -> &Self {
        static NOTHING: Ignored = Ignored { whole: false, parts: BTreeMap::new() };
        self.parts.get(name).unwrap_or(&NOTHING)
    }

    fn item(&self, index: usize) -> &Self {
        self.field(&index.to_string())
    }

    fn is_empty(&self) -> bool {
        !self.whole && self.parts.is_empty()
    }

    fn occurs_in(&self, value: &Value) -> bool {
        let part = |step: &str| value.get(step).or_else(|| value.get(step.parse::<usize>().ok()?));
        self.whole
            || self.parts.iter().any(|(step, rest)| part(step).is_some_and(|v| rest.occurs_in(v)))
    }
}

fn keep(wanted: &mut Value, live: &Value, ours: &Ignored, theirs: &Ignored) {
    match wanted {
        Value::Object(fields) => {
            for (name, ignored) in &ours.parts {
                let Some(field) = fields.get_mut(name) else { continue };
                match (ignored.whole, live.get(name)) {
                    (true, Some(value)) => field.clone_from(value),
                    (true, None) => drop(fields.remove(name)),
                    (false, _) => keep(field, &live[name], ignored, theirs.field(name)),
                }
            }
        }
        Value::Array(items) => {
            let live = live.as_array().map_or(&[][..], Vec::as_slice);
            for (index, partner) in pair(items, live, ours, theirs).into_iter().enumerate().rev() {
                let ignored = ours.item(index);
                match (ignored.whole, partner) {
                    (true, Some(at)) => items[index].clone_from(&live[at]),
                    (true, None) => drop(items.remove(index)),
                    (false, Some(at)) => {
                        keep(&mut items[index], &live[at], ignored, theirs.item(at));
                    }
                    (false, None) => {}
                }
            }
        }
        _ => {}
    }
}

/// Copies what `live` has at `source` into `wanted`, unless it is there already. Says where to.
fn add(
    wanted: &mut Value,
    live: &Value,
    source: &Pointer,
    ours: &Ignored,
    theirs: &Ignored,
) -> Option<PointerBuf> {
    let (token, rest) = source.split_front()?;
    let step = token.decoded();
    match (wanted, live) {
        (Value::Object(fields), _) if rest.is_root() => {
            let value = live.get(&*step).filter(|_| !fields.contains_key(&*step))?;
            fields.insert(step.into_owned(), value.clone());
            Some(source.to_buf())
        }
        (Value::Object(fields), _) => {
            let live = live.get(&*step)?;
            let empty = if live.is_array() { json!([]) } else { json!({}) };
            let field = fields.entry(&*step).or_insert(empty);
            let place = add(field, live, rest, ours.field(&step), theirs.field(&step))?;
            Some(place.with_leading_token(&*step))
        }
        (Value::Array(items), Value::Array(live)) => {
            let at: usize = step.parse().ok()?;
            let item = live.get(at)?;
            match pair(items, live, ours, theirs).iter().position(|other| *other == Some(at)) {
                Some(index) => {
                    let place =
                        add(&mut items[index], item, rest, ours.item(index), theirs.item(at));
                    Some(place?.with_leading_token(index))
                }
                None if rest.is_root() => {
                    let index = at.min(items.len());
                    items.insert(index, item.clone());
                    Some(PointerBuf::from_tokens([index]))
                }
                None => None,
            }
        }
        _ => None,
    }
}

/// For each wanted item, the position of the live item that is the same one.
fn pair(wanted: &[Value], live: &[Value], ours: &Ignored, theirs: &Ignored) -> Vec<Option<usize>> {
    let partner = |(index, item): (usize, &Value)| {
        let ignored = ours.item(index);
        let mut peers: Vec<_> = (0..wanted.len()).collect();
        let mut candidates: Vec<_> = (0..live.len()).collect();
        // A key that is ignored may differ. Later keys only tell namesakes apart.
        let keys = KEYS.iter().filter(|key| !item[key].is_null() && ignored.field(key).is_empty());
        for key in keys {
            peers.retain(|&peer| wanted[peer][key] == item[key]);
            candidates.retain(|&at| live[at][key] == item[key]);
            if peers.len() == 1 && candidates.len() <= 1 {
                return candidates.pop();
            }
        }
        let by_order = |peers: &[usize], candidates: &[usize]| {
            candidates.get(peers.iter().position(|&peer| peer == index)?).copied()
        };
        let by_position = by_order(&peers, &candidates);
        // With no key to go by, the items that the selectors chose keep their order.
        peers.retain(|&peer| !ours.item(peer).is_empty());
        candidates.retain(|&at| !theirs.item(at).is_empty());
        if ignored.whole || (!ignored.is_empty() && peers.len() == candidates.len()) {
            return by_order(&peers, &candidates);
        }
        // An item that has the ignored field and was not chosen is another item.
        by_position.filter(|&at| match theirs.item(at) {
            chosen if chosen.is_empty() => !ignored.occurs_in(&live[at]),
            chosen => !chosen.whole,
        })
    };
    wanted.iter().enumerate().map(partner).collect()
}
