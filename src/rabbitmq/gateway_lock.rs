//! Changes a vhost's topology while holding the lock that all of its gateways share.

use std::time::Duration;

use anyhow::{Context, Result};

use super::{
    declaration::declare_queue, management::ManagementClient, model::TopologyNode,
    operation::Operation,
};
use crate::{
    amqp::client::{
        connection::{BrokerAddress, ChannelRequest, Connection, RequestChannel},
        lock::acquire_lock,
    },
    naming::{GATEWAY_LOCK_NAME, GATEWAY_PAUSE_NAME},
    util::text::to_single_line,
};

/// How often a gateway checks for a pause, while the broker has the delayed-message plugin.
pub const PAUSE_CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// How long the gateways are given to notice a pause, and to finish the requests in flight.
const PAUSE_START_DELAY: Duration = Duration::from_secs(1);

/// Without the lock, one gateway could delete the objects of a drained exchange while another
/// declares that exchange again.
pub struct GatewayLock<'a> {
    management: &'a ManagementClient,
    /// It holds the lock.
    connection: Connection,
}

impl<'a> GatewayLock<'a> {
    pub async fn lock_vhost(
        address: &BrokerAddress,
        management: &'a ManagementClient,
    ) -> Result<Self> {
        let connection = acquire_lock(address, GATEWAY_LOCK_NAME, "gateway topology").await?;
        Ok(Self {
            management,
            connection,
        })
    }

    /// Makes all gateways of the vhost hold their clients' requests about delayed exchanges, until
    /// the lock is released. An exchange can then be replaced without a client noticing.
    pub async fn pause_gateways(&mut self) -> Result<()> {
        let request = ChannelRequest::DeclareExclusiveQueue {
            queue: GATEWAY_PAUSE_NAME,
        };
        self.connection.send_and_receive_reply(&request).await?;
        tokio::time::sleep(PAUSE_START_DELAY).await;
        Ok(())
    }

    /// Queues are declared and deleted over AMQP, so that a crash cannot leave one incomplete.
    pub async fn apply_operation(&mut self, operation: &Operation) -> Result<()> {
        let describe_failure = || format!("cannot {operation}");
        match operation {
            Operation::DeclareQueue(queue) => {
                let result = declare_queue(&mut self.connection, queue).await;
                result.with_context(describe_failure)?;
            }
            Operation::DeleteNode(TopologyNode::Queue(queue)) => {
                let request = ChannelRequest::DeleteQueue { queue };
                let result = self.connection.send_and_receive_reply(&request).await;
                result.with_context(describe_failure)?;
            }
            Operation::DeleteNode(TopologyNode::Exchange(_)) => {
                // The deletion uses another connection, so the lock could have been lost unnoticed.
                let request = ChannelRequest::DeclareExclusiveQueue {
                    queue: GATEWAY_LOCK_NAME,
                };
                let result = self.connection.send_and_receive_reply(&request).await;
                result.with_context(describe_failure)?;
                self.management.apply_operation(operation).await?;
            }
            _ => self.management.apply_operation(operation).await?,
        }
        tracing::info!("{}", to_single_line(&operation.to_string(), usize::MAX));
        Ok(())
    }

    pub async fn unlock_vhost(self) {
        // A connection that fails to close releases the lock too.
        let _ = self.connection.close().await;
    }
}
