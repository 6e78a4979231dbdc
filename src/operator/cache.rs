//! The watches and reflector stores for one namespace, or for all namespaces.

use std::{
    fmt::Debug,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{Stream, StreamExt, stream::BoxStream};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::{
        Controller, Predicate, WatchStreamExt, predicates,
        reflector::{self, ObjectRef, Store},
        watcher,
    },
};
use serde::de::DeserializeOwned;

use super::{
    labels::{
        ABANDON_BROKER_ANNOTATION, GATEWAY_ANNOTATION, MANAGED_BY_LABEL, MANAGER_NAME,
        RECONCILE_ANNOTATION,
    },
    namespace_poller::NamespacePoller,
    resource::{ManagedResource, NamespacedObject, WatchedResource},
};
use crate::{
    api::{
        dead_letter_policy::DeadLetterPolicy, delay_gateway::DelayGateway, delay_queue::DelayQueue,
    },
    diagnostic::{Finding, Reason},
    kubernetes::build_scoped_api,
};

/// The timeout for the initial list of all watches.
pub const CACHE_SYNC_TIMEOUT: Duration = Duration::from_secs(30);
/// Pages are small, because objects are many times larger until `managedFields` is dropped.
const LIST_PAGE_SIZE: u32 = 50;
/// The range of the random delay before a failed watch is retried.
const WATCH_RETRY_DELAY_MS: Range<u64> = 2000..4000;

/// The controllers that fill one [`WatchCache`].
pub struct Controllers {
    pub delay_queues: Controller<WatchedResource<DelayQueue>>,
    pub dead_letter_policies: Controller<WatchedResource<DeadLetterPolicy>>,
    pub delay_gateways: Controller<WatchedResource<DelayGateway>>,
}

/// The custom resources in one scope, and the objects that the operator created there.
pub struct WatchCache {
    /// `None` if the cache covers all namespaces.
    namespace: Option<String>,
    /// Set only with `namespace`. A ClusterRole is not deleted with a namespace, so it needs none.
    namespace_poller: Option<NamespacePoller>,
    pub delay_queues: Store<WatchedResource<DelayQueue>>,
    pub dead_letter_policies: Store<WatchedResource<DeadLetterPolicy>>,
    pub delay_gateways: Store<WatchedResource<DelayGateway>>,
    pub deployments: Store<Deployment>,
    pub disruption_budgets: Store<PodDisruptionBudget>,
    pub pods: Store<Pod>,
    pub services: Store<Service>,
}

/// A kind of custom resource that has a store in [`WatchCache`].
pub trait CachedResource: ManagedResource {
    fn get_store(cache: &WatchCache) -> &Store<WatchedResource<Self>>;

    /// Waits until `cache` has what only this kind needs. Fails at `deadline`.
    fn wait_for_own_stores(
        _cache: &WatchCache,
        _deadline: Instant,
    ) -> impl Future<Output = Result<(), Finding>> + Send {
        async { Ok(()) }
    }
}

impl CachedResource for DelayGateway {
    fn get_store(cache: &WatchCache) -> &Store<WatchedResource<Self>> {
        &cache.delay_gateways
    }

    async fn wait_for_own_stores(cache: &WatchCache, deadline: Instant) -> Result<(), Finding> {
        cache.wait_for_gateway_sync(deadline).await
    }
}

impl CachedResource for DelayQueue {
    fn get_store(cache: &WatchCache) -> &Store<WatchedResource<Self>> {
        &cache.delay_queues
    }
}

impl CachedResource for DeadLetterPolicy {
    fn get_store(cache: &WatchCache) -> &Store<WatchedResource<Self>> {
        &cache.dead_letter_policies
    }
}

