//! A private CA and one certificate for every server on loopback.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde::{Deserialize, Serialize};

/// The paths of the PEM files.
#[derive(Clone, Serialize, Deserialize)]
pub struct Pki {
    pub ca_path: PathBuf,
    pub cert_path: PathBuf,
    pub key_path: PathBuf,
}

impl Pki {
    /// Generates the CA and the server certificate, and writes them to `directory`.
    pub fn create(directory: &Path) -> Result<Self> {
        let ca_key = KeyPair::generate()?;
        let mut ca_params = CertificateParams::new([])?;
        ca_params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca_params
            .distinguished_name
            .push(DnType::CommonName, "Dormouse lab CA");
        let server_key = KeyPair::generate()?;
        // 10.96.0.1 is the API server's Service, which pods connect to.
        let mut server_params =
            CertificateParams::new(["localhost", "127.0.0.1", "10.96.0.1"].map(String::from))?;
        server_params
            .distinguished_name
            .push(DnType::CommonName, "localhost");

        let pki = Self {
            ca_path: directory.join("ca.crt"),
            cert_path: directory.join("server.crt"),
            key_path: directory.join("server.key"),
        };
        fs::write(&pki.ca_path, ca_params.self_signed(&ca_key)?.pem())?;
        fs::write(
            &pki.cert_path,
            server_params
                .signed_by(&server_key, &Issuer::new(ca_params, ca_key))?
                .pem(),
        )?;
        fs::write(&pki.key_path, server_key.serialize_pem())?;
        Ok(pki)
    }

    pub fn read_ca_pem(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.ca_path)?)
    }
}

/// Returns `length` random lowercase letters, for a password, a token or a unique name.
pub fn generate_random_string(length: usize) -> String {
    std::iter::repeat_with(fastrand::lowercase)
        .take(length)
        .collect()
}
