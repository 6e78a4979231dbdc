//! Accepts clients, and starts a task for each.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::net::TcpSocket;

use super::{connection, state::Proxy};

/// Each connection to the broker needs a local port, of which Linux has 28,232 by default.
const MAX_CONNECTION_COUNT: usize = 25_000;
/// All clients of a stopped gateway reconnect at once.
const LISTEN_BACKLOG: u32 = 4096;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Reserves the first of `addresses` that can be bound, for [`Proxy::serve_clients`].
pub fn bind_first_socket(addresses: &[SocketAddr]) -> io::Result<TcpSocket> {
    let no_address = Err(io::ErrorKind::AddrNotAvailable.into());
    addresses.iter().fold(no_address, |result, address| {
        result.or_else(|_| bind_socket(*address))
    })
}

fn bind_socket(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

impl Proxy {
    /// Accepts clients until the stop token is cancelled, and returns when all have disconnected.
    pub async fn serve_clients(self: Arc<Self>, socket: TcpSocket) -> Result<()> {
        let listener = socket.listen(LISTEN_BACKLOG)?;
        tracing::info!(
            "relaying {} to {}",
            listener.local_addr()?,
            self.secrets.read_broker_credentials()?.amqp_url
        );
        while let Some(result) = self.stop_token.run_until_cancelled(listener.accept()).await {
            match result {
                Ok(_) if self.connection_tasks.len() >= MAX_CONNECTION_COUNT => {
                    let warning =
                        format!("refusing clients, because {MAX_CONNECTION_COUNT} are connected");
                    self.health.record_warning(warning);
                }
                Ok((client, address)) => {
                    let task = connection::serve_client(self.clone(), client, address);
                    self.connection_tasks.spawn(task);
                }
                Err(error) => {
                    self.health
                        .record_warning(format!("cannot accept a client: {error}"));
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
        drop(listener);
        self.connection_tasks.close();
        self.connection_tasks.wait().await;
        Ok(())
    }
}
