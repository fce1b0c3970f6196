use serde_json::json;
use towline_schema::yaml;

use super::*;

// Each line is `group/Kind | spec | status | expected`, for an object of generation 2. A status of
// conditions alone is written `[Type=Status/Reason, ...]`.

const KUBERNETES: &str = "
apps/Deployment | {replicas: 1} | {} | Progressing
apps/Deployment | {replicas: 1} | {observedGeneration: 1, replicas: 1, updatedReplicas: 1, availableReplicas: 1} | Progressing
apps/Deployment | {replicas: 1} | {observedGeneration: 2, replicas: 1, updatedReplicas: 1, availableReplicas: 1} | Healthy
apps/Deployment | {replicas: 1} | {observedGeneration: 2, replicas: 2, updatedReplicas: 1, availableReplicas: 1} | Progressing
apps/Deployment | {replicas: 0} | {observedGeneration: 2} | Healthy
apps/Deployment | {paused: true} | {} | Suspended
apps/Deployment | {replicas: 1} | {observedGeneration: 2, conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]} | Degraded
apps/StatefulSet | {replicas: 3} | {observedGeneration: 2, readyReplicas: 3, currentRevision: a, updateRevision: b} | Progressing
apps/StatefulSet | {replicas: 3, updateStrategy: {rollingUpdate: {partition: 0}}} | {observedGeneration: 2, readyReplicas: 3, updatedReplicas: 1} | Progressing
apps/StatefulSet | {replicas: 3, updateStrategy: {rollingUpdate: {partition: 2}}} | {observedGeneration: 2, readyReplicas: 3, updatedReplicas: 1} | Healthy
apps/StatefulSet | {updateStrategy: {type: OnDelete}} | {observedGeneration: 2, readyReplicas: 1} | Healthy
apps/DaemonSet | {} | {observedGeneration: 2, desiredNumberScheduled: 2, updatedNumberScheduled: 2, numberAvailable: 1} | Progressing
apps/DaemonSet | {} | {observedGeneration: 2, desiredNumberScheduled: 2, updatedNumberScheduled: 2, numberAvailable: 2} | Healthy
apps/ReplicaSet | {replicas: 1} | {observedGeneration: 2, availableReplicas: 1} | Healthy
apps/ReplicaSet | {replicas: 1} | {observedGeneration: 2, conditions: [{type: ReplicaFailure, status: 'True'}]} | Degraded
batch/Job | {} | {conditions: [{type: Complete, status: 'False'}]} | Progressing
batch/Job | {} | {conditions: [{type: Complete, status: 'True'}]} | Healthy
batch/Job | {} | {conditions: [{type: Failed, status: 'True'}]} | Degraded
batch/CronJob | {} | {} | Healthy, unawaited
batch/CronJob | {} | {lastScheduleTime: '2025-01-02T00:00:00Z', lastSuccessfulTime: '2025-01-01T00:00:09Z'} | Degraded, unawaited
batch/CronJob | {} | {lastScheduleTime: '2025-01-02T00:00:00Z', lastSuccessfulTime: '2025-01-02T00:00:09Z'} | Healthy, unawaited
batch/CronJob | {} | {lastScheduleTime: '2025-01-02T00:00:00Z', active: [{name: a}]} | Healthy, unawaited
autoscaling/HorizontalPodAutoscaler | {} | {} | Progressing
autoscaling/HorizontalPodAutoscaler | {} | [AbleToScale=False/FailedGetScale] | Degraded
autoscaling/HorizontalPodAutoscaler | {} | [AbleToScale=True, ScalingActive=False/FailedGetResourceMetric] | Degraded
autoscaling/HorizontalPodAutoscaler | {} | {conditions: [{type: ScalingActive, reason: FailedGetResourceMetric, lastTransitionTime: '2025-01-01T00:00:00Z'}]} | Degraded
autoscaling/HorizontalPodAutoscaler | {} | {conditions: [{type: ScalingActive, reason: FailedGetResourceMetric, lastTransitionTime: '2999-01-01T00:00:00Z'}]} | Progressing until 2999-01-01T00:02:00Z
autoscaling/HorizontalPodAutoscaler | {} | {conditions: [{type: ScalingActive, reason: FailedGetPodsMetric, lastTransitionTime: '2999-01-01T00:00:00Z'}, {type: AbleToScale, reason: FailedGetScale, lastTransitionTime: '2999-01-01T00:00:00Z'}]} | Degraded
autoscaling/HorizontalPodAutoscaler | {} | [AbleToScale=True, ScalingActive=False/ScalingDisabled] | Healthy
policy/PodDisruptionBudget | {} | [DisruptionAllowed=False/InsufficientPods] | Healthy
policy/PodDisruptionBudget | {} | [DisruptionAllowed=False/SyncFailed] | Degraded
apiregistration.k8s.io/APIService | {} | [Available=False/MissingEndpoints] | Progressing
apiregistration.k8s.io/APIService | {} | [Available=True] | Healthy
/Namespace | {} | {phase: Active} | none
/Pod | {} | {phase: Running, containerStatuses: [{lastState: {terminated: {exitCode: 1}}}]} | Degraded
/Pod | {} | {phase: Running, conditions: [{type: Ready, status: 'True'}]} | Healthy
/Pod | {restartPolicy: Never} | {phase: Running, conditions: [{type: Ready, status: 'True'}]} | Progressing
/Pod | {} | {phase: Running, containerStatuses: [{state: {waiting: {reason: CrashLoopBackOff}}}]} | Degraded
/Pod | {restartPolicy: Never} | {phase: Failed} | Degraded
/Service | {} | {} | Healthy
/Service | {type: LoadBalancer} | {} | Progressing
networking.k8s.io/Ingress | {} | {loadBalancer: {ingress: [{ip: 192.0.2.1}]}} | Healthy
/PersistentVolumeClaim | {} | {phase: Pending} | Progressing
/PersistentVolumeClaim | {} | {phase: Bound} | Healthy
/PersistentVolumeClaim | {} | {phase: Lost} | Degraded
/ConfigMap | {} | {} | none
";

