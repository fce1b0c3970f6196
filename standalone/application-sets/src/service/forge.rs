//! The forges, and the conventions of their APIs for addresses, pages and rate limits.

use jiff::{SignedDuration, Timestamp};
use towline_git::header::{HeaderMap, LINK, RETRY_AFTER};
use url::Url;

/// GitHub's advice for a limit that names no end.
const DEFAULT_PAUSE: i64 = 60;
/// GitHub's limits last an hour, which is the longest of the three.
const LONGEST_PAUSE: i64 = 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Forge {
    GitHub,
    GitLab,
    Gitea,
}

impl Forge {
    pub(crate) fn named(name: &str) -> Option<Self> {
        match name {
            "github" => Some(Self::GitHub),
            "gitlab" => Some(Self::GitLab),
            "gitea" => Some(Self::Gitea),
            _ => None,
        }
    }

    /// Where a generator without an `api` asks.
    pub(crate) fn public_address(self) -> Option<&'static str> {
        match self {
            Self::GitHub => Some("https://api.github.com"),
            Self::GitLab => Some("https://gitlab.com"),
            Self::Gitea => None,
        }
    }

    /// The root of the API at an address, which may or may not include that.
    pub(crate) fn root(self, mut address: Url) -> Url {
        let host = address.host_str().unwrap_or_default();
        let suffix = match self {
            Self::GitHub if host.starts_with("api.") || host.contains(".api.") => "",
            Self::GitHub => "/api/v3",
            Self::GitLab => "/api/v4",
            Self::Gitea => "/api/v1",
        };
        let path = address.path().trim_end_matches('/');
        let path = format!("{}{suffix}", path.strip_suffix(suffix).unwrap_or(path));
        address.set_path(&path);
        address
    }

    /// The parameter that asks for the longest pages.
    pub(super) fn page_size(self) -> (&'static str, &'static str) {
        match self {
            Self::GitHub | Self::GitLab => ("per_page", "100"),
            Self::Gitea => ("limit", "50"),
        }
    }
}

fn number(headers: &HeaderMap, names: &[&str]) -> Option<i64> {
    names.iter().find_map(|name| headers.get(*name)?.to_str().ok()?.trim().parse().ok())
}

/// Whether a page says that another follows. Where a `Link` leads is never looked at: the next page
/// is asked for by its number, so no header can send a token elsewhere.
pub(super) fn has_next_page(headers: &HeaderMap) -> bool {
    let mut links = headers.get_all(LINK).iter().filter_map(|links| links.to_str().ok());
    links.any(|links| links.contains(r#"rel="next""#))
        || number(headers, &["x-next-page"]).is_some()
}

/// How many items all pages have. GitHub never says, and GitLab not above 10,000.
pub(super) fn total(headers: &HeaderMap) -> Option<usize> {
    number(headers, &["x-total", "x-total-count"])?.try_into().ok()
}

/// When to ask again, if an answer is a refusal under a rate limit. GitHub also sends those as 403.
pub(super) fn pause(
    status: u16,
    headers: &HeaderMap,
    body: &[u8],
    now: Timestamp,
) -> Option<Timestamp> {
    let is_used_up = number(headers, &["x-ratelimit-remaining", "ratelimit-remaining"]) == Some(0);
    let reset = number(headers, &["x-ratelimit-reset", "ratelimit-reset"]).filter(|_| is_used_up);
    let seconds = number(headers, &[RETRY_AFTER.as_str()])
        .or(reset.map(|reset| reset.saturating_sub(now.as_second())));
    let says_so = || String::from_utf8_lossy(body).contains("rate limit");
    let is_limited = status == 429 || status == 403 && (seconds.is_some() || says_so());
    let seconds = seconds.unwrap_or(DEFAULT_PAUSE).clamp(1, LONGEST_PAUSE);
    now.checked_add(SignedDuration::from_secs(seconds)).ok().filter(|_| is_limited)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_completed_as_argo_cds_clients_do() {
        let cases = [
            (Forge::GitHub, "https://api.github.com", "https://api.github.com/"),
            (Forge::GitHub, "https://git.example.com/", "https://git.example.com/api/v3"),
            (Forge::GitHub, "https://git.example.com/api/v3/", "https://git.example.com/api/v3"),
            (Forge::GitLab, "https://example.com/lab", "https://example.com/lab/api/v4"),
            (Forge::Gitea, "http://gitea:3000", "http://gitea:3000/api/v1"),
        ];
        for (forge, address, expected) in cases {
            assert_eq!(forge.root(address.parse().unwrap()).as_str(), expected);
        }
    }

    #[test]
    fn a_rate_limit_lasts_as_long_as_its_headers_say() {
        let cases: [(_, &[(&str, i64)], _, _); 8] = [
            (403, &[("x-ratelimit-remaining", 0), ("x-ratelimit-reset", 1300)], "", Some(300)),
            (403, &[("x-ratelimit-remaining", 9), ("x-ratelimit-reset", 1300)], "", None),
            (403, &[("retry-after", 7)], "", Some(7)),
            (403, &[], "You have exceeded a secondary rate limit", Some(60)),
            (429, &[("ratelimit-remaining", 0), ("ratelimit-reset", 900)], "", Some(1)),
            (429, &[("retry-after", i64::MAX)], "", Some(3600)),
            (429, &[], "", Some(60)),
            (200, &[("x-ratelimit-remaining", 0), ("x-ratelimit-reset", 1300)], "", None),
        ];
        for (status, given, body, expected) in cases {
            let headers = given.iter().map(|(name, n)| (name.parse().unwrap(), (*n).into()));
            let now = Timestamp::from_second(1000).unwrap();
            let until = pause(status, &headers.collect(), body.as_bytes(), now);
            assert_eq!(until.map(|until| until.as_second() - 1000), expected, "{status} {given:?}");
        }
    }
}
