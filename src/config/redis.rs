//! Parses the Secret that holds the address and credentials of a Redis deployment.

use std::{fmt, net::SocketAddr, sync::Arc};

use percent_encoding::percent_decode_str;
use redis::{RedisFuture, io::AsyncDNSResolver};
use secrecy::SecretString;
use url::Url;

use super::{
    client_identity::ClientIdentity,
    secret::{InvalidSecret, SecretData},
};

const DEFAULT_PORT: u16 = 6379;
const DEFAULT_SENTINEL_PORT: u16 = 26379;

/// A host name or an IP address without brackets, and a port.
pub type HostPort = (String, u16);

/// The address, credentials and TLS settings of a Redis deployment. `Display` omits the
/// credentials.
#[derive(Clone)]
pub struct RedisConnectionConfig {
    /// The server, some nodes of a Cluster, or the Sentinels.
    pub hosts: Vec<HostPort>,
    /// The master name to look up. It is set only if `hosts` are Sentinels.
    pub sentinel_master: Option<String>,
    pub is_tls_enabled: bool,
    pub database_index: i64,
    pub username: Option<String>,
    pub password: Option<SecretString>,
    pub sentinel_password: Option<SecretString>,
    pub ca_certificate: Option<String>,
    /// Presented to the servers and to the Sentinels. Set only if `is_tls_enabled` is true.
    pub client_identity: Option<ClientIdentity>,
    pub resolver: Option<DnsResolver>,
}

/// Replaces the system's DNS resolver.
#[derive(Clone)]
pub struct DnsResolver(pub Arc<dyn AsyncDNSResolver>);

impl AsyncDNSResolver for DnsResolver {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        host: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        self.0.resolve(host, port)
    }
}

impl RedisConnectionConfig {
    /// Reads the keys `url`, `password`, `sentinelPassword`, `ca.crt`, `tls.crt` and `tls.key`.
    ///
    /// `password` overrides the password in `url`.
    pub fn from_secret(secret: &SecretData) -> Result<Self, InvalidSecret> {
        let mut config = Self::parse_url(secret.get_required("url")?.trim()).ok_or_else(|| {
            InvalidSecret(
                "its url must look like redis://host:6379/0, rediss://host for TLS, or \
                 redis+sentinel://host1:26379,host2:26379/master, with nothing after it"
                    .into(),
            )
        })?;
        config.password = secret
            .get_optional("password")
            .map(Into::into)
            .or(config.password);
        config.sentinel_password = secret.get_optional("sentinelPassword").map(Into::into);
        config.ca_certificate = secret.get_optional("ca.crt").map(Into::into);
        if config.is_tls_enabled {
            config.client_identity = ClientIdentity::from_secret(secret)?;
        }
        Ok(config)
    }

    /// Parses `[scheme://][[username:]password@]host[:port][,...][/master][/database]`.
    ///
    /// The `url` crate cannot parse all of it, because it accepts only one host.
    fn parse_url(url: &str) -> Option<Self> {
        let (scheme, after_scheme) = url.split_once("://").unwrap_or(("redis", url));
        let is_sentinel = scheme.ends_with("+sentinel");
        let is_tls_enabled = match scheme.strip_suffix("+sentinel").unwrap_or(scheme) {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return None,
        };
        let (userinfo, hosts_and_path) =
            after_scheme.rsplit_once('@').unwrap_or(("", after_scheme));
        // As in redis-cli, userinfo without a colon is a password.
        let (username, password) = userinfo.split_once(':').unwrap_or(("", userinfo));
        if hosts_and_path.contains(['?', '#']) {
            return None;
        }
        let mut segments = hosts_and_path.trim_end_matches('/').split('/');
        let default_port = if is_sentinel {
            DEFAULT_SENTINEL_PORT
        } else {
            DEFAULT_PORT
        };
        let hosts = segments
            .next()?
            .split(',')
            .map(|host| parse_host(host, default_port))
            .collect::<Option<_>>()?;
        let sentinel_master = if is_sentinel {
            Some(decode_component(segments.next()?)?)
        } else {
            None
        };
        let database_index = segments
            .next()
            .map_or(Some(0), |index| index.parse().ok())?;
        if segments.next().is_some() {
            return None;
        }
        Some(Self {
            hosts,
            sentinel_master,
            is_tls_enabled,
            database_index,
            username: decode_component(username),
            password: decode_component(password).map(Into::into),
            sentinel_password: None,
            ca_certificate: None,
            client_identity: None,
            resolver: None,
        })
    }
}

fn parse_host(text: &str, default_port: u16) -> Option<HostPort> {
    let url = Url::parse(&format!("redis://{}", text.trim())).ok()?;
    let host = url.host_str()?.trim_matches(['[', ']']);
    Some((host.to_owned(), url.port().unwrap_or(default_port)))
}

/// Percent-decodes `text`. Returns `None` if it is empty.
fn decode_component(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| percent_decode_str(text).decode_utf8_lossy().into_owned())
}

impl fmt::Display for RedisConnectionConfig {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self
            .hosts
            .iter()
            .map(|(host, port)| format!("{host}:{port}"))
            .collect();
        let master = self
            .sentinel_master
            .as_ref()
            .map(|name| format!("/{}", name.escape_debug()))
            .unwrap_or_default();
        write!(
            formatter,
            "{}{master}/{}",
            hosts.join(","),
            self.database_index
        )
    }
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    #[test]
    fn standalone_cluster_and_sentinel_urls_are_parsed() {
        let cases = [
            ("redis://cache", "cache:6379/0", None),
            ("cache:7000/2/", "cache:7000/2", None),
            ("rediss://:p%40ss@[::1]:6380", "::1:6380/0", Some("p@ss")),
            (
                "redis://me:a/b@c#d@one, two:7001",
                "one:6379,two:7001/0",
                Some("a/b@c#d"),
            ),
            (
                "redis+sentinel://secret@s1,s2:26380/main/3",
                "s1:26379,s2:26380/main/3",
                Some("secret"),
            ),
        ];
        for (url, expected_display, expected_password) in cases {
            let config = RedisConnectionConfig::parse_url(url).unwrap();
            assert_eq!(config.to_string(), expected_display);
            assert_eq!(
                config.password.as_ref().map(ExposeSecret::expose_secret),
                expected_password
            );
        }
    }

    #[test]
    fn url_with_an_unsupported_or_missing_part_is_rejected() {
        for url in [
            "http://cache",
            "redis://",
            "redis://cache/main",
            "redis+sentinel://s1",
            "redis://cache?ssl=true",
            "redis://c/0/1",
        ] {
            assert!(RedisConnectionConfig::parse_url(url).is_none(), "{url}");
        }
    }
}
