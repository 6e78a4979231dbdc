//! A client for RabbitMQ's management API. It shares no code with the product under test.

use anyhow::{Result, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde_json::{Value, json};

use crate::wait::WAIT_TIMEOUT;

/// Each request takes the unencoded path segments after `/api/`, and returns the JSON response, or
/// null for an empty one. A status other than 2xx is an error.
#[derive(Clone)]
pub struct ManagementClient {
    http: reqwest::Client,
    uri: String,
    username: String,
    password: String,
}

/// Percent-encodes every byte of `text` that is not an ASCII letter or digit.
pub fn encode_url_component(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// Returns a client that keeps no idle connections. The broker closes them after a few seconds,
/// which would race with the next request.
pub fn build_http_client() -> reqwest::Client {
    build_pooled_client(0)
}

fn build_pooled_client(max_idle_connections: usize) -> reqwest::Client {
    #[expect(deprecated, reason = "ring is the only crypto provider in this build")]
    let tls_config =
        rustls::ClientConfig::builder().with_root_certificates(rustls::RootCertStore::empty());

    let builder = reqwest::Client::builder()
        .no_proxy()
        .tls_backend_preconfigured(tls_config.with_no_client_auth())
        .pool_max_idle_per_host(max_idle_connections);
    builder
        .timeout(WAIT_TIMEOUT)
        .build()
        .expect("a client with no TLS roots can be built")
}

impl ManagementClient {
    pub fn new(uri: &str, username: &str, password: &str) -> Self {
        Self {
            http: build_http_client(),
            uri: uri.into(),
            username: username.into(),
            password: password.into(),
        }
    }

    /// Reuses one connection. Use it only for requests that follow one another without a pause.
    pub fn with_keep_alive(self) -> Self {
        Self {
            http: build_pooled_client(1),
            ..self
        }
    }

    pub async fn get(&self, path: &[&str]) -> Result<Value> {
        self.send_request(Method::GET, path, None).await
    }

    pub async fn put(&self, path: &[&str], body: Value) -> Result<Value> {
        self.send_request(Method::PUT, path, Some(body)).await
    }

    pub async fn post(&self, path: &[&str], body: Value) -> Result<Value> {
        self.send_request(Method::POST, path, Some(body)).await
    }

    pub async fn delete(&self, path: &[&str]) -> Result<Value> {
        self.send_request(Method::DELETE, path, None).await
    }

    /// Declares a durable quorum queue. `arguments` is a JSON object of further queue arguments.
    pub async fn declare_quorum_queue(
        &self,
        vhost: &str,
        queue: &str,
        mut arguments: Value,
    ) -> Result<()> {
        arguments["x-queue-type"] = "quorum".into();
        let body = json!({"durable": true, "arguments": arguments});
        self.put(&["queues", vhost, queue], body).await.map(drop)
    }

    async fn send_request(
        &self,
        method: Method,
        path: &[&str],
        body: Option<Value>,
    ) -> Result<Value> {
        let path = path
            .iter()
            .map(|segment| encode_url_component(segment))
            .collect::<Vec<_>>()
            .join("/");
        let mut request = self
            .http
            .request(method.clone(), format!("{}/api/{path}", self.uri));
        if let Some(body) = body {
            request = request.json(&body);
        }
        let response = request
            .basic_auth(&self.username, Some(&self.password))
            .send()
            .await?;
        let status = response.status();
        let text = response.text().await?;
        ensure!(status.is_success(), "{method} {path}: {status} {text}");
        Ok(if text.is_empty() {
            Value::Null
        } else {
            serde_json::from_str(&text)?
        })
    }
}
