//! A binding in the JSON format of the management API.

use serde::Deserialize;

use crate::rabbitmq::model::{Arguments, Binding, TopologyNode};

#[derive(Deserialize)]
pub struct ListedBinding {
    pub source: String,
    destination: String,
    destination_type: String,
    pub routing_key: String,
    pub arguments: Arguments,
    /// Identifies the binding in a `DELETE` request. Listings of a whole vhost do not request it.
    #[serde(default)]
    pub properties_key: String,
}

impl From<ListedBinding> for Binding {
    fn from(listed: ListedBinding) -> Self {
        let ListedBinding {
            source,
            destination,
            destination_type,
            routing_key,
            arguments,
            ..
        } = listed;
        let destination = if destination_type == "queue" {
            TopologyNode::Queue(destination)
        } else {
            TopologyNode::Exchange(destination)
        };
        Self {
            source,
            destination,
            routing_key,
            arguments,
        }
    }
}
