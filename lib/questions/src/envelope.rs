//! A question on the object that carries it.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Serialize, de::DeserializeOwned};
use towline_runtime::{Api, Preconditions};
use towline_schema::{
    meta::{Meta, ObjectKey},
    question::{
        Cause, Refusal,
        wire::{
            NAME_PREFIX,
            annotation::{ANSWER_KEY, QUESTION},
        },
    },
};
use towline_seal::{PrivateKey, PublicKey};

/// Well within the 256 KiB that the annotations of an object may have, beside a part of an answer.
const MAX_QUESTION_BYTES: usize = 64 << 10;
/// Nobody waits for an older question. Clocks may differ by this much, less a moment.
const MAX_AGE: Duration = Duration::from_mins(5);

/// The metadata of a new object that carries `question`, and the key that opens its answer.
pub(crate) fn wrap(
    question: &impl Serialize,
    namespace: &str,
    (label, value): (&str, &str),
) -> Result<(ObjectMeta, PrivateKey), Refusal> {
    let question = serde_json::to_string(question).map_err(Refusal::failed)?;
    require_small(&question)?;
    let key = PrivateKey::generate();
    let annotations = [(QUESTION.into(), question), (ANSWER_KEY.into(), key.public().to_string())];
    let metadata = ObjectMeta {
        namespace: Some(namespace.into()),
        name: Some(format!("{NAME_PREFIX}{:016x}", fastrand::u64(..))),
        labels: Some(BTreeMap::from([(label.into(), value.into())])),
        annotations: Some(annotations.into()),
        ..ObjectMeta::default()
    };
    Ok((metadata, key))
}

/// Deletes the object that carries a question, but not a later one of the same name.
pub(crate) async fn withdraw<T>(carriers: &Api<T>, key: &ObjectKey, uid: &str) {
    if let Err(error) = carriers.delete(key, Preconditions { uid, resource_version: None }).await {
        tracing::warn!("{error}");
    }
}

/// The key to seal the answer to. Without one, not even a refusal can be sent.
pub(crate) fn answer_key(carrier: &impl Meta) -> Option<PublicKey> {
    carrier.annotation(ANSWER_KEY)?.parse().ok()
}

/// The question, unless it is too old to be acted on. `reader` is who would have to know it.
pub(crate) fn unwrap<Q: DeserializeOwned>(carrier: &impl Meta, reader: &str) -> Result<Q, Refusal> {
    let created = carrier.meta().creation_timestamp.as_ref();
    let age = created.and_then(|at| Timestamp::now().duration_since(at.0).try_into().ok());
    if age > Some(MAX_AGE) {
        return Err(Cause::OverLimit.because(format!(
            "by {reader}'s clock the question is more than {} old; ask again, or correct that clock",
            humantime::format_duration(MAX_AGE)
        )));
    }
    let question = carrier.annotation(QUESTION).unwrap_or_default();
    require_small(question)?;
    serde_json::from_str(question).map_err(|_| {
        Cause::Unsupported.because(format!("{reader} does not know this question; upgrade it"))
    })
}

fn require_small(question: &str) -> Result<(), Refusal> {
    if question.len() > MAX_QUESTION_BYTES {
        let limit = MAX_QUESTION_BYTES >> 10;
        return Err(Cause::OverLimit.because(format!("a question may have at most {limit} KiB")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::Time};
    use towline_schema::question::Question;

    use super::*;

    #[test]
    fn a_question_is_read_only_if_it_is_known_and_recent() {
        let cases = [
            ("evictions", 0, Ok(Question::Evictions)),
            ("evictions", -3600, Ok(Question::Evictions)),
            ("evictions", 3600, Err(Cause::OverLimit)),
            ("reboot", 0, Err(Cause::Unsupported)),
        ];
        for (question, age, expected) in cases {
            let (mut metadata, key) = wrap(&question, "east", ("a", "b")).unwrap();
            let created = Timestamp::now() - jiff::SignedDuration::from_secs(age);
            metadata.creation_timestamp = Some(Time(created));
            let carrier = Lease { metadata, spec: None };
            assert_eq!(unwrap(&carrier, "it").map_err(|no| no.cause), expected, "{question} {age}");
            assert_eq!(answer_key(&carrier), Some(key.public()));
        }
        let huge = wrap(&"a".repeat(MAX_QUESTION_BYTES), "east", ("a", "b"));
        assert_eq!(huge.err().map(|refusal| refusal.cause), Some(Cause::OverLimit));
    }
}
