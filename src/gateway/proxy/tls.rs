//! TLS between a client and the gateway.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

/// The PEM files of the gateway's certificate chain and of its private key.
pub struct ServerCertificate {
    pub chain_path: PathBuf,
    pub key_path: PathBuf,
}

impl ServerCertificate {
    /// Reads the files. It is called for each client, so that a renewed certificate takes effect.
    ///
    /// No error names a path or quotes a file, because either may be a pasted private key.
    #[expect(deprecated, reason = "ring is the only provider in this build")]
    pub fn load_acceptor(&self) -> Result<TlsAcceptor> {
        let chain_pem = fs::read(&self.chain_path).context("cannot read --amqp-tls-cert")?;
        let key_pem = fs::read(&self.key_path).context("cannot read --amqp-tls-key")?;
        let chain = CertificateDer::pem_slice_iter(&chain_pem)
            .flatten()
            .collect();
        let key = PrivateKeyDer::from_pem_slice(&key_pem)
            .ok()
            .context("--amqp-tls-key has no unencrypted PEM private key")?;
        let config = ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .context("--amqp-tls-cert has no PEM certificate that matches --amqp-tls-key")?;
        Ok(Arc::new(config).into())
    }
}