const ARGO: &str = "
argoproj.io/Application | {source: {path: a}, syncPolicy: {automated: {}}} | {health: {status: Healthy}, sync: {comparedTo: {source: {path: a}}}} | Healthy
argoproj.io/Application | {source: {path: b}, syncPolicy: {automated: {}}} | {health: {status: Healthy}, sync: {comparedTo: {source: {path: a}}}} | Progressing
argoproj.io/Application | {source: {path: a}, syncPolicy: {automated: {}}} | {health: {status: Missing}, sync: {comparedTo: {source: {path: a}}}} | Progressing
argoproj.io/Application | {source: {path: a}, syncPolicy: {automated: {enabled: false}}} | {health: {status: Missing}, sync: {comparedTo: {source: {path: a}}}} | none
argoproj.io/Application | {source: {path: a}, syncPolicy: {automated: {enabled: false}}} | {health: {status: Degraded}, sync: {comparedTo: {source: {path: a}}}} | Degraded, unawaited
argoproj.io/Rollout | {} | {} | Progressing
argoproj.io/Rollout | {} | {observedGeneration: '1', phase: Healthy} | Progressing
argoproj.io/Rollout | {} | {observedGeneration: '2', phase: Healthy} | Healthy
argoproj.io/Rollout | {} | {observedGeneration: '2', phase: Paused} | Suspended
argoproj.io/Rollout | {} | {observedGeneration: '2', abort: true, conditions: [{type: Available, status: 'True'}]} | Degraded
argoproj.io/AnalysisRun | {} | {phase: Running} | Progressing
argoproj.io/AnalysisRun | {} | {phase: Failed} | Degraded
argoproj.io/Workflow | {} | {phase: Succeeded} | Healthy
argoproj.io/ApplicationSet | {} | {} | Progressing
argoproj.io/ApplicationSet | {} | {conditions: [{type: ResourcesUpToDate, status: 'True'}]} | Healthy
argoproj.io/ApplicationSet | {} | {observedGeneration: 1, conditions: [{type: ResourcesUpToDate, status: 'True'}]} | Progressing
argoproj.io/ApplicationSet | {} | {conditions: [{type: ResourcesUpToDate, status: 'False'}]} | Progressing
argoproj.io/ApplicationSet | {} | {conditions: [{type: ResourcesUpToDate, status: 'False'}, {type: ErrorOccurred, status: 'True'}]} | Degraded
";

