//! The interface between intake and a store, and the step that passes a parsed message to it.

use std::time::Instant;

use anyhow::Result;
use futures::FutureExt;

use super::parser::{MessageParser, ParsedMessage};
use crate::{
    message::{delay_request::DelayRequest, envelope::Envelope},
    scheduler::{consume::ConsumeContext, memory_budget::MemoryReservation},
    topology::strategy::stores::StoreKind,
};

/// A valid request to store or cancel a message, with or without an `x-delay-id`.
pub struct StoreCommand<'budget> {
    pub envelope: Envelope,
    pub request: DelayRequest,
    /// The earliest time at which the message is known to have been in the broker. A relative delay
    /// counts from here.
    pub arrival_time: Instant,
    /// The store drops this when it no longer holds the message in memory.
    pub reservation: MemoryReservation<'budget>,
}

/// The write side of a store, for one intake session.
pub trait MessageStore<'budget> {
    const KIND: StoreKind;

    /// Makes this session the only writer. For an ordered store, it is called before the first
    /// command. Returns false if another replica has become the writer since this session began.
    async fn acquire_epoch(&self) -> Result<bool>;

    /// Returns a future that completes when `command` is durable. In an ordered store, commands
    /// take effect in the order of the calls.
    fn apply_command(&self, command: StoreCommand<'budget>) -> impl Future<Output = Result<()>>;
}

/// Everything that one intake session needs to process a delivery.
pub struct IntakePipeline<'session, 'budget, S> {
    pub context: ConsumeContext<'session, 'budget>,
    pub parser: MessageParser<'session>,
    pub store: &'session S,
}

impl<'budget, S: MessageStore<'budget>> IntakePipeline<'_, 'budget, S> {
    /// Passes the message to the store, or to the DLQ if its request is invalid. The delivery may
    /// be acknowledged when the future completes.
    pub fn submit_message(&self, parsed: ParsedMessage) -> impl Future<Output = Result<()>> {
        let ParsedMessage {
            envelope,
            request,
            arrival_time,
        } = parsed;
        let reservation = self.context.budget.reserve_bytes(&envelope.message);
        match request {
            Ok(request) => {
                let command = StoreCommand {
                    envelope,
                    request,
                    arrival_time,
                    reservation,
                };
                self.store.apply_command(command).left_future()
            }
            Err(reason) => {
                let publish = self.context.publisher.publish_dead_letter(envelope, reason);
                // Boxing the rare case keeps every message's future small.
                Box::pin(reservation.hold_during(publish)).right_future()
            }
        }
    }
}
