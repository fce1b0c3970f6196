//! Stopping the hooks of a sync that has been terminated.

use towline_runtime::Error;
use towline_schema::details::clip;

use super::task::is_disposable;
use crate::{
    compare::ManagedResource,
    fault::Halt,
    health::HealthStatus,
    status::{OperationPhase, ResourceResult},
};

/// Deletes the hooks that are still running, as Argo CD does. One that has just ended stays, and
/// so does one that no delete policy would remove.
pub(crate) async fn stop_hooks(
    tasks: &mut [ResourceResult],
    resources: &[ManagedResource],
) -> Result<(), Error> {
    for task in tasks.iter_mut().filter(|task| task.is_running_hook()) {
        let hook = resources.iter().find(|hook| hook.id == task.id && hook.is_ours());
        let running = hook.and_then(|hook| hook.object.as_ref().zip(hook.live.as_ref()));
        let running = running.filter(|(_, live)| {
            let health = live.verdict.health().map(|health| health.status);
            health == Some(HealthStatus::Progressing) && is_disposable(&task.id, live)
        });
        let fate = match running {
            Some((object, live)) => match Halt::split(object.tracked.delete(&live.identity).await)?
            {
                Ok(()) => "it was deleted".to_owned(),
                Err(fault) => format!("it could not be deleted: {fault}"),
            },
            None => "it was left as it is".to_owned(),
        };
        task.outcome = OperationPhase::Failed;
        task.message = clip(&format!("the sync was terminated, and {fate}"));
    }
    Ok(())
}
