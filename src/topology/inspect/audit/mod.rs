//! Finds configuration that can lose or block messages in any vhost, with or without Dormouse.

mod cycles;
mod issue;
mod queues;
mod shadowed_policies;

pub use self::issue::{AuditIssue, SuggestedResource};
use crate::{
    diagnostic::{Finding, Reason},
    rabbitmq::{
        model::{Exchange, TopologyNode},
        snapshot::VhostSnapshot,
    },
    topology::{
        dead_letter::source_queue,
        desired::{foreign_interference, shared_policies},
        gateway::{
            exchanges::{list_bypasses, list_exchange_names},
            migration::{self, is_application_plugin_exchange},
            status::check_gateway_presence,
        },
        plan::planner,
        strategy::plugin,
    },
};

/// Runs every check on `snapshot`. `auto_ack_queues` are the queues that have a consumer in
/// auto-ack mode.
pub fn audit_vhost(snapshot: &VhostSnapshot, auto_ack_queues: &[TopologyNode]) -> Vec<AuditIssue> {
    let mut issues: Vec<_> = planner::list_broker_warnings(snapshot)
        .into_iter()
        .map(AuditIssue::from)
        .collect();
    issues.extend(
        snapshot
            .exchanges
            .values()
            .filter_map(|exchange| check_plugin_exchange(exchange, snapshot)),
    );
    for name in list_exchange_names(snapshot) {
        issues.extend(
            check_gateway_exchange(&name, snapshot)
                .into_iter()
                .map(AuditIssue::from),
        );
    }

    let audited_queues = queues::list_audited_queues(snapshot);
    for audited in audited_queues.values() {
        let route_issue = audited.check_dead_letter_route(snapshot);
        issues.extend(
            route_issue.or_else(|| cycles::check_dead_letter_cycle(audited, &audited_queues)),
        );
        issues.extend(audited.check_per_message_ttl(snapshot));
        issues.extend(audited.check_message_loss(snapshot));

        let node = audited.queue.to_node();
        let findings = [
            source_queue::check_queue_durability(audited.queue),
            auto_ack_queues
                .contains(&node)
                .then(|| source_queue::build_auto_ack_finding(&node)),
            source_queue::check_queue_expiry(snapshot, &node),
        ];
        issues.extend(findings.into_iter().flatten().map(AuditIssue::from));
    }
    issues.extend(shadowed_policies::find_shadowed_policies(snapshot));

    for owner in shared_policies::list_owners(snapshot.queues.values()) {
        let mut findings = foreign_interference::check_queue_risks(&owner, &[], snapshot);
        findings.extend(plugin::check_plugin_usage(
            &owner,
            plugin::is_plugin_selected(&owner, snapshot),
            snapshot,
        ));
        issues.extend(findings.into_iter().map(AuditIssue::from));
    }
    issues
}

/// Reports an application's exchange that needs the delayed-message plugin.
fn check_plugin_exchange(exchange: &Exchange, snapshot: &VhostSnapshot) -> Option<AuditIssue> {
    if !is_application_plugin_exchange(exchange) {
        return None;
    }
    let name = &exchange.name;
    let cause = format!(
        "exchange {name} needs the delayed-message plugin, which blocks an upgrade to RabbitMQ 4.3 \
         and can lose messages in a crash"
    );
    let remedy = "connect its applications through a gateway, and then run `dormouse migrate`";
    let issue = AuditIssue::new("PluginExchange", cause, remedy);
    if migration::is_migrating(name, snapshot) {
        return Some(issue);
    }
    Some(issue.with_suggestion(SuggestedResource::DelayGateway))
}

/// Reports what makes the messages of a gateway's exchange `name` early, or leaves them waiting.
fn check_gateway_exchange(name: &str, snapshot: &VhostSnapshot) -> Vec<Finding> {
    let mut findings = Vec::from_iter(check_gateway_presence(name, snapshot));
    for binding in list_bypasses(name, snapshot) {
        let cause = format!("the {binding} delivers messages without their delay");
        let remedy = "connect the application that binds it through the gateway";
        findings.push(Finding::new(Reason::DelayBypassed, cause).with_remedy(remedy));
    }
    findings
}
