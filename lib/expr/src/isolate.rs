//! Where expressions run: off the thread that all controllers share, and with recursive code and
//! third-party parsers where they cannot take the process down.

use std::{cell::Cell, thread};

use crate::{
    Error,
    limits::{charge_shared, within_shared_cost},
};

/// Enough for the deepest parse of the longest expression in an unoptimised build. Only the pages
/// in use take memory.
const STACK_BYTES: usize = 128 << 20;

thread_local! {
    /// Whether this thread has run [`evaluate`], and so is one that async tasks share.
    static IS_SHARED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `compute`, which may use any expressions, without holding up other tasks. Async code must
/// use expressions through this: in a debug build, jq or CEL called directly from it panics.
///
/// A few short paths are followed on the spot. Once `compute` needs jq, CEL or more than a trifle
/// of work, its result is dropped and it is run again on another thread, so it must be pure.
pub async fn evaluate<T: Send + 'static>(compute: impl Fn() -> T + Send + 'static) -> T {
    IS_SHARED.set(true);
    if let Some(result) = within_shared_cost(&compute) {
        return result;
    }
    towline_runtime::off_thread(compute).await
}

/// Runs `work` on a thread with a stack of known size, and turns a panic into an error. The thread
/// has ended when this returns: work stops by its own meter, and is never abandoned.
pub(crate) fn isolated<T: Send>(
    work: impl FnOnce() -> Result<T, Error> + Send,
) -> Result<T, Error> {
    charge_shared(usize::MAX)?;
    debug_assert!(!IS_SHARED.get(), "jq and CEL block; wrap the call in towline_expr::evaluate");
    thread::scope(|scope| {
        thread::Builder::new()
            .name("expression".into())
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, work)
            .map_err(|error| Error::Internal(format!("cannot start a thread: {error}")))?
            .join()
            // A panic's text could quote the object.
            .unwrap_or_else(|_| Err(Error::Internal("a library panicked".into())))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{CelPass, CelRule, FieldSelector, Syntax};

    #[tokio::test]
    async fn only_a_trifle_of_work_stays_on_the_shared_thread() {
        let cases = [
            (Syntax::JsonPath, ".a[0]", 1, true),
            (Syntax::JsonPointer, "/a/0", 1, true),
            (Syntax::JsonPath, ".a[0]", 10_000, false),
            (Syntax::JsonPath, ".a[*]", 1, false),
            (Syntax::Jq, ".a[0]", 1, false),
        ];
        for (syntax, text, times, stays) in cases {
            let object = json!({"a": vec![0; 10_000]});
            let locate = move || FieldSelector::parse(syntax, text)?.locate(&object);
            let compute = move || ((0..times).all(|_| locate().is_ok()), thread::current().id());
            let (is_found, ran_on) = evaluate(compute).await;
            assert_eq!((is_found, ran_on == thread::current().id()), (true, stays), "{text}");
        }
        assert_eq!(
            evaluate(|| CelPass::new(&json!({})).check(&CelRule::compile("true")?)).await,
            Ok(true)
        );
    }

    #[tokio::test]
    #[cfg(debug_assertions)]
    #[should_panic(expected = "wrap the call")]
    async fn blocking_the_shared_thread_is_caught() {
        evaluate(|| ()).await;
        drop(FieldSelector::parse(Syntax::Jq, ".a"));
    }

    #[test]
    fn a_panic_becomes_an_error() {
        let outcome = isolated::<()>(|| std::panic::resume_unwind(Box::new("secret")));
        assert_eq!(outcome, Err(Error::Internal("a library panicked".into())));
    }
}
