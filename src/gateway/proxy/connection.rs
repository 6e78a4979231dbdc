//! One client's connection, from its protocol header until both sockets are closed.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Join},
    net::TcpStream,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{
    downstream::Downstream,
    frame_io::{FrameReader, FrameWriter},
    session::Session,
    state::Proxy,
    upstream::Upstream,
};
use crate::amqp::{
    client::transport::{BrokerStream, Reader, Writer, open_stream},
    codec::frame::PROTOCOL_HEADER,
};

/// Limits the wait for a client's protocol header, and for the connection to the broker. The broker
/// limits the rest of the handshake.
const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may last after one side has ended it, or the gateway has begun to stop.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

type ProtocolHeader = [u8; PROTOCOL_HEADER.len()];

/// The two directions of a client's socket, which may use TLS.
type ClientStream = Join<Reader, Writer>;

/// Relays `socket` until either side disconnects.
pub async fn serve_client(proxy: Arc<Proxy>, socket: TcpStream, address: SocketAddr) {
    // The opening futures are boxed, so that an idle connection does not hold their memory. A
    // failure is not logged, because a load balancer's health check causes one.
    let Ok(Ok((mut client, header))) =
        Box::pin(timeout(OPEN_TIMEOUT, accept_client(&proxy, socket))).await
    else {
        return;
    };
    if !header.starts_with(b"AMQP") {
        return refuse_protocol(&mut client).await;
    }
    let BrokerConnection {
        stream: broker,
        has_client_certificate,
    } = match Box::pin(connect_to_broker(&proxy, &header)).await {
        Ok(connection) => connection,
        Err(error) => return proxy.health.record_warning(format!("{error:#}")),
    };
    // The broker lets some users log in only from its own host.
    let is_remote_client_via_loopback =
        broker.is_loopback && !address.ip().to_canonical().is_loopback();
    if is_amqp_1_0(&header) {
        // Its login is not inspected, so it must not benefit from the gateway's address or
        // certificate.
        if is_remote_client_via_loopback || has_client_certificate {
            refuse_protocol(&mut client).await;
        } else {
            Box::pin(relay_bytes(&proxy, client, broker)).await;
        }
    } else {
        relay_frames(&proxy, client, broker, is_remote_client_via_loopback).await;
    }
}

/// Completes the TLS handshake if there is one, and reads the protocol header.
async fn accept_client(proxy: &Proxy, socket: TcpStream) -> Result<(ClientStream, ProtocolHeader)> {
    socket.set_nodelay(true)?;
    let mut client = match &proxy.certificate {
        Some(certificate) => {
            let report_error = |error: &_| proxy.health.record_warning(format!("{error:#}"));
            let acceptor = certificate.load_acceptor().inspect_err(report_error)?;
            let (reader, writer) = tokio::io::split(acceptor.accept(socket).await?);
            tokio::io::join(Box::new(reader) as Reader, Box::new(writer) as Writer)
        }
        None => {
            let (reader, writer) = socket.into_split();
            tokio::io::join(Box::new(reader) as Reader, Box::new(writer) as Writer)
        }
    };
    let mut header = ProtocolHeader::default();
    client.read_exact(&mut header).await?;
    Ok((client, header))
}

/// The specification's reply to an unsupported protocol is the header of a supported one.
async fn refuse_protocol(client: &mut ClientStream) {
    let _ = client.write_all(PROTOCOL_HEADER).await;
    let _ = client.shutdown().await;
}

fn is_amqp_1_0(header: &ProtocolHeader) -> bool {
    header.ends_with(&[1, 0, 0])
}

/// The gateway's socket to the broker, for one client.
struct BrokerConnection {
    stream: BrokerStream,
    has_client_certificate: bool,
}

async fn connect_to_broker(proxy: &Proxy, header: &ProtocolHeader) -> Result<BrokerConnection> {
    let credentials = proxy.secrets.read_broker_credentials()?;
    let open_and_send_header = async {
        let mut stream = timeout(OPEN_TIMEOUT, open_stream(&credentials))
            .await
            .with_context(|| format!("no connection within {OPEN_TIMEOUT:?}"))??;
        stream.writer.write_all(header).await?;
        stream.writer.flush().await?;
        anyhow::Ok(stream)
    };
    let stream = open_and_send_header
        .await
        .with_context(|| format!("cannot relay a client to {}", credentials.amqp_url))?;
    Ok(BrokerConnection {
        stream,
        has_client_certificate: credentials.client_identity.is_some(),
    })
}

async fn relay_bytes(proxy: &Proxy, mut client: ClientStream, broker: BrokerStream) {
    let mut broker = tokio::io::join(broker.reader, broker.writer);
    let relay = tokio::io::copy_bidirectional(&mut client, &mut broker);
    proxy.stop_token.run_until_cancelled(relay).await;
}

async fn relay_frames(
    proxy: &Proxy,
    client: ClientStream,
    broker: BrokerStream,
    is_remote_client_via_loopback: bool,
) {
    let (client_reader, client_writer) = client.into_inner();
    let session = Session::default();
    let end_token = CancellationToken::new();
    let relay_upstream = async {
        let mut reader = FrameReader::new(client_reader);
        let writer = FrameWriter::new(broker.writer);
        Upstream::new(
            &session,
            &proxy.vhosts,
            writer,
            is_remote_client_via_loopback,
        )
        .relay_frames(&mut reader)
        .await;
        end_token.cancel();
        // Closing a socket with unread input could discard the output that says why it is closed.
        reader.discard_input().await;
    };
    let relay_downstream = async {
        let reader = FrameReader::new(broker.reader);
        let writer = FrameWriter::new(client_writer);
        Downstream::new(&session, writer).relay_frames(reader).await;
        end_token.cancel();
    };
    let wait_for_close_timeout = async {
        tokio::select! {
            () = end_token.cancelled() => {}
            () = proxy.stop_token.cancelled() => session.begin_shutdown(),
        }
        tokio::time::sleep(CLOSE_TIMEOUT).await;
    };
    tokio::select! {
        _ = async { tokio::join!(relay_upstream, relay_downstream) } => {}
        () = wait_for_close_timeout => {}
    }
}
