//! Shares the result of one read among reconciliations that need it at about the same time.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use crate::{diagnostic::Finding, util::sync::lock_mutex};

/// The maximum age of a reused result. Without it, a reconciliation that waited long for a lock
/// would use a result from the start of its wait.
const MAX_RESULT_AGE: Duration = Duration::from_secs(30);

/// A map in which each value has its own asynchronous mutex. A key is a scope and a name, such as a
/// namespace and a Secret, or a broker and a vhost.
pub struct KeyedMutex<T>(Mutex<HashMap<(String, String), Entry<T>>>);

struct Entry<T> {
    mutex: Arc<AsyncMutex<T>>,
    last_used_at: Instant,
}

impl<T> Default for KeyedMutex<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Default> KeyedMutex<T> {
    /// Locks the value for `scope` and `name`. A new key starts with `T::default()`.
    pub async fn lock(&self, scope: &str, name: &str) -> OwnedMutexGuard<T> {
        self.get_or_insert_mutex(scope, name).lock_owned().await
    }

    fn get_or_insert_mutex(&self, scope: &str, name: &str) -> Arc<AsyncMutex<T>> {
        let mut entries = lock_mutex(&self.0);
        let now = Instant::now();
        let entry = entries
            .entry((scope.into(), name.into()))
            .or_insert_with(|| Entry {
                mutex: Arc::default(),
                last_used_at: now,
            });
        entry.last_used_at = now;
        entry.mutex.clone()
    }

    /// Removes the entries that were not requested for `max_idle_time`, unless a task holds or
    /// awaits their lock.
    pub fn evict_unused(&self, max_idle_time: Duration) {
        lock_mutex(&self.0).retain(|_, entry| {
            let is_in_use = Arc::strong_count(&entry.mutex) > 1;
            is_in_use || entry.last_used_at.elapsed() < max_idle_time
        });
    }
}

/// The result of a read, and when the read ran.
pub struct CachedRead<T> {
    pub started_at: Instant,
    pub finished_at: Instant,
    /// An error is cached too. Otherwise each resource in sequence would wait for the timeout of an
    /// unreachable server.
    pub result: Result<T, Finding>,
}

impl<T> CachedRead<T> {
    /// Returns `cached` if its read started at or after `min_start_time` and its result has not
    /// expired. Otherwise calls `read`, and stores the result in `cached`.
    pub async fn get_or_refresh<F: Future<Output = Result<T, Finding>>>(
        cached: &mut Option<Self>,
        min_start_time: Instant,
        read: impl FnOnce() -> F,
    ) -> &Self {
        if let Some(fresh) = cached
            .take()
            .filter(|previous| previous.is_fresh(min_start_time))
        {
            return cached.insert(fresh);
        }
        let started_at = Instant::now();
        // Boxing keeps this future small for the many callers that only reuse a result.
        let result = Box::pin(read()).await;
        cached.insert(Self {
            started_at,
            finished_at: Instant::now(),
            result,
        })
    }

    fn is_fresh(&self, min_start_time: Instant) -> bool {
        self.started_at >= min_start_time && self.finished_at.elapsed() < MAX_RESULT_AGE
    }
}
