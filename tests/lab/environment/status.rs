//! Waiting for the status and Events of a resource.
//!
//! A `name` parameter is the name of a DelayQueue, or one that starts with `dlp/` or `dgw/`.

use anyhow::{Context, Result, ensure};
use dormouse::api::{
    dead_letter_policy::DeadLetterPolicy, delay_gateway::DelayGateway, delay_queue::DelayQueue,
};
use kube::api::{Api, ApiResource, DynamicObject};
use serde_json::{Value, json};
use xtask::wait::wait_until;

use super::{
    fixture::TestEnvironment,
    manifests::{DEAD_LETTER_POLICY_RESOURCE, RESOURCE_NAME},
};

impl TestEnvironment {
    /// Waits until the status of `name` is for its current generation and `extract` returns a value
    /// for it. `description` appears in the timeout error.
    pub async fn wait_for_status<T>(
        &self,
        name: &str,
        description: &str,
        extract: impl Fn(&Value) -> Option<T>,
    ) -> Result<T> {
        let (name, resource) = match name.split_once('/') {
            Some(("dlp", name)) => (name, ApiResource::erase::<DeadLetterPolicy>(&())),
            Some(("dgw", name)) => (name, ApiResource::erase::<DelayGateway>(&())),
            _ => (name, ApiResource::erase::<DelayQueue>(&())),
        };
        let client = self.lab.cluster.build_client().await?;
        let api = Api::<DynamicObject>::namespaced_with(client, &self.namespace, &resource);
        wait_until(description, async || {
            let object = api.get(name).await?;
            let status = &object.data["status"];
            let is_current = status["observedGeneration"] == json!(object.metadata.generation);
            ensure!(
                is_current,
                "the status is for an earlier generation: {status}"
            );
            extract(status).with_context(|| format!("the status is {status}"))
        })
        .await
    }

    /// Waits until the default DelayQueue's status has `expected` at the JSON pointer `pointer`.
    pub async fn wait_for_status_field(&self, pointer: &str, expected: Value) -> Result<()> {
        let check_field =
            |status: &Value| (status.pointer(pointer) == Some(&expected)).then_some(());
        self.wait_for_status(
            RESOURCE_NAME,
            &format!("{pointer} = {expected}"),
            check_field,
        )
        .await
    }

    /// Waits until `name` has the condition, and returns the condition's message.
    pub async fn wait_for_resource_condition(
        &self,
        name: &str,
        condition_type: &str,
        status: &str,
        reason: &str,
    ) -> Result<String> {
        let is_match = |condition: &&Value| {
            condition["type"] == condition_type
                && condition["status"] == status
                && condition["reason"] == reason
        };
        let get_message = |resource_status: &Value| {
            let condition = resource_status["conditions"]
                .as_array()?
                .iter()
                .find(is_match)?;
            condition["message"].as_str().map(str::to_owned)
        };
        self.wait_for_status(
            name,
            &format!("{condition_type}={status} ({reason})"),
            get_message,
        )
        .await
    }

    /// Like [`Self::wait_for_resource_condition`], for the default DelayQueue.
    pub async fn wait_for_condition(
        &self,
        condition_type: &str,
        status: &str,
        reason: &str,
    ) -> Result<String> {
        self.wait_for_resource_condition(RESOURCE_NAME, condition_type, status, reason)
            .await
    }

    /// Like [`Self::wait_for_resource_condition`], for the default DeadLetterPolicy.
    pub async fn wait_for_dead_letter_policy_condition(
        &self,
        condition_type: &str,
        status: &str,
        reason: &str,
    ) -> Result<String> {
        self.wait_for_resource_condition(
            DEAD_LETTER_POLICY_RESOURCE,
            condition_type,
            status,
            reason,
        )
        .await
    }

    /// Waits until `name` has the condition `Ready=True`.
    pub async fn wait_until_resource_ready(&self, name: &str) -> Result<()> {
        self.wait_for_resource_condition(name, "Ready", "True", "Reconciled")
            .await?;
        Ok(())
    }

    /// Waits until the default DelayQueue is ready.
    pub async fn wait_until_ready(&self) -> Result<()> {
        self.wait_until_resource_ready(RESOURCE_NAME).await
    }

    /// Waits until the default DeadLetterPolicy is ready.
    pub async fn wait_until_dead_letter_policy_ready(&self) -> Result<()> {
        self.wait_until_resource_ready(DEAD_LETTER_POLICY_RESOURCE)
            .await
    }

    /// Waits for `status.pool` of the DelayQueue `name`, which is the name of its Deployment.
    pub async fn get_pool_name(&self, name: &str) -> Result<String> {
        let get_pool = |status: &Value| status["pool"].as_str().map(str::to_owned);
        self.wait_for_status(name, "a pool", get_pool).await
    }

    /// Returns `kind`, a slash, and the name of the default DelayQueue's pool.
    pub async fn get_pool_object(&self, kind: &str) -> Result<String> {
        Ok(format!(
            "{kind}/{}",
            self.get_pool_name(RESOURCE_NAME).await?
        ))
    }

    /// Waits until `status.drift` of `name` has an entry whose `object` field contains `object`,
    /// and returns that entry.
    pub async fn wait_for_drift(&self, name: &str, object: &str) -> Result<Value> {
        let is_match = |entry: &&Value| {
            entry["object"]
                .as_str()
                .is_some_and(|text| text.contains(object))
        };
        let find_entry =
            |status: &Value| status["drift"].as_array()?.iter().find(is_match).cloned();
        self.wait_for_status(name, &format!("drift of {object}"), find_entry)
            .await
    }

    /// Waits for an Event with `reason`, and returns the messages of all such Events.
    pub async fn wait_for_event(&self, reason: &str) -> Result<String> {
        let selector = format!("--field-selector=reason={reason}");
        let args = [
            "get",
            "events",
            &selector,
            "--output=jsonpath={.items[*].message}",
        ];
        wait_until(&format!("an Event with reason {reason}"), async || {
            let messages = self.run_kubectl(&args).await?;
            ensure!(!messages.is_empty(), "no Event matches");
            Ok(messages)
        })
        .await
    }
}
