//! Creates a delayed exchange for a client's first declaration.

use std::time::Instant;

use anyhow::Result;

use super::{catalog::LOOKUP_LEASE, state::GatewayVhost};
use crate::{
    diagnostic::{Finding, Reason},
    rabbitmq::{gateway_lock::GatewayLock, operation::Operation, snapshot::VhostSnapshot},
    topology::{
        gateway::{
            exchanges::{get_routing_exchange_name, is_routing_exchange},
            plan_creation,
        },
        strategy::stores::StoreKind,
    },
    util::version::Version,
};

impl GatewayVhost {
    /// Fails if the delayed exchange `name` may not be created. Call it before its routing exchange
    /// is declared.
    pub async fn check_creation(&self, name: &str) -> Result<(), Finding> {
        if self.spec.is_draining {
            let cause = format!("the gateway is being removed from vhost '{}'", self.name());
            return Err(Finding::new(Reason::Draining, cause));
        }
        self.check_exchange_limit(name)?;
        let routing_exchange_name = get_routing_exchange_name(name);
        let existing = self
            .broker
            .get_management_client()
            .fetch_exchange(&routing_exchange_name)
            .await?;
        if existing.is_some_and(|exchange| !is_routing_exchange(&exchange)) {
            let cause = format!(
                "the gateway needs the name '{routing_exchange_name}', which another exchange has"
            );
            return Err(Finding::new(Reason::ForeignObject, cause)
                .with_remedy("delete that exchange, or use another name"));
        }
        Ok(())
    }

    /// Creates the delayed exchange `name`, whose routing exchange must exist, and starts its
    /// worker.
    ///
    /// The entry exchange is created last, so an interrupted creation accepts no message.
    pub async fn create_exchange(&self, name: &str) -> Result<()> {
        // Another gateway may have a lease on an ordinary exchange that had this name.
        let lease_end = Instant::now() + LOOKUP_LEASE;
        self.create_objects(name).await?;
        // A message that is published before the worker is ready would be late.
        self.workers.wait_for_worker(name).await;
        tokio::time::sleep_until(lease_end.into()).await;
        self.catalog.fetch_state(name).await?;
        Ok(())
    }

    async fn create_objects(&self, name: &str) -> Result<()> {
        let called_at = Instant::now();
        let mut topology = self.topology.lock().await;
        let last_created_at = topology.last_created_at;
        let snapshot = match &mut topology.snapshot {
            Some(snapshot) => snapshot,
            empty => {
                let management = self.broker.get_management_client();
                empty.insert(
                    management
                        .fetch_snapshot(Version::MIN_SUPPORTED_RABBITMQ)
                        .await?,
                )
            }
        };
        // Many clients often send the same declaration at once.
        let is_created = last_created_at > Some(called_at)
            && self
                .catalog
                .fetch_state(name)
                .await?
                .get_routing_type()
                .is_some();
        if !is_created {
            // Concurrent declarations can all have passed the first check.
            self.check_exchange_limit(name)?;
            let operations = plan_creation(name, &self.spec, snapshot, Instant::now())?;
            self.apply_under_lock(&operations).await?;
            for operation in &operations {
                snapshot.apply_operation(operation);
            }
        }
        self.start_new_worker(name, snapshot).await;
        topology.last_created_at = Some(Instant::now());
        Ok(())
    }

    async fn apply_under_lock(&self, operations: &[Operation]) -> Result<()> {
        let management = self.broker.get_management_client();
        let address = self.broker.read_amqp_address()?;
        let mut lock = GatewayLock::lock_vhost(&address, &management).await?;
        for operation in operations {
            lock.apply_operation(operation).await?;
        }
        lock.unlock_vhost().await;
        Ok(())
    }

    async fn start_new_worker(&self, name: &str, snapshot: &VhostSnapshot) {
        let store = self.spec.store;
        let mut redis_stores = self.redis_stores.lock().await;
        // The inbox keeps the messages until a later reconcile has claimed the keys.
        if store == StoreKind::Redis
            && let Err(error) = redis_stores.claim_new_store(name, snapshot).await
        {
            self.health.record_warning(format!("{error:#}"));
        }
        self.workers
            .start_worker(name, store, redis_stores.get_keys(name));
    }

    fn check_exchange_limit(&self, name: &str) -> Result<(), Finding> {
        let max_count = self.spec.max_exchange_count;
        if self.workers.count_other_exchanges(name) < max_count {
            return Ok(());
        }
        let cause =
            format!("the vhost has reached the gateway's limit of {max_count} delayed exchanges");
        Err(Finding::new(Reason::PoolFull, cause)
            .with_remedy("delete one, or raise maxExchanges or --max-exchanges"))
    }
}
