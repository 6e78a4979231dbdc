//! Converts a failed management request to a [`Finding`].

use reqwest::StatusCode;
use serde::Deserialize;
use url::Url;

use crate::{
    config::{client_identity::find_certificate_rejection, rabbitmq::Credentials},
    diagnostic::{Finding, Reason},
    util::{error::find_root_cause, text::to_single_line},
};

const MAX_REASON_CHARS: usize = 300;

/// The body of an error response from the broker.
#[derive(Deserialize)]
struct ErrorBody {
    error: String,
    reason: String,
}

/// Classifies a connection, TLS or timeout error of a request to `endpoint`.
pub fn classify_transport_error(endpoint: &Url, error: &reqwest::Error) -> Finding {
    if let Some(rejection) = find_certificate_rejection(error) {
        return Finding::new(
            Reason::CertificateRejected,
            format!("{endpoint} {}", rejection.cause),
        )
        .with_remedy(rejection.remedy);
    }
    let root_cause = find_root_cause(error);
    if let Some(tls_error @ rustls::Error::InvalidCertificate(_)) = root_cause.downcast_ref() {
        let cause = format!("the certificate of {endpoint} was rejected ({tls_error})");
        return Finding::new(Reason::CertificateRejected, cause)
            .with_remedy("put its CA in the Secret's ca.crt, and use a host name that it lists");
    }
    let detail = if error.is_timeout() {
        "it did not respond in time".into()
    } else {
        root_cause.to_string()
    };
    Finding::new(
        Reason::BrokerUnreachable,
        format!("cannot reach {endpoint} ({detail})"),
    )
    .with_remedy("check that the broker is up and that the Secret's uri is its management API")
}

/// The meaning of a 404 from the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotFoundKind {
    /// The object or its vhost does not exist.
    Missing,
    /// From 4.2.9 and 4.3.3, the response for a vhost that the user may not access. On 4.3.9 and
    /// 4.4, it is also the response for a missing object and for a missing vhost.
    MissingOrDenied,
}

/// Returns `None` for any other response, so a proxy's 404 is not mistaken for a deleted vhost.
pub fn classify_not_found(status: StatusCode, body: &[u8]) -> Option<NotFoundKind> {
    if status != StatusCode::NOT_FOUND {
        return None;
    }
    let response: serde_json::Value = serde_json::from_slice(body).ok()?;
    match (response["error"].as_str()?, response["reason"].as_str()?) {
        ("Object Not Found", _) => Some(NotFoundKind::Missing),
        ("not_found", "Not Found") => Some(NotFoundKind::MissingOrDenied),
        _ => None,
    }
}

/// Reports that `endpoint` is not a management API. `symptom` must not quote the response, because
/// the user who reads the finding may not be authorized to read that server.
pub fn describe_wrong_endpoint(endpoint: &Url, symptom: &str) -> Finding {
    Finding::new(Reason::NotManagementApi, format!("{endpoint} {symptom}")).with_remedy(
        "set the Secret's uri to RabbitMQ's management API, with its path prefix if it \
         has one",
    )
}

/// Classifies a response with an unsuccessful `status`. `action` describes the request.
pub fn classify_http_error(
    credentials: &Credentials,
    vhost: &str,
    action: &str,
    status: StatusCode,
    body: &[u8],
) -> Finding {
    let endpoint = &credentials.management_url;
    let Ok(ErrorBody { error, reason }) = serde_json::from_slice(body) else {
        return classify_status(endpoint, action, status);
    };
    let reason = to_single_line(reason.trim_end(), MAX_REASON_CHARS);
    match status {
        // `not_authorized` is a failed login, whereas `not_authorised` is a missing permission.
        StatusCode::UNAUTHORIZED if error == "not_authorized" || reason == "Login failed" => {
            describe_failed_login(endpoint)
        }
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            describe_denied_permission(vhost, action)
        }
        _ if classify_not_found(status, body) == Some(NotFoundKind::MissingOrDenied) => {
            let cause =
                format!("vhost {vhost} does not exist, or the Secret's user may not access it");
            Finding::new(Reason::PermissionDenied, cause).with_remedy(
                "create it, and give the user configure, write and read permissions in it",
            )
        }
        // The broker has no error code for the queue limit of a vhost or of the cluster.
        StatusCode::BAD_REQUEST if reason.contains("': queue limit in ") => {
            Finding::new(Reason::QueueLimit, format!("the broker refused ({reason})"))
                .with_remedy("raise that limit, or delete unused queues")
        }
        _ => Finding::new(
            Reason::BrokerError,
            format!("cannot {action}: the broker returned {status}, {reason}"),
        ),
    }
}

/// Classifies a response whose body is not an [`ErrorBody`].
fn classify_status(endpoint: &Url, action: &str, status: StatusCode) -> Finding {
    if status == StatusCode::UNAUTHORIZED {
        describe_failed_login(endpoint)
    } else if status.is_redirection() {
        describe_wrong_endpoint(endpoint, "returned a redirect, which is never followed")
    } else if status.is_server_error() {
        Finding::new(
            Reason::BrokerError,
            format!("cannot {action}: {endpoint} returned {status}"),
        )
        .with_remedy("see the log of the broker or its proxy")
    } else {
        describe_wrong_endpoint(endpoint, &format!("returned {status}"))
    }
}

fn describe_denied_permission(vhost: &str, action: &str) -> Finding {
    let remedy = format!(
        "give it the policymaker tag, and configure, write and read permissions in vhost \
         {vhost}"
    );
    Finding::new(
        Reason::PermissionDenied,
        format!("the Secret's user may not {action}"),
    )
    .with_remedy(remedy)
}

fn describe_failed_login(endpoint: &Url) -> Finding {
    Finding::new(
        Reason::AuthenticationFailed,
        format!("{endpoint} refused the login"),
    )
    .with_remedy("correct the Secret's username and password")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::secret::SecretData;

    #[test]
    fn only_the_brokers_own_404_means_that_an_object_is_missing() {
        let credentials =
            Credentials::from_secret(&SecretData::new([("uri", "http://user:password@broker")]))
                .unwrap();
        let classify = |body: &str| {
            let is_missing = classify_not_found(StatusCode::NOT_FOUND, body.as_bytes())
                == Some(NotFoundKind::Missing);
            (!is_missing).then(|| {
                classify_http_error(
                    &credentials,
                    "orders",
                    "list",
                    StatusCode::NOT_FOUND,
                    body.as_bytes(),
                )
                .reason
            })
        };
        assert_eq!(
            classify(r#"{"error":"Object Not Found","reason":"Not Found"}"#),
            None
        );
        assert_eq!(
            classify(r#"{"error":"not_found","reason":"Not Found"}"#),
            Some(Reason::PermissionDenied)
        );
        assert_eq!(
            classify(r#"{"error":"not_found","reason":"no queue 'jobs'"}"#),
            Some(Reason::BrokerError)
        );
        assert_eq!(
            classify("<html>Not Found</html>"),
            Some(Reason::NotManagementApi)
        );
    }
}
