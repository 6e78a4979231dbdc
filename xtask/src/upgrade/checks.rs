//! The conditions that an upgrade has to meet.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use xtask::{
    lab::{Lab, kubelet::RunningPod, redis},
    wait::wait_until,
};

use super::{
    application::Application,
    ledger::{Outcome, Violation},
};

/// The length of the hexadecimal id in front of an inline record, which is stored in the sorted-set
/// member.
const INLINE_ID_LENGTH: usize = 24;
/// The first byte of a Redis record that is compressed.
const COMPRESSED_FORMAT: u8 = 2;

/// Checks that each resource is Ready at its first generation, and neither Drifted nor Degraded.
pub async fn check_ready(lab: &Lab, applications: &[Application]) -> Result<()> {
    for (application, object) in fetch_objects(lab, applications).await? {
        let name = application.resource.name;
        let status = &object["status"];
        ensure!(
            object["metadata"]["generation"] == 1,
            "the spec of {name} was edited"
        );
        let conditions = status["conditions"].as_array().into_iter().flatten();
        let true_conditions = conditions
            .filter(|condition| {
                condition["status"] == "True" && condition["reason"] != "PluginInUse"
            })
            .map(|condition| &condition["type"]);
        let is_only_ready = Vec::from_iter(true_conditions) == ["Ready"];
        ensure!(
            is_only_ready && status["observedGeneration"] == 1,
            "{name} is not Ready, or has another true condition: {status}"
        );
    }
    Ok(())
}

/// Checks that `status.pending` counts exactly the messages whose delay outlasts the run.
pub async fn check_pending_counts(lab: &Lab, applications: &[Application]) -> Result<()> {
    for (application, object) in fetch_objects(lab, applications).await? {
        let name = application.resource.name;
        let expected = application.count_expected(Outcome::Pending);
        let actual = &object["status"]["pending"];
        ensure!(
            *actual == expected,
            "status.pending of {name} is {actual}, expected {expected}"
        );
    }
    Ok(())
}

async fn fetch_objects<'a>(
    lab: &Lab,
    applications: &'a [Application],
) -> Result<Vec<(&'a Application, Value)>> {
    let list: Value = serde_json::from_str(
        &lab.cluster
            .run_kubectl(&["get", "dq,dlp", "--output=json"])
            .await?,
    )?;
    let find_object = |application: &'a Application| {
        let name = application.resource.name;
        let object = list["items"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|item| item["metadata"]["name"] == name);
        Ok((
            application,
            object
                .with_context(|| format!("resource {name} does not exist"))?
                .clone(),
        ))
    };
    applications.iter().map(find_object).collect()
}

pub async fn check_dlq_depths(applications: &[Application]) -> Result<()> {
    for application in applications {
        let expected = application.count_expected(Outcome::DeadLettered);
        let actual = application.fetch_dlq_depth().await?;
        ensure!(
            actual == expected,
            "{} has {actual} messages, expected {expected}",
            application.resource.get_dlq_name()
        );
    }
    Ok(())
}

/// Checks that Redis holds every kind of record that the released commit writes, so that the
/// upgrade reads each.
pub async fn check_redis_record_formats(lab: &Lab) -> Result<()> {
    let find_key = async |suffix: &str| {
        let keys: Vec<String> =
            redis::run_redis_command(&lab.redis_url, &["KEYS", &format!("dormouse:*:{suffix}")])
                .await?;
        keys.into_iter()
            .next()
            .with_context(|| format!("Redis has no key `{suffix}`"))
    };
    find_key("dictionaries").await?;
    let members: Vec<Vec<u8>> = redis::run_redis_command(
        &lab.redis_url,
        &["ZRANGE", &find_key("due").await?, "0", "-1"],
    )
    .await?;
    let has_inline_record = members
        .iter()
        .any(|member| member.get(INLINE_ID_LENGTH) == Some(&COMPRESSED_FORMAT));
    ensure!(has_inline_record, "Redis has no inline, compressed record");
    let records: Vec<Vec<u8>> =
        redis::run_redis_command(&lab.redis_url, &["HVALS", &find_key("messages").await?]).await?;
    // The first byte is the format, and the second is 1 for a record with an `x-delay-id`.
    for prefix in [[1, 0], [1, 1], [COMPRESSED_FORMAT, 1]] {
        ensure!(
            records.iter().any(|record| record.starts_with(&prefix)),
            "no Redis record starts with {prefix:?}"
        );
    }
    Ok(())
}

