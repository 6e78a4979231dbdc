//! The audit check for queues that dead-letter to each other in a cycle.

use std::collections::BTreeMap;

use super::{
    issue::AuditIssue,
    queues::{AuditedQueue, AuditedQueues},
};

/// Reports a dead-letter cycle through `start`.
///
/// Each cycle is reported for one member only: preferably the queue whose consumers reject the
/// messages, and otherwise the first by name.
pub fn check_dead_letter_cycle(start: &AuditedQueue, queues: &AuditedQueues) -> Option<AuditIssue> {
    let name = start.queue.name.as_str();
    let member_names = find_cycle(name, queues)?;
    let members: Vec<_> = member_names.iter().map(|name| &queues[name]).collect();
    let reported_member = members.iter().min_by_key(|member| {
        (
            member.get_ttl_ms().is_some(),
            member.has_delay_name(),
            &member.queue.name,
        )
    })?;
    if reported_member.queue.name != name {
        return None;
    }

    let path = format!("{} -> {name}", member_names.join(" -> "));
    if members.iter().all(|member| member.get_ttl_ms().is_some()) {
        let cause = format!(
            "dead letters go round {path} with no consumer rejecting them, and the broker drops \
             such a message"
        );
        return Some(AuditIssue::new(
            "DeadLetterCycle",
            cause,
            "point one of them at a queue that keeps it",
        ));
    }
    let cause =
        format!("dead letters go round {path}, so a message that always fails is retried for ever");
    let remedy = format!(
        "remove the dead-letter settings of {name} and cover it with a DeadLetterPolicy, which \
         ends in a dead-letter queue"
    );
    let retry_delay_ms = members
        .iter()
        .filter_map(|member| member.get_ttl_ms())
        .max();
    let suggestion = start.suggest_dead_letter_policy(retry_delay_ms);
    Some(AuditIssue::new("DeadLetterCycle", cause, remedy).with_suggestion(suggestion))
}

/// Returns the names of the queues on a cycle through `start`, in order and beginning with `start`.
fn find_cycle<'a>(start: &'a str, queues: &'a AuditedQueues) -> Option<Vec<&'a str>> {
    let mut predecessors = BTreeMap::new();
    let mut stack = vec![start];
    while !predecessors.contains_key(start) {
        let name = stack.pop()?;
        for next_name in queues[name]
            .route
            .iter()
            .flat_map(|route| &route.queues)
            .map(String::as_str)
        {
            if queues.contains_key(next_name) && !predecessors.contains_key(next_name) {
                predecessors.insert(next_name, name);
                stack.push(next_name);
            }
        }
    }

    let mut members = Vec::new();
    let mut name = start;
    while members.last() != Some(&start) {
        name = predecessors[name];
        members.push(name);
    }
    members.reverse();
    Some(members)
}
