//! Builds the policies of a retry group. Their number does not depend on the queues that its
//! patterns match.
//!
//! From the lowest priority to the highest, they are:
//!
//! 1. The override policy for the DLQs.
//! 2. For each queue type, a *class* for no foreign policy, and one for each foreign policy. It
//!    copies that policy's keys, and also applies to queues that do not exist yet.
//! 3. *Exceptions*, which name the queues whose arguments need another definition than their class.
//! 4. *Holds*, which name the queues that must keep their present definition for now.
//!
//! A policy's name is a digest of its content. So an edit adds the new policies before it deletes
//! the old ones, and no queue is left without one.

use std::{cmp::Reverse, collections::BTreeMap};

use fancy_regex::escape;
use serde_json::json;

use super::{adoption, coverage::Coverage, identity, inputs::GroupInputs};
use crate::{
    api::queue_selector::QueueSelector,
    diagnostic::{Finding, Reason},
    naming::{DLQ_SUFFIX, NAME_PREFIX},
    rabbitmq::{
        model::{
            Arguments, DEAD_LETTER_EXCHANGE_ARGUMENT, OWNER_ARGUMENT, Policy, Queue, TopologyNode,
            arguments_to_json, build_arguments,
        },
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::{APPLY_TO_QUORUM_QUEUES, policy_key, queue_type},
        dead_letter::source_queue,
        desired::{policies, state::ReconcileMode},
        policy_match::{self, PolicyScope},
        routing::dead_letters::{find_dead_letter_route, group_routing_keys_by_queue},
        settings::{is_at_least_once, merge_settings},
    },
    util::{digest::compute_digest, glob::Glob},
};

/// The offsets from the lowest priority. That of a class is above the overlay of strategy Tiers.
const CLASS_PRIORITY_OFFSET: i64 = 2;
const EXCEPTION_PRIORITY_OFFSET: i64 = 10_000;
const HOLD_PRIORITY_OFFSET: i64 = EXCEPTION_PRIORITY_OFFSET + 1;

pub struct OverlaySet {
    /// In the order in which they must be written.
    pub policies: Vec<Policy>,
    /// The lowest priority of an exception or a hold.
    pub exception_priority: i64,
    /// True if the queues stay under strategy Tiers, because the worker is not ready yet.
    pub is_postponed: bool,
    pub findings: Vec<Finding>,
}

struct OverlayBuilder<'a> {
    inputs: &'a GroupInputs,
    snapshot: &'a VhostSnapshot,
    lowest_priority: i64,
    policies: Vec<Policy>,
    findings: Vec<Finding>,
}

impl OverlaySet {
    pub fn new(inputs: &GroupInputs, coverage: &Coverage, snapshot: &VhostSnapshot) -> Self {
        // A group that a deleted resource has left has no worker, so it must not get dead letters.
        let mut claimed_names = inputs.claimed_group_names.clone();
        claimed_names.insert(inputs.owner.base_name.clone());
        let abandoned_priorities =
            identity::list_abandoned_groups(&inputs.queues, &claimed_names, snapshot)
                .into_iter()
                .flat_map(|group| identity::iter_policies(&group, snapshot))
                .map(|policy| policy.priority);
        let mut builder = OverlayBuilder {
            inputs,
            snapshot,
            lowest_priority: abandoned_priorities
                .fold(policies::compute_priority(snapshot), i64::max),
            policies: Vec::new(),
            findings: Vec::new(),
        };
        let has_tiers_overlay = |name: &String| {
            snapshot
                .policies
                .contains_key(&policies::get_overlay_name(&TopologyNode::Queue(
                    name.clone(),
                )))
        };
        let is_postponed = !inputs.is_worker_ready
            && identity::iter_overlays(&inputs.owner, snapshot)
                .next()
                .is_none()
            && coverage.definitions.keys().any(has_tiers_overlay);
        if inputs.resource_mode != ReconcileMode::Destroy {
            builder.add_dlq_policies(coverage);
            if !is_postponed {
                builder.add_classes_and_exceptions(coverage);
            }
            builder.add_holds();
        }
        builder
            .policies
            .sort_by_key(|policy| Reverse(policy.priority));
        Self {
            exception_priority: builder
                .lowest_priority
                .saturating_add(EXCEPTION_PRIORITY_OFFSET),
            policies: builder.policies,
            is_postponed,
            findings: builder.findings,
        }
    }
}

