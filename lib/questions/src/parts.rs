//! An answer on its way: its lines are cut into parts, each of which takes the place of the last.
//!
//! A part reads `NUMBER more SEALED` or `NUMBER end SEALED`. A watch shows every version of an
//! object, so the asker sees each part, and can tell by the numbers if a broken watch has hidden one.

#[cfg(test)]
mod tests;

use std::{collections::VecDeque, time::Duration};

use futures::{Stream, StreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};
use towline_schema::question::{Cause, Refusal};
use towline_seal::{PrivateKey, PublicKey};

use crate::answer::{Answer, Replies, line};

/// Sealed and in Base64, this fits into an annotation.
const PART_BYTES: usize = 128 << 10;
/// Of a part's text.
pub(crate) const MAX_PART_BYTES: usize = PART_BYTES * 3 / 2;
const MAX_ANSWER_BYTES: usize = 4 << 20;
/// How long a reply waits for others to share its write. So a chatty log costs two writes a second.
const LINGER: Duration = Duration::from_millis(500);
/// An answerer that has nothing to say yet says so, first after `LINGER` and then at this pace.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// After this an answerer that had begun counts as gone.
pub(crate) const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// Sends `answer` through `write`, and cuts it short with a refusal if it passes a limit.
pub(crate) async fn send<E>(
    Answer(mut lines): Answer<'_>,
    key: &PublicKey,
    time_limit: Duration,
    mut write: impl AsyncFnMut(String) -> Result<(), E>,
) -> Result<(), E> {
    let end = Instant::now() + time_limit;
    let (mut pending, mut total, mut is_complete) = (Vec::new(), 0, false);
    for number in 0.. {
        let is_idle = number > 0 && pending.is_empty();
        let mut due = Instant::now() + if is_idle { KEEP_ALIVE } else { LINGER };
        while !is_complete && pending.len() < PART_BYTES {
            let next = match timeout_at(due.min(end), lines.next()).await {
                _ if Instant::now() >= end => Some(Err(too_slow(time_limit))),
                Ok(Some(Ok(line))) if total + line.len() > MAX_ANSWER_BYTES => {
                    Some(Err(too_long()))
                }
                Ok(next) => next,
                Err(_) => break,
            };
            is_complete = !matches!(next, Some(Ok(_)));
            let text = next.map(|next| next.or_else(|refusal| line::<()>(&Err(refusal))));
            let text = text.and_then(Result::ok).unwrap_or_default();
            total += text.len();
            pending.extend(text);
            due = due.min(Instant::now() + LINGER);
        }
        let bytes: Vec<_> = pending.drain(..pending.len().min(PART_BYTES)).collect();
        let is_last = is_complete && pending.is_empty();
        let head = head(number, is_last);
        // Nobody can open what is sealed to such a key.
        let Ok(sealed) = key.seal(&head, &bytes) else { break };
        write(format!("{head} {sealed}")).await?;
        if is_last {
            break;
        }
    }
    Ok(())
}

fn head(number: u32, is_last: bool) -> String {
    format!("{number} {}", if is_last { "end" } else { "more" })
}

fn too_slow(limit: Duration) -> Refusal {
    let limit = humantime::format_duration(limit);
    Cause::OverLimit.because(format!("an answer ends after {limit}; ask again"))
}

fn too_long() -> Refusal {
    let limit = MAX_ANSWER_BYTES >> 20;
    Cause::OverLimit.because(format!("an answer ends after {limit} MiB; ask for less"))
}

/// How long an asker waits.
pub(crate) struct Patience {
    /// For the first part.
    pub(crate) first: Duration,
    /// What to say if that does not come.
    pub(crate) silence: Refusal,
    /// The answerer's limit, to which it is held.
    pub(crate) time_limit: Duration,
}

/// Reads an answer from the parts that its object has had. It trusts no limit to the answerer.
pub(crate) fn receive<T: DeserializeOwned + Send + 'static>(
    parts: impl Stream<Item = Result<String, Refusal>> + Send + 'static,
    key: PrivateKey,
    patience: Patience,
) -> Replies<T> {
    let reader = Reader {
        parts: parts.boxed(),
        key,
        end: Instant::now() + patience.time_limit + LONGEST_SILENCE,
        patience,
        expected: 0,
        total: 0,
        unread: VecDeque::new(),
        is_complete: false,
    };
    let next = async |reader: Option<Reader>| {
        let mut reader = reader?;
        let reply = reader.reply().await.transpose()?;
        let rest = reply.is_ok().then_some(reader);
        Some((reply, rest))
    };
    stream::unfold(Some(reader), next).boxed()
}

struct Reader {
    parts: Replies<String>,
    key: PrivateKey,
    patience: Patience,
    end: Instant,
    /// The number of the next part.
    expected: u32,
    total: usize,
    unread: VecDeque<u8>,
    is_complete: bool,
}

impl Reader {
    async fn reply<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Refusal> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<_> = self.unread.drain(..=end).collect();
                let reply: Result<T, Refusal> = serde_json::from_slice(&line).map_err(|_| {
                    Refusal::failed("the answer cannot be read; use one version of towline")
                })?;
                return reply.map(Some).map_err(|said| said.cause.because(said.message));
            } else if self.is_complete {
                return Ok(None);
            }
            let part = self.part().await?;
            self.take(&part)?;
        }
    }

    async fn part(&mut self) -> Result<String, Refusal> {
        let wait = if self.expected == 0 { self.patience.first } else { LONGEST_SILENCE };
        let part = timeout_at(self.end.min(Instant::now() + wait), self.parts.next()).await;
        match part.ok().flatten() {
            _ if Instant::now() >= self.end => Err(too_slow(self.patience.time_limit)),
            Some(part) => part,
            None if self.expected == 0 => Err(self.patience.silence.clone()),
            None => Err(Cause::Silent.because("the answer broke off; ask again")),
        }
    }

    fn take(&mut self, part: &str) -> Result<(), Refusal> {
        let lost = || Refusal::failed("a part of the answer was lost on the way; ask again");
        let (said, sealed) = part.rsplit_once(' ').ok_or_else(lost)?;
        // Someone has changed something else on the object.
        if self.expected.checked_sub(1).is_some_and(|last| said == head(last, false)) {
            return Ok(());
        }
        self.is_complete = said == head(self.expected, true);
        let bytes = self.key.open(&head(self.expected, self.is_complete), sealed);
        let bytes = bytes.map_err(|_| lost())?;
        self.expected += 1;
        self.total += bytes.len();
        self.unread.extend(bytes);
        // The answerer's own refusal comes on top of its limit.
        if self.total > MAX_ANSWER_BYTES + PART_BYTES { Err(too_long()) } else { Ok(()) }
    }
}
