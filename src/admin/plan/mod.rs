//! Predicts what applying manifests would change on the broker, without changing anything.

mod manifest;
mod planner;
mod report;

use anyhow::{Context, Result, ensure};

use self::planner::Planner;
pub use self::{
    manifest::Manifest,
    report::{Action, ObjectChange, ObjectKind, PlanReport},
};
use super::session::Session;
use crate::api::validation::is_dormouse_manifest;

/// The input of [`plan_manifests`].
pub struct PlanRequest {
    /// Objects of other API groups are ignored.
    pub manifests: Vec<Manifest>,
    /// If true, neither Kubernetes nor a broker is contacted, and each vhost is assumed empty.
    pub is_offline: bool,
}

/// Returns a report for each Dormouse resource in the request. Each plan starts from
/// the broker state that the previous plans would leave.
pub async fn plan_manifests(session: &Session, request: PlanRequest) -> Result<Vec<PlanReport>> {
    let PlanRequest {
        mut manifests,
        is_offline,
    } = request;
    manifests.retain(|manifest| is_dormouse_manifest(&manifest.object));
    ensure!(
        !manifests.is_empty(),
        "no DelayQueue, DeadLetterPolicy or DelayGateway manifest found in the input"
    );

    let default_namespace = if is_offline {
        session.get_explicit_namespace().unwrap_or("default")
    } else {
        session.resolve_namespace().await?
    };
    for manifest in &mut manifests {
        manifest.set_default_namespace(default_namespace);
    }

    let mut planner = if is_offline {
        Planner::new_offline(session)
    } else {
        Planner::from_cluster(session, &manifests).await?
    };
    planner.sort_manifests(&mut manifests);
    let mut reports = Vec::new();
    for manifest in &manifests {
        let result = planner.plan_manifest(manifest).await;
        reports.push(
            result.with_context(|| format!("cannot plan {}", manifest.format_resource_id()))?,
        );
    }
    Ok(reports)
}
