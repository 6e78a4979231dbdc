//! Selects the exchange for a message from its headers.
//!
//! A message without a delay skips the workers. The broker then routes it as the plugin would: in
//! order, with its `user_id` and direct reply-to, and with a return if it is `mandatory`. An
//! out-of-date catalog cannot make a message early, because its own headers decide.

use std::collections::BTreeMap;

use super::broker_link::BrokerLink;
use crate::{
    amqp::codec::{
        content::ContentHeader,
        frame::{Frame, FrameType},
        method::Method,
    },
    message::delay_request::is_due_on_arrival,
    topology::gateway::{exchanges::get_routing_exchange_name, migration::get_standby_entry_name},
};

/// By channel, the `basic.publish` to a delayed exchange whose content header has not arrived yet.
#[derive(Default)]
pub struct HeldPublishes(BTreeMap<u16, HeldPublish>);

pub struct HeldPublish {
    pub exchange_name: String,
    /// True if the exchange is still the plugin's.
    pub is_migrating: bool,
    pub routing_key: Vec<u8>,
    pub mandatory: bool,
    pub immediate: bool,
}

impl HeldPublishes {
    pub fn hold_publish(&mut self, channel: u16, publish: HeldPublish) {
        self.0.insert(channel, publish);
    }

    /// Writes the publish that is held for the channel of `next_frame`, if there is one.
    pub fn forward_held_publish(&mut self, next_frame: Frame<'_>, link: &mut BrokerLink<'_>) {
        let channel = next_frame.channel;
        let Some(publish) = self.0.remove(&channel) else {
            return;
        };
        let has_no_delay = next_frame.frame_type == FrameType::ContentHeader
            && ContentHeader::decode(next_frame.payload)
                .is_ok_and(|header| is_due_on_arrival(&header.properties.headers));
        let name = &publish.exchange_name;
        let substitute_name = match (publish.is_migrating, has_no_delay) {
            (false, true) => Some(get_routing_exchange_name(name)),
            (true, false) => Some(get_standby_entry_name(name)),
            _ => None,
        };
        if substitute_name.is_some() {
            link.session.record_exchange_rewrite(channel, name);
        }
        let method = Method::BasicPublish {
            ticket: 0,
            exchange: substitute_name.as_ref().unwrap_or(name).as_bytes(),
            routing_key: &publish.routing_key,
            mandatory: publish.mandatory,
            immediate: publish.immediate,
        };
        link.writer.write_method(channel, &method);
    }
}
