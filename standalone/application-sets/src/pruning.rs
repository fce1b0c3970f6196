//! An Application is pruned only once two live reads, some seconds apart, have both left it out.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;
use towline_schema::{argo::Application, meta::Meta};

pub(crate) const DELAY: Duration = Duration::from_secs(5);

/// By UID, since when every read has left an Application out. A restart only begins anew.
#[derive(Default)]
pub(crate) struct Pruning(HashMap<String, Instant>);

/// What may be done about the Applications that a live read has left out.
#[derive(Default)]
pub(crate) struct Candidates {
    pub(crate) due: Vec<Arc<Application>>,
    pub(crate) waiting: Vec<Arc<Application>>,
}

impl Pruning {
    /// Takes in a read that lasted from `began` to `ended`.
    pub(crate) fn observe(
        &mut self,
        doomed: Vec<Arc<Application>>,
        began: Instant,
        ended: Instant,
    ) -> Candidates {
        let since = |app: &Arc<Application>| self.0.get(app.uid_str()).copied().unwrap_or(ended);
        self.0 = doomed.iter().map(|app| (app.uid_str().to_owned(), since(app))).collect();
        let (due, waiting) =
            doomed.into_iter().partition(|app| self.0[app.uid_str()] + DELAY <= began);
        Candidates { due, waiting }
    }

    /// A read has failed, so those before it agree with nothing.
    pub(crate) fn reset(&mut self) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unbroken_absence_is_pruned() {
        let cases: [(&[(u64, &str)], &str); 5] = [
            (&[(0, "a")], ""),
            (&[(0, "a"), (5, "a")], ""),
            (&[(0, "a"), (6, "a")], "a"),
            (&[(0, "a"), (3, ""), (9, "a")], ""),
            (&[(0, "a"), (3, "ab"), (6, "ab")], "a"),
        ];
        let start = Instant::now();
        for (reads, expected) in cases {
            let (mut pruning, mut due) = (Pruning::default(), String::new());
            for (second, missing) in reads {
                let doomed = missing.chars().map(|uid| {
                    let mut app = Application::default();
                    app.metadata.uid = Some(uid.into());
                    Arc::new(app)
                });
                let began = start + Duration::from_secs(*second);
                let candidates =
                    pruning.observe(doomed.collect(), began, began + Duration::from_secs(1));
                due = candidates.due.iter().map(|app| app.uid_str()).collect();
            }
            assert_eq!(due, expected, "{reads:?}");
        }
    }
}
