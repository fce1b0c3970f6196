//! The forges' ways to show that they have a secret. Every comparison takes constant time.

use axum::http::HeaderMap;
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use ring::hmac::{self, HMAC_SHA256, Key};

/// How far the time in a signature of GitLab's may be from ours.
const MAX_SKEW_SECONDS: u64 = 300;

pub(crate) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// `secrets` has one on each line, so that they can be replaced one forge at a time.
pub(crate) fn is_signed(headers: &HeaderMap, body: &[u8], secrets: &str, now: Timestamp) -> bool {
    secrets.lines().map(str::trim).filter(|secret| !secret.is_empty()).any(|secret| {
        let key = Key::new(HMAC_SHA256, secret.as_bytes());
        let verdicts = [
            signs_body(headers, body, &key),
            signs_message(headers, body, secret, now),
            has_token(headers, secret, &key),
        ];
        verdicts.contains(&Some(true))
    })
}

/// GitHub and Gitea.
fn signs_body(headers: &HeaderMap, body: &[u8], key: &Key) -> Option<bool> {
    let githubs = header(headers, "x-hub-signature-256").and_then(|it| it.strip_prefix("sha256="));
    let tag = hex::decode(githubs.or(header(headers, "x-gitea-signature"))?).ok()?;
    Some(hmac::verify(key, body, &tag).is_ok())
}

/// GitLab's signing token, which follows the Standard Webhooks specification.
fn signs_message(headers: &HeaderMap, body: &[u8], secret: &str, now: Timestamp) -> Option<bool> {
    let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?;
    let key = Key::new(HMAC_SHA256, Some(&key).filter(|key| !key.is_empty())?);
    let (id, time) = (header(headers, "webhook-id")?, header(headers, "webhook-timestamp")?);
    let is_recent = now.as_second().abs_diff(time.parse().ok()?) <= MAX_SKEW_SECONDS;
    let message = [format!("{id}.{time}.").as_bytes(), body].concat();
    // There are several only while a key is replaced, and each costs a pass over the body.
    let tags = header(headers, "webhook-signature")?.split(' ').take(3);
    let mut tags = tags.filter_map(|tag| BASE64_STANDARD.decode(tag.strip_prefix("v1,")?).ok());
    Some(is_recent && tags.any(|tag| hmac::verify(&key, &message, &tag).is_ok()))
}

/// GitLab's secret token, which is the secret itself. Comparing tags hides even its length.
fn has_token(headers: &HeaderMap, secret: &str, key: &Key) -> Option<bool> {
    let (token, expected) = (headers.get("x-gitlab-token")?, hmac::sign(key, secret.as_bytes()));
    Some(hmac::verify(key, token.as_bytes(), expected.as_ref()).is_ok())
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    /// The tags were made with Python's `hmac` module.
    #[test]
    fn a_request_passes_only_with_one_of_the_secrets() {
        const SECRETS: &str = "old\r\n\r\nwhsec_\r\n tow line \r\nwhsec_dG93bGluZQ==";
        const TAG: &str = "5344ce447d34ec31eeaf2ba52d6c1554961b1bb1ac63e980754886193c9d8a83";
        let gitlabs = |time| {
            let tags = "v1,AAAA v1,UsOHOA8Dfirqas8BALrYKSjfhIgO5ybSQkV40Z8eTuU=";
            vec![("webhook-id", "7"), ("webhook-timestamp", time), ("webhook-signature", tags)]
        };
        let (githubs, cut) = (format!("sha256={TAG}"), format!("sha256={}", &TAG[..32]));
        let cases = [
            (vec![("x-hub-signature-256", githubs.as_str())], "{}", 0, true),
            (vec![("x-hub-signature-256", githubs.as_str())], "{ }", 0, false),
            (vec![("x-hub-signature-256", cut.as_str())], "{}", 0, false),
            (vec![("x-hub-signature-256", "sha256=")], "{}", 0, false),
            (vec![("x-gitea-signature", TAG)], "{}", 0, true),
            (vec![("x-gitea-signature", "no hex")], "{}", 0, false),
            (vec![("x-gitlab-token", "old")], "{}", 0, true),
            (vec![("x-gitlab-token", "ol")], "{}", 0, false),
            (vec![("x-gitlab-token", "")], "{}", 0, false),
            (gitlabs("1000"), "{}", 1300, true),
            (gitlabs("1000"), "{}", 1301, false),
            (gitlabs("1001"), "{}", 1000, false),
            (gitlabs("1000"), "{ }", 1000, false),
            (vec![], "{}", 0, false),
        ];
        for (pairs, body, second, expected) in cases {
            let now = Timestamp::from_second(second).unwrap();
            let verdict = is_signed(&headers(&pairs), body.as_bytes(), SECRETS, now);
            assert_eq!(verdict, expected, "{pairs:?} {body} {second}");
        }
    }
}
