//! `ignoreFields`: the places in an object that the spoke may change.
//!
//! An ignored place is applied with the value that the spoke has. Leaving it out instead would
//! delete it whenever the agent is its only owner.

use std::collections::BTreeMap;

use json_patch::jsonptr::{Pointer, PointerBuf};
use md5::{Digest, Md5};
use serde_json::Value;
use towline_apply::{ignore::keep_live_values, secret};
use towline_expr::{FieldSelector, Syntax, remove_as_ocm};
use towline_schema::{
    argo,
    text::clip,
    work::{
        IgnoreCondition, IgnoreFields, ServerSideApply,
        wire::{
            FIELD_MANAGER,
            annotation::{CONFIG_HASH, SENT_FIELDS},
        },
    },
};

use super::drift::History;
use crate::{
    error::Fault,
    go,
    metadata::{annotate, annotation},
};

/// Each takes room in an annotation.
const MAX_SENT_FIELDS: usize = 500;

/// The hash by which OCM's agent knows that it need not apply a manifest (`server_side_apply.go`).
/// Keeping it true lets either agent take over from the other without sending anything twice.
pub(super) fn ocm_hash(mut manifest: Value, ignored: &[IgnoreFields]) -> Result<String, Fault> {
    if let Some(Value::Object(metadata)) = manifest.get_mut("metadata") {
        metadata.remove("uid");
    }
    for (syntax, text) in selectors(ignored, IgnoreCondition::OnSpokePresent) {
        remove_as_ocm(syntax, text, &mut manifest).map_err(|cause| fault(syntax, text, &cause))?;
    }
    Ok(hex::encode(Md5::digest(format!("&{{{}}}", go::print(&manifest)))))
}

/// Rewrites a manifest so that applying it leaves the spoke's values where they are ignored.
pub(super) fn honour(
    body: &mut Value,
    options: &ServerSideApply,
    hash: String,
    live: Option<&Value>,
    history: History,
) -> Result<(), Fault> {
    let (ignored, sent_fields) = (&options.ignore_fields, sent_fields_key(&options.field_manager));
    let known = [IgnoreCondition::OnSpokePresent, IgnoreCondition::OnSpokeChange];
    if !ignored.iter().all(|fields| known.contains(&fields.condition)) {
        return Err(Fault::UnknownStrategy);
    }
    let mut left_to_spoke = locate(body, ignored, IgnoreCondition::OnSpokePresent)?;
    let sent_on_change = locate(body, ignored, IgnoreCondition::OnSpokeChange)?;
    if sent_on_change.len() > MAX_SENT_FIELDS {
        return Err(Fault::IgnoreFields(format!(
            "OnSpokeChange selects {} fields, and the limit is {MAX_SENT_FIELDS}; name their parents instead",
            sent_on_change.len()
        )));
    }
    let digests: BTreeMap<_, _> =
        sent_on_change.iter().map(|place| (place.to_string(), digest(body, place))).collect();

    if let Some(live) = live {
        let earlier =
            annotation(live, &sent_fields).and_then(|json| serde_json::from_str(json).ok());
        let earlier: Option<BTreeMap<String, String>> = earlier;
        let was_sent = |place: &PointerBuf| match &earlier {
            Some(earlier) => earlier.get(place.as_str()) == digests.get(place.as_str()),
            None => annotation(live, CONFIG_HASH) == Some(&hash) || history != History::Unknown,
        };
        let (unchanged, changed): (Vec<_>, Vec<_>) = sent_on_change.into_iter().partition(was_sent);
        left_to_spoke.extend(unchanged);
        let changeable = locate(live, ignored, IgnoreCondition::OnSpokeChange);
        let mut in_live =
            match (locate(live, ignored, IgnoreCondition::OnSpokePresent), &changeable) {
                (Ok(present), Ok(changeable)) => [&present[..], changeable].concat(),
                // A selector need only fit the manifest.
                _ => left_to_spoke.clone(),
            };
        in_live.retain(|place| !changed.contains(place));
        take_from_spoke(body, live, &left_to_spoke, &in_live);
        if live["kind"] == "Application" && live["apiVersion"] == "argoproj.io/v1alpha1" {
            keep_pending_requests(body, live, &changeable?);
        }
    }
    annotate(body, CONFIG_HASH, hash);
    if !digests.is_empty() {
        annotate(body, &sent_fields, serde_json::to_string(&digests).unwrap_or_default());
    }
    Ok(())
}

