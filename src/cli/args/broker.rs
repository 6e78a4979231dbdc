//! The arguments that name a broker directly, instead of through a resource.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use crate::{
    admin::session::{BrokerSelector, BrokerSource, parse_object_name},
    config::{client_identity::ClientIdentity, rabbitmq::Credentials, secret::SecretData},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Without a resource")]
pub struct BrokerArgs {
    /// Connect with this Secret. It must have the keys uri, username and password
    #[arg(long, value_name = "NAME", value_parser = parse_object_name, conflicts_with = "url")]
    pub secret: Option<String>,
    #[command(flatten)]
    address: BrokerUrlArgs,
    /// The virtual host [default: / with --secret or --url, otherwise those of the resources]
    #[arg(long)]
    pub vhost: Option<String>,
}

/// The addresses and TLS settings of a broker.
#[derive(clap::Args)]
pub struct BrokerUrlArgs {
    /// Connect to this management API, without Kubernetes. Put the credentials in the URL, or in
    /// RABBITMQ_USER and RABBITMQ_PASSWORD
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    /// The AMQP address of the broker [default: the host of --url]
    #[arg(long, value_name = "URL", requires = "url")]
    amqp_url: Option<String>,
    /// Trust only the CA certificates in this PEM file [default: the system's trust store]
    #[arg(long, value_name = "FILE", requires = "url")]
    tls_ca: Option<PathBuf>,
    /// The client certificate chain, as a PEM file
    #[arg(long, value_name = "FILE", requires_all = ["url", "tls_key"])]
    tls_cert: Option<PathBuf>,
    /// The private key of --tls-cert, as a PEM file
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl BrokerArgs {
    /// Returns the selected broker. With `--url`, it reads the environment and the TLS files.
    pub fn load_selector(&self) -> Result<BrokerSelector> {
        let source = match &self.secret {
            Some(secret_name) => Some(BrokerSource::Secret(secret_name.clone())),
            None => {
                let credentials = self.address.load_credentials()?;
                credentials.map(|credentials| BrokerSource::Credentials(credentials.into()))
            }
        };
        Ok(BrokerSelector {
            source,
            vhost: self.vhost.clone(),
        })
    }
}

impl BrokerUrlArgs {
    /// Reads the environment and the TLS files. Returns `None` without `--url`.
    pub fn load_credentials(&self) -> Result<Option<Credentials>> {
        let Some(url) = &self.url else {
            return Ok(None);
        };
        // Credentials in the URL take precedence over the environment.
        let url_has_credentials = url.contains('@');
        let read_credential_env_var = |name| env::var(name).ok().filter(|_| !url_has_credentials);
        let secret = SecretData::new([
            (
                "username",
                read_credential_env_var("RABBITMQ_USER").unwrap_or_default(),
            ),
            (
                "password",
                read_credential_env_var("RABBITMQ_PASSWORD").unwrap_or_default(),
            ),
            ("uri", url.to_owned()),
            ("amqpUri", self.amqp_url.clone().unwrap_or_default()),
        ]);
        let Ok(mut credentials) = Credentials::from_secret(&secret) else {
            bail!(
                "write --url as http://user:password@host:15672, or without the credentials and \
                 with RABBITMQ_USER and RABBITMQ_PASSWORD set"
            );
        };
        let tls_files = SecretData::new([
            (
                "ca.crt",
                read_optional_file("--tls-ca", self.tls_ca.as_deref())?,
            ),
            (
                "tls.crt",
                read_optional_file("--tls-cert", self.tls_cert.as_deref())?,
            ),
            (
                "tls.key",
                read_optional_file("--tls-key", self.tls_key.as_deref())?,
            ),
        ]);
        credentials.ca_certificate = tls_files.get_optional("ca.crt").map(str::to_owned);
        credentials.client_identity = ClientIdentity::from_secret(&tls_files).context(
            "cannot use --tls-cert (tls.crt) and --tls-key (tls.key) as a client certificate",
        )?;
        Ok(Some(credentials))
    }
}

/// Returns no bytes if `path` is `None`. The error names `flag` and not `path`, which may be a
/// pasted private key.
fn read_optional_file(flag: &str, path: Option<&Path>) -> Result<Vec<u8>> {
    let Some(path) = path else {
        return Ok(Vec::new());
    };
    fs::read(path).with_context(|| format!("cannot read the file given in {flag}"))
}
