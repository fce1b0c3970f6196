//! A project's sync windows, which say when an Application may be synced.
//!
//! The rules are those of `SyncWindows.Matches` and `CanSync` in Argo CD.

mod schedule;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use towline_git::Glob;
use towline_schema::meta::ObjectKey;

use self::schedule::Schedule;
use crate::{fault::Fault, json};

/// Windows that overlap may never open, so the search for an opening ends after this many.
const MAX_STEPS: usize = 1000;

/// An Application, as windows select it.
pub(crate) struct Subject<'a> {
    pub(crate) application: &'a str,
    pub(crate) namespace: &'a str,
    /// Every name and address that its cluster goes by.
    pub(crate) cluster: Vec<&'a str>,
}

/// A sync that wants to begin or to go on.
#[derive(Clone, Copy)]
pub(crate) struct Applicant {
    pub(crate) is_manual: bool,
    pub(crate) started_at: Option<Timestamp>,
}

/// Why a sync may not run now.
#[derive(Debug, PartialEq)]
pub(crate) struct Closure {
    pub(crate) message: String,
    /// Nothing changes before this.
    pub(crate) until: Timestamp,
}

/// The windows that govern one Application.
#[derive(Default)]
pub(crate) struct Windows {
    each: Vec<Window>,
    /// The first that cannot be read, of those that may be meant for it.
    pub(crate) fault: Option<Fault>,
}

struct Window {
    /// Such as `syncWindows[0] (deny, "0 22 * * *" for 1h)`.
    name: String,
    kind: Kind,
    schedule: Schedule,
    manual_sync: bool,
    sync_overrun: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Allow,
    Deny,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selectors {
    applications: Vec<String>,
    namespaces: Vec<String>,
    clusters: Vec<String>,
    and_operator: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terms {
    kind: Kind,
    schedule: String,
    duration: String,
    #[serde(default)]
    time_zone: String,
    #[serde(default)]
    manual_sync: bool,
    #[serde(default)]
    sync_overrun: bool,
}

impl Selectors {
    fn select(&self, subject: &Subject) -> Result<bool, Fault> {
        let lists = [
            (&self.applications, &[subject.application][..]),
            (&self.namespaces, &[subject.namespace]),
            (&self.clusters, &subject.cluster),
        ];
        let mut verdicts = Vec::new();
        for (patterns, names) in lists.into_iter().filter(|(patterns, _)| !patterns.is_empty()) {
            let globs: Result<Vec<_>, _> = patterns.iter().map(|text| Glob::new(text)).collect();
            let matches = |glob: &Glob| names.iter().any(|name| glob.matches(name));
            verdicts.push(globs.map(|globs| globs.iter().any(matches)));
        }
        // A pattern that cannot be read matters only if the other lists leave the answer open.
        let decisive = !self.and_operator;
        if verdicts.iter().flatten().any(|verdict| *verdict == decisive) {
            return Ok(decisive);
        }
        let verdicts: Vec<_> = verdicts.into_iter().collect::<Result<_, _>>()?;
        Ok(self.and_operator && !verdicts.is_empty())
    }
}

impl Window {
    /// `None` if it is not for the subject.
    fn read(place: &str, written: &Value, subject: &Subject) -> Result<Option<Self>, Fault> {
        let selectors = json::read::<Selectors>(place, written)?.value;
        if !selectors.select(subject).map_err(|fault| fault.at(place))? {
            return Ok(None);
        }
        let Terms { kind, schedule, duration, time_zone, manual_sync, sync_overrun } =
            json::read(place, written)?.value;
        Ok(Some(Self {
            name: format!(
                "{place} ({}, {schedule:?} for {duration})",
                json::text(&written["kind"])
            ),
            schedule: Schedule::new(&schedule, &duration, &time_zone)
                .map_err(|why| why.at(place))?,
            kind,
            manual_sync,
            sync_overrun,
        }))
    }
}

impl Windows {
    pub(crate) fn governing(subject: &Subject, written: &[Value]) -> Self {
        let mut windows = Self::default();
        for (index, written) in written.iter().enumerate() {
            match Window::read(&format!("syncWindows[{index}]"), written, subject) {
                Ok(window) => windows.each.extend(window),
                Err(fault) => windows.fault = windows.fault.or(Some(fault)),
            }
        }
        windows
    }

    /// Adds the readable windows of one project.
    pub(crate) fn extend(&mut self, project: &ObjectKey, windows: Self) {
        self.each.extend(windows.each.into_iter().map(|window| Window {
            name: format!("in the AppProject {project}, {}", window.name),
            ..window
        }));
    }

    pub(crate) fn closure(&self, applicant: Applicant, now: Timestamp) -> Option<Closure> {
        let began_in_time = applicant
            .started_at
            .is_some_and(|start| self.obstacle(start, applicant.is_manual, false).is_none());
        let obstacle = |at| self.obstacle(at, applicant.is_manual, began_in_time);
        let (window, mut until) = obstacle(now)?;
        let state = if window.kind == Kind::Deny { "is in force" } else { "is not open" };
        let mut outlook = "no opening is in sight".to_owned();
        for _ in 0..MAX_STEPS {
            let Some((_, later)) = obstacle(until) else {
                outlook = format!("syncs are next allowed at {until}");
                break;
            };
            until = later;
        }
        Some(Closure { message: format!("{} {state}, and {outlook}", window.name), until })
    }

    /// A window that forbids a sync at this time, and the earliest that this could change.
    fn obstacle(
        &self,
        at: Timestamp,
        is_manual: bool,
        began_in_time: bool,
    ) -> Option<(&Window, Timestamp)> {
        let of_kind = |kind| self.each.iter().filter(move |window| window.kind == kind);
        let denials = of_kind(Kind::Deny).filter_map(|one| Some((one, one.schedule.end(at)?)));
        let mut closed: Vec<_> = denials.collect();
        if closed.is_empty() && of_kind(Kind::Allow).all(|one| one.schedule.end(at).is_none()) {
            closed.extend(of_kind(Kind::Allow).map(|one| (one, one.schedule.next_start(at))));
        }
        let is_excused = (is_manual && closed.iter().all(|(one, _)| one.manual_sync))
            || (began_in_time && closed.iter().all(|(one, _)| one.sync_overrun));
        let change = closed.iter().map(|(_, change)| *change).min().filter(|_| !is_excused)?;
        let culprit =
            closed.iter().min_by_key(|(one, change)| (is_manual && one.manual_sync, *change));
        culprit.map(|(window, _)| (*window, change))
    }
}
