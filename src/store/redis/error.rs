//! Converts errors of the Redis client to findings.

use redis::{ErrorKind, RedisError};

use crate::{
    config::redis::RedisConnectionConfig,
    diagnostic::{Finding, Reason},
    util::text::to_single_line,
};

const MAX_ERROR_LENGTH: usize = 300;

/// Returns the finding for an `error` that occurred while using the Redis at `address`.
pub fn classify_error(address: &RedisConnectionConfig, error: &RedisError) -> Finding {
    let error_text = match error.kind() {
        // The error's text would quote the reply of whatever service listens at that address.
        ErrorKind::Parse | ErrorKind::UnexpectedReturnType => {
            "the response is not a valid Redis reply".into()
        }
        _ => to_single_line(&error.to_string(), MAX_ERROR_LENGTH),
    };
    if is_authentication_failure(error) {
        Finding::new(
            Reason::AuthenticationFailed,
            format!("Redis at {address} refused the login"),
        )
        .with_remedy("correct the password in its Secret")
    } else if is_acl_denial(error, &error_text) {
        Finding::new(
            Reason::PermissionDenied,
            format!("Redis at {address} denied access: {error_text}"),
        )
        .with_remedy("give the user the ACL ~dormouse:* +@all -@admin")
    } else if error_text.contains("invalid peer certificate") {
        let cause = format!("the certificate of Redis at {address} was rejected ({error_text})");
        Finding::new(Reason::CertificateRejected, cause)
            .with_remedy("put its CA in the Secret's ca.crt")
    } else if is_client_certificate_alert(&error_text) {
        let cause = format!(
            "Redis at {address} requires a client certificate that it trusts ({error_text})"
        );
        Finding::new(Reason::CertificateRejected, cause)
            .with_remedy("put one in the Secret's tls.crt and tls.key")
    } else {
        Finding::new(
            Reason::RedisUnreachable,
            format!("cannot use Redis at {address} ({error_text})"),
        )
        .with_remedy("check that it is running, and check the url in its Secret")
    }
}

fn is_authentication_failure(error: &RedisError) -> bool {
    error.kind() == ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"))
}

/// A denial inside a script, or during connection setup, does not have the code `NOPERM`.
fn is_acl_denial(error: &RedisError, error_text: &str) -> bool {
    error.code() == Some("NOPERM")
        || error_text.contains("ACL failure")
        || error_text.contains("no permissions")
}

/// Whether the server ended the TLS handshake because of a missing or untrusted client certificate.
fn is_client_certificate_alert(error_text: &str) -> bool {
    let Some((_, alert)) = error_text.split_once("received fatal alert: ") else {
        return false;
    };
    ["Certificate", "UnknownCA", "DecryptError"]
        .iter()
        .any(|name| alert.contains(name))
}
