//! Describes a vhost's delayed exchanges for users.

use std::{collections::BTreeMap, time::Instant};

use super::{
    exchanges::list_exchange_names,
    migration,
    objects::select_mode,
    planner::{RedisCounts, VhostPlanner, VhostSpec},
};
use crate::{
    api::delay_gateway::{ExchangePhase, ExchangeStatus},
    diagnostic::{Finding, Reason},
    naming::OwnerId,
    rabbitmq::snapshot::VhostSnapshot,
    topology::{desired::state::ReconcileMode, strategy::stores::StoreKind},
};

/// Returns the state of each gateway exchange in `snapshot`, which is that of `vhost`. The counts
/// exclude the messages in Redis.
pub fn list_exchange_statuses(vhost: &str, snapshot: &VhostSnapshot) -> Vec<ExchangeStatus> {
    let build_status = |name: String| {
        let owner = OwnerId::for_gateway(&name);
        let state = if migration::is_migrating(&name, snapshot) {
            ExchangePhase::Migrating
        } else if select_mode(&owner, snapshot) == ReconcileMode::Active
            && snapshot.exchanges.contains_key(&name)
        {
            ExchangePhase::Active
        } else {
            ExchangePhase::Deleted
        };
        ExchangeStatus {
            vhost: vhost.into(),
            name,
            state,
            pending: owner.get_pending_count(snapshot),
            dlq_depth: owner.get_dlq_depth(snapshot),
        }
    };
    list_exchange_names(snapshot)
        .into_iter()
        .map(build_status)
        .collect()
}

/// Returns `PluginInUse` if `vhost` has an exchange of the delayed-message plugin.
pub fn check_plugin_exchanges(vhost: &str, snapshot: &VhostSnapshot) -> Option<Finding> {
    let name = &migration::iter_plugin_exchanges(snapshot).next()?.name;
    let cause = format!(
        "exchange {name} in vhost {vhost} still belongs to the delayed-message plugin, which can \
         lose its messages in a crash"
    );
    Some(
        Finding::new(Reason::PluginInUse, cause)
            .with_remedy("run `dormouse migrate` for the next step"),
    )
}

/// Returns `GatewayNotReady` until a gateway with `spec` has prepared each exchange of the plugin.
pub fn check_preparation_progress(spec: &VhostSpec, snapshot: &VhostSnapshot) -> Option<Finding> {
    let names = list_exchange_names(snapshot);
    let has_capacity = names.len() < spec.max_exchange_count;
    let name = migration::iter_plugin_exchanges(snapshot)
        .map(|exchange| &exchange.name)
        .filter(|name| has_capacity || names.contains(*name))
        .find(|name| {
            migration::can_migrate(name, snapshot) && !migration::is_migrating(name, snapshot)
        })?;
    let cause = format!(
        "preparing the plugin's exchange {name} in vhost {}",
        spec.vhost
    );
    Some(Finding::new(Reason::GatewayNotReady, cause))
}

/// Returns the problems of each gateway exchange in `snapshot`, by name. It needs no gateway.
pub fn list_exchange_findings(
    vhost: &str,
    snapshot: &VhostSnapshot,
    now: Instant,
) -> BTreeMap<String, Vec<Finding>> {
    // The store affects only the operations, which are not used.
    let spec = VhostSpec {
        vhost: vhost.into(),
        store: StoreKind::Ladder,
        is_draining: false,
        max_exchange_count: 0,
    };
    let vhost_plan =
        VhostPlanner::default().plan_vhost(&spec, &RedisCounts::new(), snapshot, now..now);
    let names = vhost_plan.planned_exchange_names.into_iter();
    let mut findings_by_name = BTreeMap::new();
    for (name, owner_plan) in names.zip(vhost_plan.plan.owner_plans) {
        let mut findings = owner_plan.findings;
        findings.extend(check_gateway_presence(&name, snapshot));
        findings.extend(vhost_plan.plan.warnings.iter().cloned());
        findings_by_name.insert(name, findings);
    }
    findings_by_name
}

/// Returns `GatewayNotReady` if an inbox of the exchange `name` is reported to have no consumer.
pub fn check_gateway_presence(name: &str, snapshot: &VhostSnapshot) -> Option<Finding> {
    let owner = OwnerId::for_gateway(name);
    let is_in_use = |store: &StoreKind| !store.is_reported_idle(&owner, snapshot);
    let lacks_consumer = |store: StoreKind| {
        let inbox = snapshot
            .queues
            .get(&owner.get_object_name(&store.get_inbox_role()));
        inbox.is_some_and(|inbox| inbox.statistics.consumers == Some(0))
    };
    StoreKind::ALL
        .into_iter()
        .filter(is_in_use)
        .any(lacks_consumer)
        .then(|| {
            let cause =
                format!("no gateway works on exchange {name}, so its messages are not delivered");
            Finding::new(Reason::GatewayNotReady, cause)
                .with_remedy("start a gateway for its vhost")
        })
}