const OPERATORS: &str = "
cert-manager.io/Certificate | {} | [Ready=False/DoesNotExist] | Progressing
cert-manager.io/Certificate | {} | [Ready=True, Issuing=True] | Progressing
cert-manager.io/Certificate | {} | [Ready=True, Issuing=False/Failed] | Degraded
cert-manager.io/Certificate | {} | [Ready=False/Expired] | Degraded
cert-manager.io/Certificate | {} | [Ready=True] | Healthy
cert-manager.io/Issuer | {} | [Ready=False/ErrGetKeyPair] | Degraded
external-secrets.io/ExternalSecret | {} | {} | Progressing
external-secrets.io/ExternalSecret | {} | [Ready=False/SecretSyncedError] | Degraded
external-secrets.io/ClusterExternalSecret | {} | [Ready=True, PartiallyReady=True] | Degraded
external-secrets.io/ClusterExternalSecret | {} | [NotReady=True, Ready=True] | Healthy
bitnami.com/SealedSecret | {} | [Synced=False] | Degraded
bitnami.com/SealedSecret | {} | {observedGeneration: 1, conditions: [{type: Synced, status: 'True'}]} | Progressing
gateway.networking.k8s.io/Gateway | {} | [Accepted=Unknown/Pending, Programmed=Unknown/Pending] | Progressing
gateway.networking.k8s.io/Gateway | {} | [Accepted=True, Programmed=False/AddressNotAssigned] | Progressing
gateway.networking.k8s.io/Gateway | {} | [Accepted=False/InvalidParameters] | Degraded
gateway.networking.k8s.io/Gateway | {} | [Accepted=True, Programmed=True] | Healthy
gateway.networking.k8s.io/Gateway | {} | {conditions: [{type: Programmed, status: 'True'}], listeners: [{conditions: [{type: ResolvedRefs, status: 'False'}]}]} | Degraded
gateway.networking.k8s.io/HTTPRoute | {parentRefs: [{name: a}]} | {} | Progressing
gateway.networking.k8s.io/HTTPRoute | {} | {parents: [{conditions: [{type: Accepted, status: 'True'}, {type: ResolvedRefs, status: 'False'}]}]} | Degraded
gateway.networking.k8s.io/HTTPRoute | {} | {parents: [{conditions: [{type: Accepted, status: 'False', observedGeneration: 1}]}, {conditions: [{type: Accepted, status: 'True'}]}]} | Healthy
gloo.solo.io/Upstream | {} | {statuses: {a: {state: Accepted}, b: {state: Rejected}}} | Degraded
gloo.solo.io/Upstream | {} | {state: 1} | Healthy
route.openshift.io/Route | {} | {ingress: [{conditions: [{type: Admitted, status: 'False'}]}]} | Degraded
operators.coreos.com/Subscription | {} | {state: AtLatestKnown} | Healthy
operators.coreos.com/Subscription | {} | [ResolutionFailed=True] | Degraded
operators.coreos.com/Subscription | {installPlanApproval: Manual} | {state: UpgradePending} | Progressing
operators.coreos.com/Subscription | {installPlanApproval: Manual} | {state: UpgradePending, installedCSV: a} | Healthy
operators.coreos.com/ClusterServiceVersion | {} | {phase: Failed} | Degraded
operators.coreos.com/CatalogSource | {} | {connectionState: {lastObservedState: READY}} | Healthy
postgresql.cnpg.io/Cluster | {} | {phase: Cluster in healthy state} | Healthy
postgresql.cnpg.io/Cluster | {} | {phase: Setting up primary} | Progressing
postgresql.cnpg.io/Cluster | {} | {phase: Failing over} | Degraded
acid.zalan.do/postgresql | {} | {PostgresClusterStatus: SyncFailed} | Degraded
postgres-operator.crunchydata.com/PostgresCluster | {} | {instances: [{replicas: 2, readyReplicas: 1, updatedReplicas: 2}]} | Progressing
mysql.oracle.com/InnoDBCluster | {} | {cluster: {status: OFFLINE}} | Degraded
k8s.mariadb.com/Backup | {} | [Complete=False/CronJobScheduled] | Healthy
k8s.mariadb.com/Backup | {} | [Complete=True/JobFailed] | Degraded
rabbitmq.com/RabbitmqCluster | {} | [ClusterAvailable=True, AllReplicasReady=False] | Progressing
elasticsearch.k8s.elastic.co/Elasticsearch | {} | {phase: Ready, health: red} | Degraded
elasticsearch.k8s.elastic.co/Elasticsearch | {nodeSets: [{count: 3}]} | {phase: Ready, health: green, availableNodes: 2} | Progressing
s3.aws.upbound.io/Bucket | {forProvider: {}} | [Synced=True] | Progressing
s3.aws.upbound.io/Bucket | {forProvider: {}} | [Ready=True, Synced=False/ReconcileError] | Degraded
source.toolkit.fluxcd.io/HelmRepository | {} | {} | Progressing
source.toolkit.fluxcd.io/HelmRepository | {type: oci} | {} | none
helm.toolkit.fluxcd.io/HelmRelease | {suspend: true} | [Ready=True] | Suspended
";

