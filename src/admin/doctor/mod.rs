//! Audits vhosts for configuration that loses or blocks messages.

mod suggestions;

use std::collections::HashSet;

use anyhow::{Result, anyhow, bail};
use serde::Serialize;

pub use self::suggestions::SuggestedManifest;
use self::suggestions::SuggestionSet;
use super::session::{BrokerSelector, DEFAULT_VHOST, Session, VhostAccess, VhostAccessKey};
use crate::{
    api::resource::AnyResource,
    rabbitmq::{
        management::{consumers::ConsumerCache, definitions::parse_definitions},
        model::OWNER_ARGUMENT,
    },
    topology::inspect::audit::{AuditIssue, audit_vhost},
    util::version::Version,
};

/// A definitions export of RabbitMQ.
pub struct DefinitionsFile {
    /// The name of the file, for error messages.
    pub name: String,
    pub json: String,
}

/// The issues of one vhost.
#[derive(Serialize)]
pub struct VhostReport {
    pub vhost: String,
    #[serde(rename = "findings")]
    pub issues: Vec<AuditIssue>,
}

/// The result of an audit.
#[derive(Default)]
pub struct AuditReport {
    pub vhosts: Vec<VhostReport>,
    /// An error message for each resource whose vhost could not be audited.
    pub failures: Vec<String>,
}

impl AuditReport {
    /// Returns manifests for the issues that a resource would resolve, ordered by kind and name.
    /// Each manifest refers to the Secret `secret_name`.
    pub fn suggest_manifests(&self, secret_name: &str) -> Vec<SuggestedManifest> {
        let mut suggestions = SuggestionSet::default();
        for report in &self.vhosts {
            for issue in &report.issues {
                suggestions.add_issue(issue, &report.vhost, secret_name);
            }
        }
        suggestions.into_manifests()
    }
}

/// Audits the vhosts in `file`, or only `selected_vhost`, without contacting a broker.
pub fn audit_definitions(
    file: &DefinitionsFile,
    selected_vhost: Option<&str>,
) -> Result<AuditReport> {
    let snapshots = parse_definitions(&file.json, selected_vhost.unwrap_or(DEFAULT_VHOST))
        .map_err(|cause| anyhow!("cannot use {}: {cause}", file.name))?;
    if selected_vhost.is_some_and(|vhost| !snapshots.contains_key(vhost)) {
        bail!("{} has no such vhost", file.name);
    }
    let vhosts = snapshots
        .into_iter()
        .filter(|(vhost, _)| selected_vhost.is_none_or(|selected| selected == vhost))
        .map(|(vhost, snapshot)| VhostReport {
            vhost,
            issues: audit_vhost(&snapshot, &[]),
        })
        .collect();
    Ok(AuditReport {
        vhosts,
        failures: Vec::new(),
    })
}

/// Audits the vhosts that `selector` selects. Fails if it selects none.
pub async fn audit_brokers(session: &Session, selector: &BrokerSelector) -> Result<AuditReport> {
    let mut report = AuditReport::default();
    if let Some(broker) = session.resolve_selected_broker(selector).await? {
        report.vhosts.push(audit_broker(&broker).await?);
        return Ok(report);
    }
    let resources = session.list_resources_by_vhost(selector).await?;
    if resources.is_empty() {
        let scope = session.describe_scope().await?;
        bail!("no resource in {scope} names such a vhost; pass --secret, --url or --definitions");
    }
    let mut visited_vhosts = HashSet::new();
    for resource in &resources {
        match audit_resource_broker(session, resource, &mut visited_vhosts).await {
            Ok(vhost_report) => report.vhosts.extend(vhost_report),
            Err(error) => report.failures.push(format!(
                "the vhost of {resource} was not audited: {error:#}"
            )),
        }
    }
    Ok(report)
}

/// Returns `None` if the vhost of `resource` is already in `visited_vhosts`.
async fn audit_resource_broker(
    session: &Session,
    resource: &AnyResource,
    visited_vhosts: &mut HashSet<VhostAccessKey>,
) -> Result<Option<VhostReport>> {
    let broker = session.resolve_resource_broker(resource).await?;
    let is_first_visit = visited_vhosts.insert(broker.compute_key());
    if !is_first_visit {
        return Ok(None);
    }
    Ok(Some(audit_broker(&broker).await?))
}

async fn audit_broker(broker: &VhostAccess) -> Result<VhostReport> {
    let management = broker.create_management_client().await?;
    // No minimum version applies, because an audit is most useful on an old broker.
    let snapshot = management.fetch_snapshot(Version::default()).await?;
    let application_queues: Vec<_> = snapshot
        .queues
        .values()
        .filter(|queue| !queue.arguments.contains_key(OWNER_ARGUMENT) && !queue.exclusive)
        .map(|queue| queue.to_node())
        .collect();
    let auto_ack_queues = ConsumerCache::default()
        .find_consumed_queues(&management, &snapshot, &application_queues, |consumer| {
            consumer.is_auto_ack
        })
        .await?;
    Ok(VhostReport {
        vhost: broker.vhost.clone(),
        issues: audit_vhost(&snapshot, &auto_ack_queues),
    })
}
