//! Permissions, limits, and clients that misbehave.

use dormouse::amqp::codec::{frame::PROTOCOL_HEADER, table::FieldTable};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use xtask::{
    lab::{Lab, process::allocate_port, rabbitmq::BrokerInfo},
    proxy::TcpProxy,
};

use super::{frame_client::build_delay_headers, *};

#[tokio::test]
async fn user_needs_permissions_on_the_exchange_and_its_routing_exchange_and_nothing_else()
-> Result<()> {
    let env = GatewayEnvironment::new().await?;
    let declaration = Request::declare_delayed(EXCHANGE, "fanout");
    for (pattern, expected_text) in [
        ("^orders$", "exchange 'orders.due'"),
        (r"^orders\.", "exchange 'orders' "),
    ] {
        let mut frames = env.connect_restricted_user(pattern).await?;
        frames
            .send_and_receive_reply(declaration.clone())
            .await?
            .assert_refused(403, expected_text);
        assert_eq!(env.list_object_names().await?, [""; 0]);
    }

    let mut frames = env
        .connect_restricted_user(r"^(orders(\.due)?|billing)$")
        .await?;
    frames
        .send_accepted(Request::list_default_topology())
        .await?;
    for delay_ms in [0, 100] {
        frames
            .publish_message(EXCHANGE, "", build_delay_headers(delay_ms), "")
            .await?;
    }
    env.connect_client()
        .await?
        .wait_for_queue_depth(QUEUE, 2)
        .await?;

    let mut frames = env.connect_restricted_user("^billing$").await?;
    for request in [
        declaration,
        Request::bind(EXCHANGE, QUEUE, ""),
        Request::delete_exchange(EXCHANGE),
    ] {
        frames
            .send_and_receive_reply(request)
            .await?
            .assert_refused(403, "the same permissions on it as on 'orders'");
    }
    assert!(env.has_object(EXCHANGE).await?);
    assert!(
        !env.gateway
            .process
            .read_log()
            .contains(&env.broker.password)
    );
    Ok(())
}

#[tokio::test]
async fn broker_decides_each_login_except_one_with_the_certificate_of_the_gateway() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    let BrokerInfo {
        username, password, ..
    } = &env.broker;
    let fields = FieldTable::from_fields([
        ("LOGIN", Field::from_text(username.clone())),
        ("PASSWORD", Field::from_text(password.clone())),
    ]);
    let send_login = async |mechanism, response: &[u8]| {
        FrameClient::start_handshake(&env.gateway.broker)
            .await?
            .send_login(mechanism, response)
            .await
    };

    assert_eq!(
        send_login("AMQPLAIN", &fields.encode_to_vec()).await?,
        Reply::Accepted((10, 30))
    );
    for (mechanism, response, expected_text) in [
        ("PLAIN", format!("\0{username}\0wrong"), "Login was refused"),
        ("EXTERNAL", String::new(), "use a password"),
    ] {
        let Reply::ConnectionClosed { code: 403, text } =
            send_login(mechanism, response.as_bytes()).await?
        else {
            panic!("the login with {mechanism} was not refused");
        };
        assert_contains(&text, expected_text);
    }

    let mut frames = env.connect_frame_client().await?;
    let arguments = [
        &(password.len() as u32).to_be_bytes(),
        password.as_bytes(),
        b"\0",
    ]
    .concat();
    let update_secret = Method::Unknown {
        class_id: 10,
        method_id: 70,
        arguments: &arguments,
    };
    frames.send_method(0, &update_secret).await?;
    assert_eq!(frames.receive_reply().await?, Reply::Accepted((10, 71)));
    Ok(())
}

#[tokio::test]
async fn exchange_over_the_limit_is_refused_and_leaves_nothing_behind() -> Result<()> {
    let env = GatewayEnvironment::from_lab(&Lab::from_env()?, &["--max-exchanges=1"]).await?;
    let mut frames = env.declare_default_topology().await?;

    let reply = frames
        .send_and_receive_reply(Request::declare_delayed("second", "direct"))
        .await?;
    reply.assert_refused(406, "--max-exchanges");
    assert!(
        !env.list_object_names()
            .await?
            .iter()
            .any(|name| name.contains("second"))
    );
    frames.send_accepted(Request::list_default_topology()).await
}

#[tokio::test]
async fn malformed_client_loses_only_its_own_connection() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    let mut bystander = env.declare_default_topology().await?;

    let oversized_prefix = b"\x03\x00\x01\x7f\xff\xff\xff";
    for input in [
        &oversized_prefix[..],
        b"\x09\0\0\0\0\0\0\xce",
        b"\x08\0\0\0\0\0\0\xff",
    ] {
        let mut frames = env.connect_frame_client().await?;
        frames.send_bytes(input).await?;
        let reply = frames.receive_reply().await?;
        assert!(
            matches!(reply, Reply::ConnectionClosed { code: 501, .. }),
            "{reply:?}"
        );
    }

    let exchange_headers = async |port, header: &[u8]| {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.write_all(header).await?;
        let mut reply = [0; 8];
        stream.read_exact(&mut reply).await?;
        anyhow::Ok(reply)
    };
    let gateway_port = env.gateway.broker.amqp_port;
    assert_eq!(
        exchange_headers(gateway_port, b"GET / HT").await?,
        PROTOCOL_HEADER
    );
    let amqp_1_0_header = b"AMQP\x03\x01\0\0";
    assert_eq!(
        exchange_headers(gateway_port, amqp_1_0_header).await?,
        exchange_headers(env.broker.amqp_port, amqp_1_0_header).await?
    );
    bystander
        .send_accepted(Request::list_default_topology())
        .await
}

