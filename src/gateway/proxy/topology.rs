//! Translates a client's requests about a delayed exchange into requests about its routing
//! exchange.

use std::time::{Duration, Instant};

use super::{
    broker_link::build_passive_declaration, close_reason::RelayError,
    declaration::DelayedDeclaration, request::TopologyRequest,
};
use crate::{
    amqp::codec::method::Method,
    gateway::{
        exchange_name::parse_exchange_name,
        vhost::{ExchangeState, LOOKUP_LEASE},
    },
    topology::gateway::{exchanges::get_routing_exchange_name, migration::get_standby_entry_name},
};

/// How long the management API may omit an exchange that the client's broker node has. They can be
/// on different nodes.
const REPLICATION_TIMEOUT: Duration = Duration::from_secs(5);
const REPLICATION_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// True if `method` declares or deletes an exchange, or changes the bindings from one.
pub fn is_topology_request(method: &Method<'_>) -> bool {
    find_exchange_argument(&mut method.clone()).is_some()
}

/// Returns the argument of `method` that names the exchange which it declares, deletes or binds
/// from.
fn find_exchange_argument<'method, 'a>(
    method: &'method mut Method<'a>,
) -> Option<&'method mut &'a [u8]> {
    match method {
        Method::ExchangeDeclare { exchange, .. }
        | Method::ExchangeDelete { exchange, .. }
        | Method::ExchangeBind {
            source: exchange, ..
        }
        | Method::ExchangeUnbind {
            source: exchange, ..
        }
        | Method::QueueBind { exchange, .. }
        | Method::QueueUnbind { exchange, .. } => Some(exchange),
        _ => None,
    }
}

impl TopologyRequest<'_, '_> {
    /// Writes the request, its translation or its refusal. The broker then answers the client.
    pub async fn relay_request(mut self) -> Result<(), RelayError> {
        match self.try_relay_request().await {
            Err(RelayError::Channel(refusal)) => {
                self.link
                    .refuse_request(self.channel, &self.method, refusal);
                Ok(())
            }
            result => result,
        }
    }

    async fn try_relay_request(&mut self) -> Result<(), RelayError> {
        let pause_end = self.vhost.migration_pause.wait_until_ended();
        self.link.run_with_heartbeats(pause_end).await?;
        if let Some(declaration) = DelayedDeclaration::from_method(&self.method)? {
            return declaration.relay_declaration(self).await;
        }
        let redirected_destination = self.find_redirected_destination().await?;
        let mut method = self.method;
        if let (
            Some(name),
            Method::ExchangeBind { destination, .. } | Method::ExchangeUnbind { destination, .. },
        ) = (&redirected_destination, &mut method)
        {
            *destination = name.as_bytes();
        }
        let raw_name = find_exchange_argument(&mut method).map_or(&[][..], |name| *name);
        let Ok(name) = parse_exchange_name(raw_name) else {
            self.link.writer.write_method(self.channel, &method);
            return Ok(());
        };
        let state = self.get_relevant_state(&name).await?;
        if self.vhost.migration_pause.is_active() {
            // The exchange may be replaced before the request arrives.
            return Box::pin(self.try_relay_request()).await;
        }
        if !state.is_handled_by_gateway() {
            self.link.writer.write_method(self.channel, &method);
            return Ok(());
        }

        let is_migrating = state == ExchangeState::Migrating;
        let routing_exchange_name = get_routing_exchange_name(&name);
        let mut translated = method;
        if let Some(argument) = find_exchange_argument(&mut translated) {
            *argument = routing_exchange_name.as_bytes();
        }
        match method {
            Method::ExchangeDelete { if_unused, .. } => {
                self.delete_exchange(&name, if_unused, is_migrating).await?;
                self.write_translated(&name, &translated);
            }
            Method::ExchangeDeclare { .. } if is_migrating => self.write_unchanged(),
            // Only this connection can bind its exclusive queues, so the copy is made here.
            _ if is_migrating => {
                self.write_without_reply(&name, translated);
                self.link.writer.write_method(self.channel, &method);
            }
            _ => self.write_translated(&name, &translated),
        }
        Ok(())
    }

