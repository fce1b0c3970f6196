//! The file that `--workload-source-config` names: OCM's for the driver, or for gRPC a kubeconfig.
//!
//! Either becomes a kubeconfig, so that certificates, tokens and proxies work as for any client.

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use http::uri::Authority;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Map, Value, json};
use towline_schema::yaml;

/// What carries the events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Driver {
    /// A gRPC server: towline's, OCM's or Maestro's.
    Grpc,
    /// An MQTT 5 broker.
    Mqtt,
}

/// Why the driver's file cannot be used. It never quotes a value, which may be a credential.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {cause}", file.display())]
pub struct ConfigError {
    file: PathBuf,
    cause: String,
}

impl ConfigError {
    pub(crate) fn new(file: &Path, cause: impl Display) -> Self {
        let cause = cause.to_string().lines().next().unwrap_or_default().into();
        Self { file: file.into(), cause }
    }
}

pub(crate) struct Config {
    /// The address as the file spells it, after which OCM names its records.
    pub(crate) address: String,
    pub(crate) is_kubeconfig: bool,
    pub(crate) server: kube::Config,
    pub(crate) settings: Settings,
    unknown_keys: Vec<String>,
}

/// The keys of both drivers' files.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Settings {
    ca_file: String,
    ca_data: String,
    client_cert_file: String,
    client_cert_data: String,
    client_key_file: String,
    client_key_data: String,

    url: String,
    token: String,
    token_file: String,
    pub(crate) keep_alive_config: KeepAlive,
    #[serde(deserialize_with = "duration")]
    pub(crate) server_healthiness_timeout: Option<Duration>,

    broker_host: String,
    pub(crate) username: String,
    pub(crate) password: String,
    pub(crate) keep_alive: Option<u16>,
    #[serde(deserialize_with = "duration")]
    pub(crate) dial_timeout: Option<Duration>,
    #[serde(rename = "pubQoS")]
    pub(crate) pub_qos: Option<u8>,
    #[serde(rename = "subQoS")]
    pub(crate) sub_qos: Option<u8>,
    pub(crate) topics: Topics,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct KeepAlive {
    pub(crate) enable: bool,
    #[serde(deserialize_with = "duration")]
    pub(crate) time: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub(crate) timeout: Option<Duration>,
}

/// `agentBroadcast` is not read: the agent serves one source, and asks that one directly.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Topics {
    pub(crate) source_events: String,
    pub(crate) agent_events: String,
    pub(crate) source_broadcast: String,
}

impl Config {
    pub(crate) async fn read(driver: Driver, file: &Path) -> Result<Self, ConfigError> {
        let read = async {
            let fields = fields(&fs::read(file).map_err(|cause| cause.to_string())?)?;
            if driver == Driver::Grpc && fields.contains_key("clusters") {
                let kubeconfig = Kubeconfig::read_from(file).map_err(|cause| cause.to_string())?;
                let server = load(kubeconfig).await?;
                let (address, settings) = (server.cluster_url.to_string(), Settings::default());
                let unknown_keys = Vec::new();
                return Ok(Self { address, is_kubeconfig: true, server, settings, unknown_keys });
            }
            Self::of_ocm(driver, fields).await
        };
        read.await.map_err(|cause| ConfigError::new(file, cause))
    }

    async fn of_ocm(driver: Driver, fields: Map<String, Value>) -> Result<Self, String> {
        let mut unknown_keys = Vec::new();
        let mut note = |key: serde_ignored::Path<'_>| unknown_keys.push(key.to_string());
        let fields = serde_ignored::Deserializer::new(Value::Object(fields), &mut note);
        let settings: Settings = serde_path_to_error::deserialize(fields)
            .map_err(|error| format!("the value of {} has the wrong form", error.path()))?;
        let (key, address) = match driver {
            Driver::Grpc => ("url", settings.url.clone()),
            Driver::Mqtt => ("brokerHost", settings.broker_host.clone()),
        };
        if !address.parse::<Authority>().is_ok_and(|it| it.port().is_some()) {
            return Err(format!("it needs {key}, written like hub.example.com:8090"));
        }
        let mut server = load(settings.kubeconfig(&address)?).await?;
        if driver == Driver::Mqtt {
            settings.topics.check()?;
            server.proxy_url = None;
        }
        Ok(Self { address, is_kubeconfig: false, server, settings, unknown_keys })
    }

    /// A misspelt `caFile` would otherwise turn TLS off without a word.
    pub(crate) fn warn_of_unknown_keys(&self) {
        for key in &self.unknown_keys {
            tracing::warn!("the key {key:?} in --workload-source-config has no effect");
        }
    }
}