#[tokio::test]
async fn slow_consumer_does_not_make_the_gateway_buffer_its_messages() -> Result<()> {
    const BODY_BYTES: usize = 1 << 20;
    const MESSAGE_COUNT: usize = 64;
    let env = GatewayEnvironment::new().await?;
    let mut frames = env.connect_frame_client().await?;
    frames
        .send_accepted([Request::declare_queue(QUEUE)])
        .await?;
    let client = env.connect_direct_client().await?;
    let build_message = |_| Message::new(vec![0; BODY_BYTES]).with_routing_key(QUEUE);
    client
        .publish_all("", (0..MESSAGE_COUNT).map(build_message))
        .await?;
    let read_peak_memory_kib = || {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", env.gateway.process.get_pid()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        anyhow::Ok(
            line.unwrap_or_default()
                .trim_end_matches("kB")
                .trim()
                .parse::<usize>()?,
        )
    };
    let initial_kib = read_peak_memory_kib()?;

    frames.consume_with_auto_ack(QUEUE).await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    for _ in 0..MESSAGE_COUNT {
        assert_eq!(frames.receive_reply().await?, Reply::Accepted((60, 60)));
    }
    let growth_kib = read_peak_memory_kib()? - initial_kib;
    assert!(
        growth_kib < 16 << 10,
        "the gateway grew by {growth_kib} KiB"
    );
    Ok(())
}

#[tokio::test]
async fn client_keeps_its_connection_while_its_declaration_waits_for_the_lock() -> Result<()> {
    const LOCK: &str = "dormouse.gateway-lock";
    let env = GatewayEnvironment::new().await?;
    let lock_holder = env.connect_direct_client().await?;
    let channel = lock_holder.connection.create_channel().await?;
    let options = lapin::options::QueueDeclareOptions::exclusive();
    channel
        .queue_declare(LOCK.into(), options, Default::default())
        .await?;
    let heartbeat_seconds = 4;
    let mut frames =
        FrameClient::connect_with_heartbeat(&env.gateway.broker, &env.vhost, heartbeat_seconds)
            .await?;

    frames
        .send_requests([Request::declare_delayed(EXCHANGE, "direct")])
        .await?;
    // The broker closes a silent connection after at most three times the negotiated value.
    tokio::time::sleep(Duration::from_secs(13)).await;
    assert!(!env.has_object(EXCHANGE).await?);
    channel
        .queue_delete(LOCK.into(), Default::default())
        .await?;
    assert_eq!(frames.receive_reply().await?, Reply::Accepted((40, 11)));
    Ok(())
}

#[tokio::test]
async fn binding_is_not_relayed_unchecked_while_the_management_api_is_down() -> Result<()> {
    let env = GatewayEnvironment::new().await?;
    env.declare_default_topology().await?;
    let proxy = TcpProxy::start(allocate_port()?, env.broker.http_port).await?;
    let gateway = env
        .start_gateway(&BrokerInfo {
            http_port: proxy.port,
            ..env.broker.clone()
        })
        .await?;
    let mut frames = FrameClient::connect(&gateway.broker, &env.vhost).await?;

    drop(proxy);
    let declaration = Request::declare_delayed(EXCHANGE, "fanout");
    frames
        .send_accepted([declaration.with_option(super::requests::RequestOption::Passive)])
        .await?;
    let reply = frames
        .send_and_receive_reply(Request::bind("unknown", QUEUE, ""))
        .await?;
    assert!(
        matches!(reply, Reply::ConnectionClosed { code: 541, .. }),
        "{reply:?}"
    );
    Ok(())
}

#[tokio::test]
async fn client_connects_with_tls_and_gets_a_renewed_certificate_without_a_restart() -> Result<()> {
    use dormouse::{
        amqp::client::connection::{BrokerAddress, Connection},
        config::{rabbitmq::Credentials, secret::SecretData},
    };
    use xtask::lab::pki::{Pki, generate_random_string};
    let lab = Lab::from_env()?;
    let directory = lab.directory.join(generate_random_string(8));
    std::fs::create_dir(&directory)?;
    let pki = Pki::create(&directory)?;
    let flags = [
        format!("--amqp-tls-cert={}", pki.cert_path.display()),
        format!("--amqp-tls-key={}", pki.key_path.display()),
    ];
    let env = GatewayEnvironment::from_lab(&lab, &flags.each_ref().map(String::as_str)).await?;
    let connect_with_ca = async |ca_certificate: &str| {
        let secret = SecretData::new([
            ("uri", env.broker.get_management_uri()),
            (
                "amqpUri",
                format!("amqps://localhost:{}", env.gateway.broker.amqp_port),
            ),
            ("username", env.broker.username.clone()),
            ("password", env.broker.password.clone()),
            ("ca.crt", ca_certificate.into()),
        ]);
        let address = BrokerAddress {
            credentials: Credentials::from_secret(&secret)?,
            vhost: env.vhost.clone(),
        };
        Connection::open(&address, "test").await?.close().await
    };

    let old_ca = pki.read_ca_pem()?;
    connect_with_ca(&old_ca).await?;
    assert!(env.connect_frame_client().await.is_err());
    let new_ca = Pki::create(&directory)?.read_ca_pem()?;
    connect_with_ca(&new_ca).await?;
    assert!(connect_with_ca(&old_ca).await.is_err());
    Ok(())
}
