//! Predicts where the broker routes a message.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde_json::Value as Json;

use super::model::{Binding, TopologyNode, get_string_argument};
use crate::amqp::{
    Message,
    codec::table::{Field, FieldTable, FieldValue},
};

/// The exchanges that can be reached from one exchange, by name.
#[derive(Debug, Default)]
pub struct RoutingTable(pub BTreeMap<String, ExchangeRoutes>);

/// The settings that determine how one exchange routes.
#[derive(Debug)]
pub struct ExchangeRoutes {
    pub exchange_type: String,
    /// True for the entry exchange of a DelayQueue, whose internal queues must not be bound to.
    pub is_entry_exchange: bool,
    pub bindings: Vec<Binding>,
    pub alternate_exchange: AlternateExchange,
}

/// Where an exchange sends a message that matches no binding.
#[derive(Debug)]
pub enum AlternateExchange {
    None,
    Named(String),
    /// The exchange has a policy that could not be read, or its alternate exchange is the default
    /// exchange.
    Unknown,
}

impl RoutingTable {
    /// Returns the queues that receive `message` when it is published to `exchange`.
    ///
    /// An exchange whose routing cannot be predicted, such as one of a plugin's type, is returned
    /// in place of its queues. So is the entry exchange of a DelayQueue.
    pub fn find_destinations(&self, exchange: &str, message: &Message) -> BTreeSet<TopologyNode> {
        let headers = &message.properties.headers;
        let cc_keys = headers
            .get("CC")
            .into_iter()
            .flat_map(Field::iter_items)
            .filter_map(|key| key.as_text().cloned());
        let routing_keys: Vec<Bytes> = cc_keys.chain([message.routing_key.clone()]).collect();
        let mut destinations = BTreeSet::new();
        let mut visited = BTreeSet::new();
        let mut unvisited = vec![TopologyNode::Exchange(exchange.into())];
        while let Some(node) = unvisited.pop() {
            let TopologyNode::Exchange(name) = &node else {
                destinations.insert(node);
                continue;
            };
            let Some(routes) = self.0.get(name) else {
                continue;
            };
            let is_first_visit = visited.insert(name.clone());
            if !is_first_visit {
                continue;
            }
            match routes.find_next_nodes(&routing_keys, headers) {
                Some(next_nodes) => unvisited.extend(next_nodes),
                None => _ = destinations.insert(node),
            }
        }
        destinations
    }
}

impl ExchangeRoutes {
    /// Returns `None` if the result cannot be predicted.
    fn find_next_nodes(
        &self,
        routing_keys: &[Bytes],
        headers: &FieldTable,
    ) -> Option<Vec<TopologyNode>> {
        if self.is_entry_exchange {
            return None;
        }
        let mut next_nodes = Vec::new();
        for binding in &self.bindings {
            let pattern = binding.routing_key.as_bytes();
            let is_match = match self.exchange_type.as_str() {
                "fanout" => true,
                "direct" => routing_keys.iter().any(|key| key == pattern),
                "topic" => routing_keys.iter().any(|key| matches_topic(pattern, key)),
                "headers" => matches_headers(binding, headers)?,
                _ => return None,
            };
            if is_match {
                next_nodes.push(binding.destination.clone());
            }
        }
        match &self.alternate_exchange {
            AlternateExchange::Named(name) if next_nodes.is_empty() => {
                Some(vec![TopologyNode::Exchange(name.clone())])
            }
            AlternateExchange::Unknown if next_nodes.is_empty() => None,
            _ => Some(next_nodes),
        }
    }
}

/// An empty key has no words.
fn split_words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|byte| *byte == b'.').filter(|_| !key.is_empty())
}

/// Returns whether a topic binding with `pattern` matches `routing_key`.
pub fn matches_topic(pattern: &[u8], routing_key: &[u8]) -> bool {
    let words: Vec<_> = split_words(routing_key).collect();
    // Element `count` says whether the pattern so far matches the first `count` words.
    let mut matches_prefix = vec![false; words.len() + 1];
    matches_prefix[0] = true;
    for pattern_word in split_words(pattern) {
        if pattern_word == b"#" {
            for count in 1..=words.len() {
                matches_prefix[count] |= matches_prefix[count - 1];
            }
        } else {
            for count in (1..=words.len()).rev() {
                let matches_word = pattern_word == b"*" || pattern_word == words[count - 1];
                matches_prefix[count] = matches_prefix[count - 1] && matches_word;
            }
            matches_prefix[0] = false;
        }
    }
    matches_prefix[words.len()]
}

/// Returns `None` if the management API's JSON does not preserve a value that the binding compares.
fn matches_headers(binding: &Binding, headers: &FieldTable) -> Option<bool> {
    let mode = get_string_argument(&binding.arguments, "x-match").unwrap_or("all");
    let is_compared =
        |name: &str| name != "x-match" && (mode.ends_with("-with-x") || !name.starts_with("x-"));
    let conditions = binding
        .arguments
        .iter()
        .filter(|(name, _)| is_compared(name));
    let results = conditions.map(|(name, expected)| match headers.get(name) {
        Some(field) => compare_header(field, expected),
        None => Some(false),
    });
    let results: Vec<bool> = results.collect::<Option<_>>()?;
    Some(if mode.starts_with("any") {
        results.contains(&true)
    } else {
        !results.contains(&false)
    })
}

