//! The addresses of repositories.

use crate::Error;

/// How a repository is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Transport {
    Http,
    Ssh,
    Local,
    /// An OCI registry.
    Oci,
}

/// An address that is safe to pass to a program, and to show.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub(crate) transport: Transport,
    pub(crate) url: String,
    /// With its port, if the address has one.
    pub(crate) host: String,
}

/// An address as `scheme://user@host` and the rest, or in scp's spelling, `user@host:path`.
struct Parts<'a> {
    scheme: Option<&'a str>,
    user: Option<&'a str>,
    host: &'a str,
    path: &'a str,
}

impl<'a> Parts<'a> {
    fn of(url: &'a str) -> Self {
        let (scheme, rest) = url.split_once("://").map_or((None, url), |(a, b)| (Some(a), b));
        let ends: &[char] = if scheme.is_some() { &['/'] } else { &[':', '/'] };
        let (authority, path) = rest.split_at(rest.find(ends).unwrap_or(rest.len()));
        let (user, host) =
            authority.rsplit_once('@').map_or((None, authority), |(a, b)| (Some(a), b));
        Self { scheme, user, host, path }
    }
}

impl Address {
    /// Also returns the user of an HTTP address, which is taken out of it: it may be a token.
    pub(crate) fn parse(url: &str) -> Result<(Self, Option<String>), Error> {
        let url = url.trim();
        let refuse = |why: &str| Err(Error::Invalid(format!("the repository's address {why}")));
        if holds_password(url) {
            return refuse("holds a password; move that to a repository Secret");
        }
        let Parts { scheme, user, host, path } = Parts::of(url);
        let transport = match scheme {
            Some("http" | "https") => Transport::Http,
            Some("ssh") => Transport::Ssh,
            Some("oci") if user.is_none() => Transport::Oci,
            Some("file") if host.is_empty() => Transport::Local,
            None if url.starts_with('/') => Transport::Local,
            None if path.starts_with(':') && !path.starts_with("::") => Transport::Ssh,
            _ => return refuse("must start with https://, http://, ssh://, oci:// or user@host:"),
        };
        let is_plain = |name: &str| {
            !name.is_empty()
                && !name.starts_with('-')
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]+%".contains(c))
        };
        let names_are_plain = is_plain(host) && user.is_none_or(is_plain);
        if url.contains(char::is_control) || !(transport == Transport::Local || names_are_plain) {
            return refuse("is malformed");
        }
        let (url, user) = match (transport, scheme) {
            (Transport::Http, Some(scheme)) => (format!("{scheme}://{host}{path}"), user),
            _ => (url.to_owned(), None),
        };
        Ok((Self { transport, url, host: host.to_owned() }, user.map(str::to_owned)))
    }

    pub(crate) fn host_name(&self) -> &str {
        let with_port = self.host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        with_port.map_or(&self.host, |(name, _)| name)
    }

    /// What follows the host, without the `/` or `:` between them.
    pub(crate) fn path(&self) -> &str {
        Parts::of(&self.url).path.get(1..).unwrap_or_default()
    }

    /// All that comes before the path.
    pub(crate) fn origin(&self) -> &str {
        self.url.strip_suffix(Parts::of(&self.url).path).unwrap_or(&self.url)
    }

    /// Where a submodule's `./a` or `../b` leads from here. It cannot leave the host.
    pub(crate) fn join(&self, relative: &str) -> Option<String> {
        let path = Parts::of(&self.url).path;
        let (separator, path) = path.split_at_checked(1)?;
        let mut steps: Vec<_> = path.trim_end_matches('/').split('/').collect();
        for step in relative.split('/') {
            match step {
                "." | "" => {}
                ".." => drop(steps.pop()?),
                name => steps.push(name),
            }
        }
        Some(format!("{}{separator}{}", self.origin(), steps.join("/")))
    }

    /// The same address on a host of another name.
    pub(crate) fn on_host(&self, name: &str) -> String {
        let Parts { host, path, .. } = Parts::of(&self.url);
        let before = self.origin().strip_suffix(host).unwrap_or_default();
        let port = host.strip_prefix(self.host_name()).unwrap_or_default();
        format!("{before}{name}{port}{path}")
    }
}

