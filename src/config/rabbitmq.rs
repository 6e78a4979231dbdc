//! Parses the Secret that holds the address and credentials of a RabbitMQ broker.

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{
    client_identity::ClientIdentity,
    secret::{InvalidSecret, SecretData},
    tls,
};
use crate::util::digest::compute_digest;

/// The addresses of a broker, and the credentials and TLS settings for them.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// The management API's URL, with its path prefix and without `/api`. It contains no password,
    /// so it may be printed.
    pub management_url: Url,
    /// The AMQP URL, with only a scheme, a host and a port.
    pub amqp_url: Url,
    pub username: String,
    pub password: SecretString,
    /// The value of `ca.crt`, in PEM. If it is `None`, the system's CAs are trusted.
    pub ca_certificate: Option<String>,
    /// Presented to both the management API and AMQP, where they use TLS.
    pub client_identity: Option<ClientIdentity>,
    /// True for an administrator's credentials. Schedulers then get their own broker user.
    pub can_manage_users: bool,
    /// A loopback port to connect to instead. It must forward to whichever of the two URLs these
    /// credentials are then used for.
    pub tunnel_port: Option<u16>,
}

impl Credentials {
    /// Reads the keys `uri`, `username`, `password`, `amqpUri`, `ca.crt`, `tls.crt` and `tls.key`.
    ///
    /// `username` and `password` default to the values in `uri`.
    pub fn from_secret(secret: &SecretData) -> Result<Self, InvalidSecret> {
        let mut management_url = parse_uri(secret.get_required("uri")?, "http")
            .filter(|uri| ["http", "https"].contains(&uri.scheme()))
            .ok_or_else(|| {
                InvalidSecret(
                    "its uri must be that of the management API, such as http://rabbitmq:15672"
                        .into(),
                )
            })?;
        let get_credential =
            |key, value_in_uri: Option<&str>| match value_in_uri.filter(|text| !text.is_empty()) {
                Some(text) if secret.get_optional(key).is_none() => {
                    Ok(percent_decode_str(text).decode_utf8_lossy().into_owned())
                }
                _ => secret.get_required(key).map(str::to_owned),
            };
        let username = get_credential("username", Some(management_url.username()))?;
        let password = get_credential("password", management_url.password())?.into();

        normalize_management_url(&mut management_url);
        let amqp_url =
            build_amqp_url(secret.get_optional("amqpUri"), &management_url).ok_or_else(|| {
                InvalidSecret(
                    "its amqpUri must look like amqp://rabbitmq:5672 or amqps://rabbitmq:5671"
                        .into(),
                )
            })?;
        let uses_tls = management_url.scheme() == "https" || amqp_url.scheme() == "amqps";
        let client_identity = if uses_tls {
            ClientIdentity::from_secret(secret)?
        } else {
            None
        };
        Ok(Self {
            management_url,
            amqp_url,
            username,
            password,
            ca_certificate: secret.get_optional("ca.crt").map(str::to_owned),
            client_identity,
            can_manage_users: false,
            tunnel_port: None,
        })
    }

    /// Returns a configuration that trusts `ca_certificate` and presents `client_identity`.
    pub fn build_tls_config(&self) -> Result<rustls::ClientConfig, InvalidSecret> {
        let mut config = tls::build_client_config(self.ca_certificate.as_deref())?;
        if let Some(identity) = &self.client_identity {
            config.client_auth_cert_resolver = identity.build_resolver()?;
        }
        Ok(config)
    }

    /// Returns a digest of every setting that affects management API requests, except for
    /// `tunnel_port`.
    pub fn compute_fingerprint(&self) -> String {
        let ca_certificate = self.ca_certificate.as_deref().unwrap_or_default();
        compute_digest([
            self.management_url.as_str(),
            &self.username,
            self.password.expose_secret(),
            ca_certificate,
            self.client_identity
                .as_ref()
                .map_or("", |identity| &identity.certificate_chain),
            &self.can_manage_users.to_string(),
        ])
    }
}

