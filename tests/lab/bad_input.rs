//! Fault isolation: invalid input for one resource does not affect other resources.

use std::io;

use anyhow::Result;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::environment::*;

/// The response of a mock HTTP server to every request.
#[derive(Clone, Copy)]
struct MockResponse {
    /// Written once.
    prefix: &'static str,
    /// Written repeatedly until the client disconnects, unless it is empty.
    repeated_chunk: &'static [u8],
}

impl MockResponse {
    fn from_text(text: &'static str) -> Self {
        Self {
            prefix: text,
            repeated_chunk: b"",
        }
    }

    async fn write_to(self, mut stream: TcpStream) -> io::Result<()> {
        if stream.read(&mut [0; 4096]).await? > 0 {
            stream.write_all(self.prefix.as_bytes()).await?;
        }
        while !self.repeated_chunk.is_empty() {
            stream.write_all(self.repeated_chunk).await?;
        }
        Ok(())
    }
}

async fn run_mock_server(listener: TcpListener, response: MockResponse) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        connections.spawn(response.write_to(stream));
    }
}

#[tokio::test]
async fn html_unbounded_or_empty_response_affects_only_its_resource() -> Result<()> {
    const OK_HEADER: &str = "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n";
    let html = "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n<html>an intranet page</html>";
    let unbounded = MockResponse {
        prefix: OK_HEADER,
        repeated_chunk: &[b'['; 65_536],
    };
    let cases = [
        (
            "html",
            MockResponse::from_text(html),
            "NotManagementApi",
            "is not RabbitMQ's",
        ),
        ("endless", unbounded, "NotManagementApi", "over 1 MiB"),
        (
            "empty",
            MockResponse::from_text(OK_HEADER),
            "NotManagementApi",
            "is not RabbitMQ's",
        ),
        (
            "closed",
            MockResponse::from_text(""),
            "BrokerUnreachable",
            "cannot reach",
        ),
    ];
    let env = TestEnvironment::new().await?;
    let mut servers = JoinSet::new();

    for (name, response, reason, expected_cause) in cases {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let uri = listener.local_addr()?.to_string();
        servers.spawn(run_mock_server(listener, response));
        env.apply_secret(name, json!({"uri": uri, "username": "a", "password": "b"}))
            .await?;
        let spec = json!({"exchange": name, "rabbitmq": {"secretRef": {"name": name}}});
        env.apply_named_delay_queue(name, spec).await?;

        let message = env
            .wait_for_resource_condition(name, "Ready", "False", reason)
            .await?;
        assert_contains(&message, expected_cause);
        assert!(
            !message.contains("intranet"),
            "{name} exposes the response body: {message}"
        );
    }
    env.apply_delay_queue_and_wait(build_fixed_spec("1s")).await
}

#[tokio::test]
async fn unreadable_resource_reports_invalid_spec_and_blocks_no_other() -> Result<()> {
    let (mut env, _control_plane) = TestEnvironment::with_unreadable_resource().await?;
    let message = env
        .wait_for_resource_condition("future", "Stalled", "True", "InvalidSpec")
        .await?;
    assert_contains(&message, "variant Future");

    // After a restart, the resource is in the operator's initial list instead of a watch event.
    env.start_operator().await?;
    env.apply_delay_queue_and_wait(build_fixed_spec("1s"))
        .await?;

    let valid_spec = merge_json(build_fixed_spec("1s"), json!({"exchange": "future"}));
    env.apply_named_delay_queue_and_wait("future", valid_spec)
        .await
}
