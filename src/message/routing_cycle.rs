//! Ends a cycle of bindings that leads from a gateway's routing exchange back to its entry
//! exchange.
//!
//! The broker ends a cycle within one publish. But each release is a new publish, so the message
//! itself must count how often it has entered an inbox without a delay.

use super::{
    delay_request::is_due_on_arrival, headers::PASS_COUNT_HEADER, reject_reason::RejectReason,
};
use crate::amqp::codec::table::{Field, FieldTable};

/// It allows for a chain of this many delayed exchanges.
const MAX_PASS_COUNT: i64 = 8;

/// Returns the count in `headers`. Read it before the internal headers are removed.
pub fn get_pass_count(headers: &FieldTable) -> i64 {
    headers
        .get(PASS_COUNT_HEADER)
        .and_then(Field::as_integer)
        .unwrap_or(0)
}

/// Writes the count that follows `previous_count` to `headers`, unless they request a delay. Fails
/// if it is over the limit.
pub fn record_pass(headers: &mut FieldTable, previous_count: i64) -> Result<(), RejectReason> {
    if !is_due_on_arrival(headers) {
        return Ok(());
    }
    if previous_count >= MAX_PASS_COUNT {
        return Err(RejectReason::RoutingCycle);
    }
    headers.set(
        PASS_COUNT_HEADER,
        Field::from_integer(previous_count.max(0) + 1),
    );
    Ok(())
}
