//! The kinds of common operators, where the general rule would misread their status.

use super::{
    Health,
    HealthStatus::{Degraded, Healthy, Progressing, Suspended},
    Verdict, general, kubernetes,
    object::{Condition, Object, healthy, number, unobserved, unreported, worst},
};
use crate::{
    json::{annotation, list, text},
    resource::ResourceId,
};

const HIBERNATION: &str = "cnpg.io/hibernation";

/// `None` for any other kind.
pub(super) fn judge(id: &ResourceId, object: Object) -> Option<Verdict> {
    let check: fn(Object) -> Option<Health> = match (id.group.as_str(), id.kind.as_str()) {
        ("cert-manager.io", "Certificate") => certificate,
        ("cert-manager.io", "Issuer" | "ClusterIssuer")
        | (
            "external-secrets.io",
            "ExternalSecret" | "PushSecret" | "SecretStore" | "ClusterSecretStore",
        ) => |object| outcome(object, "Ready"),
        ("external-secrets.io", "ClusterExternalSecret") => cluster_external_secret,
        ("bitnami.com", "SealedSecret") => |object| outcome(object, "Synced"),

        ("gateway.networking.k8s.io", "GatewayClass") => |object| outcome(object, "Accepted"),
        ("gateway.networking.k8s.io", "Gateway") => gateway,
        ("gateway.networking.k8s.io", kind) if kind.ends_with("Route") => route,
        ("gloo.solo.io" | "gateway.solo.io", _) if !object.status.is_null() => gloo,
        ("route.openshift.io", "Route") => |object| {
            let routers = list(&object.status["ingress"]).iter();
            worst(routers.filter_map(|router| outcome(object.part(router), "Admitted")))
        },

        ("operators.coreos.com", "Subscription") => subscription,
        ("operators.coreos.com", "ClusterServiceVersion" | "InstallPlan") => installation,
        ("operators.coreos.com", "CatalogSource") => catalog_source,
        ("operators.coreos.com", "OperatorGroup") => return Some(Verdict::NoHealth),

        ("postgresql.cnpg.io", "Cluster") => cloud_native_pg,
        ("acid.zalan.do", "postgresql") => {
            |object| general::phase(object, &object.status["PostgresClusterStatus"])
        }
        ("postgres-operator.crunchydata.com", "PostgresCluster") => crunchy_postgres,
        ("mysql.oracle.com", "InnoDBCluster") => innodb_cluster,
        ("k8s.mariadb.com", _) if awaits_schedule(object) => |_| Some(healthy()),
        ("rabbitmq.com", "RabbitmqCluster") => rabbitmq,
        ("elasticsearch.k8s.elastic.co", "Elasticsearch") => elasticsearch,

        ("apps.openshift.io", "DeploymentConfig") => {
            |object| Some(kubernetes::deployment(object).unwrap_or_else(healthy))
        }
        // Crossplane's managed resources, of any group, are `Synced` before they exist.
        _ if object.spec["forProvider"].is_object() && object.condition("Ready").is_none() => {
            |object| object.unless("Synced", Degraded)
        }
        // A Helm repository of this type has no controller, and so no status.
        ("source.toolkit.fluxcd.io", "HelmRepository") if object.spec["type"] == "oci" => {
            return Some(Verdict::NoHealth);
        }
        (group, _) if group.ends_with(".toolkit.fluxcd.io") && object.spec["suspend"] == true => {
            return Some(Verdict::Judged(Suspended.because("it is suspended")));
        }
        _ => return None,
    };
    let health =
        if object.has_outgrown(object.status) { Some(unobserved()) } else { check(object) };
    Some(Verdict::Judged(health.unwrap_or_else(unreported)))
}

/// By a condition that is false only after an attempt has failed.
fn outcome(object: Object, type_: &str) -> Option<Health> {
    let condition = object.condition(type_)?;
    Some(if object.has_outgrown(condition.0) {
        unobserved()
    } else if condition.is_true() {
        healthy()
    } else if condition.is_false() && condition.reason() != "Pending" {
        condition.means(Degraded)
    } else {
        condition.means(Progressing)
    })
}

