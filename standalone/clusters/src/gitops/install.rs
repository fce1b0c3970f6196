//! Giving each placed cluster the work that installs Argo CD, and taking it away again.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicy;
use towline_runtime::{Api, Error, Next, Preconditions};
use towline_schema::{
    argo::Application,
    cluster::{HEARTBEAT_LEASE, ManagedCluster},
    gitops::{
        GitOpsCluster,
        install::{ASKED_BY, NAME, SOURCE},
    },
    json::RawJson,
    meta::{Meta, ObjectKey},
    text::printable,
    work::{ManifestWork, wire::condition::APPLIED},
};

use super::{
    Controller,
    addon::{self, Ability},
    source::Order,
};
use crate::{
    argo_cd::{Report, Stage},
    conditions::Finding,
};

const POLICY: &str = "towline-gitops-clusters";

impl Controller {
    /// Installs Argo CD if a source is named. Returns what syncs on each cluster.
    pub(super) async fn provide_addon(
        &self,
        registration: &GitOpsCluster,
        namespace: &str,
        clusters: &[Arc<ManagedCluster>],
    ) -> Result<Finding, Error> {
        let Some(written) = registration.annotation(SOURCE) else {
            return Ok(addon::judge(clusters.iter().map(|it| (it.name(), self.ability(it)))));
        };
        let order = match Order::read(&registration.key(), namespace, written) {
            Ok(order) => order,
            Err(cause) => {
                let message = format!(
                    "Correct the annotation {SOURCE}: {cause}. Until then, no installation changes."
                );
                return Ok(Finding::no("Misconfigured", message));
            }
        };
        if self.has_outdated_policy().await? {
            let message = format!(
                "Apply the output of `towline install hub`. Until then, {SOURCE} is not heeded, as \
                 the admission policy {POLICY} does not check who sets it."
            );
            return Ok(Finding::no("Misconfigured", message));
        }
        self.installs.first_attempt().await?;
        let wanted = order.work();
        let mut abilities = Vec::new();
        for cluster in clusters.iter().filter(|cluster| !cluster.is_deleting()) {
            let key = ObjectKey::new(cluster.name(), NAME);
            let lease = self.heartbeats.get(&ObjectKey::new(cluster.name(), HEARTBEAT_LEASE));
            let work = self.installs.get(&key);
            let report = lease.as_deref().and_then(Report::of);
            let seen = Observed { ability: self.ability(cluster), report, work: work.as_deref() };
            let (needs_work, mut ability) = plan(&order, seen);
            let written = match work.as_deref() {
                None if needs_work => Some(self.installs.create(&key, &wanted).await),
                Some(live) if needs_work && live.spec != wanted.spec => {
                    let updated = ManifestWork { spec: wanted.spec.clone(), ..live.clone() };
                    Some(self.installs.replace(&key, &updated).await)
                }
                _ => None,
            };
            match written {
                None | Some(Ok(_)) => {}
                Some(Err(error)) if error.blocks_creation() => {
                    ability = Ability::InstallFails(error.to_string());
                }
                Some(Err(error)) => return Err(error),
            }
            abilities.push((cluster.name(), ability));
        }
        Ok(addon::judge(abilities))
    }

