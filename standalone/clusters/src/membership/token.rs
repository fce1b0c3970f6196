//! An agent's token, and the kubeconfig that carries it.

use std::{fs, io::Write, path::Path, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;
use k8s_openapi::api::{authentication::v1::TokenRequest, core::v1::ServiceAccount};
use kube::config::Kubeconfig;
use serde::Deserialize;
use serde_json::json;
use tempfile::NamedTempFile;
use towline_runtime::{Api, Client};

use super::{ClusterName, Error};

/// A service-account token. It cannot be printed by accident.
pub struct Token {
    pub(super) secret: String,
    claims: Claims,
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    #[serde(with = "jiff::fmt::serde::timestamp::second::required")]
    iat: Timestamp,
    #[serde(with = "jiff::fmt::serde::timestamp::second::required")]
    exp: Timestamp,
}

impl Token {
    /// Asks the hub for a new one, which stores nothing there. The hub may shorten its life.
    pub(super) async fn request(
        hub: &Client,
        cluster: &ClusterName,
        lifetime: Duration,
    ) -> Result<Self, Error> {
        let accounts = Api::<ServiceAccount>::new(hub).decoded_as::<TokenRequest>();
        let request = json!({"spec": {"expirationSeconds": lifetime.as_secs()}});
        let answer = accounts.create_subresource(&cluster.account(), "token", &request).await?;
        answer.status.and_then(|status| Self::read(&status.token)).ok_or(Error::NoToken)
    }

    /// Reads what a token says of itself. Whether that is true is for the hub to judge.
    fn read(secret: &str) -> Option<Self> {
        let payload = URL_SAFE_NO_PAD.decode(secret.split('.').nth(1)?).ok()?;
        Some(Self { claims: serde_json::from_slice(&payload).ok()?, secret: secret.into() })
    }

    /// When the hub will stop accepting it.
    pub fn expires(&self) -> Timestamp {
        self.claims.exp
    }

    pub(super) fn lifetime(&self) -> Duration {
        self.claims.exp.duration_since(self.claims.iat).unsigned_abs()
    }

    /// A token from the future counts as old, so that a slow clock cannot let it expire.
    pub(super) fn age(&self, now: Timestamp) -> Duration {
        now.duration_since(self.claims.iat).unsigned_abs()
    }
}

/// The text of the kubeconfig with which an agent reaches the hub.
pub struct AgentKubeconfig(String);

impl AgentKubeconfig {
    /// Reads a file, which may turn out to be any other.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let bytes = fs::read(path).map_err(|cause| Error::File { path: path.into(), cause })?;
        Ok(Self::from_bytes(&bytes))
    }

    /// The whole text, token included.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The token that it holds for the agent of `cluster`.
    pub fn token(&self, cluster: &ClusterName) -> Option<Token> {
        // Found in the text, so that a new token can take its place and leave the rest as it is.
        let words = self.0.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
        words.filter_map(Token::read).find(|token| token.claims.sub == cluster.user())
    }

    /// Replaces a file in one step, with one that only its owner can read.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        let save = || {
            let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
            if target.metadata().is_ok_and(|target| !target.is_file()) {
                return Err(std::io::Error::other("it is not a regular file"));
            }
            let mut file = NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
            file.write_all(self.0.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(target).map(drop).map_err(|failure| failure.error)
        };
        save().map_err(|cause| Error::File { path: path.into(), cause })
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        Self(String::from_utf8_lossy(bytes).into_owned())
    }

    pub(super) fn leads_to(&self, server: &str) -> bool {
        let clusters =
            Kubeconfig::from_yaml(&self.0).map(|config| config.clusters).unwrap_or_default();
        clusters.into_iter().any(|named| {
            named.cluster.and_then(|cluster| cluster.server).as_deref() == Some(server)
        })
    }

    pub(super) fn renewed(&self, old: &Token, new: &Token) -> Self {
        Self(self.0.replace(&old.secret, &new.secret))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jwt(cluster: &str, issued: i64) -> String {
        let sub = format!("system:serviceaccount:{cluster}:towline-agent");
        let claims = json!({"sub": sub, "iat": issued, "exp": issued + 600});
        format!("e30.{}.c2ln", URL_SAFE_NO_PAD.encode(claims.to_string()))
    }

    #[test]
    fn a_renewal_changes_only_the_clusters_own_token() {
        let file = |issued| {
            let (other, own) = (jwt("b", 1), jwt("a", issued));
            format!("# by hand\r\nusers:\r\n- token: {other}\r\n- {{\"token\":\"{own}\"}}")
        };
        let (before, cluster) = (AgentKubeconfig(file(1)), "a".parse().unwrap());
        let old = before.token(&cluster).unwrap();
        assert_eq!(old.lifetime(), Duration::from_mins(10));

        assert_eq!(before.renewed(&old, &Token::read(&jwt("a", 2)).unwrap()).0, file(2));
        assert!(before.token(&"c".parse().unwrap()).is_none());
    }
}
