//! Holding an automated prune until a person approves: one that would remove most of an
//! Application, or one by which a rollback would lose data.

#[cfg(test)]
mod tests;

use jiff::Timestamp;
use serde_json::json;
use towline_schema::{
    details::HeldPrune,
    meta::Meta,
    rollout::Mark,
    sync::annotation::{HELD_PRUNE, PRUNE_APPROVED, PRUNE_LIMIT},
};

use super::removal::Removal;
use crate::{compare::ManagedResource, json::digest, spec::Application};

const DEFAULT_LIMIT: usize = 10;

/// What the automated policy would prune, if nothing held it.
#[derive(Clone, Copy)]
pub(crate) enum Prospect<'a> {
    /// The policy does not prune.
    Nothing,
    /// The sources cannot be rendered or trusted, so a hold stays as it is.
    Unknown,
    /// A sync that was not held is pruning, and the objects dwindle as it does.
    UnderWay(&'a Removal<'a>),
    Due(&'a Removal<'a>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Hold {
    None,
    Held(HeldPrune),
    Approved(HeldPrune),
}

impl Hold {
    /// The hold as the Application records it.
    pub(crate) fn of(app: &Application) -> Self {
        Self::new(app.annotation(HELD_PRUNE).and_then(|json| serde_json::from_str(json).ok()), app)
    }

    fn new(prune: Option<HeldPrune>, app: &Application) -> Self {
        match prune {
            None => Self::None,
            Some(prune) if app.annotation(PRUNE_APPROVED) == Some(&prune.id) => {
                Self::Approved(prune)
            }
            Some(prune) => Self::Held(prune),
        }
    }

    /// What the Application is to record.
    pub(crate) fn prune(&self) -> Option<&HeldPrune> {
        match self {
            Self::None => None,
            Self::Held(prune) | Self::Approved(prune) => Some(prune),
        }
    }

    /// The hold that follows this one.
    pub(crate) fn next(&self, app: &Application, prospect: Prospect<'_>, now: Timestamp) -> Self {
        let removal = match (prospect, self) {
            (Prospect::Nothing, _) => return Self::None,
            (Prospect::Unknown, _) | (Prospect::UnderWay(_), Self::Approved(_)) => {
                return self.clone();
            }
            (Prospect::UnderWay(_), Self::Held(prune)) if self.is_of_everything() => {
                return Self::Approved(prune.clone());
            }
            (Prospect::UnderWay(removal) | Prospect::Due(removal), _) => removal,
        };
        let mut doomed: Vec<_> =
            removal.doomed().filter(|resource| !resource.is_deleting()).collect();
        doomed.sort_by_key(|resource| &resource.id);
        let total = removal.total();
        let rollback_of = Mark::of(app).and_then(|mark| mark.rollback_of);
        let is_too_much =
            matches!(prospect, Prospect::Due(_)) && self.is_too_much(app, &doomed, total);
        if !is_too_much {
            doomed.retain(|resource| rollback_of.is_some() && resource.id.holds_data());
        }
        if doomed.is_empty() {
            return Self::None;
        }
        let since = self.prune().map_or(now, |prune| prune.since);
        let identify = |resource: &&ManagedResource| {
            json!([
                resource.id,
                resource.live.as_ref().map(|live| &live.identity["metadata"]["uid"])
            ])
        };
        let id = digest(json!([since, doomed.iter().map(identify).collect::<Vec<_>>()]));
        let mut prune = self.prune().filter(|prune| prune.id == id).cloned().unwrap_or_else(|| {
            let objects = doomed.iter().map(|resource| resource.id.to_string()).collect();
            HeldPrune::new(id, since, objects, total)
        });
        prune.rollback_of = rollback_of;
        prune.is_over_limit = is_too_much && rollback_of.is_some();
        Self::new(Some(prune), app)
    }

    /// Whether it is about the whole prune, and not just the objects that hold data.
    pub(crate) fn is_of_everything(&self) -> bool {
        self.prune().is_some_and(|prune| prune.rollback_of.is_none() || prune.is_over_limit)
    }

    fn is_too_much(&self, app: &Application, doomed: &[&ManagedResource], total: usize) -> bool {
        let limit = prune_limit(app).unwrap_or(0);
        // The rest of the sync goes on, and the objects that it creates must not lift the hold.
        let is_much = self.is_of_everything() || limit == 0 || doomed.len() * 2 > total;
        // An ApplicationSet is one object, and may stand for any number of workloads.
        let generated =
            doomed.iter().filter_map(|resource| Some(resource.live.as_ref()?.generated));
        (doomed.len() > limit && is_much) || generated.fold(0, usize::saturating_add) > limit
    }

    /// The cause and the ways out, while it waits for a person.
    pub(crate) fn message(&self) -> Option<String> {
        let Self::Held(HeldPrune { id, count, total, rollback_of, .. }) = self else { return None };
        let what = if self.is_of_everything() {
            "more objects than the limit allows, and any data in them"
        } else {
            "objects that may hold data"
        };
        let why = rollback_of
            .map(|change| format!(", because the rollback of change {change} would delete {what}"));
        let keep = match rollback_of {
            Some(_) => "To keep them, give them Prune=false",
            None => "Revert the commit to keep them",
        };
        Some(format!(
            "pruning {count} of {total} objects is held{}; see `towline deletions list -A`. \
             {keep}. To prune them, run `towline deletions approve`, \
             or annotate the Application with {PRUNE_APPROVED}={id}",
            why.unwrap_or_default()
        ))
    }
}

/// How many objects an automated sync may always prune. With 0, every prune is held.
pub(crate) fn prune_limit(app: &Application) -> Result<usize, String> {
    app.annotation(PRUNE_LIMIT).map_or(Ok(DEFAULT_LIMIT), |text| {
        text.trim().parse().map_err(|_| {
            format!(
                "every automated prune is held, because the annotation {PRUNE_LIMIT} is {text:?}; \
                 set it to a whole number, such as \"{DEFAULT_LIMIT}\", or remove it"
            )
        })
    })
}
