//! The agent's half: trading its token for a new one, long before that expires.

use std::{convert::Infallible, path::PathBuf, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde::de::IgnoredAny;
use serde_json::json;
use towline_runtime::{Api, Client};
use towline_schema::meta::ObjectKey;

use super::{AgentKubeconfig, ClusterName, Error, Token};

/// The key of the kubeconfig in a Secret.
const SECRET_KEY: &str = "kubeconfig";
/// A token is renewed after this fraction of its life. The rest is the outage that it survives.
const RENEWALS_PER_LIFE: u32 = 10;
/// Timers stand still while a machine is suspended, so none is trusted for long.
const LONGEST_PAUSE: Duration = Duration::from_mins(10);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(30);

/// Where an agent's hub kubeconfig is kept. The agent's client follows the file as it changes.
#[non_exhaustive]
pub enum Keeper {
    /// A file that the agent may replace.
    File(PathBuf),
    /// The Secret, on this cluster, from which the kubelet mounts the file.
    Secret(Client, ObjectKey),
}

/// Renews the token in the kept kubeconfig until the future is dropped, by default after a tenth
/// of its life. A credential that [`join`](super::join) did not make is left alone.
pub async fn keep_renewed(
    hub: &Client,
    cluster: &str,
    keeper: Keeper,
    interval: Option<Duration>,
) -> Infallible {
    let Ok(cluster) = cluster.parse() else { return std::future::pending().await };
    let renewer = Renewer { hub: hub.unrestrained(), cluster, keeper, interval };
    let mut last_problem = None;
    loop {
        let outcome = renewer.renew_if_due().await;
        if let Some(problem) =
            outcome.as_ref().err().filter(|&problem| Some(problem) != last_problem.as_ref())
        {
            tracing::error!("{problem}");
        }
        let pause = outcome.as_ref().map_or(interval.unwrap_or(RETRY).min(RETRY), |&pause| pause);
        last_problem = outcome.err();
        tokio::time::sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

struct Renewer {
    hub: Client,
    cluster: ClusterName,
    keeper: Keeper,
    interval: Option<Duration>,
}

impl Renewer {
    /// Returns the time until the next renewal, or what an operator should know.
    async fn renew_if_due(&self) -> Result<Duration, String> {
        let loaded = self.keeper.load().await;
        let (kubeconfig, version) =
            loaded.map_err(|cause| format!("cannot renew the hub token: {cause}"))?;
        let Some(old) = kubeconfig.token(&self.cluster) else { return Ok(LONGEST_PAUSE) };
        let usual = old.lifetime() / RENEWALS_PER_LIFE;
        let interval = self.interval.map_or(usual, |asked| asked.min(old.lifetime() / 2));
        if let Some(rest) = interval.checked_sub(old.age(Timestamp::now())) {
            // Otherwise a revoked token would be explained only when its renewal falls due.
            return match self.hub.get_path::<IgnoredAny>("/version").await {
                Err(error) if error.code() == Some(401) => {
                    Err(self.explain(&error.into(), old.expires()))
                }
                _ => Ok(rest),
            };
        }
        let renew = async {
            // The cluster may just have been joined to another hub, under the same name.
            if !kubeconfig.leads_to(self.hub.server()) {
                return Err(Error::Misplaced(self.keeper.to_string()));
            }
            let new = Token::request(&self.hub, &self.cluster, old.lifetime()).await?;
            self.keeper.store(&kubeconfig.renewed(&old, &new), version).await?;
            tracing::info!(expires = %new.expires(), "renewed the hub token");
            Ok(interval)
        };
        renew.await.map_err(|error| self.explain(&error, old.expires()))
    }

    fn explain(&self, error: &Error, expires: Timestamp) -> String {
        let rejoin = format!(
            "Workloads keep running. To rejoin, run `towline cluster add {}` against the hub, with \
             the same flags as before but no --label, and apply its output here",
            self.cluster
        );
        match error {
            _ if expires < Timestamp::now() => {
                format!("the hub token expired at {expires}. {rejoin}")
            }
            Error::Request(refusal) if refusal.code() == Some(401) => {
                format!("the hub has revoked this agent's token. {rejoin}")
            }
            Error::File { .. } => format!(
                "cannot keep a new hub token, and the old one expires at {expires}: {error}; if \
                 the file is a mounted Secret, name that with --hub-kubeconfig-secret"
            ),
            _ => format!("cannot renew the hub token, which expires at {expires}: {error}"),
        }
    }
}

impl Keeper {
    /// The kubeconfig, and the version of the Secret that it came from.
    async fn load(&self) -> Result<(AgentKubeconfig, Option<String>), Error> {
        match self {
            Self::File(path) => Ok((AgentKubeconfig::read(path)?, None)),
            Self::Secret(spoke, key) => {
                let secret = Api::<Secret>::new(spoke).get(key).await?.unwrap_or_default();
                let text = secret.data.as_ref().and_then(|data| data.get(SECRET_KEY));
                let text = text.ok_or_else(|| Error::Misplaced(self.to_string()))?;
                Ok((AgentKubeconfig::from_bytes(&text.0), secret.metadata.resource_version))
            }
        }
    }

    async fn store(&self, new: &AgentKubeconfig, version: Option<String>) -> Result<(), Error> {
        match self {
            Self::File(path) => new.save(path),
            Self::Secret(spoke, key) => {
                let patch = json!({
                    "metadata": {"resourceVersion": version},
                    "stringData": {SECRET_KEY: new.as_str()},
                });
                Api::<Secret>::new(spoke).merge_patch(key, &patch).await?;
                Ok(())
            }
        }
    }
}

impl std::fmt::Display for Keeper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Secret(_, key) => write!(f, "Secret {key}"),
        }
    }
}
