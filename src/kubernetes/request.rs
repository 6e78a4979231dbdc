//! Sends requests to the API server, with a timeout and a concurrency limit.

use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use tokio::sync::Semaphore;

use crate::diagnostic::{Finding, Reason};

/// `kube::Client` has no timeout for a whole request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Without a limit, a thousand simultaneous reconciliations would open a thousand connections.
const MAX_CONCURRENT_REQUESTS: usize = 16;

/// Returns the API of `K` in `namespace`, or in all namespaces if that is `None`.
pub fn build_scoped_api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
    client: &Client,
    namespace: Option<&str>,
) -> Api<K> {
    match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    }
}

/// Waits until the process is below its limit of concurrent requests, then runs the request with
/// the default timeout. An error reads `cannot <action>: <cause>`.
pub async fn send_request<T, F: Future<Output = kube::Result<T>>>(
    action: &str,
    build_request: impl FnOnce() -> F,
) -> Result<T, Finding> {
    static REQUEST_PERMITS: Semaphore = Semaphore::const_new(MAX_CONCURRENT_REQUESTS);
    let _permit = REQUEST_PERMITS.acquire().await;
    call_with_timeout(REQUEST_TIMEOUT, action, Box::pin(build_request())).await
}

/// Like [`send_request`], with the given `timeout` and without the concurrency limit.
pub async fn call_with_timeout<T>(
    timeout: Duration,
    action: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, Finding> {
    let cause = match tokio::time::timeout(timeout, request).await {
        Ok(Ok(response)) => return Ok(response),
        Ok(Err(kube::Error::Api(status))) => status.message,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the API server did not respond in time".into(),
    };
    Err(Finding::new(
        Reason::KubernetesError,
        format!("cannot {action}: {cause}"),
    ))
}

/// Maps 409 Conflict and 404 Not Found to `None`. They mean that the object was changed or deleted
/// after it was read.
pub fn ignore_conflict_or_not_found<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
