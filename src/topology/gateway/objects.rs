//! Builds the desired state of one delayed exchange.

use std::collections::BTreeSet;

use super::{
    exchanges::{find_routing_exchange, get_routing_exchange_name, list_exchange_names},
    migration,
};
use crate::{
    naming::{
        DLQ_EXCHANGE_ROLE, MIGRATION_MARKER_ROLE, OUTPUT_FALLBACK_ROLE, OUTPUT_ROLE, OwnerId,
    },
    rabbitmq::{
        model::{ALTERNATE_EXCHANGE, Exchange},
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::exchange_type,
        desired::{
            builder::TopologyBuilder,
            foreign_interference,
            state::{DesiredObject, DesiredState, ReconcileMode},
        },
        strategy::stores::{StoreKind, find_redis_id, recovery},
    },
    util::digest::compute_digest,
};

const REDIS_SEED_LENGTH: usize = 16;

/// Returns `Active` while the delayed exchange of `owner` exists, and `Drain` afterwards.
///
/// It exists as long as its routing exchange, which has the application's `durable` and
/// `auto-delete` flags. Only a declaration through a gateway revives one that has been removed.
pub fn select_mode(owner: &OwnerId, snapshot: &VhostSnapshot) -> ReconcileMode {
    let dlq = owner.get_dlq_node();
    let owned_nodes = owner.list_owned_nodes(snapshot);
    let is_removed = owned_nodes.iter().all(|node| *node == dlq);
    let has_routing_exchange = find_routing_exchange(&owner.base_name, snapshot).is_some();
    let is_deleted =
        is_removed || migration::is_deleted_while_migrating(&owner.base_name, snapshot);
    if (has_routing_exchange && !is_deleted) || migration::can_migrate(&owner.base_name, snapshot) {
        ReconcileMode::Active
    } else {
        ReconcileMode::Drain
    }
}

/// Returns the value from which the id of the Redis keys of `owner` is derived. The inbox records
/// it, so that a restore of the definitions on another broker finds the keys.
pub fn get_redis_seed(owner: &OwnerId, vhost: &str, snapshot: &VhostSnapshot) -> String {
    if let Some(seed) = find_redis_id(owner, snapshot) {
        return seed.into();
    }
    let digest = compute_digest([&snapshot.broker_identity, vhost, &owner.base_name]);
    digest[..REDIS_SEED_LENGTH].into()
}

/// The stores of one delayed exchange.
pub(super) struct ExchangeStores {
    /// It receives new messages.
    pub current_store: StoreKind,
    /// The stores that have a worker, or whose messages cannot be counted. Their objects are kept.
    pub retained_stores: BTreeSet<StoreKind>,
    /// See [`get_redis_seed`].
    pub redis_seed: String,
}

pub(super) fn build_desired_state(
    owner: &OwnerId,
    mode: ReconcileMode,
    stores: &ExchangeStores,
    snapshot: &VhostSnapshot,
) -> DesiredState {
    let is_migrating = migration::find_plugin_exchange(&owner.base_name, snapshot).is_some();
    let mut desired = DesiredState::new(owner.clone(), mode, Vec::new());
    let mut builder = TopologyBuilder::with_dlq(owner, DLQ_EXCHANGE_ROLE);
    if is_migrating {
        builder.add_fanout(MIGRATION_MARKER_ROLE, None, None);
    }
    let output_fallback =
        builder.add_exchange(OUTPUT_FALLBACK_ROLE, exchange_type::HEADERS, None, |_| {
            Vec::new()
        });
    let output_bindings = is_migrating.then(|| migration::build_release_binding(&owner.base_name));
    builder.objects.push(DesiredObject::Exchange(
        build_output_exchange(owner),
        Vec::from_iter(output_bindings),
    ));
    for store in StoreKind::ALL {
        let is_retained = stores.retained_stores.contains(&store);
        let is_current = store == stores.current_store;
        if is_retained || is_current {
            let worker_nodes = builder.add_store_objects(store, &stores.redis_seed, snapshot);
            if is_retained {
                desired.in_use_nodes.extend(worker_nodes);
                desired.in_use_nodes.push(output_fallback.clone());
            }
        }
        if is_retained && !is_current {
            let queues = store.list_existing_queues(owner, snapshot);
            desired.draining_queues.extend(queues);
        }
        let recovery_policy = recovery::build_recovery_policy(owner, store, snapshot);
        desired.policies.push(recovery_policy);
    }
    builder.add_entry_exchange_pair(&owner.get_queue_node(&stores.current_store.get_inbox_role()));
    desired.objects = builder.objects;
    if is_migrating {
        // The plugin's exchange has that name.
        let entry_exchange = owner.get_source_node();
        desired
            .objects
            .retain(|object| object.to_node() != entry_exchange);
    }

    desired.findings = foreign_interference::check_queue_risks(owner, &desired.objects, snapshot);
    desired
}

/// Returns the states in which every gateway exchange in `snapshot` is deleted with its messages.
pub fn build_removal_states(snapshot: &VhostSnapshot) -> Vec<DesiredState> {
    let stores = ExchangeStores {
        current_store: StoreKind::Ladder,
        retained_stores: BTreeSet::new(),
        redis_seed: String::new(),
    };
    let build_state = |name: String| {
        let owner = OwnerId::for_gateway(&name);
        build_desired_state(&owner, ReconcileMode::Destroy, &stores, snapshot)
    };
    Vec::from_iter(list_exchange_names(snapshot).into_iter().map(build_state))
}

/// The routing exchange is its alternate exchange. Unlike a binding, that route still exists after
/// the routing exchange has been deleted and declared again.
fn build_output_exchange(owner: &OwnerId) -> Exchange {
    let mut arguments = owner.build_owner_arguments();
    let routing_exchange_name = get_routing_exchange_name(&owner.base_name);
    arguments.insert(ALTERNATE_EXCHANGE.into(), routing_exchange_name.into());
    Exchange::new(
        &owner.get_object_name(OUTPUT_ROLE),
        exchange_type::FANOUT,
        arguments,
    )
}