impl WatchCache {
    /// Creates the cache for `namespace`, or for all namespaces if that is `None`.
    ///
    /// The returned controllers fill the cache while they run. They trigger a reconcile when a
    /// resource changes, and when the Deployment or PodDisruptionBudget of its pool does.
    pub fn start_watches(client: &Client, namespace: Option<&str>) -> (Self, Controllers) {
        let delay_queue_controller = build_controller(build_scoped_api(client, namespace));
        let (deployments, delay_queue_controller) =
            watch_pool_objects(delay_queue_controller, client, namespace);
        let (disruption_budgets, delay_queue_controller) =
            watch_pool_objects(delay_queue_controller, client, namespace);
        // A pod changes with each edit to its pool. That must not reconcile all its DelayQueues.
        let (pods, pod_changes) = watch_managed_objects(client, namespace);
        let mut delay_queue_controller =
            delay_queue_controller.watches_stream(pod_changes, |_: Pod| None);
        let mut policy_controller = build_controller(build_scoped_api(client, namespace));
        // The periodic reconcile notices a change to a gateway's other objects.
        let (services, service_changes) = watch_managed_objects(client, namespace);
        let find_gateway = |service: Service| {
            let name = service.annotations().get(GATEWAY_ANNOTATION)?;
            Some(ObjectRef::new(name).within(service.get_namespace()))
        };
        let mut gateway_controller = build_controller(build_scoped_api(client, namespace))
            .watches_stream(service_changes, find_gateway);

        let namespace_poller =
            namespace.map(|name| NamespacePoller::spawn(client.clone(), name.into()));
        if let Some(poller) = &namespace_poller {
            delay_queue_controller =
                delay_queue_controller.reconcile_all_on(poller.subscribe_to_changes());
            gateway_controller = gateway_controller.reconcile_all_on(poller.subscribe_to_changes());
            policy_controller = policy_controller.reconcile_all_on(poller.subscribe_to_changes());
        }
        let cache = Self {
            namespace: namespace.map(str::to_owned),
            namespace_poller,
            delay_queues: delay_queue_controller.store(),
            dead_letter_policies: policy_controller.store(),
            delay_gateways: gateway_controller.store(),
            deployments,
            disruption_budgets,
            pods,
            services,
        };
        (
            cache,
            Controllers {
                delay_queues: delay_queue_controller,
                dead_letter_policies: policy_controller,
                delay_gateways: gateway_controller,
            },
        )
    }

    /// True if the objects in `namespace` are in this cache.
    pub fn covers_namespace(&self, namespace: &str) -> bool {
        self.namespace
            .as_ref()
            .is_none_or(|watched| watched == namespace)
    }

    /// True if `namespace` is known to be terminating. Its resources may not be deleted yet.
    pub fn is_namespace_terminating(&self, namespace: &str) -> bool {
        self.covers_namespace(namespace)
            && self
                .namespace_poller
                .as_ref()
                .is_some_and(NamespacePoller::is_terminating)
    }

    /// Waits until the stores for DelayQueues and DeadLetterPolicies have completed their initial
    /// lists. Fails at `deadline`.
    pub async fn wait_for_sync(&self, deadline: Instant) -> Result<(), Finding> {
        let all_ready = async {
            self.delay_queues.wait_until_ready().await?;
            self.dead_letter_policies.wait_until_ready().await?;
            self.deployments.wait_until_ready().await?;
            self.disruption_budgets.wait_until_ready().await?;
            self.pods.wait_until_ready().await
        };
        self.wait_for_stores(all_ready, deadline).await
    }

    /// Like [`Self::wait_for_sync`], for the stores that only DelayGateways need. The other kinds
    /// do not wait for them, so they work in a cluster that lacks this CRD.
    pub async fn wait_for_gateway_sync(&self, deadline: Instant) -> Result<(), Finding> {
        let all_ready = async {
            self.delay_gateways.wait_until_ready().await?;
            self.services.wait_until_ready().await
        };
        self.wait_for_stores(all_ready, deadline).await
    }