impl Settings {
    fn kubeconfig(&self, address: &str) -> Result<Kubeconfig, String> {
        let token = match (self.token.trim(), self.token_file.as_str()) {
            ("", "") => String::new(),
            ("", file) => {
                fs::read_to_string(file).map_err(|it| format!("tokenFile {file}: {it}"))?
            }
            (token, _) => token.into(),
        };
        let authority = file_or_data("certificate-authority", &self.ca_file, &self.ca_data);
        let certificate =
            file_or_data("client-certificate", &self.client_cert_file, &self.client_cert_data);
        let key = file_or_data("client-key", &self.client_key_file, &self.client_key_data);
        if certificate.is_some() != key.is_some() {
            return Err("set both clientCertFile and clientKeyFile, or neither".into());
        }
        if !token.is_empty() && authority.is_none() {
            return Err("a token is sent only over TLS; set caFile or caData".into());
        }
        let scheme = if authority.is_some() || key.is_some() { "https" } else { "http" };
        let server = ("server".to_owned(), json!(format!("{scheme}://{address}")));
        let token = (!token.is_empty()).then(|| ("token".to_owned(), json!(token.trim())));
        let cluster: Map<_, _> = authority.into_iter().chain([server]).collect();
        let user: Map<_, _> = [certificate, key, token].into_iter().flatten().collect();
        let kubeconfig = json!({
            "current-context": "hub",
            "contexts": [{"name": "hub", "context": {"cluster": "hub", "user": "agent"}}],
            "clusters": [{"name": "hub", "cluster": cluster}],
            "users": [{"name": "agent", "user": user}],
        });
        serde_json::from_value(kubeconfig).map_err(|_| "its credentials cannot be read".into())
    }
}

impl Topics {
    /// Only one source can say that a work is missing, so the topics must name it.
    fn check(&self) -> Result<(), String> {
        for (key, topic, end) in [
            ("sourceEvents", &self.source_events, "sourceevents"),
            ("agentEvents", &self.agent_events, "agentevents"),
        ] {
            let levels: Vec<_> = topic.split('/').collect();
            if !matches!(levels[..], [_, source, _, _, last] if source != "+" && last == end) {
                return Err(format!(
                    "it needs topics.{key} for one source, like sources/maestro/consumers/+/{end}"
                ));
            }
        }
        Ok(())
    }
}

fn fields(file: &[u8]) -> Result<Map<String, Value>, String> {
    let documents = yaml::documents(file).map_err(|it| format!("line {} is not YAML", it.line))?;
    match documents.into_iter().next().map(|document| document.value) {
        Some(Value::Object(mut fields)) => {
            fields.retain(|_, value| !value.is_null());
            Ok(fields)
        }
        _ => Err("it holds no settings".into()),
    }
}

async fn load(kubeconfig: Kubeconfig) -> Result<kube::Config, String> {
    let options = KubeConfigOptions::default();
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
    config.map_err(|cause| cause.to_string())
}

/// A kubeconfig's entry for what is given in place, or else as a file.
fn file_or_data(key: &str, file: &str, data: &str) -> Option<(String, Value)> {
    match (file, data.split_whitespace().collect::<String>()) {
        (_, data) if !data.is_empty() => Some((format!("{key}-data"), data.into())),
        ("", _) => None,
        (file, _) => Some((key.into(), file.into())),
    }
}

/// Go's form, such as `1m30s`. Zero is the same as none.
fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let duration = match Value::deserialize(deserializer)? {
        Value::String(text) => humantime::parse_duration(&text).ok(),
        other => other.as_u64().map(Duration::from_nanos),
    };
    let duration = duration.ok_or_else(|| D::Error::custom("no duration"))?;
    Ok(Some(duration.min(Duration::from_hours(24))).filter(|duration| !duration.is_zero()))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn read(driver: Driver, text: &str) -> Result<Config, String> {
        Config::of_ocm(driver, fields(text.as_bytes())?).await
    }

    #[tokio::test]
    async fn ocms_files_are_read() {
        let text =
            "url: hub:8090\ntoken: ''\ncafile: x\nkeepAliveConfig: {enable: true, time: 1m0s}";
        let config = read(Driver::Grpc, text).await.unwrap();
        assert_eq!(config.address, "hub:8090");
        assert_eq!(config.server.cluster_url, "http://hub:8090/");
        assert_eq!(config.settings.keep_alive_config.time, Some(Duration::from_mins(1)));
        assert_eq!(config.unknown_keys, ["cafile"]);
    }

    #[tokio::test]
    async fn a_bad_file_is_refused_without_its_secrets() {
        let wildcard = "brokerHost: b:1\ntopics: {sourceEvents: sources/+/clusters/+/sourceevents}";
        let cases = [
            (Driver::Grpc, "", "no settings"),
            (Driver::Grpc, "token: [hunter2", "not YAML"),
            (Driver::Grpc, "url: https://hub:8090", "needs url"),
            (Driver::Grpc, "url: hub", "needs url"),
            (Driver::Grpc, "url: hub:1\ntoken: hunter2", "only over TLS"),
            (Driver::Grpc, "url: hub:1\nclientKeyData: hunter2", "or neither"),
            (Driver::Grpc, "url: hub:1\ntokenFile: /nonexistent", "tokenFile /nonexistent"),
            (Driver::Grpc, "url: hub:1\nserverHealthinessTimeout: hunter2", "serverHealth"),
            (Driver::Mqtt, "url: hub:1", "needs brokerHost"),
            (Driver::Mqtt, "brokerHost: b:1\npassword: [hunter2]", "of password"),
            (Driver::Mqtt, wildcard, "topics.sourceEvents for one source"),
        ];
        for (driver, text, complaint) in cases {
            let error = read(driver, text).await.err().unwrap();
            assert!(error.contains(complaint) && !error.contains("hunter2"), "{text}: {error}");
        }
    }
}
