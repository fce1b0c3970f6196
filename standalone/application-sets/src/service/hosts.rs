//! The servers that the admin lets generators send tokens to.
//!
//! A set names both a Secret and a server, so without this list its author could have any Secret
//! of the namespace sent to them.

use std::str::FromStr;

use url::{Origin, Url};

/// A server that may be sent a generator's token: `HOST[:PORT]` for HTTPS, or `http://HOST[:PORT]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenHost(Origin);

impl FromStr for TokenHost {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let url = if text.contains("://") { text.into() } else { format!("https://{text}") };
        let origin = Url::parse(&url).ok().filter(|url| {
            ["http", "https"].contains(&url.scheme())
                && url.path() == "/"
                && !text.contains(['*', '@'])
        });
        origin.map(|url| Self(url.origin())).ok_or(
            "write it like api.github.com or http://plugin.argocd:8080, with no path or wildcard",
        )
    }
}

pub(super) fn check(allowed: &[TokenHost], url: &Url) -> Result<(), String> {
    if allowed.contains(&TokenHost(url.origin())) {
        return Ok(());
    }
    let server = url.origin().ascii_serialization();
    Err(format!(
        "{server} may not be sent a token; to allow that, the admin must pass \
         --generator-token-hosts={server}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scheme_host_and_port_must_all_be_allowed() {
        let allowed = ["Git.example.com", "http://plugin:8080/"].map(|host| host.parse().unwrap());
        let cases = [
            ("https://git.example.com:443/api/v4", true),
            ("http://plugin:8080/a", true),
            ("http://git.example.com", false),
            ("https://git.example.com:8443", false),
            ("https://git.example.com.invalid", false),
            ("https://git.example.com@other.invalid", false),
            ("http://plugin", false),
        ];
        for (url, expected) in cases {
            assert_eq!(check(&allowed, &url.parse().unwrap()).is_ok(), expected, "{url}");
        }
        for host in ["", "*.example.com", "example.com/api", "ssh://example.com"] {
            assert!(host.parse::<TokenHost>().is_err(), "{host}");
        }
    }
}
