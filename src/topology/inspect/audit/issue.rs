//! The result of an audit check.

use serde::Serialize;

use crate::{diagnostic::Finding, rabbitmq::model::TopologyNode};

/// One problem that an audit found.
#[derive(Debug, Serialize)]
pub struct AuditIssue {
    /// The name of the check. These names are part of the CLI's output, and must not change.
    pub check: String,
    /// `cause` and `remedy`, formatted like a [`Finding`].
    pub message: String,
    /// What is wrong, and on which object.
    #[serde(skip)]
    pub cause: String,
    /// What the user can do about it.
    #[serde(skip)]
    pub remedy: Option<String>,
    /// A resource that would implement the remedy.
    #[serde(skip)]
    pub suggestion: Option<SuggestedResource>,
}

impl AuditIssue {
    pub(super) fn new(check: &str, cause: String, remedy: impl Into<String>) -> Self {
        let remedy = remedy.into();
        Self {
            check: check.into(),
            message: format!("{cause}; {remedy}"),
            cause,
            remedy: Some(remedy),
            suggestion: None,
        }
    }

    pub(super) fn with_suggestion(self, suggestion: SuggestedResource) -> Self {
        Self {
            suggestion: Some(suggestion),
            ..self
        }
    }
}

impl From<Finding> for AuditIssue {
    fn from(finding: Finding) -> Self {
        let message = finding.to_string();
        Self {
            check: finding.reason.to_string(),
            message,
            cause: finding.cause,
            remedy: finding.remedy,
            suggestion: None,
        }
    }
}

/// The fields from which the CLI builds a suggested manifest.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SuggestedResource {
    /// Replaces the queue named `existing_object_name`.
    DelayQueue {
        existing_object_name: String,
        target: TopologyNode,
        routing_key: Option<String>,
    },
    /// Serves the vhost of the issue.
    DelayGateway,
    /// Lists `queue`. `delay_ms` is the delay of its existing retry loop, if it has one.
    DeadLetterPolicy {
        queue: String,
        delay_ms: Option<u64>,
        /// True if the queue has a dead-letter exchange that routes nowhere.
        should_adopt: bool,
    },
}
