//! Reading and writing Kubernetes objects in a test's namespace.

use std::{fs, path::Path};

use anyhow::Result;
use serde_json::{Value, json};
use xtask::lab::build_secret_manifest;

use super::{
    fixture::TestEnvironment,
    manifests::{RESOURCE_NAME, merge_json},
};

impl TestEnvironment {
    /// Runs kubectl in the test's namespace as the cluster's administrator, and returns its stdout.
    pub async fn run_kubectl(&self, args: &[&str]) -> Result<String> {
        self.lab
            .cluster
            .run_kubectl(&[&["--namespace", &self.namespace], args].concat())
            .await
    }

    /// Returns the result of the JSONPath `template` for `resource`, which is `kind/name`.
    pub async fn query_jsonpath(&self, resource: &str, template: &str) -> Result<String> {
        self.run_kubectl(&["get", resource, &format!("--output=jsonpath={template}")])
            .await
    }

    /// Applies `manifest` in its own namespace, or in the test's if it has none.
    pub async fn apply_manifest(&self, manifest: &Value) -> Result<()> {
        let namespace = manifest["metadata"]["namespace"]
            .as_str()
            .unwrap_or(&self.namespace);
        let args = ["--namespace", namespace, "apply", "--filename=-"];
        self.lab
            .cluster
            .run_kubectl_with_input(&args, &manifest.to_string())
            .await?;
        Ok(())
    }

    /// Creates a namespace that enforces the `restricted` Pod Security Standard.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let metadata = json!({"name": name, "labels": labels});
        self.apply_manifest(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
            .await
    }

    pub async fn apply_secret(&self, name: &str, data: Value) -> Result<()> {
        self.apply_manifest(&build_secret_manifest(name, &data))
            .await
    }

    /// Writes the Secret `rabbitmq`: valid addresses and credentials, merged with `changes`.
    pub async fn set_rabbitmq_secret(&self, changes: Value) -> Result<()> {
        let broker = &self.lab.broker;
        let data = json!({
            "uri": broker.get_management_uri(),
            "amqpUri": format!("amqp://127.0.0.1:{}", broker.amqp_port),
            "username": self.username,
            "password": self.password,
        });
        self.apply_secret("rabbitmq", merge_json(data, changes))
            .await
    }

    /// Applies the default DelayQueue with `changes` to its spec, and does not wait for it.
    pub async fn apply_delay_queue(&self, changes: Value) -> Result<()> {
        self.apply_named_delay_queue(RESOURCE_NAME, changes).await
    }

    /// Like [`Self::apply_delay_queue`], for the DelayQueue `name`.
    pub async fn apply_named_delay_queue(&self, name: &str, changes: Value) -> Result<()> {
        self.apply_manifest(&self.build_delay_queue(name, changes))
            .await
    }

    /// Applies the default DelayQueue with `changes` to its spec, and waits until it is ready.
    pub async fn apply_delay_queue_and_wait(&self, changes: Value) -> Result<()> {
        self.apply_named_delay_queue_and_wait(RESOURCE_NAME, changes)
            .await
    }

    /// Like [`Self::apply_delay_queue_and_wait`], for the DelayQueue `name`.
    pub async fn apply_named_delay_queue_and_wait(&self, name: &str, changes: Value) -> Result<()> {
        self.apply_named_delay_queue(name, changes).await?;
        self.wait_until_resource_ready(name).await
    }

    /// Applies the default DeadLetterPolicy with `changes` to its spec, and waits until it is
    /// ready.
    pub async fn apply_dead_letter_policy_and_wait(&self, changes: Value) -> Result<()> {
        self.apply_dead_letter_policy(changes).await?;
        self.wait_until_dead_letter_policy_ready().await
    }

    pub async fn apply_dead_letter_policy(&self, changes: Value) -> Result<()> {
        self.apply_manifest(&self.build_dead_letter_policy(RESOURCE_NAME, changes))
            .await
    }

    /// Applies `changes` to the spec of `resource`, which is `kind/name`, as a JSON merge patch.
    pub async fn patch_spec(&self, resource: &str, changes: Value) -> Result<()> {
        let patch = json!({"spec": changes});
        self.run_kubectl(&[
            "patch",
            resource,
            "--type=merge",
            &format!("--patch={patch}"),
        ])
        .await?;
        Ok(())
    }

    /// Deletes `resource`, which is `kind/name`, and waits until its finalizers are removed.
    pub async fn delete_resource(&self, resource: &str) -> Result<()> {
        self.run_kubectl(&["delete", resource, "--timeout=120s"])
            .await?;
        Ok(())
    }

    /// Like [`Self::delete_resource`], without waiting for finalizers.
    pub async fn start_deletion(&self, resource: &str) -> Result<()> {
        self.run_kubectl(&["delete", resource, "--wait=false"])
            .await?;
        Ok(())
    }

    /// Waits until `resource`, which is `kind/name`, no longer exists.
    pub async fn wait_for_deletion(&self, resource: &str) -> Result<()> {
        self.run_kubectl(&["wait", "--for=delete", resource, "--timeout=120s"])
            .await?;
        Ok(())
    }

    /// Counts the operator's writes in the API server's audit log whose path within the test's
    /// namespace starts with `path_prefix`.
    pub fn count_operator_writes(&self, path_prefix: &str) -> Result<usize> {
        let audit_log = fs::read_to_string(&self.lab.cluster.audit_log_path)?;
        Ok(audit_log
            .matches(&format!("/namespaces/{}/{path_prefix}", self.namespace))
            .count())
    }

    /// Makes the operator use `kubeconfig` from its next start.
    pub fn set_operator_kubeconfig(&mut self, kubeconfig: &Value) -> Result<()> {
        let path = self.directory.join("kubeconfig");
        fs::write(&path, kubeconfig.to_string())?;
        self.lab.cluster.operator_kubeconfig = path;
        Ok(())
    }
}

/// Parses one of the lab's kubeconfig files, which are JSON.
pub fn read_kubeconfig(path: &Path) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}