fn compare_header(field: &Field, expected: &Json) -> Option<bool> {
    match (field.decode_value(), expected) {
        // A void argument, which matches any value, is listed as this string.
        (_, Json::String(expected)) if expected == "undefined" => None,
        (FieldValue::Text(actual), Json::String(expected)) => Some(actual == expected.as_bytes()),
        (FieldValue::Bool(actual), Json::Bool(expected)) => Some(actual == *expected),
        (FieldValue::Integer(actual), Json::Number(expected)) if expected.is_i64() => {
            Some(expected.as_i64() == Some(actual))
        }
        (FieldValue::Text(_), Json::Bool(_) | Json::Number(_))
        | (FieldValue::Bool(_) | FieldValue::Integer(_), Json::String(_)) => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::amqp::codec::properties::Properties;

    fn create_binding(destination: TopologyNode, routing_key: &str, arguments: Json) -> Binding {
        let arguments = serde_json::from_value(arguments).unwrap();
        Binding {
            source: String::new(),
            destination,
            routing_key: routing_key.into(),
            arguments,
        }
    }

    #[test]
    fn topic_wildcards_match_whole_words() {
        let matching = [
            ("#", ""),
            ("#", "a.b"),
            ("a.#", "a"),
            ("*.b", "a.b"),
            ("#.c.#", "a.b.c"),
            ("", ""),
            ("a.*", "a."),
        ];
        for (pattern, key) in matching {
            assert!(
                matches_topic(pattern.as_bytes(), key.as_bytes()),
                "{pattern:?} must match {key:?}"
            );
        }
        for (pattern, key) in [
            ("*", ""),
            ("*", "a.b"),
            ("a.*", "a"),
            ("a", "ab"),
            ("#.c", "c.d"),
            ("", "a"),
        ] {
            assert!(
                !matches_topic(pattern.as_bytes(), key.as_bytes()),
                "{pattern:?} must not match {key:?}"
            );
        }
    }

    #[test]
    fn headers_binding_follows_its_match_mode() {
        let headers = FieldTable::from_fields([
            ("size", Field::from_integer(3)),
            ("x-kind", Field::from_text("a")),
        ]);
        let matches = |arguments| {
            matches_headers(
                &create_binding(TopologyNode::Queue("q".into()), "", arguments),
                &headers,
            )
        };
        assert_eq!(matches(json!({"size": 3, "x-kind": "ignored"})), Some(true));
        assert_eq!(
            matches(json!({"x-match": "all-with-x", "size": 3, "x-kind": "b"})),
            Some(false)
        );
        assert_eq!(
            matches(json!({"x-match": "any", "size": "3", "colour": "red"})),
            Some(false)
        );
        assert_eq!(
            matches(json!({"x-match": "any-with-x", "size": 4, "x-kind": "a"})),
            Some(true)
        );
        assert_eq!(matches(json!({"size": "undefined"})), None);
    }

    #[test]
    fn routing_follows_alternate_exchanges_and_stops_at_unknown_types() {
        let exchange = |name: &str| TopologyNode::Exchange(name.into());
        let queue = |name: &str| TopologyNode::Queue(name.into());
        let build_routes = |exchange_type: &str,
                            destinations: &[(TopologyNode, &str)],
                            alternate| ExchangeRoutes {
            exchange_type: exchange_type.into(),
            is_entry_exchange: false,
            bindings: destinations
                .iter()
                .map(|(node, key)| create_binding(node.clone(), key, json!({})))
                .collect(),
            alternate_exchange: alternate,
        };
        let table = RoutingTable(BTreeMap::from([
            (
                "events".into(),
                build_routes(
                    "direct",
                    &[(queue("a"), "a"), (exchange("hash"), "a")],
                    AlternateExchange::Named("fallback".into()),
                ),
            ),
            (
                "hash".into(),
                build_routes(
                    "x-consistent-hash",
                    &[(queue("shard"), "1")],
                    AlternateExchange::None,
                ),
            ),
            (
                "fallback".into(),
                build_routes(
                    "fanout",
                    &[(queue("b"), ""), (exchange("events"), "")],
                    AlternateExchange::None,
                ),
            ),
        ]));
        let find_destinations = |key: &'static str| {
            let message = Message {
                routing_key: key.into(),
                properties: Properties::default(),
                body: Bytes::new(),
            };
            Vec::from_iter(table.find_destinations("events", &message))
        };
        assert_eq!(find_destinations("a"), [exchange("hash"), queue("a")]);
        assert_eq!(find_destinations("other"), [queue("b")]);
    }
}
