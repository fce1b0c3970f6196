//! Takes push webhooks from GitHub, GitLab and Gitea, so that nobody waits for a poll.
//!
//! A push only has its readers ask their repository again. Nothing in it is deployed, so one that
//! is lost, repeated or wrong changes no outcome.
//!
//! | Module | Job |
//! |---|---|
//! | `receiver` | The [`Receiver`] answers a forge's requests, within limits |
//! | `signature` | Whether a request comes from someone who has a secret |
//! | `push` | What a request says has been pushed |
//! | `readers` | Which sets and Applications read that |
//! | `refresh` | Putting the refresh annotations on those |

mod push;
mod readers;
mod receiver;
mod refresh;
mod signature;

pub use receiver::Receiver;
