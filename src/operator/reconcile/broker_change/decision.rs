//! The decisions about a change of broker, and their messages. This module does no I/O.

use crate::{
    api::status::BrokerConnection,
    diagnostic::{Finding, Reason},
    operator::labels::ABANDON_BROKER_ANNOTATION,
};

/// The broker that a reconcile acts on, after the spec has changed to another reference.
#[derive(Debug, PartialEq)]
pub enum BrokerSelection {
    /// The broker in the spec, subject to [`check_identity`].
    New,
    /// The broker in the status. `blocking_finding` says why the new one cannot be used.
    Old { blocking_finding: Option<Finding> },
}

/// The result of comparing an observed broker with the recorded one.
#[derive(Debug, PartialEq)]
pub enum IdentityCheck {
    Unchanged,
    /// The resource continues on the observed broker. The value is the incident message.
    Replaced(String),
    /// Messages may be pending on the recorded broker, so the observed one must not be used.
    InUse(Finding),
}

/// Selects the broker for a resource that was built on `recorded`. `old` and `new` are the current
/// observations through the recorded reference and through the reference in the spec.
pub fn select_broker(
    recorded: &BrokerConnection,
    old: &Result<BrokerConnection, Finding>,
    new: &Result<BrokerConnection, Finding>,
    is_deleted: bool,
) -> Result<BrokerSelection, Finding> {
    let new_with_same_identity = new
        .as_ref()
        .ok()
        .filter(|new| new.broker == recorded.broker);
    match (old, new_with_same_identity) {
        (Ok(old), _) if old.broker != recorded.broker => Ok(BrokerSelection::New),
        (Ok(old), Some(new)) if has_pending_only_on_old_broker(old, new) => {
            Ok(BrokerSelection::Old {
                blocking_finding: Some(build_duplicate_identity_finding(old, new)),
            })
        }
        (_, Some(_)) => Ok(BrokerSelection::New),
        (Ok(_), None) => Ok(BrokerSelection::Old {
            blocking_finding: None,
        }),
        // A Kubernetes error gives no information about the old broker.
        (Err(finding), None) if finding.reason == Reason::KubernetesError => Err(finding.clone()),
        // A missing new Secret must not end a deletion that waits for the old broker.
        (Err(finding), None) if is_deleted && new.is_err() => Err(finding.clone()),
        (Err(_), None) => Ok(BrokerSelection::New),
    }
}

/// Decides whether a resource that was built on `recorded` may use `observed`.
pub fn check_identity(
    recorded: &BrokerConnection,
    observed: &BrokerConnection,
    is_abandoned: bool,
) -> IdentityCheck {
    let is_same_address = recorded.address_digest == observed.address_digest;
    let reference = &observed.reference;
    if recorded.broker == observed.broker {
        if is_same_address || !has_pending_only_on_old_broker(recorded, observed) {
            return IdentityCheck::Unchanged;
        }
        return IdentityCheck::Replaced(format!(
            "the broker's address changed, and the messages that waited before are not at the new \
             one; if {reference} leads to a copy made by importing definitions, restore the old \
             address to have them delivered"
        ));
    }
    if is_same_address {
        return IdentityCheck::Replaced(describe_rebuilt_broker(observed));
    }
    if is_abandoned || recorded.pending == Some(0) {
        return IdentityCheck::Replaced(format!(
            "{reference} led to another broker, and the topology on the old one was left in place \
             with any messages in it; move all publishers to the new broker"
        ));
    }
    let cause = format!(
        "{reference} leads to another broker, and messages may still wait on the old one, which \
         cannot be reached through {}",
        recorded.reference
    );
    let remedy = format!(
        "make that lead to the old broker again, or {}",
        describe_abandonment(recorded)
    );
    IdentityCheck::InUse(Finding::new(Reason::BrokerInUse, cause).with_remedy(remedy))
}

/// Like [`check_identity`], for a status that has no `connection` and records only the broker
/// identity `recorded_identity`.
pub fn check_legacy_identity(
    recorded_identity: Option<&str>,
    observed: &BrokerConnection,
) -> IdentityCheck {
    match recorded_identity {
        Some(broker) if broker != observed.broker => {
            IdentityCheck::Replaced(describe_rebuilt_broker(observed))
        }
        _ => IdentityCheck::Unchanged,
    }
}

/// Returns the finding for a resource that still uses `recorded`, which has `pending_count`
/// messages. `is_draining` is true once the topology there is being removed.
pub fn build_pending_migration_finding(
    recorded: &BrokerConnection,
    new: &BrokerConnection,
    is_draining: bool,
    pending_count: Option<i64>,
) -> Finding {
    let old = &recorded.reference;
    let new = &new.reference;
    let abandonment = describe_abandonment(recorded);
    if is_draining && pending_count.is_none_or(|count| count == 0) {
        let cause = format!(
            "the topology on the broker of {old} is being closed, and is then built on the broker \
             of {new}"
        );
        return Finding::new(Reason::Draining, cause)
            .with_remedy(format!("to move immediately, {abandonment}"));
    }
    let verb = if pending_count.is_some() {
        "wait"
    } else {
        "may wait"
    };
    let cause = format!(
        "{new} leads to another broker than {old}, which is used until no messages wait there, and \
         some {verb} now"
    );
    Finding::new(Reason::BrokerInUse, cause).with_remedy(format!(
        "name {old} again, or create a second resource for the new broker and delete this one, \
         which drains it, or {abandonment}"
    ))
}