    /// Whether only the hub's image has been upgraded, so that any tenant could name a source. The
    /// right to read the policy came with its check. An admin who has no such policy has chosen so.
    async fn has_outdated_policy(&self) -> Result<bool, Error> {
        let policies = Api::<ValidatingAdmissionPolicy>::new(&self.client).decoded_as::<RawJson>();
        match policies.get(&ObjectKey::cluster_scoped(POLICY)).await {
            Ok(policy) => Ok(policy.is_some_and(|policy| !policy.as_str().contains(SOURCE))),
            Err(error) if error.is_forbidden() => Ok(true),
            Err(Error::NotServed { .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Deletes the works that nobody asks for any more. They leave all that they delivered.
    pub(super) async fn end_installs(&self) -> Result<Next, Error> {
        let mut works = self.installs.all();
        works.retain(|work| !work.is_deleting());
        for registration in self.registrations.all() {
            if registration.wants_addon()
                && registration.annotation(SOURCE).is_some()
                && !registration.is_deleting()
            {
                let (asker, placed) = (registration.key().to_string(), self.placed(&registration));
                let names: Option<HashSet<_>> =
                    placed.as_ref().map(|all| all.iter().map(|it| it.name()).collect());
                works.retain(|work| {
                    work.annotation(ASKED_BY) != Some(&asker)
                        || names
                            .as_ref()
                            .is_some_and(|it| !it.contains(work.key().namespace.as_str()))
                });
            }
        }
        for work in works {
            let preconditions = Preconditions { uid: work.uid_str(), resource_version: None };
            self.installs.api().delete(&work.key(), preconditions).await?;
        }
        Ok(Next::Idle)
    }
}

struct Observed<'a> {
    /// By the heartbeat alone.
    ability: Ability,
    report: Option<Report>,
    work: Option<&'a ManifestWork>,
}

/// Whether one cluster is to have the order's work, and what to say of that cluster.
fn plan(order: &Order, Observed { ability, report, work }: Observed) -> (bool, Ability) {
    let fails = |why: &str| Ability::InstallFails(printable(why));
    let awaited = || Ability::Installing("the agent has not taken up the source yet".into());
    let asker = work.and_then(|work| work.annotation(ASKED_BY));
    if let Some(other) = asker.filter(|asker| *asker != order.asker) {
        return (false, fails(&format!("GitOpsCluster {other} names a source too; keep only one")));
    }
    if work.is_some_and(Meta::is_deleting) {
        return (false, awaited());
    }
    let home = match &report {
        Some(Report::Begun { namespace, .. }) => Some(namespace.clone()),
        _ => work.and_then(destination),
    };
    if let Some(home) = home.filter(|home| *home != order.namespace) {
        return (
            false,
            fails(&format!(
                "it is in namespace {home}, and is never moved; name that as argoNamespace"
            )),
        );
    }
    let (may_begin, told) = match report {
        _ if ability == Ability::Unreachable => (false, ability),
        Some(Report::Begun { digest, stage, .. }) if digest == order.digest => (
            true,
            match stage {
                Stage::Waiting(why) => Ability::Installing(printable(&why)),
                Stage::Failing(why) => fails(&why),
                Stage::Complete => Ability::Installed,
            },
        ),
        Some(Report::Able | Report::Begun { .. }) => {
            (true, work.and_then(refusal).map_or_else(awaited, fails))
        }
        Some(Report::TakesOver) => (
            false,
            fails("the agent would never stand aside; drop its flag --take-over-from-argo-cd"),
        ),
        // The first agents stand aside in the middle of the sync, and then nothing syncs.
        None if ability == Ability::ByTowline => (
            false,
            fails("the agent does not offer to; upgrade it, and let it list all Applications"),
        ),
        Some(Report::OnTheHub) | None => (false, ability),
    };
    (may_begin || work.is_some(), told)
}

fn destination(work: &ManifestWork) -> Option<String> {
    work.spec.workload.manifests.last()?.parse::<Application>().ok()?.metadata.namespace
}

/// Why the cluster has not taken a manifest of the work as it is now.
fn refusal(work: &ManifestWork) -> Option<&str> {
    let status = work.status.as_ref()?;
    status.condition(APPLIED).filter(|it| it.observed_generation == Some(work.generation()))?;
    let mut applied =
        status.resource_status.manifests.iter().filter_map(|it| it.condition(APPLIED));
    applied.find(|condition| condition.status == "False").map(|it| it.message.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_work_goes_only_to_an_agent_that_offers_and_never_beside_another_argo_cd() {
        let order = |asker, namespace| {
            Order::read(&ObjectKey::new("argocd", asker), namespace, "{repoURL: r, path: p}")
                .unwrap()
        };
        let ours = order("fleet", "argocd");
        let [own, rivals, moved] =
            [&ours, &order("other", "argocd"), &order("fleet", "old")].map(Order::work);
        let begun = |namespace: &str, digest: &str| {
            Some(Report::Begun {
                namespace: namespace.into(),
                digest: digest.into(),
                stage: Stage::Complete,
            })
        };
        let cases = [
            (Ability::ByTowline, Some(Report::Able), None, true, "not taken up"),
            (Ability::ByTowline, None, None, false, "upgrade it"),
            (Ability::ByTowline, Some(Report::OnTheHub), None, false, "ByTowline"),
            (Ability::ByTowline, Some(Report::TakesOver), None, false, "drop its flag"),
            (Ability::ByTowline, Some(Report::Able), Some(&rivals), false, "argocd/other"),
            (Ability::ByTowline, Some(Report::Able), Some(&moved), false, "namespace old"),
            (Ability::ByArgoCd, None, None, false, "ByArgoCd"),
            (Ability::ByArgoCd, begun("argocd", &ours.digest), None, true, "Installed"),
            (Ability::ByArgoCd, begun("argocd", "older"), Some(&own), true, "not taken up"),
            (Ability::ByArgoCd, begun("old", &ours.digest), None, false, "namespace old"),
            (Ability::Unreachable, Some(Report::Able), None, false, "Unreachable"),
            (Ability::Unreachable, begun("argocd", &ours.digest), Some(&own), true, "Unreachable"),
        ];
        for (ability, report, work, needs_work, words) in cases {
            let planned = plan(&ours, Observed { ability, report, work });
            assert!(
                planned.0 == needs_work && format!("{:?}", planned.1).contains(words),
                "{words}: {planned:?}"
            );
        }
    }
}
