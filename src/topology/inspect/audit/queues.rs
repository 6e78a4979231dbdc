//! The audit checks on a single queue of the application.

use std::collections::BTreeMap;

use super::issue::{AuditIssue, SuggestedResource};
use crate::{
    naming::NAME_PREFIX,
    rabbitmq::{
        model::{Arguments, OWNER_ARGUMENT, Queue, TopologyNode, get_string_argument},
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::{policy_key, queue_type},
        dead_letter::source_queue,
        routing::dead_letters::{self, DeadLetterRoute, RoutingKeys},
        settings,
    },
};

/// Words in a queue's name which suggest that it delays messages.
const DELAY_WORDS: [&str; 10] = [
    "delay",
    "delayed",
    "wait",
    "waiting",
    "retry",
    "ttl",
    "schedule",
    "scheduled",
    "deferred",
    "later",
];

/// The audited queues by name.
pub type AuditedQueues<'a> = BTreeMap<&'a str, AuditedQueue<'a>>;

pub struct AuditedQueue<'a> {
    pub queue: &'a Queue,
    /// The effective settings.
    settings: Arguments,
    /// `None` if the queue has no dead-letter exchange.
    pub route: Option<DeadLetterRoute>,
}

/// Returns the application's queues, except streams and temporary queues such as reply queues.
pub fn list_audited_queues(snapshot: &VhostSnapshot) -> AuditedQueues<'_> {
    let keys_by_queue = dead_letters::group_routing_keys_by_queue(snapshot);
    let mut audited_queues = AuditedQueues::new();
    for queue in snapshot.queues.values() {
        let is_temporary = queue.exclusive || queue.name.starts_with("amq.");
        if is_temporary
            || queue.kind == queue_type::STREAM
            || queue.arguments.contains_key(OWNER_ARGUMENT)
        {
            continue;
        }
        let settings = settings::get_effective_settings(snapshot, &queue.to_node());
        let route =
            dead_letters::find_dead_letter_route(&queue.name, &settings, &keys_by_queue, snapshot);
        audited_queues.insert(
            &queue.name,
            AuditedQueue {
                queue,
                settings,
                route,
            },
        );
    }
    audited_queues
}

