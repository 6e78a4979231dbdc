//! The Plugin strategy, which puts an exchange of the archived delayed-message plugin behind the
//! entry exchange.

use crate::{
    diagnostic::{Finding, Reason},
    naming::{OwnerId, PLUGIN_SINK_ROLE},
    rabbitmq::{
        model::{PLUGIN_EXCHANGE_TYPE, TopologyNode},
        snapshot::VhostSnapshot,
    },
    topology::{
        constants::{argument, exchange_type},
        desired::{
            builder::{TopologyBuilder, build_match_all_bindings},
            queues,
            state::DesiredObject,
        },
    },
    util::duration::DurationMs,
};

/// The plugin's exchange.
const PLUGIN_ROLE: &str = "plugin";
/// The fanout that routes to the plugin's exchange and to the sink.
const PLUGIN_INPUT_ROLE: &str = "plugin-in";

impl TopologyBuilder<'_> {
    /// Adds the objects for Plugin. Returns the node that messages go to first.
    pub(super) fn add_plugin_objects(&mut self, snapshot: &VhostSnapshot) -> TopologyNode {
        let owner = self.owner;
        // The plugin drops what it cannot route. Routing through a TTL queue gives its messages the
        // target's routing key and a route to the DLQ.
        let ttl_queue = self.add_ttl_queue(DurationMs::ZERO);
        let mut destinations = Vec::new();
        if snapshot.has_delay_plugin {
            // An alternate exchange would receive an immediate copy of each message.
            let mut exchange = owner.build_exchange(
                &owner.get_object_name(PLUGIN_ROLE),
                PLUGIN_EXCHANGE_TYPE,
                None,
            );
            exchange
                .arguments
                .insert(argument::DELAYED_TYPE.into(), exchange_type::FANOUT.into());
            let bindings = build_match_all_bindings(&exchange.name, [&ttl_queue]);
            destinations.push(exchange.to_node());
            self.objects
                .push(DesiredObject::Exchange(exchange, bindings));
        }
        // A message that the plugin stores has reached no queue. Without the sink, a `mandatory`
        // publisher would get a return and publish it again.
        let mut sink = queues::build_quorum_queue(owner, &owner.get_object_name(PLUGIN_SINK_ROLE));
        sink.arguments
            .insert(argument::MESSAGE_TTL.into(), 0.into());
        destinations.push(self.add_queue(sink));
        self.add_exchange(PLUGIN_INPUT_ROLE, exchange_type::FANOUT, None, |source| {
            build_match_all_bindings(source, &destinations)
        })
    }
}

/// Returns whether the entry exchange of `owner` is bound to the plugin's input exchange.
pub fn is_plugin_selected(owner: &OwnerId, snapshot: &VhostSnapshot) -> bool {
    let input_exchange = owner.get_object_name(PLUGIN_INPUT_ROLE);
    snapshot
        .get_bindings_from(&owner.base_name)
        .iter()
        .any(|binding| binding.destination.name() == input_exchange)
}

/// Returns a finding if `owner` needs the plugin, or may still have messages in it. `is_selected`
/// is true if new messages are to go to the plugin.
pub fn check_plugin_usage(
    owner: &OwnerId,
    is_selected: bool,
    snapshot: &VhostSnapshot,
) -> Option<Finding> {
    if is_selected && !snapshot.has_delay_plugin {
        let finding = Finding::new(
            Reason::PluginMissing,
            "this broker does not have the delayed-message plugin",
        );
        return Some(finding.with_remedy(
            "write strategy: Ladder, which needs none and reads the same x-delay header",
        ));
    }
    let exchange = owner.get_object_name(PLUGIN_ROLE);
    let remedy = if is_selected {
        "write strategy: Ladder".into()
    } else if !snapshot.exchanges.contains_key(&exchange) {
        return None;
    } else if snapshot.may_be_clustered {
        format!(
            "each node counts only its own messages, so delete exchange {exchange} yourself once \
             the longest delay has passed"
        )
    } else {
        format!("exchange {exchange} is deleted once it is empty")
    };
    let cause = "a crash of the broker can lose what waits in the delayed-message plugin, and \
                 RabbitMQ 4.3 cannot run it";
    Some(Finding::new(Reason::PluginInUse, cause).with_remedy(remedy))
}
