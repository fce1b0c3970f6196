//! What a comparison comes to, in an Application's status.

use serde_json::Value;

use super::{
    Comparison,
    managed::{ManagedResource, ResourceState},
};
use crate::{
    health::HealthStatus,
    render::Rendered,
    status::{ResourceStatus, Status, SyncStatus},
};

/// Records how the cluster compares with `spec`, which was `rendered` unless that failed.
pub(crate) fn summarise(
    status: &mut Status,
    spec: &Value,
    rendered: Option<&Rendered>,
    comparison: &Comparison,
) {
    let Comparison { resources, fault, .. } = comparison;
    let listed = resources
        .iter()
        .filter(|resource| resource.state != ResourceState::Hook || resource.live.is_some());
    status.resources = listed.map(ResourceStatus::of).collect();
    status.resources.sort_by(|a, b| a.id.cmp(&b.id));

    let (sync, if_empty) = match (rendered, fault) {
        (Some(_), None) => (sync_status(resources), HealthStatus::Healthy),
        _ => (SyncStatus::Unknown, HealthStatus::Unknown),
    };
    let sources = rendered.map(|rendered| (&rendered.revisions[..], &rendered.types[..]));
    status.set_summary(
        spec,
        sources.unwrap_or_default(),
        sync,
        health_status(resources).unwrap_or(if_empty),
    );
}

impl ResourceStatus {
    pub(crate) fn of(resource: &ManagedResource) -> Self {
        let absent = match resource.state {
            ResourceState::OffLimits => None,
            ResourceState::Unknown if resource.object.is_none() => Some(HealthStatus::Unknown),
            _ => Some(HealthStatus::Missing),
        };
        Self {
            id: resource.id.clone(),
            version: resource.version.clone(),
            status: match resource.state {
                ResourceState::Synced => Some(SyncStatus::Synced),
                ResourceState::OutOfSync | ResourceState::Extra => Some(SyncStatus::OutOfSync),
                ResourceState::Unknown | ResourceState::OffLimits => Some(SyncStatus::Unknown),
                ResourceState::Hook => None,
            },
            health: resource
                .live
                .as_ref()
                .map_or(absent.map(|status| status.because("")), |live| {
                    live.verdict.health().cloned()
                }),
            hook: resource.state == ResourceState::Hook,
            requires_pruning: resource.is_extra(),
            sync_wave: resource.wave(),
        }
    }
}

fn sync_status(resources: &[ManagedResource]) -> SyncStatus {
    let differs = |resource: &ManagedResource| match resource.state {
        ResourceState::Extra => !resource.live.as_ref().is_some_and(|live| live.may_be_extra),
        state => state == ResourceState::OutOfSync,
    };
    if resources.iter().any(differs) { SyncStatus::OutOfSync } else { SyncStatus::Synced }
}

/// The worst among the objects, if there are any.
fn health_status(resources: &[ManagedResource]) -> Option<HealthStatus> {
    let counts = |resource: &&ManagedResource| {
        resource.state != ResourceState::Hook
            && resource.live.as_ref().is_none_or(|live| live.counts_for_health)
    };
    let level = |resource| {
        ResourceStatus::of(resource).health.map_or(HealthStatus::Healthy, |health| health.status)
    };
    resources.iter().filter(counts).map(level).max()
}