/// Removes the credentials, the query, the fragment and a trailing `/api` from `url`.
fn normalize_management_url(url: &mut Url) {
    let path = url.path().trim_end_matches('/');
    let path_prefix = path.strip_suffix("/api").unwrap_or(path).to_owned();
    url.set_path(&path_prefix);
    url.set_query(None);
    url.set_fragment(None);
    // These fail only for a URL without a host, which `parse_uri` rejects.
    _ = url.set_username("");
    _ = url.set_password(None);
}

/// Builds the AMQP URL from `amqp_uri`, or else from the host of `management_url`.
fn build_amqp_url(amqp_uri: Option<&str>, management_url: &Url) -> Option<Url> {
    let default_scheme = if management_url.scheme() == "https" {
        "amqps"
    } else {
        "amqp"
    };
    let uri = parse_uri(amqp_uri.or(management_url.host_str())?, default_scheme)?;
    let default_port = match uri.scheme() {
        "amqp" => 5672,
        "amqps" => 5671,
        _ => return None,
    };
    Url::parse(&format!(
        "{}://{}:{}",
        uri.scheme(),
        uri.host_str()?,
        uri.port().unwrap_or(default_port)
    ))
    .ok()
}

/// Also returns `None` if a password has an unescaped `/`, `?` or `#`. It would be parsed as a host
/// and a path, and therefore be printed.
fn parse_uri(text: &str, default_scheme: &str) -> Option<Url> {
    let text = text.trim();
    let uri = if text.contains("://") {
        Url::parse(text)
    } else {
        Url::parse(&format!("{default_scheme}://{text}"))
    }
    .ok()?;
    (uri.has_host() && !uri[url::Position::BeforePath..].contains('@')).then_some(uri)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_credentials(uri: &str) -> Result<Credentials, InvalidSecret> {
        Credentials::from_secret(&SecretData::new([
            ("uri", uri),
            ("username", "ada\n"),
            ("password", " hunter2\r\n"),
        ]))
    }

    #[test]
    fn management_url_is_normalized() {
        for uri in [
            "http://mq:15672/p",
            "mq:15672/p/",
            " http://mq:15672/p/api/\n",
            "http://a:b@mq:15672/p/#/queues",
        ] {
            assert_eq!(
                parse_credentials(uri).unwrap().management_url.as_str(),
                "http://mq:15672/p",
                "{uri:?}"
            );
        }
    }

    #[test]
    fn amqp_url_defaults_to_the_management_host() {
        assert_eq!(
            parse_credentials("http://mq:15672")
                .unwrap()
                .amqp_url
                .as_str(),
            "amqp://mq:5672"
        );
        assert_eq!(
            parse_credentials("https://[::1]/p")
                .unwrap()
                .amqp_url
                .as_str(),
            "amqps://[::1]:5671"
        );
        let secret = SecretData::new([
            ("uri", "http://a:b@mq"),
            ("amqpUri", "amqps://a:b@other:1/vhost"),
        ]);
        assert_eq!(
            Credentials::from_secret(&secret).unwrap().amqp_url.as_str(),
            "amqps://other:1"
        );
    }

    #[test]
    fn trailing_newlines_are_trimmed_and_spaces_are_preserved() {
        let credentials = parse_credentials("mq").unwrap();
        assert_eq!(credentials.username, "ada");
        assert_eq!(credentials.password.expose_secret(), " hunter2");
    }

    #[test]
    fn credentials_default_to_those_in_the_uri() {
        let credentials =
            Credentials::from_secret(&SecretData::new([("uri", "http://ada:a%2Fb@mq")])).unwrap();
        assert_eq!(credentials.username, "ada");
        assert_eq!(credentials.password.expose_secret(), "a/b");
    }

    #[test]
    fn debug_output_and_errors_omit_the_password() {
        for uri in [
            "amqp://ada:hunter2@mq",
            "http://ada:1/hunter2@mq",
            "http://ada:hunter2@mq",
            "http://ada:hunter2@",
        ] {
            assert!(
                !format!("{:?}", parse_credentials(uri)).contains("hunter2"),
                "{uri}"
            );
        }
    }
}
