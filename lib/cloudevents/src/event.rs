//! The messages of the gRPC service `io.cloudevents.v1.CloudEventService`.
//!
//! OCM puts `ce-` before the name of every attribute, so CloudEvents' own protobuf binding would
//! not fit. MQTT carries the same attributes as text.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;
pub use towline_runtime::random_id;

/// The method by which an agent sends one event.
pub const PUBLISH: &str = "/io.cloudevents.v1.CloudEventService/Publish";
/// The method by which an agent receives its cluster's events.
pub const SUBSCRIBE: &str = "/io.cloudevents.v1.CloudEventService/Subscribe";
/// The header that must open the answer to [`SUBSCRIBE`].
pub const SUBSCRIPTION_HEADER: &str = "subscription-id";
/// The header by which towline's agent and gateway know each other when subscribing. Such an agent
/// hears of every change, as from a watch, and so also of each status.
pub const TOWLINE_HEADER: &str = "towline-version";
/// The header in which towline's gateway gives the resource version that a status has led to.
pub const WRITTEN_HEADER: &str = "towline-written";
/// The size of the largest message, which is also gRPC's usual limit.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

pub(crate) const PREFIX: &str = "ce-";
pub(crate) const CONTENT_TYPE: &str = "contenttype";

/// One CloudEvent.
#[derive(Clone, PartialEq, prost::Message)]
// Its data may hold a Secret.
#[prost(skip_debug)]
pub struct Event {
    #[prost(string, tag = "1")]
    pub(crate) id: String,
    #[prost(string, tag = "2")]
    pub(crate) source: String,
    #[prost(string, tag = "3")]
    pub(crate) spec_version: String,
    #[prost(string, tag = "4")]
    pub(crate) kind: String,
    #[prost(btree_map = "string, message", tag = "5")]
    pub(crate) attributes: BTreeMap<String, Attribute>,
    // It is a member of a `oneof`, where an empty value is not the same as none.
    #[prost(bytes = "bytes", optional, tag = "6")]
    pub(crate) data: Option<Bytes>,
}

/// The argument of [`PUBLISH`].
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct PublishRequest {
    /// What is published.
    #[prost(message, optional, tag = "1")]
    pub event: Option<Event>,
}

/// The argument of [`SUBSCRIBE`].
#[derive(Clone, PartialEq, prost::Message)]
pub struct SubscriptionRequest {
    /// Whose works are wanted.
    #[prost(string, tag = "2")]
    pub cluster_name: String,
    /// Which kind of event is wanted: [`DATA_TYPE`](crate::codec::DATA_TYPE).
    #[prost(string, tag = "3")]
    pub data_type: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Attribute {
    #[prost(oneof = "Value", tags = "2, 3, 7")]
    pub(crate) value: Option<Value>,
}

/// The types that this protocol uses. An attribute of another type reads as absent.
#[derive(Clone, PartialEq, prost::Oneof)]
pub(crate) enum Value {
    #[prost(int32, tag = "2")]
    Integer(i32),
    #[prost(string, tag = "3")]
    Text(String),
    #[prost(message, tag = "7")]
    Time(Time),
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct Time {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

impl Event {
    pub(crate) fn new(source: &str, kind: String) -> Self {
        let (source, spec_version) = (source.into(), "1.0".into());
        Self { id: random_id(), source, spec_version, kind, ..Self::default() }
            .with("time", Timestamp::now())
    }

    pub(crate) fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.set(format!("{PREFIX}{name}"), value);
        self
    }

    pub(crate) fn with_json(mut self, data: &impl serde::Serialize) -> Self {
        self.set(CONTENT_TYPE.into(), "application/json");
        // Every payload has only string keys, so it always serializes.
        Self { data: serde_json::to_vec(data).ok().map(Bytes::from), ..self }
    }

    pub(crate) fn set(&mut self, key: String, value: impl Into<Value>) {
        self.attributes.insert(key, Attribute { value: Some(value.into()) });
    }

    /// An attribute as text, whatever its type.
    pub(crate) fn get(&self, name: &str) -> Option<String> {
        self.attributes.get(&format!("{PREFIX}{name}"))?.text()
    }

    pub(crate) fn payload(&self) -> Option<&[u8]> {
        self.data.as_deref().filter(|data| !data.is_empty())
    }
}

impl Attribute {
    pub(crate) fn text(&self) -> Option<String> {
        Some(match self.value.as_ref()? {
            Value::Integer(number) => number.to_string(),
            Value::Text(text) => text.clone(),
            Value::Time(time) => Timestamp::new(time.seconds, time.nanos).ok()?.to_string(),
        })
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        i32::try_from(number).map_or_else(|_| Self::Text(number.to_string()), Self::Integer)
    }
}

impl From<Timestamp> for Value {
    fn from(time: Timestamp) -> Self {
        Self::Time(Time { seconds: time.as_second(), nanos: time.subsec_nanosecond() })
    }
}
