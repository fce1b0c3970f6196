//! What a check has found, for people and as JSON.

use std::{collections::BTreeMap, fmt::Write};

use serde::Serialize;
use towline_git_sync::Finding;
use towline_schema::meta::Meta;

use super::{
    files::Files,
    inventory::{Entry, Inventory, Outcomes},
    object::{Object, Place, Role},
};

/// Of the Applications that share a warning. Every failure is listed.
const WARNED_SHOWN: usize = 5;
const UNRENDERED: &str = "no Application renders this chart, so the Applications in it were not \
    checked; pipe `helm template` into `towline check - PATH`";
const UNREADABLE: &str = "this setting was left out, as not all of its data is text, or base64 \
    where that is due; pass a readable copy";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    checked: usize,
    pub(super) failing: usize,
    items: Vec<Item>,
    /// About what the check had to pass over.
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Item {
    /// `None` for a file that cannot be parsed.
    #[serde(flatten)]
    name: Option<Name>,
    #[serde(flatten)]
    place: Option<Place>,
    parent: Option<Name>,
    failure: Option<Finding>,
    warnings: Vec<Finding>,
}

#[derive(Serialize)]
struct Name {
    kind: Role,
    name: String,
}

impl Name {
    fn of(object: &Object) -> Self {
        Self { kind: object.role, name: object.manifest.name().into() }
    }
}

impl Report {
    pub(super) fn new(inventory: Inventory, outcomes: &Outcomes, files: &Files) -> Self {
        let entries = inventory.into_deployed();
        let item = |entry: &Entry| {
            let outcome = outcomes.get(&entry.identity)?;
            Some(Item {
                name: Some(Name::of(entry.object)),
                place: entry.place.cloned(),
                parent: entry.parent.map(Name::of),
                failure: outcome.failure.clone(),
                warnings: outcome.warnings.clone(),
            })
        };
        let unreadable = files.unreadable.iter().map(|(place, cause)| Item {
            name: None,
            place: Some(place.clone()),
            parent: None,
            failure: Some(Finding::new(cause)),
            warnings: Vec::new(),
        });
        let mut items: Vec<_> = entries.iter().filter_map(item).chain(unreadable).collect();
        items.sort_by_cached_key(|item| (item.place.clone(), item.label()));

        let paths: Vec<_> = entries.iter().flat_map(|entry| entry.object.source_paths()).collect();
        let charts = files.charts.iter().filter(|chart| {
            let chart = chart.canonicalize().unwrap_or_default();
            !paths.iter().any(|path| chart.ends_with(path))
        });
        let charts = charts.map(|chart| format!("{}: {UNRENDERED}", chart.display()));
        let settings = files.objects.iter().filter(|object| object.role == Role::Unreadable);
        let settings = settings.filter_map(|object| object.place.as_ref());
        Self {
            checked: items.len(),
            failing: items.iter().filter(|item| item.failure.is_some()).count(),
            notes: charts.chain(settings.map(|place| format!("{place}: {UNREADABLE}"))).collect(),
            items,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub(super) fn describe(&self) -> String {
        let mut text = String::new();
        self.describe_groups(&mut text, "NOTE", WARNED_SHOWN, |item| &item.warnings);
        for note in &self.notes {
            let _ = writeln!(text, "NOTE {note}\n");
        }
        self.describe_groups(&mut text, "Failing", usize::MAX, |item| item.failure.as_slice());
        let (running, checked) = (self.checked - self.failing, self.checked);
        format!("{text}{running} of {checked} Applications and ApplicationSets would run.")
    }

    /// The cause that most share comes first.
    fn describe_groups(
        &self,
        text: &mut String,
        heading: &str,
        most: usize,
        findings: impl Fn(&Item) -> &[Finding],
    ) {
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for item in &self.items {
            for finding in findings(item) {
                by_cause.entry(&finding.cause).or_default().push((item, finding));
            }
        }
        let mut groups = Vec::from_iter(by_cause);
        groups.sort_by_key(|(_, members)| std::cmp::Reverse(members.len()));
        for (cause, members) in groups {
            let _ = writeln!(text, "{heading} ({}) {cause}", members.len());
            for (item, finding) in members.iter().take(most) {
                let _ = writeln!(text, "  {}", item.label());
                if finding.message != *cause {
                    let _ = writeln!(text, "      {}", finding.message);
                }
            }
            if members.len() > most {
                let _ = writeln!(text, "  and {} more", members.len() - most);
            }
            text.push('\n');
        }
    }
}

impl Item {
    fn label(&self) -> String {
        let named = |Name { kind, name }: &Name| format!("{kind:?} {name}");
        let parts = [
            self.place.as_ref().map(ToString::to_string),
            self.name.as_ref().map(named),
            self.parent.as_ref().map(|parent| format!("(from {})", named(parent))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
    }
}
