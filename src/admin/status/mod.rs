//! Reports the health, message counts and routes of resources.

mod gateway;
mod report;

use anyhow::{Result, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

pub use self::report::{Health, StatusReport};
use super::{
    gateway::{GatewaySelector, GatewayVhost},
    session::{Inventory, Session, UnreadableResource, is_resource_name},
    target::GatewayExchange,
};
use crate::{
    api::resource::AnyResource,
    topology::inspect::{preview, route},
};

/// The input of [`fetch_status`].
pub struct StatusRequest {
    /// A name such as `jobs` or `dq/jobs`, or that of a gateway's exchange. `None` selects all
    /// resources in the session's scope.
    pub name: Option<String>,
    /// If it names a broker or a DelayGateway, only exchanges are reported.
    pub selector: GatewaySelector,
    pub detail: StatusDetailLevel,
}

/// How much a report includes.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum StatusDetailLevel {
    /// What the operator has written to the status.
    Summary,
    /// Also the routes and the current counts, from each broker and Redis server. A DelayGateway
    /// has a list of exchanges instead of routes.
    Live,
    /// Also the route of each exchange of a DelayGateway.
    AllRoutes,
}

/// The condition types that indicate a problem, most severe first.
const ABNORMAL_CONDITIONS: [(&str, Health); 4] = [
    ("Stalled", Health::Stalled),
    ("Reconciling", Health::Reconciling),
    ("Degraded", Health::Degraded),
    ("Drifted", Health::Drifted),
];

/// Returns a report for each selected resource or exchange. Fails if `request.name` matches none.
pub async fn fetch_status(session: &Session, request: &StatusRequest) -> Result<Vec<StatusReport>> {
    let StatusRequest {
        name,
        selector,
        detail,
    } = request;
    let selects_exchanges = selector.broker.source.is_some() || selector.gateway_name.is_some();
    let mut reports = Vec::new();
    if !selects_exchanges && name.as_deref().is_none_or(is_resource_name) {
        reports = fetch_resource_reports(session, request).await?;
    }
    let include_routes = *detail > StatusDetailLevel::Summary;
    match name {
        Some(name) if reports.is_empty() => {
            let Some(GatewayExchange { vhost, status }) =
                GatewayExchange::find(session, name, selector).await?
            else {
                let scope = match selector.broker.source {
                    Some(_) => bail!("the vhost has no delayed exchange {name} of a gateway"),
                    None => session.describe_scope().await?,
                };
                bail!("there is no {name} in {scope}; `dormouse status -A` lists them");
            };
            reports =
                gateway::build_exchange_reports(session, &vhost, vec![status], include_routes)
                    .await;
        }
        None if selects_exchanges => {
            for vhost in GatewayVhost::list(session, selector).await? {
                let exchanges = vhost.list_exchanges();
                reports.extend(
                    gateway::build_exchange_reports(session, &vhost, exchanges, include_routes)
                        .await,
                );
            }
        }
        _ => {}
    }
    Ok(reports)
}

async fn fetch_resource_reports(
    session: &Session,
    request: &StatusRequest,
) -> Result<Vec<StatusReport>> {
    let Inventory {
        readable,
        unreadable,
    } = session.list_inventory(request.name.as_deref()).await?;
    let mut reports = Vec::new();
    for resource in &readable {
        let mut copies = resource.split_by_vhost().into_iter();
        if !copies.any(|copy| {
            request
                .selector
                .broker
                .matches_vhost(&copy.rabbitmq().vhost)
        }) {
            continue;
        }
        let mut report = build_report(resource);
        let result = match resource {
            _ if request.detail == StatusDetailLevel::Summary => Ok(()),
            AnyResource::DelayGateway(_) => {
                let include_routes = request.detail == StatusDetailLevel::AllRoutes;
                gateway::add_exchanges(session, resource, include_routes, &mut report).await
            }
            _ => add_live_state(session, resource, &mut report).await,
        };
        // The operator's status is useful even if the broker is unreachable.
        if let Err(error) = result {
            report.warnings.push(format!("{error:#}"));
        }
        reports.push(report);
    }
    reports.extend(unreadable.into_iter().map(build_unreadable_report));
    Ok(reports)
}

fn build_report(resource: &AnyResource) -> StatusReport {
    let status = resource.get_common_status();
    let (health, warnings) = if status.observed_generation == resource.meta().generation {
        summarize_conditions(&status.conditions)
    } else {
        let warning = "the operator has not seen this version; check that it runs, and watches \
                       this namespace";
        (Health::Unseen, vec![warning.into()])
    };
    let gateway_detail = match resource {
        AnyResource::DelayGateway(gateway) => gateway.status.clone().unwrap_or_default().detail,
        _ => Default::default(),
    };
    StatusReport {
        kind: resource.kind().into(),
        namespace: resource.namespace().into(),
        name: resource.name().into(),
        vhost: resource.rabbitmq().vhost.clone(),
        health,
        pending_count: status.pending,
        dlq_depth: status.dlq_depth,
        warnings,
        drift: status.drift,
        routes: Vec::new(),
        address: gateway_detail.address,
        exchanges: gateway_detail.exchanges,
    }
}

/// Returns the health for the most severe abnormal condition, and a warning for each one.
fn summarize_conditions(conditions: &[Condition]) -> (Health, Vec<String>) {
    let mut worst_health = None;
    let mut warnings = Vec::new();
    for (condition_type, health) in ABNORMAL_CONDITIONS {
        let true_condition = conditions
            .iter()
            .find(|condition| condition.type_ == condition_type && condition.status == "True");
        if let Some(condition) = true_condition {
            worst_health.get_or_insert(health);
            warnings.push(format!("{}: {}", condition.reason, condition.message));
        }
    }
    warnings.dedup();
    (worst_health.unwrap_or(Health::Ready), warnings)
}

fn build_unreadable_report(resource: UnreadableResource) -> StatusReport {
    StatusReport {
        warnings: vec![resource.describe_problem()],
        kind: resource.kind,
        namespace: resource.namespace,
        name: resource.name,
        health: Health::Unreadable,
        ..StatusReport::default()
    }
}

/// Adds the routes to `report`, and replaces the counts from the status with current ones.
async fn add_live_state(
    session: &Session,
    resource: &AnyResource,
    report: &mut StatusReport,
) -> Result<()> {
    let broker = session.resolve_resource_broker(resource).await?;
    let snapshot = broker.fetch_snapshot().await?;
    let redis_count = match fetch_redis_message_count(session, resource).await {
        Ok(count) => Some(count),
        Err(error) => {
            report.warnings.push(format!("{error:#}"));
            None
        }
    };
    let mut pending_counts = vec![redis_count];
    let mut dlq_depths = Vec::new();
    for (owner, _) in preview::list_owners(resource) {
        let pending_count = owner.get_pending_count(&snapshot);
        let dlq_depth = owner.get_dlq_depth(&snapshot);
        pending_counts.push(pending_count);
        dlq_depths.push(dlq_depth);
        report
            .routes
            .extend(route::trace_routes(&owner, &snapshot, redis_count));
    }
    // A sum is unknown if any of its terms is.
    report.pending_count = pending_counts.into_iter().sum();
    report.dlq_depth = dlq_depths.into_iter().sum();
    Ok(())
}

async fn fetch_redis_message_count(session: &Session, resource: &AnyResource) -> Result<i64> {
    let AnyResource::DelayQueue(delay_queue) = resource else {
        return Ok(0);
    };
    let Some(redis) = session.connect_to_redis(delay_queue).await? else {
        return Ok(0);
    };
    Ok(redis.count_messages().await?)
}
