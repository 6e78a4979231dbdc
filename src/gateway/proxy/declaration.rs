//! Handles `exchange.declare` with the plugin's exchange type.

use bytes::Bytes;
use tracing::Instrument;

use super::{
    close_reason::{CloseReason, RelayError, ReplyCode},
    request::TopologyRequest,
};
use crate::{
    amqp::codec::{
        method::{EncodedTable, Method},
        table::{Field, FieldTable},
    },
    diagnostic::Finding,
    gateway::{exchange_name::parse_exchange_name, vhost::ExchangeState},
    rabbitmq::model::{ALTERNATE_EXCHANGE, PLUGIN_EXCHANGE_TYPE},
    topology::{
        constants::argument::DELAYED_TYPE,
        gateway::exchanges::{InvalidName, ROUTING_EXCHANGE_ARGUMENT, get_routing_exchange_name},
    },
};

/// A client's declaration of a delayed exchange.
pub struct DelayedDeclaration {
    name: String,
    /// The value of `x-delayed-type`, unless it is missing or invalid.
    routing_type: Option<String>,
    /// For the routing exchange.
    arguments: Vec<u8>,
}

impl DelayedDeclaration {
    /// Returns `None` if `method` does not declare a delayed exchange, or does so passively.
    pub fn from_method(method: &Method<'_>) -> Result<Option<Self>, RelayError> {
        let Method::ExchangeDeclare {
            exchange,
            kind,
            passive: false,
            arguments,
            ..
        } = *method
        else {
            return Ok(None);
        };
        if kind != PLUGIN_EXCHANGE_TYPE.as_bytes() {
            return Ok(None);
        }
        let name = parse_exchange_name(exchange).map_err(|error| match error {
            InvalidName::Reserved => {
                RelayError::Channel(CloseReason::new(ReplyCode::AccessRefused, error))
            }
            InvalidName::Unsupported => RelayError::new_precondition_failure(error),
        })?;
        let mut arguments =
            FieldTable::decode(Bytes::copy_from_slice(arguments.0)).map_err(|error| {
                RelayError::Connection(CloseReason::new(ReplyCode::FrameError, error))
            })?;
        let routing_type = arguments
            .get(DELAYED_TYPE)
            .and_then(|field| String::from_utf8(field.as_text()?.to_vec()).ok())
            .filter(|routing_type| routing_type != PLUGIN_EXCHANGE_TYPE);
        arguments.remove(DELAYED_TYPE);
        arguments.set(ROUTING_EXCHANGE_ARGUMENT, Field::new_true());
        Ok(Some(Self {
            name: name.into(),
            routing_type,
            arguments: arguments.encode_to_vec(),
        }))
    }

    /// Creates the exchange if it is missing. The broker's answer to the declaration of the routing
    /// exchange is then the answer to the client.
    pub async fn relay_declaration(
        &self,
        request: &mut TopologyRequest<'_, '_>,
    ) -> Result<(), RelayError> {
        let mut state = request.get_state(&self.name).await?;
        let has_same_routing_type = state
            .get_routing_type()
            .is_some_and(|existing| Some(existing) == self.routing_type.as_deref());
        let is_repetition = has_same_routing_type
            || matches!(state, ExchangeState::Plugin | ExchangeState::Migrating);
        if !is_repetition {
            // An earlier request on this channel may change the exchange, or close the channel.
            if !request.link.wait_for_barrier(request.channel).await? {
                request.write_unchanged();
                return Ok(());
            }
            state = request.fetch_state(&self.name).await?;
        }
        match &state {
            ExchangeState::Plugin | ExchangeState::Migrating => request.write_unchanged(),
            // The plugin also ignores `x-delayed-type` once the exchange exists.
            ExchangeState::Delayed {
                routing_type: Some(routing_type),
            } => {
                self.declare_routing_exchange(request, routing_type, None);
            }
            ExchangeState::Ordinary { exchange_type } => {
                self.check_configure_permission(request).await?;
                return Err(RelayError::new_precondition_failure(format!(
                    "inequivalent arg 'type' for exchange '{}' in vhost '{}': received '{PLUGIN_EXCHANGE_TYPE}' but current is '{exchange_type}'",
                    self.name,
                    request.vhost.name()
                )));
            }
            ExchangeState::Missing | ExchangeState::Delayed { routing_type: None } => {
                self.create_exchange(request).await?
            }
        }
        Ok(())
    }

    async fn create_exchange(
        &self,
        request: &mut TopologyRequest<'_, '_>,
    ) -> Result<(), RelayError> {
        self.check_configure_permission(request).await?;
        let routing_type = self.routing_type.as_ref().ok_or_else(|| {
            RelayError::new_precondition_failure(format!(
                "the argument '{DELAYED_TYPE}' of exchange '{}' must name another exchange type, such as 'direct'", self.name
            ))
        })?;
        request
            .link
            .run_with_heartbeats(request.vhost.check_creation(&self.name))
            .await??;
        self.declare_routing_exchange(request, routing_type, Some(true));
        if !request.link.wait_for_barrier(request.channel).await? {
            return Ok(());
        }

        // The creation has its own task, so that it completes even if the client disconnects.
        let vhost = request.vhost.clone();
        let name = self.name.clone();
        let span = tracing::info_span!("vhost", name = vhost.name());
        let task = tokio::spawn(async move { vhost.create_exchange(&name).await }.instrument(span));
        let result = request.link.run_with_heartbeats(task).await?;
        result.map_err(RelayError::new_internal)?.map_err(|error| {
            match error.downcast::<Finding>() {
                Ok(finding) => finding.into(),
                Err(error) => RelayError::new_internal(format!("{error:#}")),
            }
        })?;
        self.declare_routing_exchange(request, routing_type, None);
        Ok(())
    }

    /// Fails unless the client's user may declare the exchange itself.
    ///
    /// AMQP cannot ask that directly. But the broker checks the permission before it refuses an
    /// `alternate-exchange` that is not a string.
    async fn check_configure_permission(
        &self,
        request: &mut TopologyRequest<'_, '_>,
    ) -> Result<(), RelayError> {
        let arguments = FieldTable::from_fields([(ALTERNATE_EXCHANGE, Field::new_true())]);
        let invalid_declaration = Method::ExchangeDeclare {
            ticket: 0,
            exchange: self.name.as_bytes(),
            kind: b"fanout",
            passive: false,
            durable: true,
            auto_delete: false,
            internal: false,
            nowait: true,
            arguments: EncodedTable(&arguments.encode_to_vec()),
        };
        match request
            .link
            .send_private_request(&invalid_declaration)
            .await?
        {
            Some(refusal) if refusal.code == ReplyCode::PreconditionFailed as u16 => Ok(()),
            Some(refusal) => Err(RelayError::Channel(refusal)),
            None => Err(RelayError::new_internal(
                "the broker did not answer the check of permissions",
            )),
        }
    }

    /// Writes the client's declaration for the routing exchange. `nowait_override` replaces its
    /// flag.
    fn declare_routing_exchange(
        &self,
        request: &mut TopologyRequest<'_, '_>,
        routing_type: &str,
        nowait_override: Option<bool>,
    ) {
        let routing_exchange_name = get_routing_exchange_name(&self.name);
        let mut method = request.method;
        if let Method::ExchangeDeclare {
            exchange,
            kind,
            nowait,
            arguments,
            ..
        } = &mut method
        {
            *exchange = routing_exchange_name.as_bytes();
            *kind = routing_type.as_bytes();
            *nowait = nowait_override.unwrap_or(*nowait);
            *arguments = EncodedTable(&self.arguments);
        }
        request.write_translated(&self.name, &method);
    }
}
