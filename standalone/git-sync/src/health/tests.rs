use serde_json::json;
use towline_schema::yaml;

use super::*;

/// Each line is `group/Kind | spec | status | expected`, for an object of generation 2.
const CASES: &str = "
apps/Deployment | {} | {} | Progressing
apps/Deployment | {} | {observedGeneration: 1, replicas: 1, updatedReplicas: 1, availableReplicas: 1} | Progressing
apps/Deployment | {} | {observedGeneration: 2, replicas: 1, updatedReplicas: 1, availableReplicas: 1} | Healthy
apps/Deployment | {} | {observedGeneration: 2, replicas: 2, updatedReplicas: 1, availableReplicas: 1} | Progressing
apps/Deployment | {replicas: 0} | {observedGeneration: 2} | Healthy
apps/Deployment | {paused: true} | {} | Suspended
apps/Deployment | {} | {observedGeneration: 2, conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]} | Degraded
apps/StatefulSet | {replicas: 3} | {observedGeneration: 2, readyReplicas: 3, updatedReplicas: 1} | Progressing
apps/StatefulSet | {replicas: 3, updateStrategy: {rollingUpdate: {partition: 2}}} | {observedGeneration: 2, readyReplicas: 3, updatedReplicas: 1} | Healthy
apps/StatefulSet | {updateStrategy: {type: OnDelete}} | {observedGeneration: 2, readyReplicas: 1} | Healthy
apps/DaemonSet | {} | {observedGeneration: 2, desiredNumberScheduled: 2, updatedNumberScheduled: 2, numberAvailable: 1} | Progressing
apps/DaemonSet | {} | {observedGeneration: 2, desiredNumberScheduled: 2, updatedNumberScheduled: 2, numberAvailable: 2} | Healthy
apps/ReplicaSet | {} | {observedGeneration: 2, availableReplicas: 1} | Healthy
apps/ReplicaSet | {} | {observedGeneration: 2, conditions: [{type: ReplicaFailure, status: 'True'}]} | Degraded
batch/Job | {} | {conditions: [{type: Complete, status: 'False'}]} | Progressing
batch/Job | {} | {conditions: [{type: Complete, status: 'True'}]} | Healthy
batch/Job | {} | {conditions: [{type: Failed, status: 'True'}]} | Degraded
batch/CronJob | {} | {} | none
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
argoproj.io/Application | {source: {path: a}} | {health: {status: Healthy}, sync: {comparedTo: {source: {path: a}}}} | Healthy
argoproj.io/Application | {source: {path: b}} | {health: {status: Healthy}, sync: {comparedTo: {source: {path: a}}}} | Progressing
argoproj.io/Application | {source: {path: a}} | {health: {status: Missing}, sync: {comparedTo: {source: {path: a}}}} | Progressing
argoproj.io/ApplicationSet | {} | {} | Progressing
argoproj.io/ApplicationSet | {} | {conditions: [{type: ResourcesUpToDate, status: 'True'}]} | Healthy
argoproj.io/ApplicationSet | {} | {observedGeneration: 1, conditions: [{type: ResourcesUpToDate, status: 'True'}]} | Progressing
argoproj.io/ApplicationSet | {} | {conditions: [{type: ResourcesUpToDate, status: 'False'}]} | Progressing
argoproj.io/ApplicationSet | {} | {conditions: [{type: ResourcesUpToDate, status: 'False'}, {type: ErrorOccurred, status: 'True'}]} | Degraded
example.com/Widget | {} | {conditions: [{type: Ready, status: 'True', observedGeneration: 2}]} | Healthy
example.com/Widget | {} | {conditions: [{type: Ready, status: 'True', observedGeneration: 1}]} | Progressing
example.com/Widget | {} | {conditions: [{type: Available, status: 'False'}]} | Progressing
example.com/Widget | {} | {conditions: [{type: Ready, status: 'False'}, {type: Stalled, status: 'True'}]} | Degraded
example.com/Widget | {} | {conditions: 7} | none
";

#[test]
fn each_kind_is_judged_by_its_own_status() {
    for case in CASES.trim().lines() {
        let [kind, spec, status, expected] = case.split(" | ").collect::<Vec<_>>()[..] else {
            panic!("{case}")
        };
        let read = |text: &str| yaml::documents(text.as_bytes()).unwrap().remove(0).value;
        let (group, kind) = kind.split_once('/').unwrap();
        let id = ResourceId { group: group.into(), kind: kind.into(), ..ResourceId::default() };
        let object =
            json!({"metadata": {"generation": 2}, "spec": read(spec), "status": read(status)});
        let level = assess_health(&id, &object)
            .map_or("none".into(), |health| format!("{:?}", health.status));
        assert_eq!(level, expected, "{case}");
    }
}