/// Whether an address has a password in it, and so must not be copied anywhere.
pub fn holds_password(url: &str) -> bool {
    let Parts { scheme, user, host, path } = Parts::of(url.trim());
    let is_cut_short = if scheme.is_some() {
        // A slash in a password makes its start look like a port.
        let port = host.rsplit_once(':').filter(|_| !host.ends_with(']'));
        path.contains('@') && port.is_some_and(|(_, port)| port.parse::<u16>().is_err())
    } else {
        // In `user:password@host:path`, the user looks like the host.
        path.starts_with(':') && path.split_once('@').is_some_and(|(_, rest)| rest.contains(':'))
    };
    is_cut_short || user.is_some_and(|user| user.contains(':'))
}

/// An address, or a pattern of addresses, in the form in which Argo CD compares them.
pub fn normalise(url: &str) -> String {
    let url = url.trim().to_lowercase();
    let url = match Parts::of(&url) {
        Parts { scheme: None, user: Some(_), path, .. } if path.starts_with(':') => {
            url.replacen(':', "/", 1)
        }
        _ => url.strip_prefix("ssh://").unwrap_or(&url).to_owned(),
    };
    let url = url.trim_end_matches('/');
    url.strip_suffix(".git").unwrap_or(url).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_names_a_transport_or_is_refused() {
        use Transport::*;
        let cases = [
            ("https://example.com/a.git", Some(Http)),
            (" http://[::1]:3000/a\n", Some(Http)),
            ("ssh://git@example.com:22/a", Some(Ssh)),
            ("git@example.com:a/b.git", Some(Ssh)),
            ("file:///srv/a", Some(Local)),
            ("/srv/my repo", Some(Local)),
            ("", None),
            ("../a", None),
            ("example.com/a", None),
            ("git://example.com/a", None),
            ("--upload-pack=x:y", None),
            ("ssh://-oProxyCommand=x/a", None),
            ("ssh://-x@example.com/a", None),
            ("ext::sh -c x", None),
            ("https://example.com/a\nb", None),
        ];
        for (url, expected) in cases {
            assert_eq!(
                Address::parse(url).ok().map(|parsed| parsed.0.transport),
                expected,
                "{url}"
            );
        }
    }

    #[test]
    fn an_address_keeps_no_credential() {
        let (address, user) = Address::parse("https://token@example.com:8443/a@b").unwrap();
        assert_eq!(address.url, "https://example.com:8443/a@b");
        assert_eq!((address.host_name(), user.as_deref()), ("example.com", Some("token")));
        let refusal = Address::parse("https://me:hunter2@example.com/a").unwrap_err().to_string();
        assert!(refusal.contains("repository Secret") && !refusal.contains("hunter2"), "{refusal}");
    }

    #[test]
    fn a_relative_address_stays_on_its_host() {
        let cases = [
            ("https://example.com/a/b.git/", "../c.git", Some("https://example.com/a/c.git")),
            ("git@example.com:a/b", "../../c/d", Some("git@example.com:c/d")),
            ("/srv/a", "./b", Some("/srv/a/b")),
            ("https://example.com/a", "../../example.org/b", None),
        ];
        for (url, relative, expected) in cases {
            assert_eq!(Address::parse(url).unwrap().0.join(relative).as_deref(), expected, "{url}");
        }
    }

    #[test]
    fn spellings_of_one_repository_compare_equal() {
        assert_eq!(normalise("git@Example.com:a/b.git"), normalise("ssh://git@example.com/a/b"));
        assert_eq!(normalise("https://example.com/A.git/ "), "https://example.com/a");
    }

    #[test]
    fn a_password_is_found_where_it_upsets_the_address() {
        for url in ["https://me:pa/ss@host/r", "https://me:/ss@host/r", "me:pass@host:r"] {
            assert!(holds_password(url), "{url}");
        }
        for url in ["https://host:8443/a@b", "http://[::1]/a@b", "git@host:a@b", "/srv/a@b:c"] {
            assert!(!holds_password(url), "{url}");
        }
    }
}
