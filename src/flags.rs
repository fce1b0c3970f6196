//! Flags that `hub` and `agent` share, spelled as Go programs spell them.

use std::{
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    time::Duration,
};

use clap::{ArgAction, Args, builder::BoolishValueParser};
use futures::FutureExt;
use towline_application_sets::{Options, TokenHost};
use towline_git_sync::HealthScripts;
use towline_runtime::{Client, Leadership, LeaseTiming, SecretSource, Shutdown};
use towline_schema::meta::ObjectKey;

/// Makes a flag accept `--flag`, `--flag=true` and `--flag=false`.
pub(crate) trait Switch {
    fn switch(self, default: bool) -> Self;
}

impl Switch for clap::Arg {
    fn switch(self, default: bool) -> Self {
        self.action(ArgAction::Set)
            .num_args(0..=1)
            .require_equals(true)
            .value_name("BOOL")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true)
            .required(false)
            .default_missing_value("true")
            .default_value(if default { "true" } else { "false" })
    }
}

/// Declares flags that parse and do nothing, each with the reason that is shown for it.
macro_rules! inert_flags {
    ($($field:ident $([$($option:tt)*])?: $why:literal,)*) => {
        #[derive(Args)]
        #[command(next_help_heading = "Accepted, but without effect")]
        struct InertArgs {
            $(#[arg(long, help = $why, value_name = "VALUE", $($($option)*)?)] $field: Option<String>,)*
        }

        impl InertArgs {
            fn given(&self) -> impl Iterator<Item = (String, &'static str)> {
                [$((stringify!($field), self.$field.is_some(), $why),)*]
                    .into_iter()
                    .filter(|(_, is_given, _)| *is_given)
                    .map(|(field, _, why)| (field.replace('_', "-"), why))
            }
        }
    };
}
pub(crate) use inert_flags;

#[derive(Args)]
#[command(about = None, long_about = None)]
pub(crate) struct HealthScriptArgs {
    /// Health checks in Lua, each at DIR/GROUP/KIND/health.lua
    #[arg(
        long,
        env = "TOWLINE_HEALTH_SCRIPTS",
        value_name = "DIR",
        value_parser = |dir: &str| HealthScripts::read(dir.as_ref())
    )]
    health_scripts: Option<HealthScripts>,
}

impl HealthScriptArgs {
    pub(crate) fn scripts(&self) -> HealthScripts {
        self.health_scripts.clone().unwrap_or_default()
    }
}

/// A secret from a file, or else from a variable. Templates leave one that is off as an empty one.
pub(crate) fn secret(file: Option<&PathBuf>, variable: &str) -> Option<SecretSource> {
    let text = std::env::var(variable).ok().filter(|text| !text.trim().is_empty());
    file.cloned().map(SecretSource::File).or(text.map(SecretSource::Text))
}

/// Reads `90s`, `1h30m` or `0`.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|cause| format!("{cause}; write it like 90s or 1h30m"))
}

/// Reads `127.0.0.1:8080`, `localhost:8080`, or `:8080` for every interface.
pub(crate) fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let every_interface = text.strip_prefix(':').and_then(|port| port.parse::<u16>().ok());
    every_interface
        .map(|port| (Ipv4Addr::UNSPECIFIED, port).into())
        .or_else(|| text.to_socket_addrs().ok()?.next())
        .ok_or_else(|| "write it like 127.0.0.1:8080 or :8080".to_owned())
}

/// Every interface in a pod, where the kubelet must reach the probes; otherwise loopback.
pub(crate) fn default_listen_address(port: u16) -> SocketAddr {
    let in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    (if in_pod { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST }, port).into()
}

/// Shared with the commands that preview sets.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub(crate) struct GeneratorArgs {
    /// The only forges and plugins that generators may send a token to. Write http:// before one that has no TLS
    #[arg(
        long,
        env = "TOWLINE_GENERATOR_TOKEN_HOSTS",
        value_delimiter = ',', value_parser = token_host,
        value_name = "HOST[:PORT]"
    )]
    generator_token_hosts: Vec<Option<TokenHost>>,
}

/// Templates leave an empty list as an empty value.
fn token_host(text: &str) -> Result<Option<TokenHost>, &'static str> {
    (!text.trim().is_empty()).then(|| text.parse()).transpose()
}

impl GeneratorArgs {
    pub(crate) fn options(&self, repositories: towline_git::Options) -> Options {
        let mut options = Options::from(repositories);
        options.token_hosts = self.generator_token_hosts.iter().flatten().cloned().collect();
        options
    }
}

#[derive(Args)]
#[command(next_help_heading = "Leader election")]
pub(crate) struct ElectionArgs {
    /// Run without a lease. Safe only with one replica
    #[arg(long, switch = false)]
    pub(crate) disable_leader_election: bool,
    /// How long a standby waits for a silent leader
    #[arg(long, default_value = "137s", value_parser = duration, value_name = "DURATION")]
    leader_election_lease_duration: Duration,
    /// How long the leader goes on writing after its last renewal
    #[arg(long, default_value = "107s", value_parser = duration, value_name = "DURATION")]
    leader_election_renew_deadline: Duration,
    /// How often the leader renews its lease
    #[arg(long, default_value = "26s", value_parser = duration, value_name = "DURATION")]
    leader_election_retry_period: Duration,
}

/// Where a leader renews its lease.
#[derive(Clone, Copy)]
pub(crate) enum Renewal {
    /// Among its controllers, which takes no further thread or connection.
    Inline,
    /// Apart from them, as they may stall for seconds.
    Apart,
}

impl ElectionArgs {
    /// Runs `job` while this process holds `lease` on the server of `client`. Once the lease is
    /// lost, neither `client` nor `others` writes again, and the result is an error.
    pub(crate) async fn lead(
        &self,
        client: &Client,
        others: &[&Client],
        lease: ObjectKey,
        renewal: Renewal,
        shutdown: &Shutdown,
        job: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        if self.disable_leader_election {
            return job.await;
        }
        let timing = LeaseTiming::new(
            self.leader_election_lease_duration,
            self.leader_election_renew_deadline,
            self.leader_election_retry_period,
        )?;
        let apart = match renewal {
            Renewal::Inline => None,
            Renewal::Apart => Some(client.apart().await?),
        };
        let acquire = Leadership::acquire(client, lease.clone(), timing);
        let Some(mut leadership) = shutdown.run_until_cancelled(acquire).await else {
            return Ok(());
        };
        for other in others {
            leadership.restrain(other);
        }
        let hold = match &apart {
            Some(apart) => leadership.hold_apart(apart).left_future(),
            None => leadership.hold().right_future(),
        };
        let result = tokio::select! {
            result = job => result,
            () = hold => anyhow::bail!("lost the lease {lease}; exiting, so that a restart can stand by"),
        };
        leadership.release().await;
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_go() {
        for (text, seconds) in [("0", 0), ("1m0s", 60), ("1.5h", 5400), ("876000h", 876_000 * 3600)]
        {
            assert_eq!(duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        assert!(duration("10").is_err_and(|why| why.contains("like 90s")));
    }

    #[test]
    fn a_bare_port_means_every_interface() {
        assert_eq!(listen_address(":80"), Ok("0.0.0.0:80".parse().unwrap()));
        assert_eq!(listen_address("[::1]:80"), Ok("[::1]:80".parse().unwrap()));
        assert!(listen_address("80").is_err());
    }
}
