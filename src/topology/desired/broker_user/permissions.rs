//! Builds the permission patterns of a pool's broker user.

use std::collections::BTreeSet;

use fancy_regex::escape;

use crate::{
    api::pool::WorkerSpec,
    naming::{
        CLOCK_NAME, DLQ_EXCHANGE_ROLE, DLQ_SUFFIX, NAME_PREFIX, OUTPUT_FALLBACK_ROLE, OUTPUT_ROLE,
        REDELIVER_ROLE, STEP_LOCK_NAME, STEP_PROBE_NAME, UNDELIVERABLE_SUFFIX, is_delay_marker,
    },
    rabbitmq::{
        model::{Permissions, TopologyNode},
        snapshot::VhostSnapshot,
    },
    topology::routing::traversal::{find_alternate_exchange, traverse_nodes},
    util::glob::Glob,
};

/// The limit on the total size of the names in one pattern. The broker cannot compile a much longer
/// pattern.
const MAX_NAMES_BYTES: usize = 24_000;
/// Separates the members' part of the `write` pattern from the objects behind their targets.
const DESTINATIONS_SEPARATOR: &str = "|^(?:";
/// Precedes the last part of a pattern, which is for the queues of retry groups. It is a comment.
const COVERED_QUEUES_SEPARATOR: &str = "|(?#covered)";
/// Stands for the list of members while the form of a pattern is checked. It is in no other part of
/// a pattern.
const MEMBERS_PLACEHOLDER: &str = "\0";

/// Builds the permissions of the user `user_name` for the objects of `members`.
///
/// They include the objects behind a target that has several destinations, as far as their names
/// fit. A scheduler binds each one to retry a refused message.
pub fn build_permissions(
    user_name: &str,
    members: &[WorkerSpec],
    snapshot: &VhostSnapshot,
) -> Permissions {
    let member_names = join_member_names(members);
    let mut permissions = build_member_permissions(user_name, &member_names);
    let destinations: BTreeSet<_> = members
        .iter()
        .flat_map(|member| {
            list_destination_names(&member.get_owner().get_object_name(OUTPUT_ROLE), snapshot)
        })
        .collect();
    let covered_queues = join_covered_queues(members);
    let mut total_bytes = member_names.len() + covered_queues.len();
    let mut destination_names = Vec::new();
    for name in destinations.iter().map(|name| escape(name)) {
        total_bytes += name.len() + "|".len();
        if total_bytes > MAX_NAMES_BYTES {
            break;
        }
        destination_names.push(name);
    }
    if !destination_names.is_empty() {
        permissions.write += &format!("{DESTINATIONS_SEPARATOR}{})$", destination_names.join("|"));
    }
    if !covered_queues.is_empty() {
        // A worker binds the covered queues and their DLQs, and declares those DLQs.
        let dlq_suffix = escape(DLQ_SUFFIX);
        let prefix = format!("{COVERED_QUEUES_SEPARATOR}^(?:{covered_queues})");
        permissions.configure += &format!("{prefix}{dlq_suffix}$");
        permissions.write += &format!("{prefix}(?:{dlq_suffix})?$");
    }
    let sinks = join_sinks(members);
    if !sinks.is_empty() {
        for pattern in [&mut permissions.configure, &mut permissions.read] {
            *pattern += &format!("{COVERED_QUEUES_SEPARATOR}^(?:{sinks})$");
        }
    }
    permissions
}

/// Returns the alternatives for the queues that the retry groups among `members` cover.
fn join_covered_queues(members: &[WorkerSpec]) -> String {
    let selectors = members
        .iter()
        .flat_map(|member| &member.retry)
        .map(|retry| &retry.queues);
    let mut regexes = BTreeSet::new();
    for selector in selectors {
        regexes.extend(selector.names.iter().map(|name| escape(name).into_owned()));
        let build_regex =
            |pattern: &Glob| format!("(?!{}){}", escape(NAME_PREFIX), pattern.to_regex());
        regexes.extend(selector.patterns.iter().map(build_regex));
    }
    Vec::from_iter(regexes).join("|")
}

