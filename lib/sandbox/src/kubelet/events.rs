//! The warnings that a kubelet would record about a Pod that fails.

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Resource, ResourceExt};

use super::USER;
use super::status::Fate;

/// A failure is passed over, as a kubelet does: a namespace that is ending takes no events.
pub(super) async fn record(client: &kube::Client, pod: &Pod, fate: &Fate) {
    let (name, namespace) = (pod.name_any(), pod.namespace().unwrap_or_default());
    let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let Some(container) = containers.find(|container| fate.is_caused_by(container)) else { return };
    let image = container.image.as_deref().unwrap_or_default();
    let warnings = match fate {
        Fate::CrashLooping => {
            let place = format!("{name}_{namespace}({})", pod.uid().unwrap_or_default());
            let name = &container.name;
            vec![("BackOff", format!("Back-off restarting failed container {name} in pod {place}"))]
        }
        Fate::Unpullable => vec![
            ("Failed", format!("Failed to pull image {image:?}: {image}: not found (simulated)")),
            ("Failed", "Error: ErrImagePull".to_owned()),
            ("Failed", "Error: ImagePullBackOff".to_owned()),
        ],
        Fate::Unconfigured(lack) => vec![("Failed", format!("Error: {lack}"))],
        Fate::Pending | Fate::Running | Fate::Succeeded | Fate::Failed => return,
    };
    let events = Api::<Event>::namespaced(client.clone(), &namespace);
    for (reason, message) in warnings {
        let now = Timestamp::now();
        let event = Event {
            metadata: ObjectMeta {
                name: Some(format!("{name}.{:x}", now.as_nanosecond())),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                field_path: Some(format!("spec.containers{{{}}}", container.name)),
                ..pod.object_ref(&())
            },
            type_: Some("Warning".into()),
            reason: Some(reason.into()),
            message: Some(message),
            source: Some(EventSource { component: Some(USER.into()), host: None }),
            count: Some(1),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            ..Event::default()
        };
        drop(events.create(&PostParams::default(), &event).await);
    }
}
