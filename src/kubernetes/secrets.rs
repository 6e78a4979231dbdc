//! Reads a Secret.

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};

use super::request::send_request;
use crate::{
    config::secret::{InvalidSecret, SecretData},
    diagnostic::{Finding, Reason},
};

/// Reads the data of the Secret `name`. Fails with `SecretNotFound` if it does not exist.
pub async fn fetch_secret(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<SecretData, Finding> {
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let Some(secret) =
        send_request(&format!("read Secret {name}"), || secrets.get_opt(name)).await?
    else {
        let cause = format!("Secret {name} does not exist in namespace {namespace}");
        return Err(Finding::new(Reason::SecretNotFound, cause).with_remedy("create it"));
    };
    Ok(extract_secret_data(&secret))
}

/// Returns the keys and values in `secret.data`.
pub fn extract_secret_data(secret: &Secret) -> SecretData {
    SecretData::new(
        secret
            .data
            .iter()
            .flatten()
            .map(|(key, value)| (key, &value.0)),
    )
}

/// Returns a function for `map_err` that reports a parse error in the Secret `name`.
pub fn build_secret_error_mapper(name: &str) -> impl Fn(InvalidSecret) -> Finding {
    move |error| {
        Finding::new(
            Reason::SecretInvalid,
            format!("Secret {name} cannot be used: {error}"),
        )
    }
}
