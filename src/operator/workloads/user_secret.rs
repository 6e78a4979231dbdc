//! The Secret with the login that a pool or a gateway has under `clusterRef`.

use std::time::{Duration, Instant};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::DeleteParams;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;

use super::{compare, deployment::build_user_secret_name};
use crate::{
    api::pool::PoolBroker,
    config::rabbitmq::Credentials,
    diagnostic::{Finding, Reason},
    kubernetes::{rabbitmq_cluster, secrets},
    operator::{
        context::Context,
        object_client::{self, ObjectClient},
        pool_state::UserSecretCache,
    },
    rabbitmq::{management::ManagementClient, operation::Operation},
    topology::desired::broker_user::has_managed_by_tag,
    util::random::generate_random_hex,
};

const PASSWORD_BYTES: usize = 24;
/// It is short, because the other pools of the namespace are locked while a user is deleted.
const DELETION_TIMEOUT: Duration = Duration::from_secs(3);

/// Identifies the Secret of a workload. Neither needs to exist yet.
pub struct UserSecret<'a> {
    context: &'a Context,
    namespace: String,
    client: ObjectClient<Secret>,
}

impl<'a> UserSecret<'a> {
    pub fn new(context: &'a Context, namespace: &str, workload_name: &str) -> Self {
        Self {
            context,
            namespace: namespace.into(),
            client: ObjectClient::new(context, namespace, &build_user_secret_name(workload_name)),
        }
    }

    pub fn name(&self) -> &str {
        self.client.name()
    }

    async fn lock_secret_cache(&self) -> OwnedMutexGuard<UserSecretCache> {
        let caches = &self.context.pools.user_secrets;
        caches.lock(&self.namespace, self.name()).await
    }

    /// A generated password is stored by [`Self::apply_secret`], after the broker has accepted it.
    /// A reconcile that applies nothing therefore leaves the running pods unaffected.
    pub async fn get_or_generate_password(
        &self,
        min_read_time: Instant,
    ) -> Result<SecretString, Finding> {
        let mut cache = self.lock_secret_cache().await;
        if cache.read_at < Some(min_read_time) {
            let read_at = Instant::now();
            let live_secret = self.client.fetch().await?;
            // A password that has not been stored yet is kept, so that all members use the same.
            if live_secret.is_some() || cache.live_secret.is_some() {
                cache.password = live_secret.as_ref().and_then(extract_password);
            }
            cache.live_secret = live_secret;
            cache.read_at = Some(read_at);
        }
        self.client.check_ownership(cache.live_secret.as_ref())?;
        let generate_password = || generate_random_hex::<PASSWORD_BYTES>().into();
        Ok(cache.password.get_or_insert_with(generate_password).clone())
    }

    /// Creates or updates the Secret, after [`Self::get_or_generate_password`]. Only the
    /// addresses, the CA certificate and the client certificate are copied from
    /// `cluster_credentials`.
    pub async fn apply_secret(
        &self,
        metadata: Value,
        user_name: &str,
        cluster_credentials: &Credentials,
    ) -> Result<(), Finding> {
        let mut cache = self.lock_secret_cache().await;
        let Some(password) = &cache.password else {
            return Ok(());
        };
        let identity = cluster_credentials.client_identity.as_ref();
        let entries = [
            ("uri", cluster_credentials.management_url.as_str()),
            ("amqpUri", cluster_credentials.amqp_url.as_str()),
            ("username", user_name),
            ("password", password.expose_secret()),
            (
                "ca.crt",
                cluster_credentials
                    .ca_certificate
                    .as_deref()
                    .unwrap_or_default(),
            ),
            (
                "tls.crt",
                identity.map_or("", |identity| &identity.certificate_chain),
            ),
            (
                "tls.key",
                identity.map_or("", |identity| identity.private_key.expose_secret()),
            ),
        ];
        let data = entries.map(|(key, value)| (key.to_owned(), ByteString(value.into())));
        let mut manifest = json!(Secret {
            data: Some(data.into()),
            ..Secret::default()
        });
        manifest["metadata"] = metadata;
        if !compare::is_applied(&manifest, &json!(cache.live_secret)) {
            let applied = self
                .client
                .apply_unless_foreign(&manifest, cache.live_secret.as_ref())
                .await?;
            cache.live_secret = Some(applied);
        }
        Ok(())
    }

    /// Deletes the user `user_name` from `broker`, and then the Secret.
    pub async fn delete_with_user(
        &self,
        broker: &PoolBroker,
        user_name: &str,
    ) -> Result<(), Finding> {
        let mut cache = self.lock_secret_cache().await;
        *cache = Default::default();
        let delete_objects = async {
            delete_broker_user(self.context, broker, user_name).await?;
            delete_secret(&self.client).await
        };
        tokio::time::timeout(DELETION_TIMEOUT, delete_objects)
            .await
            .unwrap_or_else(|_| {
                let cause = format!("user {user_name} was not deleted within {DELETION_TIMEOUT:?}");
                Err(Finding::new(Reason::BrokerUnreachable, cause))
            })
    }
}

/// Deletes the user `user_name` from `broker`, if Dormouse created it and the cluster exists.
pub async fn delete_broker_user(
    context: &Context,
    broker: &PoolBroker,
    user_name: &str,
) -> Result<(), Finding> {
    let PoolBroker::Cluster {
        namespace,
        name,
        vhost,
    } = broker
    else {
        return Ok(());
    };
    let access =
        match rabbitmq_cluster::fetch_cluster_access(&context.client, namespace, name).await {
            Err(finding) if finding.reason == Reason::ClusterNotFound => return Ok(()),
            result => result?,
        };
    let admin_credentials = access.into_authorized_credentials(namespace, vhost)?;
    let management = ManagementClient::new(admin_credentials, vhost)
        .map_err(secrets::build_secret_error_mapper(name))?;
    if management
        .fetch_user(user_name)
        .await?
        .as_ref()
        .is_some_and(has_managed_by_tag)
    {
        management
            .apply_operation(&Operation::DeleteUser(user_name.into()))
            .await?;
    }
    Ok(())
}

/// Deletes the Secret of `client`, unless it is a foreign object.
pub async fn delete_secret(client: &ObjectClient<Secret>) -> Result<(), Finding> {
    if client
        .fetch()
        .await?
        .is_some_and(|secret| !object_client::is_foreign(&secret))
    {
        client.delete(&DeleteParams::default()).await?;
    }
    Ok(())
}

fn extract_password(secret: &Secret) -> Option<SecretString> {
    let data = secrets::extract_secret_data(secret);
    data.get_optional("password").map(SecretString::from)
}
