//! Builds the manifests that would resolve audit issues.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    admin::session::DEFAULT_VHOST,
    api::API_VERSION,
    naming::UNDELIVERABLE_SUFFIX,
    rabbitmq::model::TopologyNode,
    topology::inspect::audit::{AuditIssue, SuggestedResource},
    util::{digest::compute_digest, duration::DurationMs},
};

const GATEWAY_NAME: &str = "main";
const EXCHANGE_SUFFIX: &str = ".delay";
/// The longest prefix for which `<prefix>.delay.undeliverable` fits in an AMQP short string.
const MAX_EXCHANGE_PREFIX_BYTES: usize = 255 - EXCHANGE_SUFFIX.len() - UNDELIVERABLE_SUFFIX.len();
const DEFAULT_RETRY_DELAYS: [&str; 3] = ["10s", "1m", "10m"];
const MAX_RESOURCE_NAME_LENGTH: usize = 63;
const MAX_SLUG_LENGTH: usize = 40;
const NAME_DIGEST_LENGTH: usize = 6;

/// A manifest, and the issues that it would resolve.
pub struct SuggestedManifest {
    pub manifest: Value,
    pub issue_messages: Vec<String>,
}

/// Suggested manifests by kind and name. Several issues can suggest the same resource.
#[derive(Default)]
pub struct SuggestionSet(BTreeMap<(&'static str, String), SuggestedManifest>);

impl SuggestionSet {
    /// Adds the resource that `issue` suggests, if it suggests one.
    pub fn add_issue(&mut self, issue: &AuditIssue, vhost: &str, secret_name: &str) {
        let Some(resource) = &issue.suggestion else {
            return;
        };
        let (kind, object_name) = match resource {
            SuggestedResource::DelayQueue {
                existing_object_name,
                ..
            } => ("DelayQueue", existing_object_name.as_str()),
            SuggestedResource::DelayGateway => ("DelayGateway", GATEWAY_NAME),
            SuggestedResource::DeadLetterPolicy { queue, .. } => {
                ("DeadLetterPolicy", queue.as_str())
            }
        };
        let name = build_resource_name(object_name, vhost);
        let mut spec = build_spec(resource);
        spec["rabbitmq"] = json!({"secretRef": {"name": secret_name}, "vhost": vhost});
        let manifest = json!({
            "apiVersion": API_VERSION,
            "kind": kind,
            "metadata": {"name": name},
            "spec": spec,
        });
        let suggestion = self.0.entry((kind, name)).or_insert(SuggestedManifest {
            manifest,
            issue_messages: Vec::new(),
        });
        suggestion.issue_messages.push(issue.message.clone());
    }

    pub fn into_manifests(self) -> Vec<SuggestedManifest> {
        self.0.into_values().collect()
    }
}

/// Returns the spec of `resource`, without `rabbitmq`.
fn build_spec(resource: &SuggestedResource) -> Value {
    match resource {
        SuggestedResource::DelayQueue {
            existing_object_name,
            target,
            routing_key,
        } => {
            let prefix_length = existing_object_name.floor_char_boundary(MAX_EXCHANGE_PREFIX_BYTES);
            let exchange = format!(
                "{}{EXCHANGE_SUFFIX}",
                &existing_object_name[..prefix_length]
            );
            let mut target_spec = match target {
                TopologyNode::Queue(name) => json!({"queue": name}),
                TopologyNode::Exchange(name) => json!({"exchange": name}),
            };
            if let Some(routing_key) = routing_key {
                target_spec["routingKey"] = json!(routing_key);
            }
            json!({"exchange": exchange, "target": target_spec})
        }
        SuggestedResource::DelayGateway => json!({}),
        SuggestedResource::DeadLetterPolicy {
            queue,
            delay_ms,
            should_adopt,
        } => {
            let delays = match *delay_ms {
                Some(delay_ms @ 1..) => {
                    let delay = DurationMs::from_millis(delay_ms).to_string();
                    json!(vec![delay; DEFAULT_RETRY_DELAYS.len()])
                }
                _ => json!(DEFAULT_RETRY_DELAYS),
            };
            let mut spec = json!({"queues": [queue], "retry": {"delays": delays}});
            if *should_adopt {
                spec["existingDeadLetterExchange"] = json!("Adopt");
            }
            spec
        }
    }
}

/// Returns `object_name` if it is in the default vhost and is a valid Kubernetes name. Otherwise
/// returns a slug with a digest, so that different objects get different names.
fn build_resource_name(object_name: &str, vhost: &str) -> String {
    let words: Vec<_> = object_name
        .split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect();
    let mut slug = words.join("-");
    let is_valid_name = object_name.len() <= MAX_RESOURCE_NAME_LENGTH
        && (slug == object_name || words.join(".") == object_name);
    if vhost == DEFAULT_VHOST && is_valid_name {
        return object_name.into();
    }
    slug.truncate(MAX_SLUG_LENGTH);
    let digest = compute_digest([vhost, object_name]);
    let suffix = &digest[..NAME_DIGEST_LENGTH];
    if slug.is_empty() {
        suffix.into()
    } else {
        format!("{slug}-{suffix}")
    }
}
