//! The cryptography under TLS. Connections to PostgreSQL do without it, as sqlx brings its own.

use rustls::crypto::{
    CryptoProvider,
    ring::{self, kx_group},
};

/// ring's, with X25519 first, as Go's clients have it. rustls would offer P-384, which costs both
/// ends of each new connection many times as much.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but kube uses it too")]
pub fn crypto_provider() -> CryptoProvider {
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    CryptoProvider { kx_groups, ..ring::default_provider() }
}