const GENERAL: &str = "
example.com/Widget | {} | {conditions: [{type: Ready, status: 'True', observedGeneration: 2}]} | Healthy
example.com/Widget | {} | {conditions: [{type: Ready, status: 'True', observedGeneration: 1}]} | Progressing
example.com/Widget | {} | [Available=False] | Progressing
example.com/Widget | {} | [Ready=False/DependencyNotReady] | Progressing
example.com/Widget | {} | [Ready=False/InstallFailed] | Degraded
example.com/Widget | {} | [Ready=False, Stalled=True] | Degraded
example.com/Widget | {} | [Ready=False, Ready=True] | Healthy
example.com/Widget | {} | [Ready=True, BackupFailed=True, MetricsReady=False] | Healthy
example.com/Widget | {} | [Available=True, Progressing=False/ProgressDeadlineExceeded] | Degraded
example.com/Widget | {} | [Available=True, Progressing=False/NoErrors] | Healthy
example.com/Widget | {} | [DatabaseReady=True, CacheReady=False] | Progressing
example.com/Widget | {} | [NotReady=True/Creating] | Progressing
example.com/Widget | {} | [ReconcileError=True] | Degraded
example.com/Widget | {} | [NoErrors=True] | unjudged
example.com/Widget | {} | [Paused=True, Ready=True] | Suspended
example.com/Widget | {} | [Paused=True, Ready=False/InstallFailed] | Degraded
example.com/Widget | {} | [Paused=True, Ready=False/Paused] | Suspended
example.com/Widget | {replicas: 3} | {phase: Running, replicas: 3} | unjudged
example.com/Widget | {replicas: 3} | {phase: Pending, replicas: 3} | Progressing
example.com/Widget | {replicas: 3} | {phase: Running, replicas: 3, readyReplicas: 3} | Healthy
example.com/Widget | {replicas: 3} | {phase: Running, replicas: 3, ready: true} | Healthy
example.com/Widget | {replicas: 0} | {phase: Running, replicas: 0} | Healthy
example.com/Widget | {} | {phase: Running} | Healthy
example.com/Widget | {} | {phase: NOT_READY} | Progressing
example.com/Widget | {} | {state: CreateFailed, ready: true} | Degraded
example.com/Widget | {} | {phase: Streaming} | unjudged
example.com/Widget | {} | {jobState: {state: FAILED}} | Degraded
example.com/Widget | {} | {jobStatus: Succeeded, desiredState: Paused} | unjudged
example.com/Widget | {replicas: 3} | {phase: Running, readyReplicas: 2} | Progressing
example.com/Widget | {} | {observedGeneration: 2, conditions: []} | none
example.com/Widget | {} | {conditions: 7} | unjudged
";

