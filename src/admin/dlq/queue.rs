//! Finds a dead-letter queue and its broker.

use anyhow::{Context, Result, bail, ensure};

use crate::{
    admin::session::{BrokerSelector, Session, VhostAccess},
    api::resource::AnyResource,
    naming::{DLQ_SUFFIX, OwnerId, UNDELIVERABLE_SUFFIX},
    rabbitmq::snapshot::VhostSnapshot,
    topology::{
        gateway::exchanges::list_exchange_names, inspect::preview, settings::get_delivery_limit,
    },
};

/// The maximum number of existing queue names in the error for an unknown one.
const MAX_SUGGESTED_NAMES: usize = 10;

/// A dead-letter queue that exists, and that can be read without losing messages.
pub struct DeadLetterQueue {
    pub(super) owner: OwnerId,
    pub(super) broker: VhostAccess,
    /// The `target.routingKey` of the DelayQueue that owns the queue.
    pub(super) target_routing_key: Option<String>,
    pub(super) snapshot: VhostSnapshot,
}

impl DeadLetterQueue {
    /// Finds the queue `name` on the broker that `selector` names, or else through the resource
    /// that owns it. Fails if the queue has a delivery limit, because each scan redelivers.
    pub async fn find(session: &Session, name: &str, selector: &BrokerSelector) -> Result<Self> {
        if let Some(broker) = session.resolve_selected_broker(selector).await? {
            let owner = OwnerId::from_dlq_name(name).context(
                "the name of a dead-letter queue ends in .dlq, .undeliverable or .unroutable",
            )?;
            return Self::load(broker, owner, None).await;
        }
        let resources = session.list_resources_by_vhost(selector).await?;
        let (owner, resource) = find_owning_resource(session, &resources, name).await?;
        let target_routing_key = match resource {
            AnyResource::DelayQueue(delay_queue) => delay_queue.spec.target.routing_key.clone(),
            AnyResource::DeadLetterPolicy(_) | AnyResource::DelayGateway(_) => None,
        };
        let broker = session.resolve_resource_broker(resource).await?;
        Self::load(broker, owner, target_routing_key).await
    }

    async fn load(
        broker: VhostAccess,
        owner: OwnerId,
        target_routing_key: Option<String>,
    ) -> Result<Self> {
        let snapshot = broker.fetch_snapshot().await?;
        let name = owner.get_dlq_name();
        let queue = snapshot
            .queues
            .get(&name)
            .with_context(|| format!("vhost {} has no queue {name}", broker.vhost))?;
        if let Some(limit) = get_delivery_limit(&snapshot, queue) {
            bail!(
                "queue {name} drops a message after {limit} redeliveries, and each read counts as \
                 one; remove its delivery limit first"
            );
        }
        Ok(Self {
            owner,
            broker,
            target_routing_key,
            snapshot,
        })
    }

    pub fn get_name(&self) -> String {
        self.owner.get_dlq_name()
    }

    pub fn vhost(&self) -> &str {
        &self.broker.vhost
    }
}

/// Returns the first of `resources` that has the dead-letter queue `dlq_name`. Fails if there is
/// none, or if the name exists in more than one vhost.
async fn find_owning_resource<'a>(
    session: &Session,
    resources: &'a [AnyResource],
    dlq_name: &str,
) -> Result<(OwnerId, &'a AnyResource)> {
    let mut matches = Vec::new();
    let mut other_names = Vec::new();
    for resource in resources {
        for owner in list_owners(session, resource, dlq_name).await? {
            match owner.get_dlq_name() {
                name if name == dlq_name => matches.push((owner, resource)),
                name => other_names.push(name),
            }
        }
    }
    let Some((owner, resource)) = matches.first() else {
        let scope = session.describe_scope().await?;
        let suggestions = format_suggestions(other_names, dlq_name);
        bail!(
            "no resource in {scope} has the dead-letter queue {dlq_name}{suggestions}; if its \
             resource was deleted, name the broker with --secret"
        );
    };
    ensure!(
        matches
            .iter()
            .all(|(_, other)| is_same_vhost(resource, other)),
        "several vhosts have a queue {dlq_name}; choose one with -n or --vhost"
    );
    Ok((owner.clone(), resource))
}

/// Returns the owners of the DLQs of `resource`. The status of a DelayGateway can lack an exchange,
/// so its broker is asked if `dlq_name` can be that of one.
async fn list_owners(
    session: &Session,
    resource: &AnyResource,
    dlq_name: &str,
) -> Result<Vec<OwnerId>> {
    if let AnyResource::DeadLetterPolicy(policy) = resource
        && let Some(name) = dlq_name.strip_suffix(DLQ_SUFFIX)
        && policy.spec.build_queue_selector().matches_pattern(name)
    {
        return Ok(vec![OwnerId::for_retries(name)]);
    }
    if !matches!(resource, AnyResource::DelayGateway(_))
        || !dlq_name.ends_with(UNDELIVERABLE_SUFFIX)
    {
        return Ok(preview::list_owners(resource)
            .into_iter()
            .map(|(owner, _)| owner)
            .collect());
    }
    let snapshot = session
        .resolve_resource_broker(resource)
        .await?
        .fetch_snapshot()
        .await?;
    Ok(list_exchange_names(&snapshot)
        .iter()
        .map(|name| OwnerId::for_gateway(name))
        .collect())
}

/// Lists some of `names` in parentheses, starting with those that have `prefix`.
fn format_suggestions(mut names: Vec<String>, prefix: &str) -> String {
    if names.is_empty() {
        return String::new();
    }
    names.sort_by_key(|name| !name.starts_with(prefix));
    names.truncate(MAX_SUGGESTED_NAMES);
    format!(" (there are {})", names.join(", "))
}

fn is_same_vhost(left: &AnyResource, right: &AnyResource) -> bool {
    left.get_common_status().broker == right.get_common_status().broker
        && left.rabbitmq().vhost == right.rabbitmq().vhost
}
