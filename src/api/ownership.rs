//! Ranks resources that name the same exchange or queue, to decide which one owns it.

use jiff::Timestamp;
use kube::api::ObjectMeta;

/// The finalizer that the operator adds to a resource before it changes the broker.
pub const FINALIZER: &str = "dormouse.dev/drain";

/// A resource's precedence in an ownership conflict. The lowest rank wins, which is that of the
/// oldest resource that is not being deleted.
// The derived `Ord` compares the fields in declaration order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnershipRank {
    /// True if the resource or its namespace is being deleted.
    is_deleted: bool,
    created_at: Option<Timestamp>,
    /// `created_at` has a resolution of one second. Within one second, a resource with the
    /// finalizer wins, because it may already have created broker objects.
    lacks_finalizer: bool,
    namespace: Option<String>,
    name: Option<String>,
}

impl OwnershipRank {
    /// Ranks the resource that has `metadata`.
    pub fn new(metadata: &ObjectMeta) -> Self {
        let has_finalizer = metadata
            .finalizers
            .iter()
            .flatten()
            .any(|name| name == FINALIZER);
        Self {
            is_deleted: metadata.deletion_timestamp.is_some(),
            created_at: metadata.creation_timestamp.as_ref().map(|time| time.0),
            lacks_finalizer: !has_finalizer,
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
        }
    }

    /// Ranks the resource as deleted if `is_deleted`, even without a `deletionTimestamp`. This is
    /// for a resource whose namespace is terminating.
    pub fn with_deleted(self, is_deleted: bool) -> Self {
        Self {
            is_deleted: self.is_deleted || is_deleted,
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    fn build_metadata(name: &str, created_at_seconds: i64) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.into()),
            creation_timestamp: Some(Time(Timestamp::from_second(created_at_seconds).unwrap())),
            ..ObjectMeta::default()
        }
    }

    #[test]
    fn older_resource_wins() {
        assert!(
            OwnershipRank::new(&build_metadata("b", 1))
                < OwnershipRank::new(&build_metadata("a", 2))
        );
    }

    #[test]
    fn deleted_resource_loses_to_a_newer_one() {
        let newer_rank = OwnershipRank::new(&build_metadata("b", 2));
        let mut older = build_metadata("a", 1);
        assert!(newer_rank < OwnershipRank::new(&older).with_deleted(true));

        older.deletion_timestamp = older.creation_timestamp.clone();
        assert!(newer_rank < OwnershipRank::new(&older).with_deleted(false));
    }

    #[test]
    fn finalizer_then_name_decide_within_one_second() {
        let first_rank = OwnershipRank::new(&build_metadata("a", 1));
        let mut second = build_metadata("b", 1);
        assert!(first_rank < OwnershipRank::new(&second));

        second.finalizers = Some(vec![FINALIZER.into()]);
        assert!(OwnershipRank::new(&second) < first_rank);
    }
}
