//! Derives credentials from a `RabbitmqCluster`, and checks which namespaces may use them.

use k8s_openapi::api::core::v1::{Service, ServicePort};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};

use super::{
    request::send_request,
    secrets::{build_secret_error_mapper, fetch_secret},
};
use crate::{
    config::{
        client_identity::ClientIdentity,
        rabbitmq::Credentials,
        secret::{InvalidSecret, SecretData},
    },
    diagnostic::{Finding, Reason},
};

/// Lists the `namespace:vhost` pairs that may use the cluster from another namespace. Entries are
/// separated by commas or newlines. The vhost `*` matches any vhost.
const ALLOW_ANNOTATION: &str = "dormouse.dev/allow";

/// Names a Secret with `tls.crt` and `tls.key`. The cluster's own TLS Secret is never used as a
/// client certificate, because schedulers in other namespaces would get a copy of the server's
/// private key.
const CLIENT_CERTIFICATE_ANNOTATION: &str = "dormouse.dev/client-certificate";

/// The credentials of a RabbitmqCluster, with the list of namespaces that may use them.
#[derive(Clone)]
pub struct ClusterAccess {
    namespace: String,
    name: String,
    allow_list: String,
    /// Even the error is disclosed only to an allowed namespace.
    credentials: Result<Credentials, Finding>,
}

impl ClusterAccess {
    /// Returns the credentials if a resource in `resource_namespace` may use `vhost`.
    pub fn into_authorized_credentials(
        self,
        resource_namespace: &str,
        vhost: &str,
    ) -> Result<Credentials, Finding> {
        if resource_namespace == self.namespace
            || is_allowed(&self.allow_list, resource_namespace, vhost)
        {
            return self.credentials;
        }
        let cause = format!(
            "RabbitmqCluster {}/{} does not let this namespace use vhost {vhost}",
            self.namespace, self.name
        );
        let remedy =
            format!("add \"{resource_namespace}:{vhost}\" to its annotation {ALLOW_ANNOTATION}");
        Err(Finding::new(Reason::NotAllowed, cause).with_remedy(remedy))
    }
}

fn is_allowed(allow_list: &str, namespace: &str, vhost: &str) -> bool {
    let mut entries = allow_list
        .split([',', '\n'])
        .filter_map(|entry| entry.split_once(':'));
    entries.any(|(allowed_namespace, allowed_vhost)| {
        allowed_namespace.trim() == namespace && [vhost, "*"].contains(&allowed_vhost.trim())
    })
}

/// Reads the RabbitmqCluster `name`, and the Secrets and the Service that it refers to.
pub async fn fetch_cluster_access(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<ClusterAccess, Finding> {
    let api_resource = ApiResource::from_gvk(&GroupVersionKind::gvk(
        "rabbitmq.com",
        "v1beta1",
        "RabbitmqCluster",
    ));
    let clusters = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &api_resource);
    let action = format!("read RabbitmqCluster {name}");
    let Some(cluster) = send_request(&action, || clusters.get_opt(name)).await? else {
        let cause = format!("RabbitmqCluster {name} does not exist in namespace {namespace}");
        let remedy = "create it with the RabbitMQ cluster operator, or use secretRef";
        return Err(Finding::new(Reason::ClusterNotFound, cause).with_remedy(remedy));
    };
    let reader = ClusterReader {
        client,
        namespace,
        cluster: &cluster,
    };
    Ok(ClusterAccess {
        namespace: namespace.into(),
        name: name.into(),
        allow_list: cluster
            .annotations()
            .get(ALLOW_ANNOTATION)
            .cloned()
            .unwrap_or_default(),
        credentials: reader.fetch_credentials().await,
    })
}

/// Reads the objects that a RabbitmqCluster refers to.
struct ClusterReader<'a> {
    client: &'a Client,
    /// The cluster's own namespace. Namespaces in the cluster's status are ignored, because a
    /// user who can write that status could otherwise make the operator read any Secret.
    namespace: &'a str,
    cluster: &'a DynamicObject,
}

