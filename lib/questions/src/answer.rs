//! An answer, at its two ends.

use futures::{
    Stream, StreamExt, TryFutureExt,
    stream::{self, BoxStream, LocalBoxStream},
};
use serde::Serialize;
use towline_schema::question::Refusal;

/// An answer as its asker reads it. A refusal is its last reply. Dropping it withdraws the question.
pub type Replies<T> = BoxStream<'static, Result<T, Refusal>>;

/// The reply to a question that has just one.
pub async fn only<T>(
    mut replies: impl Stream<Item = Result<T, Refusal>> + Unpin,
) -> Result<T, Refusal> {
    replies.next().await.unwrap_or_else(|| Err(Refusal::failed("the answer was empty")))
}

/// An answer as it is given: a line of JSON for each reply. No work is done until it is sent.
pub struct Answer<'a>(pub(crate) LocalBoxStream<'a, Result<Vec<u8>, Refusal>>);

impl<'a> Answer<'a> {
    /// An answer with one reply.
    pub fn one<T: Serialize>(reply: impl Future<Output = Result<T, Refusal>> + 'a) -> Self {
        Self::of(stream::once(reply))
    }

    /// An answer whose replies are sent as they come.
    pub fn many<T: Serialize, S: Stream<Item = Result<T, Refusal>> + 'a>(
        replies: impl Future<Output = Result<S, Refusal>> + 'a,
    ) -> Self {
        Self::of(replies.try_flatten_stream())
    }

    /// No answer.
    pub fn refused(refusal: Refusal) -> Self {
        Self::one::<()>(async { Err(refusal) })
    }

    fn of<T: Serialize>(replies: impl Stream<Item = Result<T, Refusal>> + 'a) -> Self {
        Self(replies.map(|reply| line(&Ok(reply?))).boxed_local())
    }
}

pub(crate) fn line<T: Serialize>(reply: &Result<T, Refusal>) -> Result<Vec<u8>, Refusal> {
    let mut line = serde_json::to_vec(reply).map_err(Refusal::failed)?;
    line.push(b'\n');
    Ok(line)
}

/// The same items, from a stream that owns `guard`.
pub(crate) fn holding<G, S: Stream>(guard: G, items: S) -> impl Stream<Item = S::Item> {
    items.scan(guard, |_, item| std::future::ready(Some(item)))
}
