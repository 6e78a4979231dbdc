//! Builds CEL validation rules. The API server evaluates them, so no admission webhook is needed.

use serde_json::{Value, json};

use crate::naming::NAME_PREFIX;

/// The maximum length of an AMQP short string, which holds the name of an exchange, queue or vhost.
pub const MAX_NAME_BYTES: usize = 255;

/// A CEL expression that is true if the string contains no ASCII control character.
pub const NO_CONTROL_CHARACTERS: &str = r"!self.matches('[\\x00-\\x1f\\x7f]')";

/// Starts an alternative of a schema `pattern` that never matches. The text after it is a hint for
/// the user.
pub const PATTERN_HINT_PREFIX: &str = "$^ ";

/// Returns an entry of `x-kubernetes-validations` that reports `message` if `expression` is false.
pub fn build_rule(expression: &str, message: &str) -> Value {
    json!({"rule": expression, "message": message})
}

/// Returns the rules that AMQP and the management API impose on a name, then `extra_rules`.
pub fn build_name_rules(max_bytes: usize, extra_rules: &[Value]) -> Value {
    let mut rules = vec![
        build_rule("self != ''", "write a name; it cannot be empty"),
        build_rule(
            &format!("size(bytes(self)) <= {max_bytes}"),
            &format!("this is too long for AMQP; write a name of at most {max_bytes} bytes"),
        ),
        build_rule(
            NO_CONTROL_CHARACTERS,
            "write the name on one line, without control characters",
        ),
        build_rule(
            "!(self in ['.', '..'])",
            "RabbitMQ's management API cannot address this name; write a longer one",
        ),
    ];
    rules.extend_from_slice(extra_rules);
    rules.into()
}

/// Returns a rule that rejects names with `prefix`. `reserved_for` appears in the message.
pub fn build_reserved_prefix_rule(prefix: &str, reserved_for: &str) -> Value {
    let message = format!(
        "names that start with '{prefix}' belong to {reserved_for}; write a name without that \
         prefix"
    );
    build_rule(&format!("!self.startsWith('{prefix}')"), &message)
}

/// Returns a rule that rejects names with the prefix of Dormouse's internal objects.
pub fn build_internal_prefix_rule() -> Value {
    build_reserved_prefix_rule(NAME_PREFIX, "Dormouse's own objects")
}

/// Returns a rule that rejects any change to the value. `field_name` appears in the message.
pub fn build_immutable_rule(field_name: &str) -> Value {
    let message = format!(
        "{field_name} cannot change, because messages wait under it; create a second resource, \
         then delete this one"
    );
    build_rule("self == oldSelf", &message)
}

/// Returns the rules for the name of a Kubernetes object. `referent` describes it in the message.
pub fn build_reference_rules(referent: &str) -> [Value; 1] {
    let message = format!("write the name of {referent}: lower-case letters, digits, '-' and '.'");
    [build_rule(
        "self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')",
        &message,
    )]
}