impl ClusterReader<'_> {
    async fn fetch_credentials(&self) -> Result<Credentials, Finding> {
        let user_secret_name = self
            .get_object_name("/status/defaultUser/secretReference/name")
            .ok_or_else(|| self.build_not_ready_finding("default user"))?;
        let service_name = self
            .get_object_name("/status/defaultUser/serviceReference/name")
            .ok_or_else(|| self.build_not_ready_finding("Service"))?;
        let user_secret = fetch_secret(self.client, self.namespace, user_secret_name).await?;
        let ports = self.fetch_service_ports(service_name).await?;

        let service_host = format!("{service_name}.{}.svc", self.namespace);
        let host = user_secret.get_optional("host").unwrap_or(&service_host);
        let build_url = |scheme: &str, port_name: &str| {
            let port = ports
                .iter()
                .find(|port| port.name.as_deref() == Some(port_name))?;
            Some(format!("{scheme}://{host}:{}", port.port))
        };
        let management_origin = build_url("https", "management-tls")
            .or_else(|| build_url("http", "management"))
            .ok_or_else(|| self.build_not_ready_finding("management port"))?;
        let additional_config = self
            .get_string("/spec/rabbitmq/additionalConfig")
            .unwrap_or_default();
        let management_url = management_origin + parse_path_prefix(additional_config);
        let amqp_url = build_url("amqps", "amqps")
            .or_else(|| build_url("amqp", "amqp"))
            .or_else(|| {
                user_secret
                    .get_optional("port")
                    .map(|port| format!("amqp://{host}:{port}"))
            });
        let ca_certificate = self.fetch_ca_certificate().await?;

        let entries = [
            ("uri", Some(management_url.as_str())),
            ("amqpUri", amqp_url.as_deref()),
            ("username", user_secret.get_optional("username")),
            ("password", user_secret.get_optional("password")),
            ("ca.crt", ca_certificate.as_deref()),
        ];
        let secret = SecretData::new(entries.map(|(key, value)| (key, value.unwrap_or_default())));
        let credentials = Credentials::from_secret(&secret)
            .map_err(build_secret_error_mapper(user_secret_name))?;
        let client_identity = self.fetch_client_identity().await?;
        Ok(Credentials {
            can_manage_users: true,
            client_identity,
            ..credentials
        })
    }

    async fn fetch_service_ports(&self, service_name: &str) -> Result<Vec<ServicePort>, Finding> {
        let services = Api::<Service>::namespaced(self.client.clone(), self.namespace);
        let action = format!("read Service {service_name}");
        let service = send_request(&action, || services.get_opt(service_name)).await?;
        service
            .and_then(|service| service.spec?.ports)
            .ok_or_else(|| self.build_not_ready_finding("Service"))
    }

    async fn fetch_ca_certificate(&self) -> Result<Option<String>, Finding> {
        let secret_name = self
            .get_object_name("/spec/tls/caSecretName")
            .or_else(|| self.get_object_name("/spec/tls/secretName"));
        let Some(secret_name) = secret_name else {
            return Ok(None);
        };
        let secret = fetch_secret(self.client, self.namespace, secret_name).await?;
        Ok(secret.get_optional("ca.crt").map(str::to_owned))
    }

    async fn fetch_client_identity(&self) -> Result<Option<ClientIdentity>, Finding> {
        let namespace = self.namespace;
        let Some(secret_name) = self
            .cluster
            .annotations()
            .get(CLIENT_CERTIFICATE_ANNOTATION)
        else {
            return Ok(None);
        };
        if !is_object_name(secret_name) {
            let cause = format!(
                "the annotation {CLIENT_CERTIFICATE_ANNOTATION} of RabbitmqCluster {namespace}/{} \
                 is not a Secret name",
                self.cluster.name_any()
            );
            let remedy = format!("set it to the name of a Secret in namespace {namespace}");
            return Err(Finding::new(Reason::SecretInvalid, cause).with_remedy(remedy));
        }
        let secret = fetch_secret(self.client, namespace, secret_name).await?;
        let identity = ClientIdentity::from_secret(&secret)
            .and_then(|identity| {
                identity.ok_or_else(|| InvalidSecret("it has no tls.crt and tls.key".into()))
            })
            .map_err(build_secret_error_mapper(secret_name))?;
        Ok(Some(identity))
    }

    fn get_string(&self, json_pointer: &str) -> Option<&str> {
        self.cluster.data.pointer(json_pointer)?.as_str()
    }

    fn get_object_name(&self, json_pointer: &str) -> Option<&str> {
        self.get_string(json_pointer)
            .filter(|name| is_object_name(name))
    }

    fn build_not_ready_finding(&self, missing_item: &str) -> Finding {
        let name = self.cluster.name_any();
        let cause = format!(
            "RabbitmqCluster {}/{name} has no {missing_item} yet",
            self.namespace
        );
        Finding::new(Reason::ClusterNotReady, cause).with_remedy("see its status")
    }
}

/// Returns true if `name` is not empty and has only the characters of a Kubernetes object name.
fn is_object_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

/// Returns the last `management.path_prefix` in `config`, which has the syntax of `rabbitmq.conf`.
/// Returns an empty string if there is none.
fn parse_path_prefix(config: &str) -> &str {
    let settings = config
        .lines()
        .filter_map(|line| line.split('#').next()?.split_once('='));
    let mut prefixes = settings
        .filter(|(key, _)| key.trim() == "management.path_prefix")
        .map(|(_, value)| value.trim());
    // A value without a leading slash could change the host of the URL, which gets the password.
    prefixes
        .next_back()
        .filter(|prefix| prefix.starts_with('/'))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn annotation_allows_only_the_listed_namespaces_and_vhosts() {
        let allow_list = "team-a:orders, team-b:*,\n team-c : / \nteam-d:a:b, team-e";
        let allowed = [
            ("team-a", "orders"),
            ("team-b", "any"),
            ("team-c", "/"),
            ("team-d", "a:b"),
        ];
        for (namespace, vhost) in allowed {
            assert!(
                is_allowed(allow_list, namespace, vhost),
                "{namespace}:{vhost}"
            );
        }
        let denied = [
            ("team-a", "/"),
            ("team-a", "*"),
            ("team", "orders"),
            ("team-d", "a"),
            ("team-e", "/"),
        ];
        for (namespace, vhost) in denied {
            assert!(
                !is_allowed(allow_list, namespace, vhost),
                "{namespace}:{vhost}"
            );
        }
    }

    #[test]
    fn last_uncommented_path_prefix_is_used() {
        let config = "management.path_prefix=/a\r\n management.path_prefix = /b # c\n\
                      #management.path_prefix = /d";
        assert_eq!(parse_path_prefix(config), "/b");
    }

    #[test]
    fn path_prefix_without_a_leading_slash_is_ignored() {
        assert_eq!(parse_path_prefix("management.path_prefix = @other"), "");
    }
}
