//! Carrying a cluster's claims to its ManagedCluster.
//!
//! An agent may not write that object, so it puts the claims on its heartbeat's Lease, and the hub
//! copies them. Both sides apply the limits, which are OCM's.

mod copy;
mod report;

use std::collections::BTreeMap;

use towline_schema::cluster::claim::RESERVED;

pub(crate) use self::{copy::copy_claims, report::report_claims};

/// The most claims of a cluster, besides the reserved ones.
const MAX_CUSTOM: usize = 20;
const MAX_NAME_BYTES: usize = 253;
const MAX_VALUE_CHARS: usize = 1024;

/// Values by name.
type Claims = BTreeMap<String, String>;

/// Removes the claims that are malformed or too many, and returns their names.
fn limit(claims: &mut Claims) -> Vec<String> {
    let is_name = |name: &str| {
        let is_allowed =
            |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || ".-".contains(it);
        (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(is_allowed)
    };
    let (mut custom, mut left_out) = (0, Vec::new());
    claims.retain(|name, value| {
        let is_valid = is_name(name) && (1..=MAX_VALUE_CHARS).contains(&value.chars().count());
        let is_reserved = RESERVED.contains(&name.as_str());
        custom += usize::from(is_valid && !is_reserved);
        let stays = is_valid && (is_reserved || custom <= MAX_CUSTOM);
        left_out.extend((!stays).then(|| name.clone()));
        stays
    });
    left_out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserved_claims_always_fit_and_malformed_ones_take_no_room() {
        let odd = [("a,b", "x".into()), ("blank", String::new()), ("big", "x".repeat(1025))];
        let fine = [("id.k8s.io", "é".repeat(1024))];
        let mut claims: Claims = (odd.into_iter().chain(fine).map(|it| (it.0.into(), it.1)))
            .chain((0..21).map(|number| (format!("c{number:02}"), "x".into())))
            .collect();
        assert_eq!(limit(&mut claims), ["a,b", "big", "blank", "c20"]);
        assert_eq!(claims.len(), 21);
    }
}
