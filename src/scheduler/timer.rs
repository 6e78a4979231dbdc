//! A timer with sub-millisecond precision. Tokio's timers round up twice, which would add about a
//! millisecond to every message's lateness.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
    thread::{self, Thread},
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

use crate::util::sync::lock_mutex;

/// Under load, messages that become due within this interval are published in one socket write.
const MIN_WAKE_INTERVAL: Duration = Duration::from_micros(400);

/// The sleeping tasks, by deadline.
type Sleepers = Mutex<BTreeMap<Instant, Vec<oneshot::Sender<()>>>>;

/// A handle to a thread that sleeps until the earliest deadline.
pub struct PreciseTimer {
    sleepers: Arc<Sleepers>,
    thread: Thread,
}

impl PreciseTimer {
    /// Starts the timer's thread.
    pub fn spawn_thread() -> std::io::Result<Self> {
        let sleepers = Arc::default();
        let weak_sleepers = Arc::downgrade(&sleepers);
        let handle = thread::Builder::new()
            .name("timer".into())
            .spawn(move || run_timer_loop(&weak_sleepers))?;
        Ok(Self {
            sleepers,
            thread: handle.thread().clone(),
        })
    }

    /// Waits until `deadline`, and never returns earlier.
    pub async fn sleep_until(&self, deadline: Instant) {
        if deadline > Instant::now() {
            self.register_sleeper(deadline)
                .await
                .expect("the thread runs for as long as the timer exists");
        }
    }

    fn register_sleeper(&self, deadline: Instant) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        let mut sleepers = lock_mutex(&self.sleepers);
        let is_earliest = sleepers
            .keys()
            .next()
            .is_none_or(|earliest| deadline < *earliest);
        sleepers.entry(deadline).or_default().push(sender);
        drop(sleepers);
        if is_earliest {
            self.thread.unpark();
        }
        receiver
    }
}

fn run_timer_loop(weak_sleepers: &Weak<Sleepers>) {
    while let Some(shared_sleepers) = weak_sleepers.upgrade() {
        let now = Instant::now();
        let mut sleepers = lock_mutex(&shared_sleepers);
        let due_senders: Vec<_> = sleepers
            .extract_if(..=now, |_, _| true)
            .flat_map(|(_, senders)| senders)
            .collect();
        let next_wake_time = sleepers
            .keys()
            .next()
            .map(|deadline| (*deadline).max(now + MIN_WAKE_INTERVAL));
        drop(sleepers);
        for sender in due_senders {
            // This fails if the sleep was cancelled.
            let _ = sender.send(());
        }
        match next_wake_time {
            Some(wake_time) => {
                thread::park_timeout(wake_time.saturating_duration_since(Instant::now()))
            }
            None => thread::park(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn short_sleeps_end_before_a_long_one_and_never_early() {
        let timer = PreciseTimer::spawn_thread().unwrap();
        let start = Instant::now();
        let long_sleep = timer.sleep_until(start + Duration::from_secs(60));
        let short_sleeps = async {
            for micros in (0..20_000).step_by(700) {
                timer
                    .sleep_until(start + Duration::from_micros(micros))
                    .await;
                assert!(start.elapsed() >= Duration::from_micros(micros));
            }
        };
        tokio::select! {
            biased;
            () = long_sleep => panic!("the 60 s sleep ended first"),
            () = short_sleeps => {}
        }
    }
}
