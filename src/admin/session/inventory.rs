//! Lists resources so that one which cannot be deserialized does not hide the others.

use std::fmt;

use anyhow::{Result, bail};
use k8s_openapi::NamespaceResourceScope;
use kube::{Client, Resource, api::ListParams, core::DeserializeGuard};
use serde::de::DeserializeOwned;

use crate::{
    api::{
        dead_letter_policy::DeadLetterPolicy, delay_gateway::DelayGateway, delay_queue::DelayQueue,
        resource::AnyResource,
    },
    kubernetes::{build_scoped_api, send_request},
};

/// The resources of all kinds that a list request returned.
#[derive(Default)]
pub struct Inventory {
    pub readable: Vec<AnyResource>,
    pub unreadable: Vec<UnreadableResource>,
}

/// A resource that this version cannot deserialize, such as one that uses a strategy from a later
/// version.
pub struct UnreadableResource {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    error: String,
}

impl UnreadableResource {
    /// Returns the cause and the remedy.
    pub fn describe_problem(&self) -> String {
        format!(
            "dormouse {} cannot read it ({}); upgrade the command line to the operator's version, \
             or correct the resource",
            env!("CARGO_PKG_VERSION"),
            self.error
        )
    }
}

impl fmt::Display for UnreadableResource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            kind,
            namespace,
            name,
            ..
        } = self;
        write!(
            formatter,
            "{kind} {namespace}/{name}: {}",
            self.describe_problem()
        )
    }
}

/// The error of [`parse_object_name`].
#[derive(Debug, thiserror::Error)]
#[error("write a Kubernetes name: letters, digits, '-' and '.'")]
pub struct InvalidObjectName;

/// Returns `text` if it has only the characters of a Kubernetes object name. Such a name needs no
/// escaping in a URL or a field selector.
pub fn parse_object_name(text: &str) -> Result<String, InvalidObjectName> {
    let is_valid = text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    if is_valid {
        Ok(text.into())
    } else {
        Err(InvalidObjectName)
    }
}

/// The kinds that a name such as `dq/jobs` selects.
#[derive(Clone, Copy, PartialEq)]
enum KindFilter {
    All,
    DelayQueue,
    DeadLetterPolicy,
    DelayGateway,
}

impl KindFilter {
    /// Accepts the names that `kubectl` accepts, with or without the API group.
    fn parse(kind: &str) -> Result<Self> {
        match kind.to_lowercase().split('.').next().unwrap_or_default() {
            "" => Ok(Self::All),
            "dq" | "delayqueue" | "delayqueues" => Ok(Self::DelayQueue),
            "dlp" | "deadletterpolicy" | "deadletterpolicies" => Ok(Self::DeadLetterPolicy),
            "dgw" | "delaygateway" | "delaygateways" => Ok(Self::DelayGateway),
            _ => bail!("{kind} is not a kind of resource; write dq/NAME, dlp/NAME or dgw/NAME"),
        }
    }

    fn includes(self, kind: Self) -> bool {
        self == Self::All || self == kind
    }
}

/// True if `text` has the form `[<kind>/]<name>`. The name of an exchange need not have it.
pub fn is_resource_name(text: &str) -> bool {
    let (kind, name) = text.split_once('/').unwrap_or(("", text));
    KindFilter::parse(kind).is_ok() && parse_object_name(name).is_ok()
}

impl Inventory {
    /// Like [`Self::fetch`], for the DelayGateways, or only those with `name`.
    pub(super) async fn fetch_gateways(
        client: &Client,
        namespace: Option<&str>,
        name: Option<&str>,
    ) -> Result<Self> {
        Self::fetch_kinds(client, namespace, KindFilter::DelayGateway, name).await
    }

    /// Lists the resources in `namespace`, or in all namespaces if that is `None`.
    /// `qualified_name` has the form `[<kind>/]<name>`, and restricts the list to that name.
    pub(super) async fn fetch(
        client: &Client,
        namespace: Option<&str>,
        qualified_name: Option<&str>,
    ) -> Result<Self> {
        let Some(qualified_name) = qualified_name else {
            return Self::fetch_kinds(client, namespace, KindFilter::All, None).await;
        };
        let (kind, name) = qualified_name
            .split_once('/')
            .unwrap_or(("", qualified_name));
        Self::fetch_kinds(client, namespace, KindFilter::parse(kind)?, Some(name)).await
    }

    async fn fetch_kinds(
        client: &Client,
        namespace: Option<&str>,
        kinds: KindFilter,
        name: Option<&str>,
    ) -> Result<Self> {
        let mut params = ListParams::default();
        if let Some(name) = name {
            params = params.fields(&format!("metadata.name={}", parse_object_name(name)?));
        }
        let (delay_queues, policies, gateways) = tokio::try_join!(
            list_objects::<DelayQueue>(
                client,
                namespace,
                &params,
                kinds.includes(KindFilter::DelayQueue)
            ),
            list_objects::<DeadLetterPolicy>(
                client,
                namespace,
                &params,
                kinds.includes(KindFilter::DeadLetterPolicy)
            ),
            list_gateways(
                client,
                namespace,
                &params,
                kinds.includes(KindFilter::DelayGateway)
            )
        )?;
        let mut inventory = Self::default();
        inventory.add_objects(delay_queues, AnyResource::DelayQueue);
        inventory.add_objects(policies, AnyResource::DeadLetterPolicy);
        inventory.add_objects(gateways, AnyResource::DelayGateway);
        Ok(inventory)
    }

    fn add_objects<K>(
        &mut self,
        objects: Vec<DeserializeGuard<K>>,
        to_resource: fn(Box<K>) -> AnyResource,
    ) where
        K: Resource<DynamicType = ()>,
    {
        for DeserializeGuard(result) in objects {
            match result {
                Ok(object) => self.readable.push(to_resource(object.into())),
                Err(invalid) => self.unreadable.push(UnreadableResource {
                    kind: K::kind(&()).into(),
                    namespace: invalid.metadata.namespace.unwrap_or_default(),
                    name: invalid.metadata.name.unwrap_or_default(),
                    error: invalid.error,
                }),
            }
        }
    }
}

/// Returns no objects, and sends no request, unless `is_selected`.
async fn list_objects<K>(
    client: &Client,
    namespace: Option<&str>,
    params: &ListParams,
    is_selected: bool,
) -> Result<Vec<DeserializeGuard<K>>>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + fmt::Debug
        + DeserializeOwned,
{
    if !is_selected {
        return Ok(Vec::new());
    }
    let api = build_scoped_api::<DeserializeGuard<K>>(client, namespace);
    let action = format!("list {}", K::plural(&()));
    Ok(send_request(&action, || api.list(params)).await?.items)
}

/// Like [`list_objects`]. The list is empty if the CRD is missing or the user may not read it, so
/// that a cluster or a role for only the other kinds keeps working.
async fn list_gateways(
    client: &Client,
    namespace: Option<&str>,
    params: &ListParams,
    is_selected: bool,
) -> Result<Vec<DeserializeGuard<DelayGateway>>> {
    if !is_selected {
        return Ok(Vec::new());
    }
    let api = build_scoped_api(client, namespace);
    let list = || async {
        match api.list(params).await {
            Err(kube::Error::Api(status)) if status.is_not_found() || status.is_forbidden() => {
                Ok(Vec::new())
            }
            result => result.map(|list| list.items),
        }
    };
    Ok(send_request("list delaygateways", list).await?)
}
