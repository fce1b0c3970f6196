//! Which kinds are not ready until their operator says so.
//!
//! Many custom resources never get a status, so in general its absence says nothing. The kinds
//! here always get one that the general rule understands.

use crate::resource::ResourceId;

/// Groups, each with its kinds.
const KINDS: &[(&str, &str)] = &[
    // Databases, queues and storage.
    ("ceph.rook.io", "CephCluster CephBlockPool CephFilesystem CephObjectStore"),
    ("clickhouse.altinity.com", "ClickHouseInstallation"),
    ("clickhouse-keeper.altinity.com", "ClickHouseKeeperInstallation"),
    ("k8s.mariadb.com", "MariaDB MaxScale Database User Grant Backup Restore SqlJob"),
    ("kafka.strimzi.io", "Kafka KafkaBridge KafkaConnect KafkaConnector KafkaTopic KafkaUser"),
    ("mongodbcommunity.mongodb.com", "MongoDBCommunity"),
    ("objectbucket.io", "ObjectBucketClaim"),
    ("pgv2.percona.com", "PerconaPGCluster"),
    ("ps.percona.com", "PerconaServerMySQL"),
    ("psmdb.percona.com", "PerconaServerMongoDB"),
    ("pxc.percona.com", "PerconaXtraDBCluster"),
    ("rabbitmq.com", "Binding Exchange Permission Policy Queue Shovel User Vhost"),
    ("snapshot.storage.k8s.io", "VolumeSnapshot VolumeSnapshotContent"),
    // Delivery and provisioning.
    ("cluster.x-k8s.io", "Cluster Machine MachineDeployment MachinePool"),
    ("flagger.app", "Canary"),
    ("helm.toolkit.fluxcd.io", "HelmRelease"),
    ("image.toolkit.fluxcd.io", "ImagePolicy ImageRepository ImageUpdateAutomation"),
    ("kustomize.toolkit.fluxcd.io", "Kustomization"),
    ("source.toolkit.fluxcd.io", "Bucket GitRepository HelmChart HelmRepository OCIRepository"),
    ("pkg.crossplane.io", "Configuration Function Provider"),
    // Scaling and serving.
    ("karpenter.k8s.aws", "EC2NodeClass"),
    ("karpenter.sh", "NodeClaim NodePool"),
    ("keda.sh", "ScaledJob ScaledObject"),
    ("operator.knative.dev", "KnativeEventing KnativeServing"),
    ("serving.knative.dev", "Service"),
    ("serving.kserve.io", "InferenceService"),
    // Networks, identity and policy.
    ("gateway.networking.k8s.io", "BackendTLSPolicy"),
    ("projectcontour.io", "HTTPProxy"),
    ("cert-manager.io", "CertificateRequest"),
    ("k8s.keycloak.org", "Keycloak"),
    ("onepassword.com", "OnePasswordItem"),
    ("kyverno.io", "ClusterPolicy Policy"),
    // Monitoring.
    ("monitoring.coreos.com", "Alertmanager Prometheus ThanosRuler"),
    ("beat.k8s.elastic.co", "Beat"),
    ("kibana.k8s.elastic.co", "Kibana"),
    ("logstash.k8s.elastic.co", "Logstash"),
    ("jaegertracing.io", "Jaeger"),
    ("operator.victoriametrics.com", "VMAgent VMAlert VMAlertmanager VMCluster VMSingle"),
];

pub(super) fn always_reports(id: &ResourceId) -> bool {
    let has_kind = |kinds: &str| kinds.split(' ').any(|kind| kind == id.kind);
    KINDS.iter().any(|(group, kinds)| *group == id.group && has_kind(kinds))
}
