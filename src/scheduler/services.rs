//! What all workers of a process share.

use std::rc::Rc;

use anyhow::Result;
use tokio::sync::Notify;

use super::{memory_budget::ProcessMemoryUsage, secrets::SecretSources, timer::PreciseTimer};
use crate::{
    amqp::client::multiplex::ConnectionPool, message::id::IdGenerator,
    store::redis::shared::RedisServerRegistry,
};

/// The workers run on one thread, so most of it needs no locks.
pub struct SharedServices {
    pub secrets: SecretSources,
    /// Its waiters are notified when a Secret names another server.
    pub endpoint_changed: Notify,
    pub connections: ConnectionPool,
    pub redis_servers: RedisServerRegistry,
    pub memory: Rc<ProcessMemoryUsage>,
    pub timer: PreciseTimer,
    pub id_generator: IdGenerator,
}

impl SharedServices {
    /// Fails if the timer's thread cannot be started.
    pub fn new(secrets: SecretSources) -> Result<Self> {
        Ok(Self {
            secrets,
            endpoint_changed: Notify::new(),
            connections: ConnectionPool::default(),
            redis_servers: RedisServerRegistry::default(),
            memory: Rc::default(),
            timer: PreciseTimer::spawn_thread()?,
            id_generator: IdGenerator::default(),
        })
    }
}
