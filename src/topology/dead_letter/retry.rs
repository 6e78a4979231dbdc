//! Builds the retry queues and the DLQ for a queue that a DeadLetterPolicy lists.
//!
//! A rejected message needs no retry counter. Each retry returns it through a different exchange,
//! and `x-last-death-exchange` names that exchange when the message is rejected again.

use super::source_queue;
use crate::{
    naming::{OwnerId, REDRIVE_ROLE, RETRY_ROLE_PREFIX, RETURN_ROLE_PREFIX},
    rabbitmq::{
        model::{Binding, TopologyNode},
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::{REJECTED_REASON, exchange_type, header},
        desired::{
            builder::TopologyBuilder,
            foreign_interference, policies, queues,
            state::{DesiredObject, DesiredState, ReconcileMode, SourceQueuePolicy},
        },
    },
    util::duration::DurationMs,
};

/// The dead-letter exchange of the source queue. It routes a message that has been retried before.
const DEAD_LETTER_EXCHANGE_ROLE: &str = "failed";
/// Its alternate exchange, which routes a message after its first rejection.
const FIRST_FAILURE_ROLE: &str = "failed-once";
/// The exchange that routes to the DLQ.
const RETRIES_EXHAUSTED_ROLE: &str = "given-up";

/// Builds the state that retries the rejected messages of `queue_name` after each of `delays`.
pub fn build_retry_state(
    queue_name: &str,
    delays: &[DurationMs],
    delivery_limit: Option<i32>,
    mode: ReconcileMode,
    snapshot: &VhostSnapshot,
) -> DesiredState {
    let owner = OwnerId::for_retries(queue_name);
    let queue = owner.get_source_node();
    let dead_letter_exchange = owner.get_exchange_node(DEAD_LETTER_EXCHANGE_ROLE);
    let mut policy = SourceQueuePolicy {
        name: policies::get_overlay_name(&queue),
        queue,
        overlay: None,
        may_have_unconfirmed_dead_letters: source_queue::may_hold_dead_letters(
            queue_name, snapshot,
        ),
    };
    let has_overlay = snapshot.policies.contains_key(&policy.name);
    let objects = build_retry_objects(&owner, delays, snapshot);
    let mut desired = DesiredState::new(owner, mode, objects);

    if mode == ReconcileMode::Active {
        let result = source_queue::evaluate_source_queue(
            queue_name,
            dead_letter_exchange.name(),
            delivery_limit,
            snapshot,
        );
        policy.overlay = result.overlay;
        desired.findings = result.findings;
        // Draining restores the foreign policy of an unsupported queue, and creates nothing for a
        // queue that has never existed.
        let has_never_existed = !snapshot.contains_node(&policy.queue) && !has_overlay;
        if result.is_unsupported || has_never_existed {
            desired.mode = ReconcileMode::Drain;
        }
    }
    desired
        .findings
        .extend(foreign_interference::check_queue_risks(
            &desired.owner,
            &desired.objects,
            snapshot,
        ));
    if has_overlay {
        desired.in_use_nodes.push(dead_letter_exchange);
        if desired.mode == ReconcileMode::Drain && policy.may_have_unconfirmed_dead_letters {
            desired
                .findings
                .push(source_queue::build_held_dead_letters_finding(queue_name));
        }
    }
    desired.source_queue_policy = Some(policy);
    desired
}

fn build_retry_objects(
    owner: &OwnerId,
    delays: &[DurationMs],
    snapshot: &VhostSnapshot,
) -> Vec<DesiredObject> {
    let source_queue = Some(owner.get_source_node()).filter(|queue| snapshot.contains_node(queue));
    let mut builder = TopologyBuilder::with_dlq(owner, RETRIES_EXHAUSTED_ROLE);
    builder.add_fanout(REDRIVE_ROLE, None, source_queue.as_ref());

    let mut retry_queues = Vec::new();
    for (retry_number, delay) in (1..).zip(delays) {
        let return_role = get_return_role(retry_number);
        builder.add_fanout(
            &return_role,
            Some(RETRIES_EXHAUSTED_ROLE),
            source_queue.as_ref(),
        );
        let retry_role = format!("{RETRY_ROLE_PREFIX}{retry_number}-{delay}");
        let retry_queue = builder.add_queue(queues::build_ttl_queue(
            owner,
            &retry_role,
            *delay,
            &return_role,
        ));
        retry_queues.push(retry_queue);
    }

    builder.add_exchange_pair(
        FIRST_FAILURE_ROLE,
        exchange_type::HEADERS,
        RETRIES_EXHAUSTED_ROLE,
        |source| {
            Vec::from_iter(
                retry_queues
                    .first()
                    .map(|queue| build_rejection_binding(source, queue)),
            )
        },
    );
    // After an edit to fewer retries, a message from a removed retry goes to the DLQ. Its binding
    // stays until its return exchange has been deleted.
    let max_retry_number = delays
        .len()
        .max(find_max_existing_retry_number(owner, snapshot));
    let dlq = owner.get_dlq_node();
    builder.add_exchange_pair(
        DEAD_LETTER_EXCHANGE_ROLE,
        exchange_type::HEADERS,
        FIRST_FAILURE_ROLE,
        |source| {
            let build_binding = |retry_number: usize| {
                // Retry numbers start at 1, so this index is that of the next retry.
                let mut binding =
                    build_rejection_binding(source, retry_queues.get(retry_number).unwrap_or(&dlq));
                let return_exchange = owner.get_object_name(&get_return_role(retry_number));
                binding
                    .arguments
                    .insert(header::LAST_DEATH_EXCHANGE.into(), return_exchange.into());
                binding
            };
            (1..=max_retry_number).map(build_binding).collect()
        },
    );
    builder.objects
}

fn get_return_role(retry_number: usize) -> String {
    format!("{RETURN_ROLE_PREFIX}{retry_number}")
}

/// Returns the highest retry number among the return exchanges on the broker, or 0.
fn find_max_existing_retry_number(owner: &OwnerId, snapshot: &VhostSnapshot) -> usize {
    let prefix = owner.get_object_name(RETURN_ROLE_PREFIX);
    let parse_number = |node: &TopologyNode| node.name().strip_prefix(&prefix)?.parse().ok();
    owner
        .list_owned_nodes(snapshot)
        .iter()
        .filter_map(parse_number)
        .max()
        .unwrap_or(0)
}

fn build_rejection_binding(source: &str, destination: &TopologyNode) -> Binding {
    Binding::new_header_match(
        source,
        destination.clone(),
        header::LAST_DEATH_REASON,
        REJECTED_REASON.into(),
    )
}
