//! Which write, if any, makes a set's report true.

use std::sync::Arc;

use k8s_openapi::{Resource, apimachinery::pkg::apis::meta::v1::OwnerReference};
use towline_schema::{
    argo::ApplicationSet,
    meta::{Meta, ObjectKey},
    patch::no_managers,
    report::{CUT_ANNOTATION, MulticlusterApplicationSetReport as Report, SET_LABEL},
};

use super::build::build;
use crate::Standing;

const MAX_LABEL_VALUE: usize = 63;

pub(super) struct Observed<'a> {
    pub(super) key: &'a ObjectKey,
    pub(super) members: &'a [Arc<Standing>],
    pub(super) owner: Owner<'a>,
    pub(super) live: Option<&'a Report>,
}

/// What is known of a report's set.
#[derive(Clone, Copy, Debug)]
pub(super) enum Owner<'a> {
    Present(&'a ApplicationSet),
    /// It was there, and has gone.
    Deleted,
    /// It is not there, and may never have been, as in the middle of a restore.
    Absent,
    /// Sets cannot be read.
    Unknown,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Create(Report),
    Replace(Report),
    /// Once a live read confirms that the set is gone.
    Delete {
        uid: String,
    },
}

pub(super) fn plan(seen: &Observed<'_>) -> Option<Action> {
    let had_owner = seen.live.is_some_and(|live| {
        live.metadata
            .owner_references
            .iter()
            .flatten()
            .any(|owner| owner.kind == ApplicationSet::KIND)
    });
    let is_over = match seen.owner {
        Owner::Deleted => true,
        Owner::Absent => had_owner || seen.members.is_empty(),
        Owner::Present(_) | Owner::Unknown => false,
    };
    match seen.live {
        Some(live) if is_over => Some(Action::Delete { uid: live.uid_str().to_owned() }),
        Some(live) => Some(wanted(seen)).filter(|wanted| wanted != live).map(replace),
        None if is_over || seen.members.is_empty() => None,
        None => Some(Action::Create(wanted(seen))),
    }
}

/// The first rewrite drops the `managedFields`, which nobody needs of a report that is written whole.
fn replace(mut report: Report) -> Action {
    if report.generation() == 1 {
        report.metadata.managed_fields = Some(no_managers());
    }
    Action::Replace(report)
}

/// Metadata that others have put on the live report is kept.
fn wanted(seen: &Observed<'_>) -> Report {
    let ObjectKey { namespace, name } = seen.key;
    let (statuses, cut) = build(seen.members);
    let mut metadata = seen.live.map(|live| live.metadata.clone()).unwrap_or_default();
    metadata.namespace = Some(namespace.clone());
    metadata.name = Some(name.clone());

    let label: String = format!("{namespace}.{name}").chars().take(MAX_LABEL_VALUE).collect();
    let label = label.trim_end_matches(['-', '.']).to_owned();
    metadata.labels.get_or_insert_default().insert(SET_LABEL.into(), label);

    let mut annotations = metadata.annotations.take().unwrap_or_default();
    annotations.remove(CUT_ANNOTATION);
    annotations.extend(cut.map(|cut| (CUT_ANNOTATION.to_owned(), cut)));
    metadata.annotations = Some(annotations).filter(|annotations| !annotations.is_empty());

    // With this the garbage collector removes the report even while the hub is down.
    if let Owner::Present(set) = seen.owner
        && !set.is_deleting()
    {
        let owners = metadata.owner_references.get_or_insert_default();
        owners.retain(|owner| owner.kind != ApplicationSet::KIND);
        owners.push(OwnerReference {
            api_version: ApplicationSet::API_VERSION.into(),
            kind: ApplicationSet::KIND.into(),
            name: name.clone(),
            uid: set.uid_str().into(),
            ..OwnerReference::default()
        });
    }
    Report { metadata, statuses }
}
