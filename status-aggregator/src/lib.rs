//! Turns what the spokes feed back into reports and status on the hub.
//!
//! The [`Board`] keeps a [`Standing`] for every pull-model Application: all that is known of it,
//! and no more. The [`Aggregator`] writes those to the Applications and to a report per set,
//! the [`History`] remembers their changes, and the [`Dashboard`] shows both. The [`Notifier`]
//! tells a webhook of what needs a person. These three also follow the sets' rollouts. The [`Desk`]
//! asks the agents for what the board does not hold.

mod aggregator;
mod board;
mod dashboard;
mod desk;
mod gate;
mod held;
mod history;
mod metrics;
mod notifier;
mod overview;
mod position;
mod reflect;
mod report;
mod rollout;
mod rush;
mod standing;
#[cfg(test)]
mod testing;

pub use aggregator::Aggregator;
pub use board::{Board, Sources};
pub use dashboard::{Access, Dashboard};
pub use desk::Desk;
pub use held::HeldDeletion;
pub use history::{Change, Delivery, Event, History, Retention, Timeline};
pub use notifier::{MessageFormat, Notifier, Webhook, WebhookError};
pub use overview::{Overview, Row, SetTotals, age};
pub use position::Position;
pub use rollout::Attempt;
pub use standing::{Operation, Stage, Standing, Verdict};
pub use towline_schema::text::short_revision;
