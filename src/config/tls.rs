//! Builds TLS client configurations.

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use rustls_platform_verifier::ConfigVerifierExt;

use super::secret::InvalidSecret;

/// Returns a configuration that trusts only the PEM certificates in `ca_certificate`, or the
/// system's CAs if it is `None`.
pub fn build_client_config(ca_certificate: Option<&str>) -> Result<ClientConfig, InvalidSecret> {
    let Some(ca_certificate) = ca_certificate else {
        return ClientConfig::with_platform_verifier().map_err(|error| {
            InvalidSecret(format!(
                "it has no ca.crt, and the system has no certificates ({error})"
            ))
        });
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_slice_iter(ca_certificate.as_bytes()).flatten(),
    );
    if roots.is_empty() {
        return Err(InvalidSecret("its ca.crt holds no PEM certificate".into()));
    }
    Ok(build_config_with_roots(roots))
}

/// Returns a configuration that trusts only `roots`, and has no client certificate.
#[expect(
    deprecated,
    reason = "ring is the only provider in this build, so there is no choice to make"
)]
pub fn build_config_with_roots(roots: RootCertStore) -> ClientConfig {
    ClientConfig::builder()
        .with_root_certificates(roots)
        .with_no_client_auth()
}
