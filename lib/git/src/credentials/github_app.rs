//! Signing in as a GitHub App, which trades its key for tokens that last an hour.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue};
use ring::{
    digest::{SHA256, digest},
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;
use tokio::sync::Mutex as AsyncMutex;
use towline_schema::meta::{Meta, ObjectKey};
use url::Url;

use super::secret::field;
use crate::{Error, Http, Response};

const PUBLIC_API: &str = "https://api.github.com";
/// A token is not handed out this close to its end, so that it outlasts the longest fetch.
const MARGIN: Duration = Duration::from_mins(5);

/// The tokens of this process, by a digest of what each was asked with.
static TOKENS: Mutex<BTreeMap<Vec<u8>, Arc<Slot>>> = Mutex::new(BTreeMap::new());

/// A token, and the time until which it is handed out. Its lock is held while one is asked for.
type Slot = AsyncMutex<Option<(String, Instant)>>;

/// A GitHub App, as a repository Secret describes it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct GitHubApp {
    secret: ObjectKey,
    id: u64,
    installation: Option<u64>,
    private_key: String,
    api: String,
    /// The certificates to trust for the API's host, in PEM.
    pub(super) authorities: String,
}

#[derive(Deserialize)]
struct Installation {
    id: u64,
}

#[derive(Deserialize)]
struct Token {
    token: String,
    expires_at: Timestamp,
}

impl GitHubApp {
    /// The app that a `repository` or `repo-creds` Secret describes, if it has an app's key.
    pub fn from_secret(secret: &Secret) -> Result<Option<Self>, Error> {
        let private_key = field(secret, "githubAppPrivateKey").to_owned();
        if private_key.is_empty() {
            return Ok(None);
        }
        let number = |name| {
            field(secret, name).parse::<u64>().map_err(|_| {
                Error::Invalid(format!("Secret {}: {name} must be a number", secret.key()))
            })
        };
        let installation = match field(secret, "githubAppInstallationID") {
            "" | "0" => None,
            _ => Some(number("githubAppInstallationID")?),
        };
        let api = match field(secret, "githubAppEnterpriseBaseUrl") {
            "" => PUBLIC_API.to_owned(),
            enterprise => enterprise.trim_end_matches('/').to_owned(),
        };
        let (id, authorities) = (number("githubAppID")?, String::new());
        Ok(Some(Self { secret: secret.key(), id, installation, private_key, api, authorities }))
    }

    /// The address of the API that [`GitHubApp::token`] asks.
    pub fn api(&self) -> &str {
        &self.api
    }

    pub(super) fn host_name(&self) -> String {
        Url::parse(&self.api).ok().and_then(|api| Some(api.host_str()?.into())).unwrap_or_default()
    }

    /// A token with some minutes left, which all callers share. If the Secret names no
    /// installation, it is that on the account `owner`.
    pub async fn token(&self, http: &Http, owner: &str) -> Result<String, Error> {
        let slot = self.slot(owner);
        let mut slot = slot.lock().await;
        if let Some((token, _)) = slot.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(token.clone());
        }
        let Token { token, expires_at } = self.ask_for_token(http, owner).await?;
        let left = Duration::try_from(Timestamp::now().duration_until(expires_at));
        *slot =
            Some((token.clone(), Instant::now() + left.unwrap_or(MARGIN).saturating_sub(MARGIN)));
        Ok(token)
    }

    fn slot(&self, owner: &str) -> Arc<Slot> {
        let account = self.installation.ok_or_else(|| owner.to_lowercase());
        let asked_with = format!("{:?}", (&self.api, self.id, account, &self.private_key));
        let key = digest(&SHA256, asked_with.as_bytes()).as_ref().to_vec();
        let mut tokens = TOKENS.lock();
        tokens.retain(|_, slot| {
            let Some(unused) = Arc::get_mut(slot) else { return true };
            unused.get_mut().as_ref().is_some_and(|(_, until)| Instant::now() < *until)
        });
        Arc::clone(tokens.entry(key).or_default())
    }

    async fn ask_for_token(&self, http: &Http, owner: &str) -> Result<Token, Error> {
        let (api, headers) = (&self.api, self.headers()?);
        let installation = if let Some(installation) = self.installation {
            installation
        } else {
            let url = |kind| format!("{api}/{kind}/{owner}/installation");
            let mut found = http.get(&url("orgs"), headers.clone()).await?;
            if found.status == 404 {
                found = http.get(&url("users"), headers.clone()).await?;
            }
            self.read::<Installation>(&found)?.id
        };
        let url = format!("{api}/app/installations/{installation}/access_tokens");
        self.read(&http.post(&url, headers, Vec::new()).await?)
    }

    /// The answer's body is never quoted, as it may hold a token.
    fn read<T: DeserializeOwned>(&self, answer: &Response) -> Result<T, Error> {
        let why = match answer.status {
            200..300 => match serde_json::from_slice(&answer.body) {
                Ok(read) => return Ok(read),
                Err(_) => "the server is not GitHub's API; check githubAppEnterpriseBaseUrl",
            },
            401 => "GitHub refuses the app; check githubAppID, githubAppPrivateKey and the clock",
            404 => "the app is not installed there; install it, or check githubAppInstallationID",
            _ => "GitHub gives the app no token",
        };
        Err(self.invalid(&format!("{why} (HTTP {})", answer.status)))
    }

    /// With a JSON Web Token that proves the app's key. GitHub takes none that lasts over ten
    /// minutes, and advises dating it back against a clock that is ahead.
    fn headers(&self) -> Result<HeaderMap, Error> {
        let unusable = || self.invalid("githubAppPrivateKey is not an RSA private key in PEM");
        let key = match PrivateKeyDer::from_pem_slice(self.private_key.as_bytes()) {
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()),
            _ => return Err(unusable()),
        };
        let (key, now) = (key.map_err(|_| unusable())?, Timestamp::now().as_second());
        let parts = [
            json!({"alg": "RS256", "typ": "JWT"}),
            json!({"iss": self.id.to_string(), "iat": now - 60, "exp": now + 5 * 60}),
        ];
        let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; key.public().modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
            .map_err(|_| unusable())?;
        let proof = format!("Bearer {signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature));
        Ok(HeaderMap::from_iter([
            (AUTHORIZATION, proof.try_into().map_err(|_| unusable())?),
            (ACCEPT, HeaderValue::from_static("application/vnd.github+json")),
        ]))
    }

    fn invalid(&self, why: &str) -> Error {
        Error::Invalid(format!("Secret {}: {why}", self.secret))
    }
}
