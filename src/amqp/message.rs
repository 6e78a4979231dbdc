//! An AMQP message.

use bytes::Bytes;

use super::codec::properties::Properties;

/// A message, without the exchange that it is published to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub routing_key: Bytes,
    pub properties: Properties,
    pub body: Bytes,
}
