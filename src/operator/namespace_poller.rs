//! Detects that a watched namespace is terminating while the operator's Role in it still exists.
//!
//! Kubernetes waits 5 s before it empties a namespace, and then deletes the Role and the custom
//! resources in any order. A finalizer that remains at that point could never be removed.

use std::time::Duration;

use futures::Stream;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use tokio::{sync::watch, task::JoinSet};

use crate::{diagnostic::Finding, kubernetes::send_request};

/// The namespace is polled, because a Role cannot grant a watch on it.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Asks the API server whether `namespace` has a deletion timestamp.
pub async fn fetch_is_terminating(client: &Client, namespace: &str) -> Result<bool, Finding> {
    let api = Api::<Namespace>::all(client.clone());
    let object = send_request("read the namespace", || api.get_metadata(namespace)).await?;
    Ok(object.metadata.deletion_timestamp.is_some())
}

/// Polls one namespace in a background task, which is aborted when the poller is dropped.
pub struct NamespacePoller {
    is_terminating: watch::Receiver<bool>,
    _task: JoinSet<()>,
}

impl NamespacePoller {
    /// Starts to poll `namespace`. A failed request leaves the last result unchanged.
    pub fn spawn(client: Client, namespace: String) -> Self {
        let (sender, receiver) = watch::channel(false);
        let poll_loop = async move {
            loop {
                let was_terminating = *sender.borrow();
                if let Ok(is_terminating) = fetch_is_terminating(&client, &namespace).await
                    && is_terminating != was_terminating
                {
                    sender.send_replace(is_terminating);
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        Self {
            is_terminating: receiver,
            _task: JoinSet::from_iter([poll_loop]),
        }
    }

    /// Returns the result of the last successful poll, or false before the first one.
    pub fn is_terminating(&self) -> bool {
        *self.is_terminating.borrow()
    }

    /// Returns a stream that yields whenever [`Self::is_terminating`] changes.
    pub fn subscribe_to_changes(&self) -> impl Stream<Item = ()> + Send + Sync + use<> {
        futures::stream::unfold(self.is_terminating.clone(), async |mut receiver| {
            receiver.changed().await.ok()?;
            Some(((), receiver))
        })
    }
}