impl OverlayBuilder<'_> {
    /// Adds copies of `template` that match `regexes`, if `required_pattern` matches too.
    fn add_policies(
        &mut self,
        template: &Policy,
        required_pattern: Option<&str>,
        regexes: Vec<String>,
    ) {
        let condition = required_pattern.map(|pattern| format!("(?=.*?(?:{pattern}))"));
        let Some(patterns) = policies::join_alternatives(&condition.unwrap_or_default(), regexes)
        else {
            let cause = "a queue pattern is too long to be combined with the pattern of a policy";
            let finding = Finding::new(Reason::UnreadablePolicy, cause);
            self.findings
                .push(finding.with_remedy("shorten one of them, or list the queues in queues"));
            return;
        };
        for pattern in patterns {
            let mut policy = Policy {
                pattern,
                ..template.clone()
            };
            policies::remove_refused_keys(&mut policy.definition, self.snapshot.version);
            let content = json!([
                policy.pattern,
                policy.apply_to,
                policy.priority,
                arguments_to_json(&policy.definition)
            ]);
            let digest = compute_digest([content.to_string()]);
            let role = format!("{}{}", identity::POLICY_ROLE_PREFIX, &digest[..12]);
            policy.name = self.inputs.owner.get_object_name(&role);
            self.policies.push(policy);
        }
    }

    fn build_template(
        &self,
        is_quorum: bool,
        priority_offset: i64,
        definition: Arguments,
    ) -> Policy {
        Policy {
            name: String::new(),
            pattern: String::new(),
            apply_to: if is_quorum {
                APPLY_TO_QUORUM_QUEUES
            } else {
                "classic_queues"
            }
            .into(),
            priority: self.lowest_priority.saturating_add(priority_offset),
            definition,
        }
    }

    /// Adds policies that give each of `queues` its definition.
    fn add_named_policies(&mut self, priority_offset: i64, queues: Vec<(&Queue, Arguments)>) {
        let mut groups = BTreeMap::<_, (Policy, Vec<String>)>::new();
        for (queue, definition) in queues {
            let is_quorum = queue.kind == queue_type::QUORUM;
            let key = (is_quorum, arguments_to_json(&definition).to_string());
            let build_group = || {
                (
                    self.build_template(is_quorum, priority_offset, definition),
                    Vec::new(),
                )
            };
            groups
                .entry(key)
                .or_insert_with(build_group)
                .1
                .push(escape(&queue.name).into());
        }
        for (template, regexes) in groups.into_values() {
            self.add_policies(&template, None, regexes);
        }
    }

    fn add_dlq_policies(&mut self, coverage: &Coverage) {
        let (inputs, snapshot) = (self.inputs, self.snapshot);
        let mut sources = inputs.queues.clone();
        sources
            .names
            .retain(|name| !coverage.unsupported_queues.contains(name));
        let unmatched_sources = inputs
            .dlq_sources
            .iter()
            .filter(|name| !inputs.queues.matches_pattern(name));
        sources.names.extend(unmatched_sources.cloned());
        let template = policies::build_override_policy(snapshot, "", String::new());
        self.add_policies(&template, None, sources.list_regexes(DLQ_SUFFIX));

        let is_foreign_dlq = |queue: &&Queue| {
            queue.kind == queue_type::QUORUM
                && !queue.arguments.contains_key(OWNER_ARGUMENT)
                && !inputs.queues.names.contains(&queue.name)
                && !inputs.claimed_queues.names.contains(&queue.name)
                && queue
                    .name
                    .strip_suffix(DLQ_SUFFIX)
                    .is_some_and(|name| sources.selects_queue(name))
        };
        let foreign_dlqs = snapshot.queues.values().filter(is_foreign_dlq);
        let exceptions = foreign_dlqs
            .map(|queue| (queue, self.get_unchanged_definition(queue)))
            .collect();
        self.add_named_policies(EXCEPTION_PRIORITY_OFFSET, exceptions);
    }

    fn add_classes_and_exceptions(&mut self, coverage: &Coverage) {
        let (inputs, snapshot) = (self.inputs, self.snapshot);
        let mut selector = inputs.queues.clone();
        selector
            .names
            .retain(|name| !coverage.unsupported_queues.contains(name));
        for is_quorum in [true, false] {
            self.add_classes(is_quorum, &selector);
        }

        let mut exceptions = Vec::new();
        for (name, definition) in &coverage.definitions {
            let queue = &snapshot.queues[name];
            let inherited = policy_match::get_inherited_definition(snapshot, &queue.to_node());
            let is_quorum = queue.kind == queue_type::QUORUM;
            if *definition != self.build_class_definition(is_quorum, inherited.unwrap_or_default())
            {
                exceptions.push((queue, definition.clone()));
            }
        }
        let matched_names = coverage
            .unsupported_queues
            .iter()
            .filter(|name| selector.matches_pattern(name));
        for queue in matched_names.filter_map(|name| snapshot.queues.get(name)) {
            let definition = self.get_unchanged_definition(queue);
            // The argument overrides all that the class of a classic queue adds.
            let is_class_harmless = (definition.contains_key(policy_key::DEAD_LETTER_EXCHANGE)
                && !inputs.should_adopt)
                || (queue.kind == queue_type::CLASSIC
                    && queue.arguments.contains_key(DEAD_LETTER_EXCHANGE_ARGUMENT)
                    && !definition.contains_key(policy_key::DEAD_LETTER_ROUTING_KEY));
            if !is_class_harmless {
                exceptions.push((queue, definition));
            }
        }
        let sink_names = &coverage.list_sinks() | &inputs.consumed_sinks;
        for sink in sink_names
            .iter()
            .filter_map(|name| snapshot.queues.get(name))
        {
            if sink.kind == queue_type::QUORUM {
                let covered_definition = coverage.definitions.get(&sink.name).cloned();
                let mut definition =
                    covered_definition.unwrap_or_else(|| self.get_unchanged_definition(sink));
                adoption::lift_redelivery_limits(&mut definition);
                exceptions.retain(|(queue, _)| queue.name != sink.name);
                exceptions.push((sink, definition));
            }
        }
        self.add_named_policies(EXCEPTION_PRIORITY_OFFSET, exceptions);
    }

    fn add_classes(&mut self, is_quorum: bool, selector: &QueueSelector) {
        let snapshot = self.snapshot;
        let scope = PolicyScope::for_queue_type(is_quorum, snapshot.version);
        let mut foreign_policies = Vec::from_iter(policy_match::list_foreign_policies(snapshot));
        foreign_policies.retain(|policy| scope.accepts_policy(policy));
        foreign_policies.sort_by_key(|policy| Reverse(policy.priority));

        let mut remaining = selector.clone();
        let ranks = (1..=foreign_policies.len() as i64).rev();
        for (policy, rank) in foreign_policies.into_iter().zip(ranks) {
            let is_match = |name: &str| snapshot.pattern_cache.is_match(&policy.pattern, name);
            let names = remaining
                .names
                .extract_if(.., |name| is_match(name) != Some(false));
            let listed = QueueSelector {
                names: names.collect(),
                patterns: Vec::new(),
            };
            let mut matched = QueueSelector {
                names: [].into(),
                patterns: selector.patterns.clone(),
            };
            matched
                .patterns
                .retain(|pattern| may_overlap(pattern, &policy.pattern));
            if listed.is_empty() && matched.is_empty() {
                continue;
            }
            if is_match("").is_none() {
                self.findings
                    .push(policy_match::build_unreadable_finding(policy));
            }
            let definition = self.build_class_definition(is_quorum, policy.definition.clone());
            let template = self.build_template(is_quorum, CLASS_PRIORITY_OFFSET + rank, definition);
            self.add_policies(&template, None, listed.list_regexes(""));
            self.add_policies(&template, Some(&policy.pattern), matched.list_regexes(""));
        }
        let definition = self.build_class_definition(is_quorum, Arguments::new());
        let template = self.build_template(is_quorum, CLASS_PRIORITY_OFFSET, definition);
        self.add_policies(&template, None, remaining.list_regexes(""));
    }

    /// Returns the definition for a queue without arguments. A dead-letter exchange in `inherited`
    /// is left alone, unless it is adopted.
    fn build_class_definition(&self, is_quorum: bool, inherited: Arguments) -> Arguments {
        if inherited.contains_key(policy_key::DEAD_LETTER_EXCHANGE) && !self.inputs.should_adopt {
            return inherited;
        }
        let is_at_least_once = is_quorum && !source_queue::drops_oldest_messages(&inherited);
        let delivery_limit = self.inputs.delivery_limit.filter(|_| is_quorum);
        let mut definition = source_queue::add_dead_letter_keys(
            inherited,
            &self.inputs.owner.base_name,
            delivery_limit,
        );
        if is_at_least_once {
            source_queue::enable_at_least_once(&mut definition);
        }
        definition
    }

    /// Returns a definition under which `queue` behaves as without Dormouse. The broker refuses an
    /// empty one.
    fn get_unchanged_definition(&self, queue: &Queue) -> Arguments {
        match policy_match::get_inherited_definition(self.snapshot, &queue.to_node()) {
            Ok(definition) if !definition.is_empty() => definition,
            _ if queue.kind == queue_type::QUORUM => {
                build_arguments([(policy_key::DEAD_LETTER_STRATEGY, "at-most-once".into())])
            }
            _ => build_arguments([(policy_key::OVERFLOW, "drop-head".into())]),
        }
    }

    /// Holds each queue whose dead letters would be lost if the obsolete policies were deleted now.
    fn add_holds(&mut self) {
        let (inputs, snapshot) = (self.inputs, self.snapshot);
        let stored_overlays = Vec::from_iter(identity::iter_overlays(&inputs.owner, snapshot));
        let is_required = |stored: &&Policy| {
            self.policies
                .iter()
                .any(|policy| policy.name == stored.name)
        };
        let is_stored = |policy: &Policy| snapshot.policies.contains_key(&policy.name);
        if stored_overlays.is_empty()
            || (stored_overlays.iter().all(is_required) && self.policies.iter().all(is_stored))
        {
            return;
        }
        let own_prefix = inputs.owner.get_name_prefix();
        let other_policies = snapshot
            .policies
            .values()
            .filter(|policy| !policy.name.starts_with(&own_prefix));
        let mut holds = Vec::new();
        // Dead letters without a route would keep their queue on hold forever.
        let keys_by_queue = group_routing_keys_by_queue(snapshot);
        let has_route = |queue: &&Queue| {
            let settings = merge_settings(snapshot, &queue.to_node(), None);
            find_dead_letter_route(&queue.name, &settings, &keys_by_queue, snapshot)
                .is_none_or(|route| !route.queues.is_empty())
        };
        for queue in snapshot.queues.values().filter(has_route) {
            let is_claimed = !queue.arguments.contains_key(DEAD_LETTER_EXCHANGE_ARGUMENT)
                && inputs.claimed_queues.selects_queue(&queue.name)
                && !inputs.queues.selects_queue(&queue.name);
            let may_hold_dead_letters = source_queue::may_hold_dead_letters(&queue.name, snapshot);
            if !is_claimed && !may_hold_dead_letters {
                continue;
            }
            let node = queue.to_node();
            let current =
                policy_match::find_effective_policy(snapshot.policies.values(), &node, snapshot);
            let Some(current) = current
                .ok()
                .flatten()
                .filter(|policy| stored_overlays.contains(policy))
            else {
                continue;
            };
            let next = policy_match::find_effective_policy(
                other_policies.clone().chain(&self.policies),
                &node,
                snapshot,
            );
            let next = next.ok().flatten();
            let stays_at_least_once =
                next.is_some_and(|policy| is_at_least_once(&policy.definition));
            if may_hold_dead_letters
                && is_at_least_once(&current.definition)
                && !stays_at_least_once
            {
                self.findings
                    .push(source_queue::build_held_dead_letters_finding(&queue.name));
            } else if !is_claimed || next.is_some_and(|policy| policy.name.starts_with(NAME_PREFIX))
            {
                continue;
            } else {
                let cause = format!(
                    "queue {} keeps its policy until its new owner has covered it",
                    queue.name
                );
                self.findings
                    .push(Finding::new(Reason::RivalPending, cause));
            }
            holds.push((queue, current.definition.clone()));
        }
        self.add_named_policies(HOLD_PRIORITY_OFFSET, holds);
    }
}

/// False if no name can match both `pattern` and the regular expression `regex`, as far as their
/// literal prefixes show.
fn may_overlap(pattern: &Glob, regex: &str) -> bool {
    let Some(body) = regex.strip_prefix('^').filter(|body| !body.contains('|')) else {
        return true;
    };
    let is_literal =
        |character: char| character.is_ascii_alphanumeric() || "-_:".contains(character);
    let mut literal_length = body
        .find(|character| !is_literal(character))
        .unwrap_or(body.len());
    // A quantifier makes the character before it optional.
    if body[literal_length..].starts_with(['*', '?', '{']) {
        literal_length = literal_length.saturating_sub(1);
    }
    let regex_prefix = &body[..literal_length];
    let glob_prefix = pattern.get_literal_prefix();
    regex_prefix.starts_with(glob_prefix) || glob_prefix.starts_with(regex_prefix)
}