    async fn wait_for_stores<E>(
        &self,
        all_ready: impl Future<Output = Result<(), E>>,
        deadline: Instant,
    ) -> Result<(), Finding> {
        if let Ok(Ok(())) = tokio::time::timeout_at(deadline.into(), all_ready).await {
            return Ok(());
        }
        let scope = self
            .namespace
            .as_ref()
            .map_or("the cluster".into(), |name| format!("namespace {name}"));
        let cause = format!("the operator cannot watch all that it needs in {scope}");
        Err(Finding::new(Reason::KubernetesError, cause)
            .with_remedy("check its RBAC, and that the CRDs are installed"))
    }
}

/// Returns a watch that logs its errors and retries with its own delay.
///
/// A controller's backoff would pause all of its watches, for longer after each error, and so take
/// minutes to recover from a restart of the API server.
fn watch_with_retry<K>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = watcher::Result<watcher::Event<K>>> + Send
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    watcher(api, config.page_size(LIST_PAGE_SIZE)).filter_map(async |result| match result {
        Ok(event) => Some(Ok(event)),
        // 410 Gone: the resource version has expired, and the watcher lists everything again.
        Err(watcher::Error::WatchError(status)) if status.code == 410 => None,
        Err(error) => {
            tracing::warn!(
                %error,
                "a watch failed; check that the CRDs are installed and that RBAC allows it"
            );
            tokio::time::sleep(Duration::from_millis(fastrand::u64(WATCH_RETRY_DELAY_MS))).await;
            None
        }
    })
}

fn build_controller<K: ManagedResource>(
    api: Api<WatchedResource<K>>,
) -> Controller<WatchedResource<K>> {
    let (store, writer) = reflector::store();
    let strip_unused_metadata = |object: &mut WatchedResource<K>| {
        object.meta_mut().managed_fields = None;
        object
            .annotations_mut()
            .retain(|name, _| name == RECONCILE_ANNOTATION || name == ABANDON_BROKER_ANNOTATION);
    };
    // A status write must not trigger a reconcile, or a changing count would cause a busy loop.
    let triggers = watch_with_retry(api, watcher::Config::default())
        .modify(strip_unused_metadata)
        .reflect(writer)
        .applied_objects()
        .predicate_filter(
            predicates::generation.combine(predicates::annotations),
            Default::default(),
        );
    Controller::for_stream(triggers, store)
}

/// Watches the objects of kind `K` that the operator created in `namespace`. Returns their store,
/// and the stream of changes that fills it.
fn watch_managed_objects<K: NamespacedObject>(
    client: &Client,
    namespace: Option<&str>,
) -> (Store<K>, BoxStream<'static, watcher::Result<K>>) {
    let (store, writer) = reflector::store();
    let config = watcher::Config::default().labels(&format!("{MANAGED_BY_LABEL}={MANAGER_NAME}"));
    let changes = watch_with_retry(build_scoped_api::<K>(client, namespace), config)
        .modify(|object| object.meta_mut().managed_fields = None)
        .reflect(writer)
        .touched_objects();
    (store, changes.boxed())
}

/// Like [`watch_managed_objects`]. Returns the store, and `controller` with a trigger for each
/// DelayQueue in the pool of a changed object.
fn watch_pool_objects<K: NamespacedObject>(
    controller: Controller<WatchedResource<DelayQueue>>,
    client: &Client,
    namespace: Option<&str>,
) -> (Store<K>, Controller<WatchedResource<DelayQueue>>) {
    let (store, changes) = watch_managed_objects(client, namespace);
    let delay_queues = controller.store();
    let list_members = move |object: K| {
        let is_member = |watched: &Arc<WatchedResource<DelayQueue>>| {
            let status = watched
                .0
                .as_ref()
                .ok()
                .and_then(|resource| resource.status.as_ref());
            status.is_some_and(|status| status.detail.pool == object.meta().name)
                && watched.get_namespace() == object.get_namespace()
        };
        let members = delay_queues.state().into_iter().filter(is_member);
        Vec::from_iter(members.map(|member| ObjectRef::from_obj(&*member)))
    };
    (store, controller.watches_stream(changes, list_members))
}
