//! Connects to Redis, with port forwarding where needed.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::Result;
use futures::future::join_all;
use redis::{RedisFuture, io::AsyncDNSResolver};
use tokio::net::lookup_host;

use crate::{
    config::redis::{DnsResolver, RedisConnectionConfig},
    kubernetes::port_forward::PortForwarder,
    store::redis::connection::RedisConnection,
};

/// Connects to the store `store_id` with `config`, and resolves each host with `port_forwarder`.
pub async fn connect_through_port_forwarder(
    mut config: RedisConnectionConfig,
    store_id: &str,
    port_forwarder: PortForwarder,
) -> Result<RedisConnection> {
    // Open the port-forwards now, because the Redis client does not report a resolver's error.
    // One usable host is enough.
    let lookups = config
        .hosts
        .iter()
        .map(|(host, port)| port_forwarder.resolve_local_port(host, *port));
    let results = join_all(lookups).await;
    if results.iter().all(Result::is_err)
        && let Some(Err(first_error)) = results.into_iter().next()
    {
        return Err(first_error);
    }
    config.resolver = Some(DnsResolver(Arc::new(PortForwardResolver(port_forwarder))));
    Ok(RedisConnection::connect(&config, store_id).await?)
}

/// Resolves a host in the cluster to a loopback port, and any other host through DNS.
struct PortForwardResolver(PortForwarder);

impl AsyncDNSResolver for PortForwardResolver {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        host: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move {
            let local_port = self
                .0
                .resolve_local_port(host, port)
                .await
                .map_err(io::Error::other)?;
            let addresses: Vec<SocketAddr> = match local_port {
                Some(local_port) => vec![(Ipv4Addr::LOCALHOST, local_port).into()],
                None => lookup_host((host, port)).await?.collect(),
            };
            Ok(Box::new(addresses.into_iter()) as _)
        })
    }
}