/// Each field manager keeps its own account.
fn sent_fields_key(manager: &str) -> String {
    match manager {
        FIELD_MANAGER => SENT_FIELDS.into(),
        other => format!("{SENT_FIELDS}-{}", hex::encode(&Md5::digest(other)[..4])),
    }
}

fn selectors(
    ignored: &[IgnoreFields],
    condition: IgnoreCondition,
) -> impl Iterator<Item = (Syntax, &str)> {
    ignored.iter().filter(move |fields| fields.condition == condition).flat_map(|fields| {
        let lists = [
            (Syntax::JsonPath, &fields.json_paths),
            (Syntax::JsonPointer, &fields.json_pointers),
            (Syntax::Jq, &fields.jq_path_expressions),
        ];
        lists
            .into_iter()
            .flat_map(|(syntax, texts)| texts.iter().map(move |text| (syntax, text.as_str())))
    })
}

fn locate(
    object: &Value,
    ignored: &[IgnoreFields],
    condition: IgnoreCondition,
) -> Result<Vec<PointerBuf>, Fault> {
    let mut places = Vec::new();
    for (syntax, text) in selectors(ignored, condition) {
        match FieldSelector::parse(syntax, text).and_then(|selector| selector.locate(object)) {
            Ok(found) => places.extend(found),
            // A path that does not fit this manifest selects nothing in it.
            Err(towline_expr::Error::Evaluation(_)) if syntax == Syntax::JsonPath => {}
            Err(cause) => return Err(fault(syntax, text, &cause)),
        }
    }
    places.retain(|place| !names_the_object(place));
    Ok(places)
}

fn names_the_object(place: &Pointer) -> bool {
    ["/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace"]
        .contains(&place.as_str())
}

fn fault(syntax: Syntax, text: &str, cause: &towline_expr::Error) -> Fault {
    let language = match syntax {
        Syntax::JsonPointer => "JSON Pointer",
        Syntax::Jq => "JQ expression",
        _ => "JSONPath",
    };
    Fault::IgnoreFields(format!("{language} error in '{}': {cause}", clip(text, 200)))
}

fn digest(object: &Value, place: &Pointer) -> String {
    let value = place.resolve(object).map(go::json).unwrap_or_default();
    hex::encode(Md5::digest(value)).split_at(16).0.to_owned()
}

/// Gives each place the spoke's value, or removes it if the spoke has none.
fn take_from_spoke(body: &mut Value, live: &Value, places: &[PointerBuf], in_live: &[PointerBuf]) {
    keep_live_values(body, live, places, in_live);
    if secret::is_secret(body) {
        // The spoke has a Secret's `stringData` under `data`.
        for key in places.iter().filter_map(|place| place.as_str().strip_prefix("/stringData")) {
            copy_if_absent(body, live, &format!("/data{key}"));
        }
    }
}

/// A request to Argo CD stays until Argo CD takes it, even if the hub has withdrawn it by then.
fn keep_pending_requests(body: &mut Value, live: &Value, changeable: &[PointerBuf]) {
    let refresh = PointerBuf::from_tokens(["metadata", "annotations", argo::REFRESH]);
    for place in changeable.iter().filter(|place| **place == "/operation" || **place == refresh) {
        copy_if_absent(body, live, place.as_str());
    }
}

fn copy_if_absent(body: &mut Value, live: &Value, place: &str) {
    if let (None, Some(value), Ok(place)) =
        (body.pointer(place), live.pointer(place), Pointer::parse(place))
    {
        // It fails only on a list where a map belongs, which the server will refuse.
        let _ = place.assign(body, value.clone());
    }
}
