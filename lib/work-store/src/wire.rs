//! What a command and the hub say to each other about the store.

use std::{io::Read, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{
    Compression,
    read::{DeflateDecoder, DeflateEncoder},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use towline_questions::Topic;
use towline_runtime::store::{Fault, Filter, Write};
use towline_schema::meta::ObjectKey;

/// More than a page with its last work, or than one write, can have.
const MAX_BYTES: u64 = 8 << 20;

/// The methods of a store, and the one that only a hub has.
#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    Get(ObjectKey),
    Page(Filter, Option<ObjectKey>),
    Changes(Filter, u64),
    Write(ObjectKey, Write),
    Recover,
}

/// A [`Call`] or its answer, compressed. Both pass through etcd, and works are much alike.
#[derive(Serialize, Deserialize)]
pub(crate) struct Packed(String);

impl Topic for Packed {
    const NAME: &str = "works";

    fn time_limit(&self) -> Duration {
        // A recovery rewrites every work.
        Duration::from_mins(10)
    }
}

impl Packed {
    pub(crate) fn of(value: &impl Serialize) -> Result<Self, Fault> {
        let (json, mut bytes) = (serde_json::to_vec(value).map_err(garbled)?, Vec::new());
        DeflateEncoder::new(&json[..], Compression::new(3))
            .read_to_end(&mut bytes)
            .map_err(garbled)?;
        Ok(Self(STANDARD.encode(bytes)))
    }

    pub(crate) fn open<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        let (bytes, mut json) = (STANDARD.decode(&self.0).map_err(garbled)?, Vec::new());
        DeflateDecoder::new(&bytes[..]).take(MAX_BYTES).read_to_end(&mut json).map_err(garbled)?;
        serde_json::from_slice(&json).map_err(garbled)
    }
}

fn garbled(_: impl std::error::Error) -> Fault {
    Fault::Invalid("the hub and this command do not understand each other; use one version".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_packed_opens_only_within_the_limit() {
        let round_trip =
            |bytes| Packed::of(&"a".repeat(bytes))?.open::<String>().map(|it| it.len());
        assert_eq!(round_trip(1000), Ok(1000));
        assert!(round_trip(8 << 20).is_err());
        assert!(Packed("not Base64".into()).open::<String>().is_err());
    }
}
