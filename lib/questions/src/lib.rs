//! Carries a question from a command to the hub, from there to an agent, and the answer back.
//!
//! Neither the hub nor an agent can be connected to, so both hops go through the hub's API server.
//! The asker creates an object that holds the question and a new public key. The answerer, which
//! watches that kind anyway, writes the answer into the object in sealed parts. Then it is deleted.
//!
//! | Hop | Object | Asking | Answering |
//! |---|---|---|---|
//! | Command to hub | A Lease, which a tenant can safely be allowed to create | [`ask_hub`] | [`answer_commands`] |
//! | Hub to agent | A work, which every agent may watch and report on | [`Agents`] | [`answer_hub`] |
//!
//! `envelope` is the question on its object, and `parts` is the answer on its way.

mod answer;
mod by_lease;
mod by_work;
mod envelope;
mod parts;
mod rights;
mod serve;
mod turns;

pub use answer::{Answer, Replies, only};
pub use by_lease::{Askers, Call, Topic, answer_commands, ask_hub};
pub use by_work::{Agents, answer_hub};
pub use rights::Right;
pub use turns::{Turn, Turns};
