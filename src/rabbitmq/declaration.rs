//! Declares a queue over AMQP. The broker completes such a declaration even if its client
//! disconnects, whereas it abandons a management request halfway.

use anyhow::{Result, bail};
use serde_json::Value;

use super::model::{Arguments, Queue};
use crate::amqp::{
    client::connection::{ChannelRequest, RequestChannel},
    codec::{
        method::EncodedTable,
        table::{Field, FieldTable},
    },
};

/// Declares `queue` as durable. Each of its arguments must be a string, an integer or `true`.
pub async fn declare_queue(channel: &mut impl RequestChannel, queue: &Queue) -> Result<()> {
    let request = ChannelRequest::DeclareQueue {
        queue: &queue.name,
        arguments: EncodedTable(&encode_arguments(&queue.arguments)?),
    };
    channel.send_and_receive_reply(&request).await?;
    Ok(())
}

fn encode_arguments(arguments: &Arguments) -> Result<Vec<u8>> {
    let mut fields = Vec::new();
    for (name, value) in arguments.iter() {
        let field = match value {
            Value::Bool(true) => Field::new_true(),
            Value::String(text) => Field::from_text(text.clone()),
            _ if let Some(number) = value.as_i64() => Field::from_integer(number),
            _ => bail!("cannot encode the value {value} of the queue argument {name}"),
        };
        fields.push((name.clone().into(), field));
    }
    Ok(FieldTable(fields).encode_to_vec())
}
