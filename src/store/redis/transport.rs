//! Opens authenticated TCP or TLS connections to Redis servers and Sentinels.

use std::time::Duration;

use futures::future::select_ok;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ErrorKind, IntoConnectionInfo,
    RedisConnectionInfo, RedisResult, TlsCertificates, aio::MultiplexedConnection, cmd,
    io::tcp::TcpSettings,
};
use secrecy::{ExposeSecret, SecretString};

use crate::config::redis::{HostPort, RedisConnectionConfig};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

/// Connects to the data server `host` with the credentials and database of `address`.
pub async fn connect_to_server(
    address: &RedisConnectionConfig,
    host: &HostPort,
) -> RedisResult<MultiplexedConnection> {
    open_connection(address, host, build_server_settings(address)).await
}

/// Queries all Sentinels of `address` for the master `master_name`, and returns the first answer.
pub async fn query_sentinels(
    address: &RedisConnectionConfig,
    master_name: &str,
) -> RedisResult<HostPort> {
    let queries = address
        .hosts
        .iter()
        .map(|host| Box::pin(query_sentinel(address, host, master_name)));
    let (master, _) = select_ok(queries).await?;
    Ok(master)
}

/// A Sentinel has its own password, no password, or the same credentials as the data servers.
async fn query_sentinel(
    address: &RedisConnectionConfig,
    host: &HostPort,
    master_name: &str,
) -> RedisResult<HostPort> {
    let sentinel_settings = build_redis_settings(None, address.sentinel_password.as_ref());
    match fetch_master_address(address, host, sentinel_settings, master_name).await {
        Err(error) if error.code() == Some("NOAUTH") => {
            fetch_master_address(
                address,
                host,
                build_server_settings(address).set_db(0),
                master_name,
            )
            .await
        }
        result => result,
    }
}

async fn fetch_master_address(
    address: &RedisConnectionConfig,
    sentinel: &HostPort,
    settings: RedisConnectionInfo,
    master_name: &str,
) -> RedisResult<HostPort> {
    let command = cmd("SENTINEL")
        .arg("GET-MASTER-ADDR-BY-NAME")
        .arg(master_name)
        .take();
    let mut connection = open_connection(address, sentinel, settings).await?;
    let master: Option<HostPort> = command.query_async(&mut connection).await?;
    master.ok_or_else(|| {
        (
            ErrorKind::MasterNameNotFoundBySentinel,
            "the Sentinels know no master of that name",
            master_name.to_owned(),
        )
            .into()
    })
}

fn build_server_settings(address: &RedisConnectionConfig) -> RedisConnectionInfo {
    build_redis_settings(address.username.as_deref(), address.password.as_ref())
        .set_db(address.database_index)
}

fn build_redis_settings(
    username: Option<&str>,
    password: Option<&SecretString>,
) -> RedisConnectionInfo {
    let mut settings = RedisConnectionInfo::default().set_skip_set_lib_name();
    if let Some(username) = username {
        settings = settings.set_username(username);
    }
    if let Some(password) = password {
        settings = settings.set_password(password.expose_secret());
    }
    settings
}

async fn open_connection(
    address: &RedisConnectionConfig,
    (host, port): &HostPort,
    settings: RedisConnectionInfo,
) -> RedisResult<MultiplexedConnection> {
    let endpoint = if address.is_tls_enabled {
        ConnectionAddr::TcpTls {
            host: host.clone(),
            port: *port,
            insecure: false,
            tls_params: None,
        }
    } else {
        ConnectionAddr::Tcp(host.clone(), *port)
    };
    let connection_info = endpoint
        .into_connection_info()?
        .set_redis_settings(settings)
        .set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let client = if address.is_tls_enabled {
        Client::build_with_tls(connection_info, build_tls_certificates(address))?
    } else {
        Client::open(connection_info)?
    };
    let mut config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(Some(RESPONSE_TIMEOUT));
    if let Some(resolver) = address.resolver.clone() {
        config = config.set_dns_resolver(resolver);
    }
    client
        .get_multiplexed_async_connection_with_config(&config)
        .await
}

fn build_tls_certificates(address: &RedisConnectionConfig) -> TlsCertificates {
    let client_tls = address
        .client_identity
        .as_ref()
        .map(|certificate| ClientTlsConfig {
            client_cert: certificate.certificate_chain.clone().into(),
            client_key: certificate.private_key.expose_secret().into(),
        });
    TlsCertificates {
        client_tls,
        root_cert: address.ca_certificate.clone().map(Into::into),
    }
}
