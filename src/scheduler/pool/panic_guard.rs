//! Confines a panic to the task in which it happens.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;

const RESTART_DELAY: Duration = Duration::from_secs(1);

/// Calls `run` until it returns without a panic. After a panic, it calls `on_panic` and waits for
/// [`RESTART_DELAY`].
///
/// Unwinding drops the task's channels, so the broker requeues the messages that it held.
pub async fn restart_on_panic(run: impl AsyncFn(), on_panic: impl Fn()) {
    while AssertUnwindSafe(run()).catch_unwind().await.is_err() {
        on_panic();
        tokio::time::sleep(RESTART_DELAY).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;

    #[tokio::test]
    async fn task_restarts_after_a_panic_and_another_task_continues() {
        let events = RefCell::new(Vec::new());
        let has_panicked = Cell::new(false);
        let run_faulty = async || {
            let mut events = events.borrow_mut();
            assert!(has_panicked.replace(true), "the first run panics");
            events.push("restarted");
        };
        let run_other_task = async {
            tokio::time::sleep(RESTART_DELAY / 10).await;
            events.borrow_mut().push("other task ran");
        };
        tokio::join!(
            restart_on_panic(run_faulty, || events.borrow_mut().push("panicked")),
            run_other_task
        );
        assert_eq!(
            *events.borrow(),
            ["panicked", "other task ran", "restarted"]
        );
    }
}