/// Returns the incident message for `dlq_depth` messages that remain in DLQs on `recorded`.
pub fn describe_remaining_dead_letters(recorded: &BrokerConnection, dlq_depth: i64) -> String {
    format!(
        "the resource left the broker of {}, where its dead-letter queues still hold {dlq_depth} \
         messages; move or delete them there",
        recorded.reference
    )
}

/// True if `old` has pending messages and `new` has none. An export of definitions through the
/// management API includes the cluster ID, so two brokers can have the same identity.
fn has_pending_only_on_old_broker(old: &BrokerConnection, new: &BrokerConnection) -> bool {
    old.pending > Some(0) && new.pending == Some(0)
}

fn build_duplicate_identity_finding(old: &BrokerConnection, new: &BrokerConnection) -> Finding {
    let old = &old.reference;
    let new = &new.reference;
    let cause = format!(
        "{new} leads to a broker that has the cluster ID of {old} but not its waiting messages, as \
         after an import of definitions"
    );
    Finding::new(Reason::BrokerInUse, cause).with_remedy(format!(
        "name {old} again, or set the global parameter internal_cluster_id of the new broker to a \
         unique value"
    ))
}

fn describe_rebuilt_broker(observed: &BrokerConnection) -> String {
    format!(
        "{} led to a broker with a new identity, so messages that waited on the previous broker \
         are missing; restore its data, or publish them again",
        observed.reference
    )
}

fn describe_abandonment(recorded: &BrokerConnection) -> String {
    format!(
        "set the annotation {ABANDON_BROKER_ANNOTATION}={} to leave the old broker as it is",
        recorded.broker
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::status::{BrokerReference, BrokerReferenceKind};

    fn build_connection(broker: &str, address: &str, pending: Option<i64>) -> BrokerConnection {
        let kind = BrokerReferenceKind::Secret;
        let reference = BrokerReference {
            kind,
            namespace: "default".into(),
            name: address.into(),
        };
        BrokerConnection {
            reference,
            broker: broker.into(),
            address_digest: address.into(),
            pending,
            closing: false,
        }
    }

    #[test]
    fn another_broker_is_refused_unless_the_last_count_was_zero_or_it_is_abandoned() {
        let observed = build_connection("new", "new", Some(0));
        let check = |pending, is_abandoned| {
            check_identity(
                &build_connection("old", "old", pending),
                &observed,
                is_abandoned,
            )
        };
        assert!(matches!(check(Some(1), false), IdentityCheck::InUse(_)));
        assert!(matches!(check(None, false), IdentityCheck::InUse(_)));
        assert!(matches!(check(Some(0), false), IdentityCheck::Replaced(_)));
        assert!(matches!(check(Some(1), true), IdentityCheck::Replaced(_)));
    }

    #[test]
    fn new_address_with_the_same_identity_is_reported_only_if_the_messages_are_missing() {
        let recorded = build_connection("same", "old", Some(3));
        let check = |address, pending| {
            check_identity(
                &recorded,
                &build_connection("same", address, pending),
                false,
            )
        };
        assert_eq!(check("new", Some(2)), IdentityCheck::Unchanged);
        assert_eq!(check("old", Some(0)), IdentityCheck::Unchanged);
        assert!(matches!(check("new", Some(0)), IdentityCheck::Replaced(_)));
    }

    #[test]
    fn status_without_a_connection_is_never_refused() {
        let observed = build_connection("current", "address", None);
        assert_eq!(
            check_legacy_identity(None, &observed),
            IdentityCheck::Unchanged
        );
        assert_eq!(
            check_legacy_identity(Some("current"), &observed),
            IdentityCheck::Unchanged
        );
        assert!(matches!(
            check_legacy_identity(Some("other"), &observed),
            IdentityCheck::Replaced(_)
        ));
    }

    #[test]
    fn old_broker_stays_in_use_while_the_new_secret_is_missing() {
        let recorded = build_connection("old", "old", Some(0));
        let missing = Err(Finding::new(Reason::SecretNotFound, "missing"));
        let is_deleted = false;
        let selection = select_broker(&recorded, &Ok(recorded.clone()), &missing, is_deleted);
        assert_eq!(
            selection,
            Ok(BrokerSelection::Old {
                blocking_finding: None
            })
        );
    }

    #[test]
    fn deletion_waits_for_an_unreachable_old_broker_although_the_new_secret_is_missing() {
        let recorded = build_connection("old", "old", Some(1));
        let unreachable = Finding::new(Reason::BrokerUnreachable, "unreachable");
        let missing = Err(Finding::new(Reason::SecretNotFound, "missing"));
        let is_deleted = true;
        assert_eq!(
            select_broker(&recorded, &Err(unreachable.clone()), &missing, is_deleted),
            Err(unreachable)
        );
    }

    #[test]
    fn renamed_secret_is_used_immediately_although_the_old_one_is_deleted() {
        let recorded = build_connection("same", "address", Some(1));
        let missing = Err(Finding::new(Reason::SecretNotFound, "missing"));
        let is_deleted = false;
        assert_eq!(
            select_broker(&recorded, &missing, &Ok(recorded.clone()), is_deleted),
            Ok(BrokerSelection::New)
        );
    }
}
