//! Reports the delayed exchanges of gateways, as the broker and Redis have them.

use std::time::Instant;

use anyhow::Result;

use super::report::{Health, StatusReport};
use crate::{
    admin::{
        gateway::GatewayVhost,
        session::{BrokerSelector, Session},
    },
    api::{delay_gateway::ExchangeStatus, resource::AnyResource},
    diagnostic::{Finding, Severity},
    naming::OwnerId,
    topology::{gateway::status::list_exchange_findings, inspect::route},
};

/// The `kind` of the report for one exchange.
const EXCHANGE_KIND: &str = "Exchange";

/// Replaces the exchanges and the counts in `report` with the current ones of the DelayGateway
/// `gateway`. With `include_routes`, it adds the route of each exchange.
pub async fn add_exchanges(
    session: &Session,
    gateway: &AnyResource,
    include_routes: bool,
    report: &mut StatusReport,
) -> Result<()> {
    let vhosts =
        GatewayVhost::list_for_resource(session, gateway, &BrokerSelector::default()).await?;
    report.exchanges.clear();
    for vhost in vhosts {
        let mut exchanges = vhost.list_exchanges();
        if let Err(error) = vhost.add_redis_counts(session, &mut exchanges).await {
            report.warnings.push(format!("{error:#}"));
        }
        for exchange in exchanges.iter().filter(|_| include_routes) {
            let owner = OwnerId::for_gateway(&exchange.name);
            report
                .routes
                .extend(route::trace_routes(&owner, &vhost.snapshot, None));
        }
        report.exchanges.extend(exchanges);
    }
    report.pending_count = report
        .exchanges
        .iter()
        .map(|exchange| exchange.pending)
        .sum();
    report.dlq_depth = report
        .exchanges
        .iter()
        .map(|exchange| exchange.dlq_depth)
        .sum();
    Ok(())
}

/// Returns a report for each of `exchanges`, which are in `vhost`.
pub async fn build_exchange_reports(
    session: &Session,
    vhost: &GatewayVhost,
    mut exchanges: Vec<ExchangeStatus>,
    include_routes: bool,
) -> Vec<StatusReport> {
    let broker_counts = Vec::from_iter(exchanges.iter().map(|exchange| exchange.pending));
    let redis_error = vhost.add_redis_counts(session, &mut exchanges).await.err();
    let mut findings_by_name =
        list_exchange_findings(vhost.name(), &vhost.snapshot, Instant::now());
    let build_report = |(exchange, broker_count): (ExchangeStatus, Option<i64>)| {
        let findings = findings_by_name.remove(&exchange.name).unwrap_or_default();
        let mut warnings = Vec::from_iter(
            findings
                .iter()
                .map(|finding| format!("{}: {finding}", finding.reason)),
        );
        if let Some(error) = redis_error
            .as_ref()
            .filter(|_| vhost.uses_redis(&exchange.name))
        {
            warnings.push(format!("{error:#}"));
        }
        let mut routes = Vec::new();
        if include_routes {
            let redis_count = exchange
                .pending
                .zip(broker_count)
                .map(|(total, broker)| total - broker);
            routes = route::trace_routes(
                &OwnerId::for_gateway(&exchange.name),
                &vhost.snapshot,
                redis_count,
            );
        }
        StatusReport {
            kind: EXCHANGE_KIND.into(),
            namespace: vhost.get_namespace().unwrap_or_default(),
            name: exchange.name,
            vhost: exchange.vhost,
            health: select_health(&findings),
            pending_count: exchange.pending,
            dlq_depth: exchange.dlq_depth,
            warnings,
            routes,
            ..StatusReport::default()
        }
    };
    exchanges
        .into_iter()
        .zip(broker_counts)
        .map(build_report)
        .collect()
}

fn select_health(findings: &[Finding]) -> Health {
    let levels = [
        (Severity::Stalled, Health::Stalled),
        (Severity::Waiting, Health::Reconciling),
        (Severity::Degraded, Health::Degraded),
    ];
    let is_present = |severity| {
        findings
            .iter()
            .any(|finding| finding.reason.get_severity() == severity)
    };
    let worst_level = levels
        .into_iter()
        .find(|(severity, _)| is_present(*severity));
    worst_level.map_or(Health::Ready, |(_, health)| health)
}