/// Returns the alternatives for the queues of applications that `members` consume.
fn join_sinks(members: &[WorkerSpec]) -> String {
    let sinks = members
        .iter()
        .flat_map(|member| &member.retry)
        .flat_map(|retry| &retry.sinks);
    Vec::from_iter(BTreeSet::from_iter(sinks.map(|name| escape(name)))).join("|")
}

fn remove_covered_queues(pattern: &str) -> &str {
    pattern
        .split(COVERED_QUEUES_SEPARATOR)
        .next()
        .unwrap_or_default()
}

pub fn fits_pattern_limit(members: &[WorkerSpec]) -> bool {
    join_member_names(members).len()
        + join_covered_queues(members).len()
        + join_sinks(members).len()
        <= MAX_NAMES_BYTES
}

/// True if [`build_permissions`] returns `actual` for some members and destinations.
pub fn matches_permission_template(actual: &Permissions) -> bool {
    let template = build_member_permissions(&actual.user, MEMBERS_PLACEHOLDER).configure;
    let member_names = template
        .split_once(MEMBERS_PLACEHOLDER)
        .and_then(|(prefix, suffix)| {
            remove_covered_queues(&actual.configure)
                .strip_prefix(prefix)?
                .strip_suffix(suffix)
        });
    let Some(member_names) = member_names else {
        return false;
    };
    let expected = build_member_permissions(&actual.user, member_names);
    let destinations = remove_covered_queues(&actual.write).strip_prefix(&expected.write);
    remove_covered_queues(&actual.read) == expected.read
        && destinations
            .is_some_and(|names| names.is_empty() || names.starts_with(DESTINATIONS_SEPARATOR))
}

/// Returns the alternatives for the base name in the names of the objects of `members`. A long base
/// name is shortened in internal names, so it has two.
fn join_member_names(members: &[WorkerSpec]) -> String {
    let mut names = BTreeSet::new();
    for member in members.iter().map(WorkerSpec::get_owner) {
        let prefix = member.get_name_prefix();
        names.insert(escape(&prefix[NAME_PREFIX.len()..prefix.len() - ".".len()]).into_owned());
        names.insert(escape(&member.base_name).into_owned());
    }
    Vec::from_iter(names).join("|")
}

fn build_member_permissions(user_name: &str, member_names: &str) -> Permissions {
    // A lookahead selects the kind of object, so that the members are listed only once.
    let build_pattern = |roles: &str, dlq_alternative: &str| {
        let prefix = escape(NAME_PREFIX);
        let shared_names = [CLOCK_NAME, STEP_LOCK_NAME, STEP_PROBE_NAME]
            .map(escape)
            .join("|");
        format!(
            r"^(?:{shared_names})$|^(?:{prefix}(?=.*\.(?:{roles})$){dlq_alternative})(?:{member_names})\.[^.]*$"
        )
    };
    let dlq_alternative = format!("|(?=.*{}$)", escape(UNDELIVERABLE_SUFFIX));
    let store_roles = "(?:ladder|redis)-[^.]*";
    let writable_roles = [
        OUTPUT_ROLE,
        OUTPUT_FALLBACK_ROLE,
        DLQ_EXCHANGE_ROLE,
        REDELIVER_ROLE,
        store_roles,
    ];
    Permissions {
        user: user_name.into(),
        // A worker declares its steps. RabbitMQ 4.2.6 and 4.3.0 also require `configure` for a
        // passive declare. It adds little, because `read` already allows purging a queue.
        configure: build_pattern(store_roles, &dlq_alternative),
        write: build_pattern(&writable_roles.join("|"), ""),
        read: build_pattern(&format!("{store_roles}|{REDELIVER_ROLE}"), &dlq_alternative),
    }
}

