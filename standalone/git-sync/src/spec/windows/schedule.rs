//! When a sync window is active.

use croner::Cron;
use jiff::{SignedDuration, Timestamp, Zoned, tz::TimeZone};

use crate::fault::Fault;

/// The highest value of each field, in robfig/cron, which is what Argo CD uses.
const HIGHEST: [u8; 5] = [59, 23, 31, 12, 6];

pub(super) struct Schedule {
    cron: Cron,
    duration: SignedDuration,
    zone: TimeZone,
}

impl Schedule {
    pub(super) fn new(schedule: &str, duration: &str, zone: &str) -> Result<Self, Fault> {
        let mut fields: Vec<_> = schedule.split_whitespace().collect();
        let own_zone = fields
            .first()
            .and_then(|first| first.strip_prefix("CRON_TZ=").or_else(|| first.strip_prefix("TZ=")));
        fields.drain(..usize::from(own_zone.is_some()));
        let bad = |why: &str| Fault::Invalid(format!("the schedule {schedule:?} {why}"));
        if fields.len() != HIGHEST.len() {
            return Err(bad("must have five fields, as in \"0 22 * * *\""));
        }
        let fields: Vec<_> = fields.into_iter().zip(HIGHEST).map(translate).collect();
        let cron: Cron =
            fields.join(" ").parse().map_err(|error| bad(&format!("is invalid: {error}")))?;
        cron.find_next_occurrence(&Timestamp::UNIX_EPOCH.to_zoned(TimeZone::UTC), true)
            .map_err(|_| bad("names a day that never comes"))?;
        let duration = duration.parse().map_err(|_| {
            Fault::Invalid(format!("the duration {duration:?} is not one such as \"1h30m\""))
        })?;
        let zone = match own_zone.unwrap_or(zone) {
            "" | "UTC" => TimeZone::UTC,
            name => TimeZone::get(name).map_err(|_| {
                Fault::Invalid(format!(
                    "the time zone {name:?} is not one such as \"Europe/Paris\""
                ))
            })?,
        };
        Ok(Self { cron, duration, zone })
    }

    /// If the window is active at this time: when its latest opening ends.
    pub(super) fn end(&self, at: Timestamp) -> Option<Timestamp> {
        let start = self.cron.find_previous_occurrence(&self.local(at), true).ok()?.timestamp();
        Some(start.checked_add(self.duration).unwrap_or(Timestamp::MAX)).filter(|end| *end > at)
    }

    pub(super) fn next_start(&self, after: Timestamp) -> Timestamp {
        let start = self.cron.find_next_occurrence(&self.local(after), false);
        start.map_or(Timestamp::MAX, |start| start.timestamp())
    }

    fn local(&self, time: Timestamp) -> Zoned {
        Timestamp::from_second(time.as_second()).unwrap_or(time).to_zoned(self.zone.clone())
    }
}

/// Rewrites one field so that croner reads it as robfig/cron does. There, `?` is a star in every
/// field, `5/10` runs to the field's end, and a star anywhere in a list of days leaves the choice
/// to the other field of days.
fn translate((field, highest): (&str, u8)) -> String {
    let field = field.replace('?', "*");
    let items = field.split(',').filter(|item| !item.is_empty());
    if items.clone().any(|item| matches!(item, "*" | "*/1")) {
        return "*".into();
    }
    let with_range = |item: &str| match item.split_once('/') {
        Some((start, step)) if !start.contains(['*', '-']) => format!("{start}-{highest}/{step}"),
        _ => item.to_owned(),
    };
    items.map(with_range).collect::<Vec<_>>().join(",")
}
