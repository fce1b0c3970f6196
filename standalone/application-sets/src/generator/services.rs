//! The `scmProvider`, `pullRequest` and `plugin` generators, up to the query that each one asks.

use std::time::Duration;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use towline_git::{Credentials, GitHubApp};
use url::Url;

use crate::{
    budget::Budget,
    inputs::{Inputs, Stop, secret_field},
    params::{self, Params},
    service::{Forge, Login, Query, Question, Server, pulls, repositories},
    spec::read,
};

const DEFAULT_INTERVAL: Duration = Duration::from_mins(30);
const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_PATIENCE: Duration = Duration::from_mins(5);
/// Where a plugin's token is, unless its reference names a Secret.
const DEFAULT_SECRET: &str = "argocd-secret";
const APP_ADDRESS: &str = "githubAppEnterpriseBaseUrl";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ScmProvider {
    #[serde(default)]
    filters: Vec<repositories::Filter>,
    #[serde(default)]
    clone_protocol: repositories::CloneProtocol,
    requeue_after_seconds: Option<i64>,
    #[serde(flatten)]
    forge: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PullRequest {
    #[serde(default)]
    filters: Vec<pulls::Filter>,
    #[serde(default)]
    continue_on_repo_not_found_error: bool,
    requeue_after_seconds: Option<i64>,
    #[serde(flatten)]
    forge: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Plugin {
    config_map_ref: Named,
    #[serde(default)]
    input: Input,
    requeue_after_seconds: Option<i64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Input {
    parameters: Option<Map<String, Value>>,
}

/// The settings below a forge's name that say how to reach it, and the `rest`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "the settings of a forge")]
struct Access {
    #[serde(default)]
    api: String,
    token_ref: Option<KeyRef>,
    #[serde(default)]
    app_secret_name: String,
    #[serde(default)]
    insecure: bool,
    ca_ref: Option<KeyRef>,
    #[serde(flatten)]
    rest: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyRef {
    #[serde(rename = "secretName", alias = "configMapName")]
    name: String,
    key: String,
}

impl ScmProvider {
    pub(super) fn query(self, inputs: &Inputs) -> Result<Query, Stop> {
        let (forge, access, group) = only_forge::<repositories::Group>(&self.forge)?;
        if group.owner.0.is_empty() {
            return Err("name the organization, group or owner to list".to_owned().into());
        }
        let server = access.server(forge, &group.owner.0, inputs)?;
        let search =
            repositories::Search { group, filters: self.filters, protocol: self.clone_protocol };
        Ok(query(server, Question::Repositories(forge, search), self.requeue_after_seconds))
    }
}

impl PullRequest {
    pub(super) fn query(self, inputs: &Inputs) -> Result<Query, Stop> {
        let (forge, access, repository) = only_forge::<pulls::Repository>(&self.forge)?;
        if repository.repo.0.is_empty() || repository.owner.is_empty() != (forge == Forge::GitLab) {
            return Err("name the owner and repo, or for GitLab the project".to_owned().into());
        }
        let server = access.server(forge, &repository.owner, inputs)?;
        let may_be_missing = self.continue_on_repo_not_found_error;
        let search = pulls::Search { repository, filters: self.filters, may_be_missing };
        Ok(query(server, Question::Pulls(forge, search), self.requeue_after_seconds))
    }
}

impl Plugin {
    pub(super) fn query(&self, set: &str, inputs: &Inputs) -> Result<Query, Stop> {
        let name = &self.config_map_ref.name;
        let refuse = |cause: &str| format!("ConfigMap {name}: {cause}");
        let base = address(inputs.config_value(name, "baseUrl")?);
        let base = base.map_err(|cause| refuse(&format!("baseUrl {cause}")))?;
        let reference = inputs.config_value(name, "token")?.strip_prefix('$');
        let reference = reference.ok_or_else(|| refuse("token must read $KEY or $SECRET:KEY"))?;
        let (secret, key) = reference.split_once(':').unwrap_or((DEFAULT_SECRET, reference));
        let login = Some(Login::Token(inputs.secret_value(secret, key)?));
        let seconds = inputs.config_value(name, "requestTimeout").map_or(Ok(0), str::parse);
        let patience = match seconds.map_err(|_| refuse("requestTimeout must count seconds"))? {
            0 => DEFAULT_PATIENCE,
            seconds => Duration::from_secs(seconds).min(LONGEST_PATIENCE),
        };
        let server = Server { base, login, trust: Credentials::default(), patience };
        let request = json!({"applicationSetName": set, "input": self.input()});
        Ok(query(server, Question::Plugin(request.to_string()), self.requeue_after_seconds))
    }

    /// Gives each of the plugin's rows the input that it answered.
    pub(super) fn with_input(&self, mut rows: Vec<Params>) -> Vec<Params> {
        let generator = params::from_json(&json!({"input": self.input()}));
        for row in &mut rows {
            row.insert("generator".into(), generator.clone());
        }
        rows
    }

    fn input(&self) -> Value {
        self.input.parameters.as_ref().map_or_else(|| json!({}), |it| json!({"parameters": it}))
    }
}

/// The rows that a query's answer has.
pub(super) fn rows(
    query: Query,
    inputs: &Inputs,
    budget: &Budget,
    doubt: &mut Option<String>,
) -> Result<Vec<Params>, Stop> {
    let answer = inputs.answer(query)?;
    budget.spend(answer.size)?;
    *doubt = answer.doubt.clone().or(doubt.take());
    Ok(answer.rows.clone())
}

fn query(server: Server, question: Question, requeue_after_seconds: Option<i64>) -> Query {
    let interval = requeue_after_seconds.map_or(Some(DEFAULT_INTERVAL), |seconds| {
        Some(Duration::from_secs(u32::try_from(seconds).ok().filter(|it| *it > 0)?.into()))
    });
    Query { server, question, interval }
}

/// What is left of a generator's settings must be one forge, with settings of its own.
fn only_forge<T: DeserializeOwned>(
    left: &Map<String, Value>,
) -> Result<(Forge, Access, T), String> {
    if let Some(name) = left.keys().find(|name| Forge::named(name).is_none()) {
        return Err(format!("{name:?} is not supported; the forges are github, gitlab and gitea"));
    }
    let mut forges = left.iter().filter_map(|(name, it)| Some((name, Forge::named(name)?, it)));
    let (Some((name, forge, settings)), None) = (forges.next(), forges.next()) else {
        return Err("give one of github, gitlab and gitea".into());
    };
    let below = |cause| format!("{name}: {cause}");
    let access: Access = read(settings).map_err(below)?;
    let rest = read(&access.rest).map_err(below)?;
    Ok((forge, access, rest))
}

impl Access {
    fn server(&self, forge: Forge, owner: &str, inputs: &Inputs) -> Result<Server, Stop> {
        let app = Some(&self.app_secret_name).filter(|it| forge == Forge::GitHub && !it.is_empty());
        let app = app.map(|name| inputs.secret(name)).transpose()?;
        let apps_own = app.map(|secret| secret_field(secret, APP_ADDRESS)).unwrap_or_default();
        let api = [self.api.trim(), &apps_own].into_iter().find(|api| !api.is_empty());
        let api = api.or(forge.public_address()).ok_or_else(|| "give its api".to_owned())?;
        let base = forge.root(address(api).map_err(|cause| format!("api {cause}"))?);
        let login = match (app, &self.token_ref) {
            (Some(secret), _) => Some(Login::App(github_app(secret, &base)?, owner.into())),
            (None, Some(KeyRef { name, key })) => {
                Some(Login::Token(inputs.secret_value(name, key)?))
            }
            (None, None) => None,
        };
        let mut trust = Credentials::default();
        trust.insecure = self.insecure;
        if let Some(KeyRef { name, key }) = &self.ca_ref {
            trust.authorities = inputs.config_value(name, key)?.into();
        }
        Ok(Server { base, login, trust, patience: DEFAULT_PATIENCE })
    }
}

/// The app signs in where the listing is asked for, so that only that server need be allowed.
fn github_app(secret: &kube::core::DynamicObject, api: &Url) -> Result<GitHubApp, String> {
    let fields = ["githubAppID", "githubAppInstallationID", "githubAppPrivateKey"];
    let fields = fields.map(|name| (name, secret_field(secret, name)));
    let fields = fields.into_iter().chain([(APP_ADDRESS, api.to_string())]);
    let data = fields.map(|(name, value)| (name.into(), ByteString(value.into()))).collect();
    let typed = Secret { metadata: secret.metadata.clone(), data: Some(data), ..Secret::default() };
    let app = GitHubApp::from_secret(&typed).map_err(|cause| cause.to_string())?;
    app.ok_or_else(|| "the Secret in appSecretName has no githubAppPrivateKey; add it".into())
}

/// An error does not quote the address, which may hold a password.
fn address(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.ok_or("must be an address that starts with https:// or http://")?;
    let is_bare = url.username().is_empty() && url.password().is_none() && url.query().is_none();
    is_bare.then_some(url).ok_or("may hold no login or query; put a token into a Secret")
}
