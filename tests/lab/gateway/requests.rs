//! The topology requests that the tests send.

use dormouse::amqp::codec::{
    method::{EncodedTable, Method},
    table::{Field, FieldTable},
};

use super::environment::{EXCHANGE, QUEUE};

pub const PLUGIN_TYPE: &str = "x-delayed-message";

#[derive(Clone, Debug)]
pub struct Request {
    kind: RequestKind,
    /// The exchange that is declared, deleted or bound from, or the queue that is declared.
    name: String,
    arguments: FieldTable,
    options: Vec<RequestOption>,
}

#[derive(Clone, Debug)]
enum RequestKind {
    DeclareExchange {
        exchange_type: String,
    },
    DeleteExchange,
    DeclareQueue,
    Bind {
        destination: String,
        routing_key: String,
    },
}

/// A deviation from a request's default, which is durable and waits for the reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RequestOption {
    Passive,
    Transient,
    AutoDelete,
    IfUnused,
    NoWait,
    /// A binding is removed instead of created.
    Unbind,
    /// The destination of a binding is an exchange instead of a queue.
    ToExchange,
}

impl Request {
    fn new(kind: RequestKind, name: &str) -> Self {
        Self {
            kind,
            name: name.into(),
            arguments: FieldTable::default(),
            options: Vec::new(),
        }
    }

    pub fn declare_exchange(name: &str, exchange_type: &str) -> Self {
        Self::new(
            RequestKind::DeclareExchange {
                exchange_type: exchange_type.into(),
            },
            name,
        )
    }

    pub fn declare_delayed(name: &str, routing_type: &str) -> Self {
        Self::declare_exchange(name, PLUGIN_TYPE).with_argument("x-delayed-type", routing_type)
    }

    pub fn delete_exchange(name: &str) -> Self {
        Self::new(RequestKind::DeleteExchange, name)
    }

    pub fn declare_queue(name: &str) -> Self {
        Self::new(RequestKind::DeclareQueue, name)
    }

    pub fn bind(source: &str, destination: &str, routing_key: &str) -> Self {
        Self::new(
            RequestKind::Bind {
                destination: destination.into(),
                routing_key: routing_key.into(),
            },
            source,
        )
    }

    /// Returns the requests that declare [`EXCHANGE`] as a delayed fanout, and bind [`QUEUE`] to
    /// it.
    pub fn list_default_topology() -> [Self; 3] {
        [
            Self::declare_delayed(EXCHANGE, "fanout"),
            Self::declare_queue(QUEUE),
            Self::bind(EXCHANGE, QUEUE, ""),
        ]
    }

    pub fn with_argument(mut self, name: &'static str, value: &str) -> Self {
        self.arguments.set(name, Field::from_text(value.to_owned()));
        self
    }

    pub fn with_option(mut self, option: RequestOption) -> Self {
        self.options.push(option);
        self
    }

    pub fn encode_frame(&self, channel: u16, output: &mut Vec<u8>) {
        let has_option = |option| self.options.contains(&option);
        let encoded_arguments = self.arguments.encode_to_vec();
        let arguments = EncodedTable(&encoded_arguments);
        let name = self.name.as_bytes();
        let nowait = has_option(RequestOption::NoWait);
        let ticket = 0;
        let method = match &self.kind {
            RequestKind::DeclareExchange { exchange_type } => Method::ExchangeDeclare {
                ticket,
                exchange: name,
                kind: exchange_type.as_bytes(),
                passive: has_option(RequestOption::Passive),
                durable: !has_option(RequestOption::Transient),
                auto_delete: has_option(RequestOption::AutoDelete),
                internal: false,
                nowait,
                arguments,
            },
            RequestKind::DeleteExchange => Method::ExchangeDelete {
                ticket,
                exchange: name,
                if_unused: has_option(RequestOption::IfUnused),
                nowait,
            },
            RequestKind::DeclareQueue => Method::QueueDeclare {
                ticket,
                queue: name,
                passive: false,
                durable: true,
                exclusive: false,
                auto_delete: false,
                nowait,
                arguments,
            },
            RequestKind::Bind {
                destination,
                routing_key,
            } => {
                let destination = destination.as_bytes();
                let routing_key = routing_key.as_bytes();
                match (
                    has_option(RequestOption::ToExchange),
                    has_option(RequestOption::Unbind),
                ) {
                    (false, false) => Method::QueueBind {
                        ticket,
                        queue: destination,
                        exchange: name,
                        routing_key,
                        nowait,
                        arguments,
                    },
                    (false, true) => Method::QueueUnbind {
                        ticket,
                        queue: destination,
                        exchange: name,
                        routing_key,
                        arguments,
                    },
                    (true, false) => Method::ExchangeBind {
                        ticket,
                        destination,
                        source: name,
                        routing_key,
                        nowait,
                        arguments,
                    },
                    (true, true) => Method::ExchangeUnbind {
                        ticket,
                        destination,
                        source: name,
                        routing_key,
                        nowait,
                        arguments,
                    },
                }
            }
        };
        method.encode_frame(channel, output);
    }
}