/// Returns the names of the application's objects behind `output_exchange`. Returns none if a
/// message has at most one destination there.
fn list_destination_names(output_exchange: &str, snapshot: &VhostSnapshot) -> Vec<String> {
    let reachable_nodes =
        traverse_nodes([TopologyNode::Exchange(output_exchange.into())], |node| {
            let TopologyNode::Exchange(name) = node else {
                return Vec::new();
            };
            // The entry exchange of another DelayQueue is a destination, like a queue.
            if name != output_exchange
                && snapshot.get_owner_marker(node).is_some_and(is_delay_marker)
            {
                return Vec::new();
            }
            let destinations = snapshot
                .get_bindings_from(name)
                .iter()
                .map(|binding| binding.destination.clone());
            destinations
                .chain(find_alternate_exchange(snapshot, name))
                .collect()
        });
    let mut nodes = BTreeSet::from_iter(reachable_nodes);
    nodes.retain(|node| snapshot.contains_node(node) && !node.name().starts_with(NAME_PREFIX));
    let is_destination = |node: &&TopologyNode| {
        matches!(node, TopologyNode::Queue(_)) || snapshot.get_owner_marker(node).is_some()
    };
    if nodes.iter().filter(is_destination).count() < 2 {
        return Vec::new();
    }
    // An exclusive queue cannot be bound, and its name changes with each connection.
    nodes.retain(|node| {
        !snapshot
            .queues
            .get(node.name())
            .is_some_and(|queue| queue.exclusive)
    });

    nodes.iter().map(|node| node.name().into()).collect()
}

#[cfg(test)]
mod tests {
    use fancy_regex::Regex;

    use super::*;
    use crate::naming::OwnerId;

    fn build_for_exchanges(exchanges: &[&str]) -> Permissions {
        let build_worker = |exchange: &&str| WorkerSpec {
            exchange: exchange.to_string(),
            ..WorkerSpec::default()
        };
        let members = Vec::from_iter(exchanges.iter().map(build_worker));
        build_permissions("user", &members, &VhostSnapshot::default())
    }

    fn is_match(pattern: &str, name: &str) -> bool {
        Regex::new(pattern).unwrap().is_match(name).unwrap()
    }

    #[test]
    fn user_can_reach_the_objects_of_each_member() {
        let long_name = "n".repeat(230);
        let exchanges = ["orders", "a.b|(c)", &long_name];
        let permissions = build_for_exchanges(&exchanges);
        for owner in exchanges.map(OwnerId::for_delay_queue) {
            let step = owner.get_object_name("ladder-step-4s700ms");
            for pattern in [
                &permissions.configure,
                &permissions.write,
                &permissions.read,
            ] {
                assert!(is_match(pattern, &step), "{pattern} {step}");
            }
            assert!(is_match(&permissions.read, &owner.get_dlq_name()));
            assert!(is_match(
                &permissions.write,
                &owner.get_object_name(OUTPUT_ROLE)
            ));
        }
    }

    #[test]
    fn user_cannot_reach_objects_with_similar_names() {
        let permissions = build_for_exchanges(&["orders", "a.b"]);
        let names = [
            "orders",
            "orders.ladder-due",
            "orders.eu.undeliverable",
            "dormouse.orders.undeliverable",
            "dormouse.orders.eu.ladder-inbox",
            "dormouse.orders2.ladder-inbox",
            "dormouse.aXb.out",
            "dormouse.orders.retry-1",
            "dormouse.clock.ladder-inbox",
        ];
        for pattern in [permissions.configure, permissions.write, permissions.read] {
            for name in names {
                assert!(!is_match(&pattern, name), "{pattern} {name}");
            }
        }
    }

    #[test]
    fn edited_permissions_do_not_match_the_template() {
        let permissions = build_for_exchanges(&["orders", "jobs"]);
        assert!(matches_permission_template(&permissions));
        let widened = Permissions {
            read: ".*".into(),
            ..permissions
        };
        assert!(!matches_permission_template(&widened));
    }
}