fn read(text: &str) -> Value {
    yaml::documents(text.as_bytes()).unwrap().remove(0).value
}

fn read_status(text: &str) -> Value {
    let Some(conditions) = text.strip_prefix('[') else { return read(text) };
    let conditions = conditions.trim_end_matches(']').split(", ").map(|condition| {
        let mut parts = condition.split(['=', '/']);
        json!({"type": parts.next(), "status": parts.next(), "reason": parts.next()})
    });
    json!({"conditions": conditions.collect::<Vec<_>>()})
}

fn verdict(kind: &str, spec: &Value, status: &Value) -> Verdict {
    let (group, kind) = kind.split_once('/').unwrap();
    let id = ResourceId { group: group.into(), kind: kind.into(), ..ResourceId::default() };
    Verdict::built_in(&id, &json!({"metadata": {"generation": 2}, "spec": spec, "status": status}))
}

fn cases() -> Vec<[&'static str; 4]> {
    let lines = [KUBERNETES, ARGO, OPERATORS, GENERAL].into_iter().flat_map(|it| it.trim().lines());
    lines.map(|line| line.split(" | ").collect::<Vec<_>>().try_into().unwrap()).collect()
}

#[test]
fn each_kind_is_judged_by_its_own_status() {
    let wrong = cases().into_iter().filter_map(|case @ [kind, spec, status, expected]| {
        let actual = match verdict(kind, &read(spec), &read_status(status)) {
            Verdict::NoHealth => "none".into(),
            Verdict::Unjudged => "unjudged".into(),
            Verdict::Judged(health) => format!("{:?}", health.status),
            Verdict::Until(health, end) => format!("{:?} until {end}", health.status),
            Verdict::Unawaited(health) => format!("{:?}, unawaited", health.status),
        };
        (actual != expected).then(|| format!("{case:?} is {actual}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn any_kind_can_have_any_status_and_says_why_it_is_not_healthy() {
    let extreme = json!({"replicas": i64::MIN, "updatedReplicas": i64::MAX, "conditions": [7, {}]});
    let others = cases().into_iter().map(|[_, _, status, _]| read_status(status));
    let statuses: Vec<_> = others.chain([extreme, json!("text"), json!([])]).collect();
    for [kind, spec, ..] in cases() {
        let spec = read(spec);
        for status in statuses.iter().filter(|_| kind != "argoproj.io/Application") {
            if let Some(health) = verdict(kind, &spec, status).health() {
                let is_healthy = health.status == HealthStatus::Healthy;
                assert_eq!(health.message.is_empty(), is_healthy, "{kind} {status}");
            }
        }
    }
}

#[test]
fn only_a_script_that_ran_out_of_time_is_run_again() {
    let script = HealthScript { source: "".into(), origin: String::new(), has_open_libs: false };
    for is_out_of_time in [false, true] {
        let failure = lua::Failure { why: String::new(), is_out_of_time };
        let verdict = Verdict::of_answer(&script, Err(failure), false);
        assert_eq!(verdict.time_left().is_some(), is_out_of_time);
        assert_eq!(verdict.awaited().unwrap().status, HealthStatus::Unknown);
    }
    let past = Verdict::Until(Health::default(), Timestamp::UNIX_EPOCH);
    assert_eq!(past.time_left(), Some(Duration::ZERO));
}
