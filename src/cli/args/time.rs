//! Arguments that are delays or points in time.

use crate::{
    admin::time::get_unix_millis,
    amqp::codec::table::Field,
    message::delay_request::{DeliveryTime, parse_deliver_at},
    util::duration::{DurationMs, InvalidDuration},
};

const TIMESTAMP_HINT: &str =
    "write RFC 3339 with an offset, such as 2030-01-31T09:00:00Z, or epoch milliseconds";

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct DeliveryTimeArgs {
    /// Deliver after this delay, such as 90s or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = parse_delay)]
    delay: Option<DurationMs>,
    /// Deliver at this time. Write RFC 3339 with an offset, such as 2030-01-31T09:00:00Z, or epoch
    /// milliseconds
    #[arg(long = "at", value_name = "TIME", value_parser = parse_timestamp)]
    deliver_at_ms: Option<i64>,
}

impl DeliveryTimeArgs {
    /// Returns `None` if neither `--delay` nor `--at` was given.
    pub fn to_delivery_time(&self) -> Option<DeliveryTime> {
        match self.delay {
            Some(delay) => Some(DeliveryTime::AfterMillis(delay.as_millis())),
            None => self.deliver_at_ms.map(DeliveryTime::AtEpochMillis),
        }
    }
}

/// Parses a duration. Unlike a duration in a spec, it may be zero.
fn parse_delay(text: &str) -> Result<DurationMs, InvalidDuration> {
    match text {
        "0" | "0s" | "0ms" => Ok(DurationMs::ZERO),
        _ => text.parse(),
    }
}

/// Parses a time with the syntax of `x-deliver-at`, and returns epoch milliseconds.
pub fn parse_timestamp(text: &str) -> Result<i64, &'static str> {
    let time_ms =
        parse_deliver_at(&Field::from_text(text.to_owned())).map_err(|_| TIMESTAMP_HINT)?;
    Ok(time_ms as i64)
}

/// Like [`parse_timestamp`], but also accepts a duration, which means that long before now.
pub fn parse_timestamp_or_age(text: &str) -> Result<i64, String> {
    match text.parse::<DurationMs>() {
        Ok(age) => Ok(get_unix_millis() - age.as_millis().cast_signed()),
        Err(_) => parse_timestamp(text).map_err(|hint| format!("{hint}, or a duration such as 2h")),
    }
}
