//! Opens the TCP or TLS stream of a connection.

use std::sync::Arc;

use anyhow::Result;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use crate::config::rabbitmq::Credentials;

/// The size of the write buffer, and the minimum free space in the read buffer.
pub const BUFFER_BYTES: usize = 64 << 10;

pub type Reader = Box<dyn AsyncRead + Send + Unpin>;
pub type Writer = Box<dyn AsyncWrite + Send + Unpin>;

pub struct BrokerStream {
    pub reader: Reader,
    pub writer: Writer,
    /// True if the broker sees the connection as one from its own host.
    pub is_loopback: bool,
}

/// Connects to `amqp_url`, or to `tunnel_port` if it is set. TLS always verifies the URL's host.
pub async fn open_stream(credentials: &Credentials) -> Result<BrokerStream> {
    let url = &credentials.amqp_url;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let address = match credentials.tunnel_port {
        Some(port) => ("127.0.0.1", port),
        None => (host, url.port().unwrap_or_default()),
    };
    let tcp_stream = TcpStream::connect(address).await?;
    tcp_stream.set_nodelay(true)?;
    let is_loopback = tcp_stream.local_addr()?.ip().to_canonical().is_loopback();
    let (reader, writer): (Reader, Writer) = if url.scheme() == "amqps" {
        let connector = tokio_rustls::TlsConnector::from(Arc::new(credentials.build_tls_config()?));
        let handshake = connector.connect(host.to_owned().try_into()?, tcp_stream);
        let (reader, writer) = tokio::io::split(Box::pin(handshake).await?);
        (Box::new(reader), Box::new(writer))
    } else {
        let (reader, writer) = tcp_stream.into_split();
        (Box::new(reader), Box::new(writer))
    };
    Ok(BrokerStream {
        reader,
        writer,
        is_loopback,
    })
}
