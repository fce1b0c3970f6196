//! Changes of owners that are made for one apply, and undone if it fails.
//!
//! If they stayed, every later apply would try to remove the same fields, whatever it is about.

use serde_json::Value;
use towline_runtime::Error;

use super::Tracked;
use crate::{LiveObject, ownership};

/// How often an undo is tried while another writer keeps changing the object.
const ATTEMPTS: usize = 4;

/// Fields whose owners were changed so that the next apply removes them.
#[derive(Debug)]
#[must_use = "it is to be given back if the apply fails"]
pub struct Loan {
    /// The object before, with its `managedFields`.
    before: Value,
    owners: Vec<Value>,
}

impl Tracked {
    /// Lets the next apply remove what `manifest` drops or sets to null, even if a plain update
    /// wrote it too, as Helm does, or a fix by hand that was committed later.
    pub async fn release_dropped(
        &self,
        manifest: &Value,
        manager: &str,
    ) -> Result<Option<Loan>, Error> {
        let Some(live) = self.trees().get(&self.key).await? else { return Ok(None) };
        let Some(owners) = ownership::released(&live, manifest, manager) else { return Ok(None) };
        Ok(Some(self.borrow(None, live, owners).await?.0))
    }

    /// Gives the fields their earlier owners. A failure is only logged, as the apply's own is the
    /// one to report.
    pub async fn give_back(&self, loan: Loan) {
        for attempt in 1..=ATTEMPTS {
            match self.undo(&loan).await {
                Ok(()) => return,
                Err(error) if error.is_conflict() && attempt < ATTEMPTS => {}
                Err(error) => {
                    // The server's words may quote a Secret.
                    let (object, code) = (&self.key, error.code());
                    return tracing::warn!(%object, code, "cannot restore its managedFields");
                }
            }
        }
    }

    /// It conflicts unless the object is still exactly `seen`, or without that, `before`.
    pub(super) async fn borrow(
        &self,
        seen: Option<&Value>,
        before: Value,
        owners: Vec<Value>,
    ) -> Result<(Loan, LiveObject), Error> {
        let changed = self.set_owners(seen.unwrap_or(&before), owners.clone()).await?;
        Ok((Loan { before, owners }, changed))
    }

    async fn undo(&self, Loan { before, owners }: &Loan) -> Result<(), Error> {
        let is_same = |live: &Value| live["metadata"]["uid"] == before["metadata"]["uid"];
        if let Some(live) = self.trees().get(&self.key).await?.filter(is_same) {
            self.set_owners(&live, ownership::restored(&live, before, owners)).await?;
        }
        Ok(())
    }
}