/// `Ready` turns false a moment before the first issuing starts, so alone that is no failure.
fn certificate(object: Object) -> Option<Health> {
    let has_failed = |issuing: &Condition| issuing.is_false() && !object.has_outgrown(issuing.0);
    let failure = object.condition("Issuing").filter(has_failed);
    let issuing = failure.map(|failure| failure.means(Degraded));
    issuing.or_else(|| object.when("Issuing", Progressing)).or_else(|| {
        let ready = object.condition("Ready")?;
        match ready.reason() {
            "Expired" => outcome(object, "Ready"),
            _ => Some(general::readiness(object, ready)),
        }
    })
}

/// Early releases add a condition for each change, and leave the others as they were.
fn cluster_external_secret(object: Object) -> Option<Health> {
    let last = object.conditions().next_back()?;
    Some(last.means(if last.type_() == "Ready" && last.is_true() { Healthy } else { Degraded }))
}

fn gateway(object: Object) -> Option<Health> {
    // A Gateway is not programmed until its load balancer has an address, which takes a while.
    let programmed = object.condition("Programmed");
    let programmed = programmed.map_or_else(unreported, |it| general::readiness(object, it));
    let listeners = list(&object.status["listeners"]).iter().map(|one| object.part(one));
    let problems = [object].into_iter().chain(listeners).flat_map(|part| {
        let conflict = part.when("Conflicted", Degraded);
        [outcome(part, "Accepted"), outcome(part, "ResolvedRefs"), conflict]
    });
    worst(problems.flatten().chain([programmed]))
}

fn route(object: Object) -> Option<Health> {
    if list(&object.spec["parentRefs"]).is_empty() && object.status.is_null() {
        return Some(healthy());
    }
    attachments(object, "parents")
}

/// By what each Gateway says of a route or a policy. One that it has left may never say more.
pub(super) fn attachments(object: Object, field: &str) -> Option<Health> {
    let parents = list(&object.status[field]).iter().map(|parent| object.part(parent));
    let is_current = |parent: &Object| parent.conditions().any(|it| !object.has_outgrown(it.0));
    worst(parents.filter(is_current).flat_map(|parent| {
        let accepted = outcome(parent, "Accepted").unwrap_or_else(unreported);
        let programmed = parent.condition("Programmed").map(|it| general::readiness(object, it));
        [Some(accepted), outcome(parent, "ResolvedRefs"), programmed].into_iter().flatten()
    }))
}

/// Each installation of Gloo reports under its namespace. Early releases wrote one state, by number.
fn gloo(object: Object) -> Option<Health> {
    let reports = object.status["statuses"].as_object().into_iter().flat_map(|all| all.values());
    worst(reports.chain([object.status]).filter_map(|report| {
        let state = &report["state"];
        let level = match (text(state), state.as_i64()) {
            ("Accepted", _) | (_, Some(1)) => Healthy,
            ("Rejected" | "Warning", _) | (_, Some(2 | 3)) => Degraded,
            _ if state.is_null() => return None,
            _ => Progressing,
        };
        Some(object.part(report).in_phase(text(state), level))
    }))
}

fn subscription(object: Object) -> Option<Health> {
    const FAILURES: [&str; 4] =
        ["ResolutionFailed", "BundleUnpackFailed", "InstallPlanFailed", "CatalogSourcesUnhealthy"];
    let is_installed = !text(&object.status["installedCSV"]).is_empty();
    let is_pinned = is_installed && object.spec["installPlanApproval"] == "Manual";
    let failure = FAILURES.into_iter().find_map(|type_| object.when(type_, Degraded));
    failure.or_else(|| match text(&object.status["state"]) {
        "AtLatestKnown" => Some(healthy()),
        // Nobody may ever approve the upgrade, and the installed version runs meanwhile.
        "UpgradeAvailable" | "UpgradePending" if is_pinned => Some(healthy()),
        state @ "UpgradeFailed" => Some(object.in_phase(state, Degraded)),
        state => object
            .when("InstallPlanMissing", Degraded)
            .or_else(|| object.when("InstallPlanPending", Progressing))
            .or_else(|| Some(object.in_phase(state, Progressing))),
    })
}

