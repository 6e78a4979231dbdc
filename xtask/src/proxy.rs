//! A TCP proxy that records what clients send to a server, and can stall their connections.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use crate::wait::wait_until;

/// The start of each kind of HTTP request that counts as a write.
const HTTP_WRITE_PREFIXES: [&str; 3] = ["PUT /", "POST /", "DELETE /"];

/// Closes its port and its connections when dropped.
pub struct TcpProxy {
    pub port: u16,
    /// Everything that clients have sent, over all connections.
    client_bytes: Arc<Mutex<Vec<u8>>>,
    forwarding_rules: watch::Sender<ForwardingRules>,
    _accept_task: JoinSet<()>,
}

/// The conditions under which the proxy stalls or discards client data instead of forwarding it.
#[derive(Clone, Copy, Default)]
struct ForwardingRules {
    /// See [`TcpProxy::set_stall_pattern`].
    stall_pattern: Option<&'static str>,
    /// See [`TcpProxy::discard_client_data`].
    discard_pattern: Option<&'static str>,
    /// How many more HTTP writes are forwarded. `None` means no limit.
    remaining_writes: Option<usize>,
}

impl ForwardingRules {
    fn matches_stall_pattern(&self, chunk: &[u8]) -> bool {
        self.stall_pattern
            .is_some_and(|pattern| String::from_utf8_lossy(chunk).contains(pattern))
    }
}

impl TcpProxy {
    /// Listens on `port` and forwards to `server_port`, both on loopback.
    pub async fn start(port: u16, server_port: u16) -> Result<Self> {
        let listener = TcpListener::bind(("127.0.0.1", port)).await?;
        let client_bytes = Arc::new(Mutex::new(Vec::new()));
        let forwarding_rules = watch::Sender::new(ForwardingRules::default());
        let accept_loop = {
            let client_bytes = client_bytes.clone();
            let forwarding_rules = forwarding_rules.clone();
            async move {
                let mut connections = JoinSet::new();
                while let Ok((client, _)) = listener.accept().await {
                    connections.spawn(relay_connection(
                        client,
                        server_port,
                        client_bytes.clone(),
                        forwarding_rules.clone(),
                    ));
                }
            }
        };
        Ok(Self {
            port,
            client_bytes,
            forwarding_rules,
            _accept_task: JoinSet::from_iter([accept_loop]),
        })
    }

    /// Stalls each connection whose client sends `pattern`, until this is called with `None`.
    pub fn set_stall_pattern(&self, pattern: Option<&'static str>) {
        self.forwarding_rules
            .send_modify(|rules| rules.stall_pattern = pattern);
    }

    /// Discards all further client data on each open connection whose client has sent `pattern`.
    /// Later connections are not affected. Call it at most once.
    pub fn discard_client_data(&self, pattern: &'static str) {
        self.forwarding_rules
            .send_modify(|rules| rules.discard_pattern = Some(pattern));
    }

    /// Forwards `limit` more HTTP writes. Later writes are neither forwarded nor answered.
    pub fn set_write_limit(&self, limit: Option<usize>) {
        self.forwarding_rules
            .send_modify(|rules| rules.remaining_writes = limit);
    }

    /// Returns how many HTTP writes clients have sent.
    pub fn count_writes(&self) -> usize {
        HTTP_WRITE_PREFIXES
            .iter()
            .map(|prefix| self.count_sent_occurrences(prefix))
            .sum()
    }

    /// Returns how often clients have sent `text`.
    pub fn count_sent_occurrences(&self, text: &str) -> usize {
        let client_bytes = self
            .client_bytes
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        String::from_utf8_lossy(&client_bytes).matches(text).count()
    }

    /// Waits until clients have sent `text` at least `min_count` times since the proxy started.
    pub async fn wait_for_sent_occurrences(&self, text: &str, min_count: usize) -> Result<()> {
        wait_until(text, async || {
            let count = self.count_sent_occurrences(text);
            ensure!(
                count >= min_count,
                "found {count} matches, expected at least {min_count}"
            );
            Ok(())
        })
        .await
    }
}

async fn relay_connection(
    mut client: TcpStream,
    server_port: u16,
    client_bytes: Arc<Mutex<Vec<u8>>>,
    forwarding_rules: watch::Sender<ForwardingRules>,
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", server_port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut client_reader, mut client_writer) = client.split();
    let (mut server_reader, mut server_writer) = server.split();
    let upstream = async {
        let mut buffer = vec![0; 65_536];
        let mut rule_receiver = forwarding_rules.subscribe();
        let predates_discard_rule = forwarding_rules.borrow().discard_pattern.is_none();
        let mut forwarded_bytes = Vec::new();
        while let length @ 1.. = client_reader.read(&mut buffer).await? {
            let chunk = &buffer[..length];
            client_bytes
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .extend_from_slice(chunk);
            let discard_pattern = forwarding_rules.borrow().discard_pattern;
            let is_discarded = discard_pattern
                .is_some_and(|pattern| String::from_utf8_lossy(&forwarded_bytes).contains(pattern));
            if predates_discard_rule && is_discarded {
                continue;
            }
            forwarded_bytes.extend_from_slice(chunk);
            let _ = rule_receiver
                .wait_for(|rules| !rules.matches_stall_pattern(chunk))
                .await;
            let is_write = HTTP_WRITE_PREFIXES
                .iter()
                .any(|prefix| chunk.starts_with(prefix.as_bytes()));
            let remaining_writes = forwarding_rules.borrow().remaining_writes;
            match remaining_writes.filter(|_| is_write) {
                Some(0) => std::future::pending().await,
                Some(count) => {
                    forwarding_rules.send_modify(|rules| rules.remaining_writes = Some(count - 1))
                }
                None => {}
            }
            server_writer.write_all(chunk).await?;
        }
        Ok(())
    };
    tokio::select! {
        result = upstream => result,
        result = tokio::io::copy(&mut server_reader, &mut client_writer) => result.map(drop),
    }
}