/// Checks that exactly `expected_count` of `pods` run `image`, and that they are ready.
pub fn check_pod_count(pods: &[RunningPod], image: &str, expected_count: usize) -> Result<()> {
    let pods = Vec::from_iter(pods.iter().filter(|pod| pod.image == image));
    if let Some(pod) = pods.iter().find(|pod| !pod.is_ready) {
        bail!("pod {} is not ready", pod.name);
    }
    ensure!(
        pods.len() == expected_count,
        "{} pods run {image}, expected {expected_count}",
        pods.len()
    );
    Ok(())
}

/// Checks that only the pools have Kubernetes objects and broker users, and that each remaining
/// step of the released commit holds a message.
pub async fn check_old_objects_are_removed(lab: &Lab) -> Result<()> {
    let selector = "--selector=app.kubernetes.io/managed-by=dormouse";
    let args = ["get", "deployments,pdb,secrets", selector, "--output=name"];
    for name in lab.cluster.run_kubectl(&args).await?.lines() {
        ensure!(name.contains("/dormouse-pool-"), "{name} remains");
    }
    let management = lab.broker.build_management_client();
    for user in management
        .get(&["users"])
        .await?
        .as_array()
        .into_iter()
        .flatten()
    {
        let name = user["name"].as_str().unwrap_or_default();
        ensure!(!name.contains(".scheduler-"), "user {name} remains");
    }
    for queue in management
        .get(&["queues"])
        .await?
        .as_array()
        .into_iter()
        .flatten()
    {
        let name = queue["name"].as_str().unwrap_or_default();
        let is_old_step =
            name.contains(".ladder-") && name.ends_with("ms") && !name.contains("-step-");
        ensure!(
            !is_old_step || queue["messages"].as_u64() > Some(0),
            "the empty step {name} remains"
        );
    }
    Ok(())
}

/// Waits until every message has its expected outcome. Fails at once on a violation that waiting
/// cannot resolve.
pub async fn wait_for_outcomes(applications: &[Application]) -> Result<()> {
    let check_outcomes_are_final = async || {
        let violations = list_violations(applications);
        let is_transient = !violations.is_empty()
            && violations
                .iter()
                .all(|(_, violation)| violation.is_transient());
        ensure!(!is_transient, "messages are outstanding");
        Ok(())
    };
    // After a timeout, the outstanding messages are reported below.
    let _ = wait_until("the last messages", check_outcomes_are_final).await;
    let violations = list_violations(applications);
    let examples = violations
        .iter()
        .take(20)
        .map(|(message, violation)| format!("\n  {message} {violation}"));
    ensure!(
        violations.is_empty(),
        "{} messages failed the check:{}",
        violations.len(),
        String::from_iter(examples)
    );
    Ok(())
}

/// Returns each violation with a description of its message. Those that waiting cannot resolve come
/// first.
fn list_violations(applications: &[Application]) -> Vec<(String, Violation)> {
    let mut violations = Vec::new();
    for application in applications {
        for (index, record) in application.lock_records().iter().enumerate() {
            if let Some(violation) = record.find_violation() {
                violations.push((
                    format!("message {index} of {}", application.resource.name),
                    violation,
                ));
            }
        }
    }
    violations.sort_by_key(|(_, violation)| violation.is_transient());
    violations
}
