//! The threads for what runs beside the controllers.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};

/// A runtime with a thread for each core that the process may use. It starts at the first call.
///
/// Tasks there may read any [`Cache`](crate::Cache), but must not change one that a controller
/// reads: a pass counts on its caches standing still between two of its awaits.
///
/// # Panics
///
/// If the system refuses the threads, as `#[tokio::main]` does.
pub fn all_cores() -> &'static Handle {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_multi_thread().enable_all().build().expect("the system starts threads")
    });
    RUNTIME.handle()
}