impl AuditedQueue<'_> {
    pub fn get_ttl_ms(&self) -> Option<u64> {
        self.settings.get(policy_key::MESSAGE_TTL)?.as_u64()
    }

    /// Returns whether the queue's name contains one of [`DELAY_WORDS`]. Words end at a character
    /// that is not a letter, and at a camel case boundary.
    pub fn has_delay_name(&self) -> bool {
        let mut spaced_name = String::new();
        for character in self.queue.name.chars() {
            if character.is_uppercase() && spaced_name.ends_with(char::is_lowercase) {
                spaced_name.push(' ');
            }
            spaced_name.push(character);
        }
        let lowercase_name = spaced_name.to_lowercase();
        lowercase_name
            .split(|character: char| !character.is_alphabetic())
            .any(|word| DELAY_WORDS.contains(&word))
    }

    pub fn suggest_dead_letter_policy(&self, delay_ms: Option<u64>) -> SuggestedResource {
        SuggestedResource::DeadLetterPolicy {
            queue: self.queue.name.clone(),
            delay_ms,
            should_adopt: self
                .route
                .as_ref()
                .is_some_and(|route| route.queues.is_empty()),
        }
    }

    /// Reports a dead-letter exchange that does not exist, or routes to no queue.
    pub fn check_dead_letter_route(&self, snapshot: &VhostSnapshot) -> Option<AuditIssue> {
        let name = &self.queue.name;
        let exchange = get_string_argument(&self.settings, policy_key::DEAD_LETTER_EXCHANGE)?;
        let route = self.route.as_ref()?;
        let consequence = if settings::is_at_least_once(&self.settings) {
            "block it"
        } else {
            "are dropped"
        };
        let alternative =
            "or cover it with a DeadLetterPolicy that has existingDeadLetterExchange: Adopt";
        let issue = if !exchange.is_empty() && !snapshot.exchanges.contains_key(exchange) {
            let cause = format!(
                "queue {name} dead-letters to exchange {exchange}, which does not exist, so its \
                 dead letters {consequence}"
            );
            AuditIssue::new(
                "MissingDeadLetterExchange",
                cause,
                format!("declare and bind it, {alternative}"),
            )
        } else if route.queues.is_empty() {
            let key_clause = format_key_clause(&route.routing_keys);
            let cause = format!(
                "queue {name} dead-letters to exchange {exchange:?}, which leads to no \
                 queue{key_clause}, so its dead letters {consequence}"
            );
            AuditIssue::new(
                "DeadLettersUnroutable",
                cause,
                format!("bind one, {alternative}"),
            )
        } else {
            return None;
        };
        Some(issue.with_suggestion(self.suggest_dead_letter_policy(None)))
    }

    /// Reports a queue that appears to delay messages by their `expiration` property.
    ///
    /// The broker does not show whether publishers set it. So this reports a queue without a
    /// consumer or a limit, if it dead-letters to a consumed queue or has a name like a delay
    /// queue.
    pub fn check_per_message_ttl(&self, snapshot: &VhostSnapshot) -> Option<AuditIssue> {
        let name = &self.queue.name;
        let route = self.route.as_ref()?;
        let exchange = get_string_argument(&self.settings, policy_key::DEAD_LETTER_EXCHANGE)?;
        let has_consumer = |name: &String| {
            snapshot
                .queues
                .get(name)
                .is_some_and(|queue| queue.statistics.consumers > Some(0))
        };
        let has_limit =
            self.get_ttl_ms().is_some() || self.settings.contains_key(policy_key::MAX_LENGTH);
        let resembles_delay_queue = self.has_delay_name() || route.queues.iter().any(has_consumer);
        if exchange.starts_with(NAME_PREFIX)
            || has_limit
            || has_consumer(name)
            || !resembles_delay_queue
        {
            return None;
        }

        let existing_object_name = name.clone();
        let routing_key = get_string_argument(&self.settings, policy_key::DEAD_LETTER_ROUTING_KEY)
            .map(str::to_owned);
        let suggestion = if exchange.is_empty() {
            SuggestedResource::DelayQueue {
                existing_object_name,
                target: TopologyNode::Queue(routing_key?),
                routing_key: None,
            }
        } else {
            SuggestedResource::DelayQueue {
                existing_object_name,
                target: TopologyNode::Exchange(exchange.into()),
                routing_key,
            }
        };
        let cause = format!(
            "queue {name} looks like a delay queue that depends on each message's expiration, \
             where a short delay waits behind a long one"
        );
        let issue = AuditIssue::new(
            "PerMessageTtl",
            cause,
            "publish to a DelayQueue instead, with x-delay",
        );
        Some(issue.with_suggestion(suggestion))
    }

    /// Reports at-most-once dead-lettering, or a delivery limit without a dead-letter exchange.
    pub fn check_message_loss(&self, snapshot: &VhostSnapshot) -> Option<AuditIssue> {
        if self.route.is_some() {
            return self.check_dead_letter_strategy(snapshot);
        }
        let name = &self.queue.name;
        let limit = settings::get_delivery_limit(snapshot, self.queue)?;
        let cause = format!(
            "queue {name} drops a message after {limit} redeliveries, because it has no \
             dead-letter exchange"
        );
        let issue = AuditIssue::new(
            "NoDeadLetterExchange",
            cause,
            "cover it with a DeadLetterPolicy",
        );
        Some(issue.with_suggestion(self.suggest_dead_letter_policy(None)))
    }

    fn check_dead_letter_strategy(&self, snapshot: &VhostSnapshot) -> Option<AuditIssue> {
        if let Some(finding) =
            source_queue::check_at_least_once_support(self.queue, &self.settings, snapshot)
        {
            return Some(finding.into());
        }
        if settings::is_at_least_once(&self.settings) {
            return None;
        }
        let finding =
            source_queue::build_at_most_once_finding(self.queue, "it dead-letters at most once")
                .with_remedy(
                    "set dead-letter-strategy to at-least-once and overflow to reject-publish",
                );
        Some(finding.into())
    }
}

fn format_key_clause(routing_keys: &RoutingKeys) -> String {
    let RoutingKeys::OneOf(keys) = routing_keys else {
        return String::new();
    };
    let quoted_keys: Vec<_> = keys.iter().map(|key| format!("{key:?}")).collect();
    format!(" for the key {}", quoted_keys.join(" or "))
}
