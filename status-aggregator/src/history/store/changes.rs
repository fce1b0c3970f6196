//! What a batch of sightings does to the history, so that a few statements can write all of it.

use std::collections::HashMap;

use super::Error;
use crate::history::event::{Change, Event, Sighting};

/// How many sightings share their statements.
pub(super) const BATCH: usize = 1000;

/// To be written in the order of the fields.
#[derive(Default)]
pub(super) struct Changes<'a> {
    /// Every subject that starts with one of these has ended.
    pub(super) ended_prefixes: Vec<String>,
    pub(super) ended: Vec<&'a str>,
    pub(super) states: HashMap<&'a str, State>,
    /// Only the sightings that are news.
    pub(super) events: Vec<&'a Event>,
}

/// Both are JSON. The `ending` is the event to record if the subject is found gone.
pub(super) struct State {
    pub(super) state: String,
    pub(super) ending: String,
}

impl<'a> Changes<'a> {
    /// Each sighting comes with its subject as the store spells it. `stored` has the last states of
    /// those subjects.
    pub(super) fn of(
        sightings: impl IntoIterator<Item = (&'a str, &'a Sighting)>,
        stored: Vec<(String, String)>,
    ) -> Result<Self, Error> {
        let (mut changes, mut last) = (Self::default(), HashMap::<_, _>::from_iter(stored));
        for (subject, sighting) in sightings {
            let is_news = match sighting.event.change {
                Change::Gap => true,
                Change::Gone if sighting.event.rollout.is_some() => {
                    let prefix = format!("{subject} ");
                    last.retain(|subject, _| !subject.starts_with(&prefix));
                    changes.states.retain(|subject, _| !subject.starts_with(&prefix));
                    changes.ended_prefixes.push(prefix);
                    false
                }
                _ if sighting.is_end() => {
                    changes.states.remove(subject);
                    changes.ended.push(subject);
                    last.remove(subject).is_some()
                }
                _ => {
                    let state = serde_json::to_string(&sighting.state())?;
                    let is_news =
                        last.insert(subject.into(), state.clone()).as_ref() != Some(&state);
                    if is_news {
                        let ending = serde_json::to_string(&sighting.end().map(|end| end.event))?;
                        changes.states.insert(subject, State { state, ending });
                    }
                    is_news
                }
            };
            changes.events.extend(is_news.then_some(&sighting.event));
        }
        Ok(changes)
    }
}
