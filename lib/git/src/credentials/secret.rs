//! The fields of a repository Secret.

use k8s_openapi::api::core::v1::Secret;
use towline_schema::meta::Meta;

use crate::{Credentials, Error, GitHubApp};

const UNSUPPORTED: [&str; 3] =
    ["gcpServiceAccountKey", "useAzureWorkloadIdentity", "azureServicePrincipalClientSecret"];
const LOGINS: [&str; 6] = [
    "username",
    "password",
    "bearerToken",
    "sshPrivateKey",
    "tlsClientCertData",
    "githubAppPrivateKey",
];

pub(super) fn has_login(secret: &Secret) -> bool {
    LOGINS.iter().any(|name| !field(secret, name).is_empty())
}

pub(super) fn read_into(secret: &Secret, credentials: &mut Credentials) -> Result<(), Error> {
    let refuse = |why: String| Err(Error::Invalid(format!("Secret {}: {why}", secret.key())));
    let is_set = |name: &str| !matches!(field(secret, name), "" | "false" | "False" | "0");
    if let Some(name) = UNSUPPORTED.into_iter().find(|name| is_set(name)) {
        return refuse(format!("{name} is not supported"));
    }
    let texts = [
        ("username", &mut credentials.username),
        ("password", &mut credentials.password),
        ("bearerToken", &mut credentials.bearer_token),
        ("proxy", &mut credentials.proxy),
        ("noProxy", &mut credentials.no_proxy),
        ("tlsClientCertData", &mut credentials.client_certificate),
        ("tlsClientCertKey", &mut credentials.client_key),
        ("sshPrivateKey", &mut credentials.ssh_key),
    ];
    for (name, target) in texts {
        let text = field(secret, name);
        if text.contains(char::is_control) && !text.contains("-----BEGIN") {
            return refuse(format!("{name} must be one line, or a key or certificate in PEM"));
        } else if !text.is_empty() {
            text.clone_into(target);
        }
    }
    let is_true = |name| ["true", "t", "1"].contains(&field(secret, name).to_lowercase().as_str());
    credentials.insecure |= is_true("insecure") || is_true("insecureIgnoreHostKey");
    credentials.force_basic_auth |= is_true("forceHttpBasicAuth");
    credentials.plain_http |= is_true("insecureOCIForceHttp");
    credentials.uses_lfs |= is_true("enableLfs");
    credentials.github_app = GitHubApp::from_secret(secret)?.or(credentials.github_app.take());
    Ok(())
}

/// Trimmed, because `echo token | base64` adds a newline.
pub(super) fn field<'s>(secret: &'s Secret, name: &str) -> &'s str {
    let bytes = secret.data.as_ref().and_then(|data| data.get(name));
    let text = bytes.and_then(|bytes| str::from_utf8(&bytes.0).ok()).unwrap_or_default();
    text.trim_start_matches('\u{feff}').trim()
}
