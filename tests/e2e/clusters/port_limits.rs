//! What the hub's port refuses of an agent that has signed in.

use http_body_util::BodyExt;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use tonic::{Code, Status, Streaming, body::Body, client::Grpc};
use tonic_prost::ProstCodec;
use tower::{service_fn, util::BoxCloneSyncService};
use towline_cloudevents::{
    codec::{DATA_TYPE, Resync},
    event::{Event, MAX_MESSAGE_BYTES, PUBLISH, PublishRequest, SUBSCRIBE, SubscriptionRequest},
};

use super::{grpc::join, *};

type Channel = BoxCloneSyncService<http::Request<Body>, http::Response<kube::client::Body>, Status>;

fn client_of(agent: &Joined) -> kube::Client {
    let kubeconfig = Kubeconfig::read_from(&agent.kubeconfig).unwrap();
    RUNTIME.block_on(async {
        let options = KubeConfigOptions::default();
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await.unwrap();
        config.default_retry = false;
        kube::Client::try_from(config).unwrap()
    })
}

/// Calls the port with an agent's token, as no agent of ours would. It speaks HTTP/1.1, over which
/// refusals arrive whole, and a success ends without a status.
struct Caller(Grpc<Channel>);

impl Caller {
    fn new(agent: &Joined) -> Self {
        let client = client_of(agent);
        Self(Grpc::new(Channel::new(service_fn(move |request: http::Request<Body>| {
            let (client, (mut head, body)) = (client.clone(), request.into_parts());
            head.version = http::Version::HTTP_11;
            async move {
                let body = body.collect().await?.to_bytes();
                let answer = client.send(http::Request::from_parts(head, body.into())).await;
                answer.map_err(|error| Status::unavailable(error.to_string()))
            }
        }))))
    }

    fn subscribe(&mut self, cluster: &str) -> Result<Streaming<Event>, Status> {
        let request =
            SubscriptionRequest { cluster_name: cluster.into(), data_type: DATA_TYPE.into() };
        let (request, path) = (tonic::Request::new(request), SUBSCRIBE.parse().unwrap());
        let answer = self.0.server_streaming(request, path, ProstCodec::default());
        Ok(RUNTIME.block_on(answer)?.into_inner())
    }

    /// Asks for a cluster's works, as an agent that has the work `uid`.
    fn resync(&mut self, cluster: &str, uid: &str) -> Result<(), Status> {
        let (cluster, versions) = (cluster.into(), vec![(uid.into(), 1)]);
        let event = Resync { cluster, versions, subscription: None, only: None }.encode("test");
        let request = tonic::Request::new(PublishRequest { event: Some(event) });
        let answer =
            self.0.unary(request, PUBLISH.parse().unwrap(), ProstCodec::<_, ()>::default());
        RUNTIME.block_on(answer).map(drop)
    }
}

#[test]
fn an_agent_past_its_limits_is_refused_and_holds_up_no_other() {
    let (own, gateway) = (OwnHub::take(), Gateway::new());
    let hub = gateway.start(own.hub());
    let [greedy, other] =
        [(); 2].map(|()| join(&gateway, Site::between(own.cluster, spoke()), &[]));
    let (mut caller, name) = (Caller::new(&greedy), &greedy.site.name);

    let first = eventually("its rights are in force", || caller.subscribe(name));
    let more: Vec<_> = (1..8).map(|_| caller.subscribe(name).unwrap()).collect();
    assert_eq!(caller.subscribe(name).unwrap_err().code(), Code::ResourceExhausted);
    assert_eq!(caller.resync(&other.site.name, "a").unwrap_err().code(), Code::PermissionDenied);
    assert_eq!(caller.resync(name, &"a".repeat(254)).unwrap_err().code(), Code::InvalidArgument);
    // The port may hang up before all is sent, so the refusal does not always arrive.
    let refusal = caller.resync(name, &"a".repeat(MAX_MESSAGE_BYTES)).unwrap_err();
    assert!(matches!(refusal.code(), Code::OutOfRange | Code::Unavailable), "{refusal}");
    let is_too_many = |refusal: Status| refusal.code() == Code::ResourceExhausted;
    assert!((0..1000).any(|_| caller.resync(name, "a").is_err_and(is_too_many)));
    assert!(hub.get("/metrics").contains(r#""subscriptions"} 1"#));

    let _agent = other.agent().flag("--workload-source-driver", "grpc").start();
    other.deliver().wait_until_present();
    drop((first, more));
    eventually("its seats are free again", || caller.subscribe(name));
}

#[test]
fn requests_for_the_api_server_are_limited_in_size_and_in_number() {
    let (own, gateway) = (OwnHub::take(), Gateway::new());
    let _hub = gateway.start(own.hub());
    let [greedy, other] =
        [(); 2].map(|()| join(&gateway, Site::between(own.cluster, spoke()), &[]));
    let send = |agent: &Joined, method: &str, rest: &str, body: Vec<u8>| {
        let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", agent.site.name);
        let request = http::Request::builder().method(method).uri(leases + rest);
        let (client, request) = (client_of(agent), request.body(body.into()).unwrap());
        RUNTIME.block_on(client.send(request)).unwrap()
    };
    // From any version, as a busy server may end a watch that has to begin at the latest.
    let query = "?watch=true&resourceVersion=0&fieldSelector=metadata.name=managed-cluster-lease";
    let watch = |agent| send(agent, "GET", query, Vec::new());

    let first = eventually("its rights are in force", || {
        Some(watch(&greedy)).filter(|answer| answer.status() == 200)
    });
    let more: Vec<_> = (1..64).map(|_| watch(&greedy)).collect();
    assert!(more.iter().all(|answer| answer.status() == 200));
    assert_eq!(watch(&greedy).status(), 429);
    eventually("another agent is served", || watch(&other).status() == 200);
    drop((first, more));
    eventually("its seats are free again", || watch(&greedy).status() == 200);

    let too_large = send(&other, "PUT", "/managed-cluster-lease", vec![0; MAX_MESSAGE_BYTES + 1]);
    assert_eq!(too_large.status(), 413);
}
