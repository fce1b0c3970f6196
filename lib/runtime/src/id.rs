//! IDs for what no API server names.

/// An ID in the form of a UUID. It is unique, but no secret.
pub fn random_id() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