fn installation(object: Object) -> Option<Health> {
    let phase = object.status["phase"].as_str()?;
    let level = match phase {
        "Succeeded" | "Complete" => Healthy,
        "Failed" => Degraded,
        _ => Progressing,
    };
    Some(object.in_phase(phase, level))
}

/// The connection is in `TRANSIENT_FAILURE` while the catalog's Pod starts, too.
fn catalog_source(object: Object) -> Option<Health> {
    let state = object.status["connectionState"]["lastObservedState"].as_str()?;
    Some(object.in_phase(state, if state == "READY" { Healthy } else { Progressing }))
}

/// Its phases are sentences.
fn cloud_native_pg(object: Object) -> Option<Health> {
    const FAILURES: [&str; 6] =
        ["unable", "cannot", "unrecoverable", "invalid", "error", "failing"];
    if annotation(object.whole, HIBERNATION) == "on" {
        return Some(Suspended.because("it is hibernated"));
    }
    let phase = object.status["phase"].as_str()?;
    let level = match phase {
        "Cluster in healthy state" => Healthy,
        "Waiting for user action" => Suspended,
        _ if FAILURES.iter().any(|word| phase.to_lowercase().contains(word)) => Degraded,
        _ => Progressing,
    };
    Some(object.in_phase(phase, level))
}

fn crunchy_postgres(object: Object) -> Option<Health> {
    if object.spec["shutdown"] == true || object.spec["paused"] == true {
        return Some(Suspended.because("it is shut down or paused"));
    }
    worst(list(&object.status["instances"]).iter().map(|set| {
        let wanted = number(&set["replicas"]).max(1);
        let counters = ["readyReplicas", "updatedReplicas"];
        object.part(set).short_of(wanted, &counters).unwrap_or_else(healthy)
    }))
}

fn innodb_cluster(object: Object) -> Option<Health> {
    let state = object.status["cluster"]["status"].as_str()?;
    let level = match state {
        "ONLINE" => Healthy,
        "PENDING" | "INITIALIZING" | "ONLINE_PARTIAL" | "FINALIZING" => Progressing,
        _ => Degraded,
    };
    Some(object.in_phase(state, level))
}

/// A scheduled backup is not `Complete` before its first run, which may be days away.
fn awaits_schedule(object: Object) -> bool {
    object.condition("Complete").is_some_and(|complete| complete.reason() == "CronJobScheduled")
}

fn rabbitmq(object: Object) -> Option<Health> {
    object.unless("ReconcileSuccess", Degraded).or_else(|| {
        let available = general::readiness(object, object.condition("ClusterAvailable")?);
        worst([available, general::readiness(object, object.condition("AllReplicasReady")?)])
    })
}

/// Yellow means that a replica of some shard is not placed, and red that a primary is not.
fn elasticsearch(object: Object) -> Option<Health> {
    let phase = object.status["phase"].as_str()?;
    Some(match (phase, text(&object.status["health"])) {
        ("Invalid" | "Stalled", _) => object.in_phase(phase, Degraded),
        ("Ready", "green") => {
            let counts = list(&object.spec["nodeSets"]).iter().map(|set| number(&set["count"]));
            let nodes = counts.fold(0, i64::saturating_add);
            object.short_of(nodes, &["availableNodes"]).unwrap_or_else(healthy)
        }
        ("Ready", colour @ "red") => object.in_phase(colour, Degraded),
        ("Ready", colour) => object.in_phase(colour, Progressing),
        _ => object.in_phase(phase, Progressing),
    })
}
