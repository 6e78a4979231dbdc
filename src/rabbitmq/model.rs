//! Broker objects, with the JSON format of the management API.

use std::fmt;

use litemap::LiteMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

/// The argument that marks an exchange or queue as managed by Dormouse. Its value names the owner.
pub const OWNER_ARGUMENT: &str = "x-dormouse-owner";
/// The name of both the exchange argument and the policy key.
pub const ALTERNATE_EXCHANGE: &str = "alternate-exchange";
/// The queue argument. The policy key has no `x-` prefix.
pub const DEAD_LETTER_EXCHANGE_ARGUMENT: &str = "x-dead-letter-exchange";

/// The dead-letter reasons to which the broker's cycle detection applies. It drops a message that
/// returns to a queue for only these reasons, whereas a `rejected` in the cycle exempts it.
pub const CYCLE_DETECTION_REASONS: [&str; 3] = ["expired", "maxlen", "delivery_limit"];

/// RabbitMQ 4.2.8 and later refuse a policy with a longer pattern.
pub const MAX_PATTERN_BYTES: usize = 1024;

/// The exchange type of the delayed-message plugin.
pub const PLUGIN_EXCHANGE_TYPE: &str = "x-delayed-message";

/// Arguments, or a policy definition. It is a sorted vector, which for a few keys takes a third of
/// the memory of a `BTreeMap`. A vhost can have tens of thousands of them.
pub type Arguments = LiteMap<String, Value>;

/// Returns a JSON object, also if `arguments` is empty.
pub fn arguments_to_json(arguments: &Arguments) -> Value {
    arguments
        .iter()
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

/// `LiteMap` itself serializes an empty map as an array.
fn serialize_as_object<S: Serializer>(
    arguments: &Arguments,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(arguments)
}

/// Builds arguments from keys and values.
pub fn build_arguments<const N: usize>(pairs: [(&str, Value); N]) -> Arguments {
    pairs
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}

/// Returns `None` if `key` is absent or its value is not a string.
pub fn get_string_argument<'a>(arguments: &'a Arguments, key: &str) -> Option<&'a str> {
    arguments.get(key)?.as_str()
}

/// A vertex of the routing graph: an exchange or a queue, by name. It is not a cluster node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TopologyNode {
    Exchange(String),
    Queue(String),
}

impl TopologyNode {
    pub fn name(&self) -> &str {
        let (Self::Exchange(name) | Self::Queue(name)) = self;
        name
    }
}

impl fmt::Display for TopologyNode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exchange(name) => write!(formatter, "exchange {name}"),
            Self::Queue(name) => write!(formatter, "queue {name}"),
        }
    }
}

/// An exchange. Only the fields that a declaration sets are serialized.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub durable: bool,
    #[serde(default)]
    pub auto_delete: bool,
    #[serde(default)]
    pub internal: bool,
    #[serde(serialize_with = "serialize_as_object")]
    pub arguments: Arguments,
    /// The number of messages that the delayed-message plugin holds on the responding cluster node.
    #[serde(skip_serializing)]
    pub messages_delayed: Option<i64>,
}

impl Exchange {
    /// Returns a durable exchange of type `kind`.
    pub fn new(name: &str, kind: &str, arguments: Arguments) -> Self {
        Self {
            name: name.into(),
            kind: kind.into(),
            durable: true,
            arguments,
            ..Self::default()
        }
    }

    pub fn to_node(&self) -> TopologyNode {
        TopologyNode::Exchange(self.name.clone())
    }

    /// True if the exchange has the delayed-message plugin's type.
    pub fn is_plugin(&self) -> bool {
        self.kind == PLUGIN_EXCHANGE_TYPE
    }
}

/// A queue. Only the fields that a declaration sets are serialized.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub name: String,
    #[serde(rename = "type", default, skip_serializing)]
    pub kind: String,
    pub durable: bool,
    #[serde(default, skip_serializing)]
    pub auto_delete: bool,
    #[serde(default, skip_serializing)]
    pub exclusive: bool,
    #[serde(serialize_with = "serialize_as_object")]
    pub arguments: Arguments,

    #[serde(flatten, skip_serializing)]
    pub statistics: QueueStats,
}

