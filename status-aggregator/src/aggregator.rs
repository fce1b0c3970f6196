//! Running the two writers: of status, and of reports.

use tokio::sync::watch;
use towline_runtime::{Client, Shutdown, when_woken};
use towline_switch::{States, Switch};

use crate::{Board, metrics, reflect::Reflector, report::Reporter, rush::Rush};

/// Writes a board's standings to the hub. Only the leader runs it.
pub struct Aggregator {
    board: Board,
    reflector: Reflector,
    reporter: Reporter,
    switch: Switch,
}

impl Aggregator {
    /// Starts to follow the board. Nothing is written until [`Aggregator::run`].
    pub fn new(client: &Client, board: &Board, switch: &Switch) -> Self {
        let rush = Rush::on(board);
        Self {
            board: board.clone(),
            reflector: Reflector::new(board, switch, &rush),
            reporter: Reporter::new(client, board, switch, &rush),
            switch: switch.clone(),
        }
    }

    /// Keeps status and reports true until shutdown, and idles unless the switch is on.
    pub async fn run(&self, shutdown: &Shutdown) {
        if shutdown.run_until_cancelled(self.board.fill()).await.is_none() {
            return;
        }
        metrics::count(&self.board);
        // Before any pass, as another thread may move the switch right after one has read it.
        let position = self.switch.subscribe_all();
        let catch_up = shutdown.run_until_cancelled(self.catch_up_when_enabled(position));
        tokio::join!(
            when_woken(self.reporter.run(shutdown)),
            when_woken(self.reflector.run(shutdown)),
            when_woken(catch_up)
        );
    }

    async fn catch_up_when_enabled(&self, mut position: watch::Receiver<States>) {
        while position.changed().await.is_ok() {
            let States { basic, agent } = position.borrow_and_update().clone();
            if basic.is_enabled() || agent.is_enabled() {
                self.reporter.revisit_all();
                self.reflector.revisit_all();
            }
        }
    }
}
