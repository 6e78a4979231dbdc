//! Reads the pool's configuration from a mounted ConfigMap, and detects when it changes.

use std::{
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};

use crate::api::pool::PoolConfig;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct ConfigFile<'a> {
    path: &'a Path,
    /// The modification time of the version that was last read.
    modified_at: Option<SystemTime>,
}

impl<'a> ConfigFile<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self {
            path,
            modified_at: None,
        }
    }

    pub fn read_config(&mut self) -> Result<PoolConfig> {
        self.modified_at = self.read_modification_time();
        let parse_file = || anyhow::Ok(serde_json::from_slice(&fs::read(self.path)?)?);
        parse_file().with_context(|| format!("cannot read {}", self.path.display()))
    }

    /// Returns the next valid version of the file. It is cancellation-safe.
    pub async fn wait_for_change(&mut self) -> PoolConfig {
        loop {
            if self.read_modification_time() != self.modified_at {
                match self.read_config() {
                    Ok(config) => return config,
                    Err(error) => tracing::warn!("the workers stay unchanged: {error:#}"),
                }
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn read_modification_time(&self) -> Option<SystemTime> {
        fs::metadata(self.path).ok()?.modified().ok()
    }
}
