//! Opens an AMQP connection that needs no thread or task, so that a benchmark can hold thousands.

use anyhow::{Result, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use xtask::lab::rabbitmq::BrokerInfo;

const CONNECTION_CLASS: u16 = 10;
const CHANNEL_CLASS: u16 = 20;
const METHOD_FRAME_TYPE: u8 = 1;
const FRAME_END: u8 = 0xCE;

/// Logs in to the vhost `/` without heartbeats, and opens one channel.
pub async fn open_idle_connection(broker: &BrokerInfo) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(("127.0.0.1", broker.amqp_port)).await?;
    stream.set_nodelay(true)?;
    let login = format!("\0{}\0{}", broker.username, broker.password);
    let login_length = (login.len() as u32).to_be_bytes();
    let start_ok = [
        &b"\0\0\0\0\x05PLAIN"[..],
        &login_length,
        login.as_bytes(),
        b"\x05en_US",
    ]
    .concat();
    // `channel_max` is 1, `frame_max` is 128 KiB, and `heartbeat` is 0.
    let tune_ok = encode_method(0, (CONNECTION_CLASS, 31), b"\0\x01\0\x02\0\0\0\0");
    let open = encode_method(0, (CONNECTION_CLASS, 40), b"\x01/\0\0");
    let requests_and_reply_ids = [
        (b"AMQP\0\0\x09\x01".to_vec(), (CONNECTION_CLASS, 10)),
        (
            encode_method(0, (CONNECTION_CLASS, 11), &start_ok),
            (CONNECTION_CLASS, 30),
        ),
        ([tune_ok, open].concat(), (CONNECTION_CLASS, 41)),
        (
            encode_method(1, (CHANNEL_CLASS, 10), b"\0"),
            (CHANNEL_CLASS, 11),
        ),
    ];
    for (request, expected_id) in requests_and_reply_ids {
        stream.write_all(&request).await?;
        let reply_id = receive_method_id(&mut stream).await?;
        ensure!(
            reply_id == expected_id,
            "expected method {expected_id:?}, got {reply_id:?}"
        );
    }
    Ok(stream)
}

fn encode_method(channel: u16, (class_id, method_id): (u16, u16), arguments: &[u8]) -> Vec<u8> {
    let payload = [&class_id.to_be_bytes(), &method_id.to_be_bytes(), arguments].concat();
    let payload_size = (payload.len() as u32).to_be_bytes();
    [
        &[METHOD_FRAME_TYPE][..],
        &channel.to_be_bytes(),
        &payload_size,
        &payload,
        &[FRAME_END],
    ]
    .concat()
}

async fn receive_method_id(stream: &mut TcpStream) -> Result<(u16, u16)> {
    let mut type_and_channel = [0; 3];
    stream.read_exact(&mut type_and_channel).await?;
    let mut payload_and_end = vec![0; stream.read_u32().await? as usize + 1];
    stream.read_exact(&mut payload_and_end).await?;
    let mut payload = &payload_and_end[..];
    Ok((payload.read_u16().await?, payload.read_u16().await?))
}
