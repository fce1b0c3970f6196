//! Kubernetes Events, for what a person should see in `kubectl describe`.

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use towline_schema::{meta::ObjectKey, text};

use crate::{Api, Client};

const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_NAME_PREFIX_BYTES: usize = 200;

/// Records events. Each call sends one, so call it when something changes, not on every pass.
/// A failure is only logged: no outcome may depend on an event.
#[derive(Clone)]
pub struct Events {
    api: Api<Event>,
    component: &'static str,
}

impl Events {
    /// A recorder whose events name `component` as their source.
    pub fn new(client: &Client, component: &'static str) -> Self {
        Self { api: Api::new(client), component }
    }

    /// Records something that needs attention.
    pub async fn warning(&self, about: ObjectReference, reason: &str, message: &str) {
        self.record("Warning", about, reason, message).await;
    }

    /// Records something that went as intended.
    pub async fn normal(&self, about: ObjectReference, reason: &str, message: &str) {
        self.record("Normal", about, reason, message).await;
    }

    async fn record(&self, type_: &str, about: ObjectReference, reason: &str, message: &str) {
        let prefix =
            text::prefix(about.name.as_deref().unwrap_or(self.component), MAX_NAME_PREFIX_BYTES);
        let name = format!("{}.{:016x}", prefix.trim_end_matches(['-', '.']), fastrand::u64(..));
        // Kubernetes files the events of cluster-scoped objects under `default`.
        let key = ObjectKey::new(about.namespace.as_deref().unwrap_or("default"), &name);
        let now = Some(Time(jiff::Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            involved_object: about,
            type_: Some(type_.to_owned()),
            reason: Some(reason.to_owned()),
            message: Some(text::clip(message, MAX_MESSAGE_BYTES)),
            source: Some(EventSource { component: Some(self.component.to_owned()), host: None }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        };
        if let Err(error) = self.api.create(&key, &event).await {
            tracing::warn!(reason, "an event was lost: {error}");
        }
    }
}

/// When an event last happened. The older and the newer API for events each fill other fields.
pub fn last_occurrence(event: &Event) -> Option<jiff::Timestamp> {
    let repeated = event.series.as_ref().and_then(|series| series.last_observed_time.as_ref());
    let precise = repeated.or(event.event_time.as_ref()).map(|time| time.0);
    let coarse = event.last_timestamp.as_ref().or(event.metadata.creation_timestamp.as_ref());
    precise.max(coarse.map(|time| time.0))
}
