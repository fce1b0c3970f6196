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
use towline_seal::{PrivateKey, PublicKey};

/// More than a page with its last work, or than one write, can have.
const MAX_BYTES: u64 = 8 << 20;
const CONTEXT: &str = "a write to the work store";

/// The methods of a store, and those that only a hub has.
#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    Get(ObjectKey),
    Page(Filter, Option<ObjectKey>),
    Changes(Filter, u64),
    /// Asks for the key that writes are sealed to.
    Key,
    /// It is answered with [`Fault::Expired`] if it was sealed to an earlier leader.
    Write(ObjectKey, Sealed),
    Recover,
}

/// A [`Write`], which may hold a Secret. Whoever may ask in a namespace can read its questions.
#[derive(Serialize, Deserialize)]
pub(crate) struct Sealed(String);

/// An answer, compressed. It passes through etcd, and works are much alike.
#[derive(Serialize, Deserialize)]
pub(crate) struct Packed(String);

impl Topic for Call {
    const NAME: &str = "works";

    fn time_limit(&self) -> Duration {
        // A recovery rewrites every work.
        Duration::from_mins(10)
    }
}

impl Sealed {
    pub(crate) fn of(write: &Write, key: &str) -> Result<Self, Fault> {
        let key: PublicKey = key.parse().map_err(garbled)?;
        key.seal(CONTEXT, &deflate(write)?).map(Self).map_err(garbled)
    }

    pub(crate) fn open(&self, key: &PrivateKey) -> Result<Write, Fault> {
        inflate(&key.open(CONTEXT, &self.0).map_err(|_| Fault::Expired)?)
    }
}

impl Packed {
    pub(crate) fn of(value: &impl Serialize) -> Result<Self, Fault> {
        Ok(Self(STANDARD.encode(deflate(value)?)))
    }

    pub(crate) fn open<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        inflate(&STANDARD.decode(&self.0).map_err(garbled)?)
    }
}

fn deflate(value: &impl Serialize) -> Result<Vec<u8>, Fault> {
    let (json, mut bytes) = (serde_json::to_vec(value).map_err(garbled)?, Vec::new());
    DeflateEncoder::new(&json[..], Compression::new(3)).read_to_end(&mut bytes).map_err(garbled)?;
    Ok(bytes)
}

fn inflate<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Fault> {
    let mut json = Vec::new();
    DeflateDecoder::new(bytes).take(MAX_BYTES).read_to_end(&mut json).map_err(garbled)?;
    serde_json::from_slice(&json).map_err(garbled)
}

fn garbled(_: impl std::error::Error) -> Fault {
    Fault::Invalid("the hub and this command do not understand each other; use one version".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_leader_that_it_was_sealed_to_reads_a_write() {
        let [leader, next] = [(); 2].map(|()| PrivateKey::generate());
        let sealed = Sealed::of(&Write::MoveOut("5".into()), &leader.public().to_string()).unwrap();
        assert!(matches!(sealed.open(&leader), Ok(Write::MoveOut(version)) if version == "5"));
        assert_eq!(sealed.open(&next).err(), Some(Fault::Expired));
    }

    #[test]
    fn what_is_packed_opens_only_within_the_limit() {
        let round_trip =
            |bytes| Packed::of(&"a".repeat(bytes))?.open::<String>().map(|it| it.len());
        assert_eq!(round_trip(1000), Ok(1000));
        assert!(round_trip(8 << 20).is_err());
        assert!(Packed("not Base64".into()).open::<String>().is_err());
    }
}