/// Statistics, which can be several seconds old. They are absent while a queue is new or has no
/// leader.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct QueueStats {
    pub state: Option<String>,
    pub messages: Option<i64>,
    pub message_bytes: Option<i64>,
    pub consumers: Option<i64>,
    /// The number of dead letters that no queue has accepted yet.
    pub messages_dlx: Option<i64>,
    /// The name of the policy that the queue reports as being in force.
    pub policy: Option<String>,
    /// Ready messages with a `priority` above 4. Only quorum queues on RabbitMQ 4.0 to 4.2 report
    /// it.
    pub messages_ready_high: Option<i64>,
    /// The other ready messages of such a queue.
    pub messages_ready_normal: Option<i64>,
    /// Absent until the queue has been used.
    pub message_stats: Option<DeliveryRates>,
}

/// The Raft state of one replica of a quorum queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReplicaState {
    /// It is in term 0, so it has never had a leader or a message.
    NeverElected,
    /// Its node is reachable, and runs no process for it.
    NoProcess,
    /// It has had a leader, or its state is unknown.
    Other,
}

/// The rates in a queue's `message_stats`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeliveryRates {
    /// Deliveries to consumers with manual acknowledgements, including redeliveries.
    pub deliver_details: Rate,
    pub redeliver_details: Rate,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Rate {
    /// Messages per second.
    pub rate: f64,
}

impl Queue {
    /// Returns a durable quorum queue, and adds `x-queue-type` to `arguments`.
    pub fn new_quorum(name: &str, mut arguments: Arguments) -> Self {
        arguments.insert("x-queue-type".into(), "quorum".into());
        Self {
            name: name.into(),
            kind: "quorum".into(),
            durable: true,
            arguments,
            ..Self::default()
        }
    }

    pub fn to_node(&self) -> TopologyNode {
        TopologyNode::Queue(self.name.clone())
    }

    /// Returns `None` unless the queue's state is `running` and the broker reports a count.
    pub fn get_message_count(&self) -> Option<i64> {
        self.statistics
            .messages
            .filter(|_| self.statistics.state.as_deref() == Some("running"))
    }
}

/// A binding from the exchange `source`.
#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub source: String,
    pub destination: TopologyNode,
    pub routing_key: String,
    pub arguments: Arguments,
}

impl Binding {
    /// Returns a binding that matches every message on a fanout or headers exchange.
    pub fn new_match_all(source: &str, destination: TopologyNode) -> Self {
        Self {
            source: source.into(),
            destination,
            routing_key: String::new(),
            arguments: Arguments::new(),
        }
    }

    /// Returns a headers binding that matches if `header` equals `value`. `header` may start with
    /// `x-`.
    pub fn new_header_match(
        source: &str,
        destination: TopologyNode,
        header: &str,
        value: Value,
    ) -> Self {
        let arguments = build_arguments([("x-match", "all-with-x".into()), (header, value)]);
        Self {
            arguments,
            ..Self::new_match_all(source, destination)
        }
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "binding from {} to {}",
            self.source, self.destination
        )?;
        if !self.routing_key.is_empty() {
            write!(formatter, " with key {:?}", self.routing_key)?;
        }
        let mut conditions = self.arguments.iter().filter(|(key, _)| *key != "x-match");
        conditions.try_for_each(|(key, value)| write!(formatter, " on {key}={value}"))
    }
}

/// A policy or an operator policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub name: String,
    pub pattern: String,
    #[serde(rename = "apply-to")]
    pub apply_to: String,
    pub priority: i64,
    #[serde(serialize_with = "serialize_as_object")]
    pub definition: Arguments,
}

impl Policy {
    /// Formats every field except for the name, on one line.
    pub fn format_summary(&self) -> String {
        let definition = arguments_to_json(&self.definition);
        format!(
            "{definition} for {} that match {}, at priority {}",
            self.apply_to, self.pattern, self.priority
        )
    }
}

/// A user in the broker's internal database.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct User {
    pub name: String,
    #[serde(default)]
    pub password_hash: String,
    pub tags: Vec<String>,
}

/// A user's permissions in the vhost. Each is a regular expression for object names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permissions {
    pub user: String,
    pub configure: String,
    pub write: String,
    pub read: String,
}

impl Permissions {
    pub fn format_summary(&self) -> String {
        format!(
            "configure {}, write {}, read {}",
            self.configure, self.write, self.read
        )
    }
}
