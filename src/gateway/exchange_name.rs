//! The names that a delayed exchange can have, and the names under which its messages arrive.

use std::borrow::Cow;

use crate::{
    naming::{NAME_PREFIX, OUTPUT_ROLE, ROUTING_EXCHANGE_SUFFIX},
    topology::gateway::exchanges::{InvalidName, check_exchange_name},
};

/// Returns the exchange that the broker means by `raw_name` in a declaration or a binding, if it
/// can be a delayed exchange. The broker removes line breaks from such names.
pub fn parse_exchange_name(raw_name: &[u8]) -> Result<Cow<'_, str>, InvalidName> {
    const LINE_BREAKS: [char; 2] = ['\r', '\n'];
    let mut name = Cow::from(str::from_utf8(raw_name).map_err(|_| InvalidName::Unsupported)?);
    if name.contains(LINE_BREAKS) {
        name = name.replace(LINE_BREAKS, "").into();
    }
    check_exchange_name(&name)?;
    Ok(name)
}

/// The delayed exchange that a message may have been published to.
#[derive(Debug, PartialEq)]
pub struct MessageOrigin<'a> {
    pub exchange_name: &'a str,
    /// True if a worker released the message, and false if it went straight to a routing exchange.
    pub is_released: bool,
}

/// Parses the exchange of a delivered or returned message. Only the broker can tell whether the
/// result is a gateway's exchange.
pub fn parse_message_origin(raw_name: &[u8]) -> Option<MessageOrigin<'_>> {
    let name = str::from_utf8(raw_name).ok()?;
    let internal_name = name.strip_prefix(NAME_PREFIX);
    let exchange_name = match internal_name {
        Some(name) => name.strip_suffix(OUTPUT_ROLE)?.strip_suffix('.')?,
        None => name.strip_suffix(ROUTING_EXCHANGE_SUFFIX)?,
    };
    parse_exchange_name(exchange_name.as_bytes()).ok()?;
    Some(MessageOrigin {
        exchange_name,
        is_released: internal_name.is_some(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        naming::{MAX_BASE_NAME_BYTES, OwnerId},
        topology::gateway::exchanges::get_routing_exchange_name,
    };

    #[test]
    fn line_breaks_are_removed_as_the_broker_removes_them() {
        assert_eq!(parse_exchange_name(b"or\r\nders\n").unwrap(), "orders");
        assert_eq!(parse_exchange_name(b"am\nq.x"), Err(InvalidName::Reserved));
    }

    #[test]
    fn unusable_names_are_rejected() {
        for name in [
            &b"\xff"[..],
            b"..",
            b"a\x1b[31m",
            &[b'a'; MAX_BASE_NAME_BYTES + 1],
        ] {
            assert_eq!(parse_exchange_name(name), Err(InvalidName::Unsupported));
        }
    }

    #[test]
    fn origin_is_recovered_for_every_valid_name() {
        for name in [
            "orders",
            "a.out",
            "a.due",
            "é/ü",
            &"a".repeat(MAX_BASE_NAME_BYTES),
        ] {
            let output_name = OwnerId::for_gateway(name).get_object_name(OUTPUT_ROLE);
            for (raw_name, is_released) in [
                (output_name, true),
                (get_routing_exchange_name(name), false),
            ] {
                let expected = MessageOrigin {
                    exchange_name: name,
                    is_released,
                };
                assert_eq!(parse_message_origin(raw_name.as_bytes()), Some(expected));
            }
        }
        for name in ["orders", ".due", "dormouse.orders.dead", "dormouse.layout"] {
            assert_eq!(parse_message_origin(name.as_bytes()), None);
        }
    }
}
