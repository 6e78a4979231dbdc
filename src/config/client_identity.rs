//! The client certificate and private key in a connection Secret.

use std::{error::Error, sync::Arc};

use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::{ExposeSecret, SecretString};

use super::secret::{InvalidSecret, SecretData};
use crate::util::error::find_root_cause;

/// The values of `tls.crt` and `tls.key`, in PEM.
#[derive(Clone, Debug)]
pub struct ClientIdentity {
    pub certificate_chain: String,
    pub private_key: SecretString,
}

impl ClientIdentity {
    /// Returns `None` if `secret` has neither key, and an error if it has only one or the pair is
    /// not usable.
    pub fn from_secret(secret: &SecretData) -> Result<Option<Self>, InvalidSecret> {
        let describe_missing_key = |present: &str, missing: &str| {
            InvalidSecret(format!(
                "it has {present} but no {missing}; set both for a client certificate, or neither"
            ))
        };
        let identity = match (
            secret.get_optional("tls.crt"),
            secret.get_optional("tls.key"),
        ) {
            (None, None) => return Ok(None),
            (Some(_), None) => return Err(describe_missing_key("tls.crt", "tls.key")),
            (None, Some(_)) => return Err(describe_missing_key("tls.key", "tls.crt")),
            (Some(chain), Some(key)) => Self {
                certificate_chain: chain.into(),
                private_key: key.into(),
            },
        };
        identity.build_resolver()?;
        Ok(Some(identity))
    }

    /// Returns the value for `ClientConfig::client_auth_cert_resolver`.
    ///
    /// The parsers' own errors are discarded, because a PEM error can quote a line of the private
    /// key.
    pub fn build_resolver(&self) -> Result<Arc<SingleCertAndKey>, InvalidSecret> {
        let build_error = |cause: &str| InvalidSecret(cause.into());
        let chain = CertificateDer::pem_slice_iter(self.certificate_chain.as_bytes())
            .collect::<Result<Vec<_>, _>>()
            .ok()
            .filter(|chain| !chain.is_empty())
            .ok_or_else(|| build_error("its tls.crt is not a PEM certificate chain"))?;
        let private_key =
            PrivateKeyDer::from_pem_slice(self.private_key.expose_secret().as_bytes())
                .map_err(|_| build_error("its tls.key is not an unencrypted PEM private key"))?;
        let signing_key = rustls::crypto::ring::sign::any_supported_type(&private_key).map_err(|_| {
            build_error(
                "its tls.key has an unsupported type; use RSA with 2048 to 4096 bits, ECDSA P-256 \
                 or P-384, or Ed25519",
            )
        })?;
        let certified_key = CertifiedKey::new(chain, signing_key);
        match certified_key.keys_match() {
            Ok(()) => Ok(Arc::new(certified_key.into())),
            Err(rustls::Error::InconsistentKeys(_)) => Err(build_error(
                "its tls.key does not match the first certificate in its tls.crt",
            )),
            Err(_) => Err(build_error(
                "the first certificate in its tls.crt is not a valid X.509 v3 certificate",
            )),
        }
    }
}

/// A TLS alert with which the broker rejected the client certificate, or the lack of one.
pub struct CertificateRejection {
    /// A phrase whose subject is the server, such as "requires a client certificate".
    pub cause: String,
    pub remedy: &'static str,
}

/// Returns `None` unless the root cause of `error` is such a TLS alert.
pub fn find_certificate_rejection(error: &(dyn Error + 'static)) -> Option<CertificateRejection> {
    use rustls::AlertDescription::*;
    let rustls::Error::AlertReceived(alert) = find_root_cause(error).downcast_ref()? else {
        return None;
    };
    let cause = match alert {
        CertificateRequired => "requires a client certificate",
        // TLS 1.2 has no specific alert for a missing certificate.
        HandshakeFailure => "refused the TLS handshake, and may require a client certificate",
        BadCertificate
        | UnsupportedCertificate
        | CertificateRevoked
        | CertificateExpired
        | CertificateUnknown
        | UnknownCA => "rejected the client certificate",
        _ => return None,
    };
    let remedy = "set the Secret's tls.crt and tls.key to a valid certificate from a CA that the \
                  broker trusts (under clusterRef, name such a Secret in the RabbitmqCluster's \
                  annotation dormouse.dev/client-certificate)";
    Some(CertificateRejection {
        cause: format!("{cause} (TLS alert {alert:?})"),
        remedy,
    })
}
