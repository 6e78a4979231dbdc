//! Finds the queues behind the target, and binds each so that it can be published to alone.
//!
//! AMQP does not say which queue nacked a message. Publishing it to the target again would give
//! every other queue another copy, so a retry goes to each queue separately, through the redelivery
//! exchange.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use tokio::sync::Mutex;

use super::vhost::Vhost;
use crate::{
    amqp::Message,
    message::headers::DESTINATION_HEADER,
    naming::{OUTPUT_ROLE, OwnerId, REDELIVER_ROLE},
    rabbitmq::{
        management::ManagementClient,
        model::{Binding, TopologyNode},
        operation::Operation,
        routing::RoutingTable,
    },
    util::digest::compute_digest,
};

/// Shorter than the first retry delay, so that a retry uses bindings that were read after the nack.
const MAX_ROUTING_TABLE_AGE: Duration = Duration::from_millis(500);
/// A retry holds memory while it waits, so an unreachable management API is not queried again for
/// this long.
const FAILURE_CACHE_DURATION: Duration = Duration::from_secs(15);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

/// Caches the bindings behind one DelayQueue's target.
pub struct DestinationResolver {
    /// A headers exchange with one binding for each destination id.
    pub redelivery_exchange: String,
    output_exchange: String,
    cache: Mutex<Option<CachedRoutes>>,
}

struct CachedRoutes {
    valid_until: Instant,
    /// `None` if the last fetch failed.
    routes: Option<Routes>,
}

struct Routes {
    management: ManagementClient,
    table: RoutingTable,
    /// The destinations that have been bound since `table` was fetched.
    bound_destinations: BTreeSet<TopologyNode>,
}

/// The result of [`DestinationResolver::bind_destination`].
pub enum BindOutcome {
    Bound,
    /// The queue belongs to one connection, so no other client can bind it.
    Exclusive,
}

impl DestinationResolver {
    pub fn new(owner: &OwnerId) -> Self {
        Self {
            redelivery_exchange: owner.get_object_name(REDELIVER_ROLE),
            output_exchange: owner.get_object_name(OUTPUT_ROLE),
            cache: Mutex::default(),
        }
    }

    /// Returns the destinations of `message` by id, or none if the management API cannot be
    /// reached.
    pub async fn find_destinations(
        &self,
        vhost: &Vhost,
        message: &Message,
    ) -> BTreeMap<String, TopologyNode> {
        let mut cache = self.cache.lock().await;
        cache.take_if(|cached| cached.valid_until < Instant::now());
        if cache.is_none() {
            let routes = fetch_routes(vhost, &self.output_exchange)
                .await
                .inspect_err(|error| {
                    tracing::warn!(
                        "refused messages are retried through the whole target, which can \
                     duplicate them: {error:#}"
                    );
                });
            let validity = if routes.is_ok() {
                MAX_ROUTING_TABLE_AGE
            } else {
                FAILURE_CACHE_DURATION
            };
            *cache = Some(CachedRoutes {
                valid_until: Instant::now() + validity,
                routes: routes.ok(),
            });
        }
        let Some(routes) = cache.as_ref().and_then(|cached| cached.routes.as_ref()) else {
            return BTreeMap::new();
        };
        let destinations = routes
            .table
            .find_destinations(&self.output_exchange, message);
        destinations
            .into_iter()
            .map(|node| (compute_destination_id(&node), node))
            .collect()
    }

    /// Binds a `destination` that [`Self::find_destinations`] returned to the redelivery exchange.
    pub async fn bind_destination(&self, destination: &TopologyNode) -> Result<BindOutcome> {
        let mut cache = self.cache.lock().await;
        let routes = cache.as_mut().and_then(|cached| cached.routes.as_mut());
        let routes = routes.context("the management API cannot be reached")?;
        if routes.bound_destinations.contains(destination) {
            return Ok(BindOutcome::Bound);
        }
        if let TopologyNode::Queue(name) = destination
            && routes
                .management
                .fetch_queue_details(name)
                .await?
                .is_some_and(|queue| queue.exclusive)
        {
            return Ok(BindOutcome::Exclusive);
        }
        let id = compute_destination_id(destination);
        let binding = Binding::new_header_match(
            &self.redelivery_exchange,
            destination.clone(),
            DESTINATION_HEADER,
            id.into(),
        );
        routes
            .management
            .apply_operation(&Operation::Bind(binding))
            .await?;
        routes.bound_destinations.insert(destination.clone());
        Ok(BindOutcome::Bound)
    }
}

async fn fetch_routes(vhost: &Vhost, output_exchange: &str) -> Result<Routes> {
    let management = vhost
        .services
        .secrets
        .create_management_client(&vhost.name)?;
    let table = tokio::time::timeout(
        FETCH_TIMEOUT,
        management.fetch_routing_table(output_exchange),
    )
    .await;
    let table = table
        .with_context(|| format!("the management API did not answer within {FETCH_TIMEOUT:?}"))??;
    Ok(Routes {
        management,
        table,
        bound_destinations: BTreeSet::new(),
    })
}

/// Stored messages contain these ids, so the function must never change.
fn compute_destination_id(destination: &TopologyNode) -> String {
    let kind = if matches!(destination, TopologyNode::Queue(_)) {
        "queue"
    } else {
        "exchange"
    };
    compute_digest([kind, destination.name()])[..16].to_owned()
}
