//! Applies an [`Operation`] to the broker.

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    binding::ListedBinding,
    client::{ManagementClient, build_user_path, encode_segment},
    users,
};
use crate::{
    diagnostic::{Finding, Reason},
    rabbitmq::{
        model::{Binding, TopologyNode, arguments_to_json},
        operation::Operation,
    },
};

struct WriteRequest {
    method: Method,
    path: String,
    body: Option<Value>,
}

impl WriteRequest {
    fn put(path: String, body: Value) -> Self {
        Self {
            method: Method::PUT,
            path,
            body: Some(body),
        }
    }

    fn post(path: String, body: Value) -> Self {
        Self {
            method: Method::POST,
            path,
            body: Some(body),
        }
    }

    fn delete(path: String) -> Self {
        Self {
            method: Method::DELETE,
            path,
            body: None,
        }
    }
}

impl ManagementClient {
    /// Applies `operation`. Deleting an object that does not exist succeeds.
    pub async fn apply_operation(&self, operation: &Operation) -> Result<(), Finding> {
        let action = operation.to_string();
        let request = match operation {
            Operation::DeclareExchange(exchange) => WriteRequest::put(
                self.build_path("exchanges", &[&exchange.name]),
                json!(exchange),
            ),
            Operation::DeclareQueue(queue) => {
                WriteRequest::put(self.build_path("queues", &[&queue.name]), json!(queue))
            }
            Operation::PutPolicy(policy) => {
                WriteRequest::put(self.build_path("policies", &[&policy.name]), json!(policy))
            }
            Operation::DeletePolicy(name) => {
                WriteRequest::delete(self.build_path("policies", &[name]))
            }
            Operation::DeleteNode(TopologyNode::Exchange(name)) => {
                WriteRequest::delete(self.build_path("exchanges", &[name]))
            }
            Operation::DeleteNode(TopologyNode::Queue(name)) => {
                WriteRequest::delete(self.build_path("queues", &[name]))
            }
            Operation::PutUser(user) => {
                WriteRequest::put(build_user_path(&user.name), users::build_request_body(user))
            }
            Operation::PutPermissions(permissions) => WriteRequest::put(
                self.build_path("permissions", &[&permissions.user]),
                json!(permissions),
            ),
            Operation::DeletePermissions(name) => {
                WriteRequest::delete(self.build_path("permissions", &[name]))
            }
            Operation::DeleteUser(name) => WriteRequest::delete(build_user_path(name)),
            Operation::Bind(binding) => {
                let body = json!({"routing_key": binding.routing_key, "arguments": arguments_to_json(&binding.arguments)});
                WriteRequest::post(self.build_bindings_path(binding), body)
            }
            Operation::Unbind(binding) => match self.find_binding_path(binding, &action).await? {
                Some(path) => WriteRequest::delete(path),
                None => return Ok(()),
            },
        };
        let is_deletion = request.method == Method::DELETE;
        let result = self
            .execute_checked(request.method, &request.path, request.body, &action)
            .await;
        let may_lack_object = match &result {
            Ok(response_body) => response_body.is_none(),
            Err(finding) => finding.reason == Reason::BrokerError,
        };
        if may_lack_object && let Operation::Bind(binding) = operation {
            self.clear_deletion_markers(binding).await;
        }
        if result?.is_none() && !is_deletion {
            let cause = format!("cannot {action}: an object that it requires no longer exists");
            return Err(Finding::new(Reason::BrokerError, cause));
        }
        Ok(())
    }

    /// Lets the next reconciliation declare the exchanges of `binding`.
    ///
    /// While the broker deletes an exchange, it stores a marker that makes it ignore declarations
    /// of that name, and still report success. If the HTTP client disconnects during the deletion,
    /// the marker stays until the node restarts.
    async fn clear_deletion_markers(&self, binding: &Binding) {
        let mut exchange_names = vec![binding.source.as_str()];
        if let TopologyNode::Exchange(name) = &binding.destination {
            exchange_names.push(name);
        }
        for name in exchange_names {
            let path = self.build_path("parameters/exchange-delete-in-progress", &[name]);
            // The caller reports the failed binding, which is the more useful error.
            let _ = self
                .execute_checked(Method::DELETE, &path, None, "clear a deletion marker")
                .await;
        }
    }

    /// Returns the path that lists all bindings between the source and the destination of
    /// `binding`.
    fn build_bindings_path(&self, binding: &Binding) -> String {
        let destination_type = if matches!(binding.destination, TopologyNode::Queue(_)) {
            "q"
        } else {
            "e"
        };
        self.build_path(
            "bindings",
            &[
                "e",
                &binding.source,
                destination_type,
                binding.destination.name(),
            ],
        )
    }

    /// Returns the path of `binding` itself, or `None` if it does not exist.
    async fn find_binding_path(
        &self,
        binding: &Binding,
        action: &str,
    ) -> Result<Option<String>, Finding> {
        let path = self.build_bindings_path(binding);
        let candidates: Vec<ListedBinding> =
            self.fetch_json(&path, action).await?.unwrap_or_default();
        let listed = candidates.iter().find(|listed| {
            listed.routing_key == binding.routing_key && listed.arguments == binding.arguments
        });
        Ok(listed.map(|listed| format!("{path}/{}", encode_segment(&listed.properties_key))))
    }
}
