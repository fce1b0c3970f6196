//! Sealing bytes to one reader, so that they can travel in objects that many may read.
//!
//! This is the base mode of HPKE (RFC 9180) with X25519, HKDF-SHA256 and ChaCha20-Poly1305. It
//! keeps a secret, and does not say who sealed it. Keys and sealed bytes are written in Base64.
//!
//! Each seal has a *context*, which the reader must name too. So what was sealed for one purpose
//! cannot be replayed for another.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::STANDARD};
use hpke::{
    Deserializable, Kem, OpModeR, OpModeS, Serializable, aead::ChaCha20Poly1305, kdf::HkdfSha256,
    kem::X25519HkdfSha256 as X25519,
};

type EncapsulatedKey = <X25519 as Kem>::EncappedKey;

/// Why something could not be sealed or opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not a usable key.
    #[error("the key is not an X25519 key in Base64")]
    Key,
    /// The key or the context is the wrong one, or the text has been changed.
    #[error("it was sealed to another key, or has been changed since")]
    Unreadable,
}

/// The key that opens.
#[derive(Clone)]
pub struct PrivateKey(<X25519 as Kem>::PrivateKey);

/// The key that seals.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(<X25519 as Kem>::PublicKey);

impl PrivateKey {
    /// A new random key.
    pub fn generate() -> Self {
        Self(X25519::gen_keypair().0)
    }

    /// The key to give to those who seal.
    pub fn public(&self) -> PublicKey {
        PublicKey(X25519::sk_to_pk(&self.0))
    }

    /// The key as text, to be stored. This is no `Display`, so that it is never logged by mistake.
    pub fn expose(&self) -> String {
        STANDARD.encode(self.0.to_bytes())
    }

    /// Opens what [`PublicKey::seal`] made in the same context.
    pub fn open(&self, context: &str, sealed: &str) -> Result<Vec<u8>, Error> {
        let open = || {
            let bytes = STANDARD.decode(sealed).ok()?;
            let (key, text) = bytes.split_at_checked(EncapsulatedKey::size())?;
            let key = EncapsulatedKey::from_bytes(key).ok()?;
            let open = hpke::single_shot_open::<ChaCha20Poly1305, HkdfSha256, X25519>;
            open(&OpModeR::Base, &self.0, &key, &[], text, context.as_bytes()).ok()
        };
        open().ok_or(Error::Unreadable)
    }
}

impl PublicKey {
    /// Seals `plain`, differently each time. It fails only for a key that no private key has.
    pub fn seal(&self, context: &str, plain: &[u8]) -> Result<String, Error> {
        let seal = hpke::single_shot_seal::<ChaCha20Poly1305, HkdfSha256, X25519>;
        let (key, text) = seal(&OpModeS::Base, &self.0, &[], plain, context.as_bytes())
            .map_err(|_| Error::Key)?;
        Ok(STANDARD.encode([key.to_bytes().as_slice(), &text].concat()))
    }
}

impl FromStr for PrivateKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        decode(text).map(Self)
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        decode(text).map(Self)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&STANDARD.encode(self.0.to_bytes()))
    }
}

fn decode<K: Deserializable>(text: &str) -> Result<K, Error> {
    let bytes = STANDARD.decode(text.trim()).map_err(|_| Error::Key)?;
    K::from_bytes(&bytes).map_err(|_| Error::Key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_reader_opens_and_only_in_the_same_context() {
        let reader: PrivateKey = PrivateKey::generate().expose().parse().unwrap();
        let public: PublicKey = reader.public().to_string().parse().unwrap();
        let sealed = public.seal("east", b"secret").unwrap();
        assert_eq!(reader.open("east", &sealed).unwrap(), b"secret");

        let stranger = PrivateKey::generate();
        let cases = [
            (&stranger, "east", sealed.as_str()),
            (&reader, "west", &sealed),
            (&reader, "east", &sealed[..sealed.len() - 4]),
            (&reader, "east", ""),
            (&reader, "east", "not Base64"),
        ];
        for (key, context, sealed) in cases {
            assert_eq!(key.open(context, sealed), Err(Error::Unreadable), "{context} {sealed}");
        }
    }

    #[test]
    fn a_key_that_would_keep_no_secret_is_refused() {
        let zero: PublicKey = STANDARD.encode([0; 32]).parse().unwrap();
        assert_eq!(zero.seal("", b"secret"), Err(Error::Key));
        assert_eq!("c2hvcnQ=".parse::<PublicKey>(), Err(Error::Key));
    }
}
