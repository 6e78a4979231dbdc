//! Keeps a client from logging in as someone that it could not be on a direct connection.

use bytes::Bytes;

use super::close_reason::{CloseReason, ReplyCode};
use crate::amqp::codec::table::FieldTable;

/// With this mechanism, the broker would take the gateway's certificate for the client's.
const EXTERNAL_MECHANISM: &[u8] = b"EXTERNAL";
/// By default, the broker accepts this user only from its own host.
const LOOPBACK_USER: &[u8] = b"guest";

/// Removes the mechanisms that cannot be relayed from the list in `connection.start`.
pub fn filter_mechanisms(mechanisms: &[u8]) -> Vec<u8> {
    let names = mechanisms.split(|byte| *byte == b' ');
    Vec::from_iter(names.filter(|name| *name != EXTERNAL_MECHANISM)).join(&b' ')
}

/// Checks the arguments of `connection.start-ok`. `is_remote_client_via_loopback` is true if the
/// broker takes the client for a local one, although it is not.
pub fn check_login(
    mechanism: &[u8],
    response: &[u8],
    is_remote_client_via_loopback: bool,
) -> Result<(), CloseReason> {
    let cause = if mechanism == EXTERNAL_MECHANISM {
        "the gateway cannot relay a login with a client certificate; use a password"
    } else if is_remote_client_via_loopback && may_be_loopback_user(mechanism, response) {
        "the gateway is on the broker's host, so a remote client must log in with PLAIN or AMQPLAIN, and not as 'guest'"
    } else {
        return Ok(());
    };
    Err(CloseReason::new(ReplyCode::AccessRefused, cause))
}

/// ANONYMOUS logs in as that user by default, and the users of other mechanisms are unknown.
fn may_be_loopback_user(mechanism: &[u8], response: &[u8]) -> bool {
    match mechanism {
        b"PLAIN" => response
            .split(|byte| *byte == 0)
            .nth(1)
            .is_none_or(|user| user == LOOPBACK_USER),
        b"AMQPLAIN" => {
            let fields = FieldTable::decode(Bytes::copy_from_slice(response)).unwrap_or_default();
            let user = fields.get("LOGIN").and_then(|field| field.as_text());
            user.is_none_or(|user| user == LOOPBACK_USER)
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::amqp::codec::table::Field;

    #[test]
    fn external_is_neither_offered_nor_accepted() {
        assert_eq!(
            filter_mechanisms(b"PLAIN EXTERNAL AMQPLAIN"),
            b"PLAIN AMQPLAIN"
        );
        assert!(check_login(b"EXTERNAL", b"", false).is_err());
    }

    #[test]
    fn remote_client_of_a_local_broker_cannot_be_guest() {
        let build_table = |user: &'static str| {
            FieldTable::from_fields([("LOGIN", Field::from_text(user))]).encode_to_vec()
        };
        for (mechanism, response, is_allowed) in [
            ("PLAIN", b"\0guest\0guest".to_vec(), false),
            ("PLAIN", b"\0orders\0guest".to_vec(), true),
            ("AMQPLAIN", build_table("guest"), false),
            ("AMQPLAIN", build_table("orders"), true),
            ("ANONYMOUS", Vec::new(), false),
        ] {
            let check = |is_remote_client_via_loopback| {
                check_login(
                    mechanism.as_bytes(),
                    &response,
                    is_remote_client_via_loopback,
                )
            };
            assert_eq!(check(true).is_ok(), is_allowed, "{mechanism}");
            assert_eq!(check(false), Ok(()));
        }
    }
}
