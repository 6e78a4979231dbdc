//! Sends management API requests, limits the size of the responses, and classifies failures.

use std::{fmt::Display, net::Ipv4Addr, time::Duration};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, Response, StatusCode, redirect};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::{
    error::{self, NotFoundKind},
    paginator::PaginationHints,
};
use crate::{
    config::{rabbitmq::Credentials, secret::InvalidSecret, tls},
    diagnostic::{Finding, Reason},
    util::http::read_limited_body,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Shorter than the broker's 5 s, so that no request is sent on a connection that it is closing.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(3);
pub const MAX_RESPONSE_MIB: usize = 64;
pub const OVERVIEW_PATH: &str = "overview?columns=rabbitmq_version,disable_stats,exchange_types";
/// The overview is requested first, so this low limit keeps a server that is not RabbitMQ from
/// using up the operator's memory.
const MAX_OVERVIEW_MIB: usize = 1;

/// A management API client for one vhost.
///
/// In its methods, `path` is relative to `/api/`, and `action` describes the request for error
/// messages of the form "cannot {action}".
pub struct ManagementClient {
    http_client: reqwest::Client,
    pub(super) credentials: Credentials,
    /// The same as `credentials.management_url`, unless `tunnel_port` is set.
    base_url: Url,
    pub(super) vhost: String,
    pub(super) pagination_hints: PaginationHints,
}

impl ManagementClient {
    /// Creates a client without connecting. Fails if the TLS settings in `credentials` are invalid.
    pub fn new(credentials: Credentials, vhost: &str) -> Result<Self, InvalidSecret> {
        let tls_config = match credentials.management_url.scheme() {
            "https" => credentials.build_tls_config()?,
            _ => tls::build_config_with_roots(rustls::RootCertStore::empty()),
        };
        let mut builder = reqwest::Client::builder();
        let mut base_url = credentials.management_url.clone();
        if let Some(port) = credentials.tunnel_port {
            // A domain stays in the URL, because the certificate is verified against it.
            match base_url.domain() {
                Some(domain) => {
                    builder = builder.resolve(domain, (Ipv4Addr::LOCALHOST, port).into())
                }
                None => _ = base_url.set_ip_host(Ipv4Addr::LOCALHOST.into()),
            }
            _ = base_url.set_port(Some(port));
            builder = builder.no_proxy();
        }
        let http_client = builder
            .tls_backend_preconfigured(tls_config)
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .pool_idle_timeout(POOL_IDLE_TIMEOUT)
            .user_agent(concat!("dormouse/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(|error| InvalidSecret(error.to_string()))?;
        Ok(Self {
            http_client,
            credentials,
            base_url,
            vhost: vhost.into(),
            pagination_hints: PaginationHints::default(),
        })
    }

    /// Returns `{collection}/{vhost}/{segments...}`, with the vhost and `segments` percent-encoded.
    pub(super) fn build_path(&self, collection: &str, segments: &[&str]) -> String {
        let vhost_path = format!("{collection}/{}", encode_segment(&self.vhost));
        segments.iter().fold(vhost_path, |path, segment| {
            format!("{path}/{}", encode_segment(segment))
        })
    }

    /// Returns the parsed response to a `GET`, or `None` if the object or its vhost does not exist.
    pub(super) async fn fetch_json<T: DeserializeOwned>(
        &self,
        path: &str,
        action: &str,
    ) -> Result<Option<T>, Finding> {
        let body = self
            .execute_checked(Method::GET, path, None, action)
            .await?;
        body.map(|body| self.parse_json(&body)).transpose()
    }

    /// Returns the response to a `GET` with any status, or `null` if it is not JSON.
    pub(super) async fn fetch_json_ignoring_status(&self, path: &str) -> Result<Value, Finding> {
        let response = self.send_request(Method::GET, path, None).await?;
        let body = self.read_response(response, path).await?;
        Ok(serde_json::from_slice(&body).unwrap_or_default())
    }

    /// Returns the body of a successful response, or `None` if the object or its vhost does not
    /// exist.
    pub(super) async fn execute_checked(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
        action: &str,
    ) -> Result<Option<Vec<u8>>, Finding> {
        match self.send_checked(method, path, body, action).await? {
            Some(response) => self.read_response(response, path).await.map(Some),
            None => Ok(None),
        }
    }

    /// Like [`Self::execute_checked`], but does not read the body of a successful response.
    pub(super) async fn send_checked(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
        action: &str,
    ) -> Result<Option<Response>, Finding> {
        let response = self.send_request(method, path, body).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(Some(response));
        }
        let error_body = self.read_response(response, path).await?;
        if self.is_missing(path, status, &error_body).await? {
            return Ok(None);
        }
        Err(error::classify_http_error(
            &self.credentials,
            &self.vhost,
            action,
            status,
            &error_body,
        ))
    }

    async fn send_request(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Response, Finding> {
        let Credentials {
            username, password, ..
        } = &self.credentials;
        let url = format!(
            "{}/api/{path}",
            self.base_url.as_str().trim_end_matches('/')
        );
        let mut request = self
            .http_client
            .request(method, url)
            .basic_auth(username, Some(password.expose_secret()));
        if let Some(body) = body {
            request = request.json(&body);
        }
        request
            .send()
            .await
            .map_err(|error| self.describe_transport_error(&error))
    }

    /// Reads the body of the response to `path`, and fails if it exceeds the limit for that path.
    async fn read_response(&self, response: Response, path: &str) -> Result<Vec<u8>, Finding> {
        let endpoint = &self.credentials.management_url;
        let limit_mib = if path == OVERVIEW_PATH {
            MAX_OVERVIEW_MIB
        } else {
            MAX_RESPONSE_MIB
        };
        match self.read_body(response, limit_mib).await? {
            Some(body) => Ok(body),
            None if path == OVERVIEW_PATH => Err(error::describe_wrong_endpoint(
                endpoint,
                &format!("returned a response of over {limit_mib} MiB"),
            )),
            None => {
                let cause = format!(
                    "the response of {endpoint} to /api/{path} exceeds the limit of {limit_mib} MiB"
                );
                Err(Finding::new(Reason::BrokerError, cause)
                    .with_remedy("delete unused objects of that kind"))
            }
        }
    }

    /// Returns `None` if the body of `response`, or its `Content-Length`, exceeds `limit_mib`.
    pub(super) async fn read_body(
        &self,
        response: Response,
        limit_mib: usize,
    ) -> Result<Option<Vec<u8>>, Finding> {
        let max_bytes = limit_mib << 20;
        if response
            .content_length()
            .is_some_and(|length| length > max_bytes as u64)
        {
            return Ok(None);
        }
        let body = read_limited_body(response, max_bytes)
            .await
            .map_err(|error| self.describe_transport_error(&error))?;
        Ok((!body.is_truncated).then_some(body.bytes))
    }

    pub(super) fn parse_json<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T, Finding> {
        serde_json::from_slice(body).map_err(|_| self.describe_invalid_json())
    }

    /// Returns whether the response to `path` shows that the object or its vhost does not exist.
    async fn is_missing(
        &self,
        path: &str,
        status: StatusCode,
        body: &[u8],
    ) -> Result<bool, Finding> {
        match error::classify_not_found(status, body) {
            None => Ok(false),
            Some(NotFoundKind::Missing) => Ok(true),
            // The overview belongs to no vhost, and an administrator may access every vhost.
            Some(NotFoundKind::MissingOrDenied)
                if path == OVERVIEW_PATH || self.credentials.can_manage_users =>
            {
                Ok(true)
            }
            Some(NotFoundKind::MissingOrDenied) => {
                Ok(self.is_vhost_accessible().await? || self.is_administrator().await?)
            }
        }
    }

    /// True if the user has the `administrator` tag, and so can list the objects of every vhost.
    pub async fn is_administrator(&self) -> Result<bool, Finding> {
        let user = self.fetch_json_ignoring_status("whoami").await?;
        Ok(user["tags"]
            .as_array()
            .is_some_and(|tags| tags.contains(&"administrator".into())))
    }

    /// Reads `amq.direct`, which every vhost has.
    async fn is_vhost_accessible(&self) -> Result<bool, Finding> {
        let path = self.build_path("exchanges", &["amq.direct"]) + "?disable_stats=true";
        let response = self.send_request(Method::GET, &path, None).await?;
        let status = response.status();
        // Reading the body lets the connection be reused.
        self.read_response(response, &path).await?;
        Ok(status.is_success())
    }

    pub(super) fn describe_transport_error(&self, error: &reqwest::Error) -> Finding {
        error::classify_transport_error(&self.credentials.management_url, error)
    }

    pub(super) fn describe_invalid_json(&self) -> Finding {
        error::describe_wrong_endpoint(
            &self.credentials.management_url,
            "returned a response that is not RabbitMQ's",
        )
    }
}

/// Returns the path of the user called `name`, which belongs to no vhost.
pub fn build_user_path(name: &str) -> String {
    format!("users/{}", encode_segment(name))
}

/// Percent-encodes one segment of a path.
pub fn encode_segment(segment: &str) -> impl Display {
    utf8_percent_encode(segment, NON_ALPHANUMERIC)
}