    /// Returns the state of `name`, or `Missing` if the request is the same in every state.
    async fn get_relevant_state(&mut self, name: &str) -> Result<ExchangeState, RelayError> {
        let catalog = &self.vhost.catalog;
        match self.method {
            // The entry exchange gives the right answer, unless its routing exchange was
            // auto-deleted. So the request is safe to relay if the lookup fails.
            Method::ExchangeDeclare { passive: true, .. }
                if catalog.read_last_known(name, ExchangeState::is_delayed) == Some(true) =>
            {
                let lookup = catalog.get_state_or_assume_missing(name);
                Ok(self.link.run_with_heartbeats(lookup).await?)
            }
            // The broker refuses an ordinary type for an entry exchange itself.
            Method::ExchangeDeclare { .. } => Ok(ExchangeState::Missing),
            Method::QueueBind { .. } | Method::ExchangeBind { .. } => {
                self.get_source_state(name).await
            }
            _ => self.get_state(name).await,
        }
    }

    /// If the request changes a binding to an exchange whose inputs `dormouse migrate finish` has
    /// redirected, returns the exchange to which they lead now.
    async fn find_redirected_destination(&mut self) -> Result<Option<String>, RelayError> {
        let (Method::ExchangeBind { destination, .. } | Method::ExchangeUnbind { destination, .. }) =
            self.method
        else {
            return Ok(None);
        };
        let Ok(name) = parse_exchange_name(destination) else {
            return Ok(None);
        };
        let catalog = &self.vhost.catalog;
        if catalog.read_last_known(&name, |state| *state == ExchangeState::Migrating) != Some(true)
        {
            return Ok(None);
        }
        let lookup = catalog.fetch_has_redirected_inputs(&name);
        let is_redirected = self.link.run_with_heartbeats(lookup).await??;
        Ok(is_redirected.then(|| get_standby_entry_name(&name)))
    }

    /// Writes `method`, which changes a binding, so that the client sees only its failure.
    fn write_without_reply(&mut self, exchange_name: &str, mut method: Method<'_>) {
        match &mut method {
            Method::QueueBind { nowait, .. }
            | Method::ExchangeBind { nowait, .. }
            | Method::ExchangeUnbind { nowait, .. } => *nowait = true,
            _ => {
                let session = self.link.session;
                session.update_channel(self.channel, |state| state.inserted_unbind_count += 1);
            }
        }
        self.write_translated(exchange_name, &method);
    }

    /// Like [`Self::get_state`], for the source of a new binding, but fails if it is missing.
    ///
    /// The request must not be relayed for the broker to refuse, because `name` could become an
    /// entry exchange before it arrives.
    async fn get_source_state(&mut self, name: &str) -> Result<ExchangeState, RelayError> {
        let mut state = self.get_state(name).await?;
        // The client may have declared it without waiting for the reply. If the channel has closed,
        // the broker ignores the request.
        if state != ExchangeState::Missing || !self.link.wait_for_barrier(self.channel).await? {
            return Ok(state);
        }
        let deadline = Instant::now() + REPLICATION_TIMEOUT;
        loop {
            state = self.fetch_state(name).await?;
            if state != ExchangeState::Missing {
                return Ok(state);
            }
            if let Some(refusal) = self
                .link
                .send_private_request(&build_passive_declaration(name))
                .await?
            {
                return Err(RelayError::Channel(refusal));
            }
            if Instant::now() > deadline {
                return Err(RelayError::new_internal(format!(
                    "the management API has omitted exchange '{name}' for {REPLICATION_TIMEOUT:?}"
                )));
            }
            tokio::time::sleep(REPLICATION_CHECK_INTERVAL).await;
        }
    }

    /// Deletes the exchange `name` and its routing exchange with the client's permissions. The
    /// other objects stay until the pending messages are due.
    async fn delete_exchange(
        &mut self,
        name: &str,
        if_unused: bool,
        is_migrating: bool,
    ) -> Result<(), RelayError> {
        let routing_exchange_name = get_routing_exchange_name(name);
        // `if_unused` applies only to the first, which has the application's bindings.
        let mut exchanges = [routing_exchange_name.as_bytes(), name.as_bytes()];
        if is_migrating {
            exchanges.reverse();
        }
        for (exchange, if_unused) in exchanges.into_iter().zip([if_unused, false]) {
            let deletion = Method::ExchangeDelete {
                ticket: 0,
                exchange,
                if_unused,
                nowait: true,
            };
            self.write_translated(name, &deletion);
        }
        if self.link.wait_for_barrier(self.channel).await? {
            self.vhost
                .catalog
                .record_state(name, ExchangeState::Missing, Instant::now());
            tokio::time::sleep(LOOKUP_LEASE).await;
        }
        Ok(())
    }
}
