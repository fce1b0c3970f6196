//! A repository's address with the means to sign in there.

use std::{fmt, fs, io::Write, os::unix::fs::OpenOptionsExt, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::address::{Address, Transport};
use crate::{Error, Program};

/// Answers Git's request for a login from the environment, which other users cannot read.
const CREDENTIAL_HELPER: &str =
    r#"!f() { printf 'username=%s\npassword=%s\n' "$REMOTE_USER" "$REMOTE_PASSWORD"; }; f"#;

/// What a repository Secret and Argo CD's trust ConfigMaps say. An empty field is unset.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Credentials {
    /// For HTTP's basic authentication.
    pub username: String,
    /// For HTTP's basic authentication.
    pub password: String,
    /// Sends the login without waiting to be asked for it.
    pub force_basic_auth: bool,
    /// For HTTP's bearer authentication.
    pub bearer_token: String,
    /// A TLS client certificate, in PEM.
    pub client_certificate: String,
    /// Its key, in PEM.
    pub client_key: String,
    /// The certificates to trust for this host, in PEM.
    pub authorities: String,
    /// An SSH private key.
    pub ssh_key: String,
    /// Lines of an SSH `known_hosts` file.
    pub known_hosts: String,
    /// Accepts any TLS certificate or SSH host key.
    pub insecure: bool,
    /// An HTTP proxy.
    pub proxy: String,
    /// The hosts to reach without it.
    pub no_proxy: String,
}

impl Credentials {
    /// Gives a program the proxy, and keeps every credential out of its errors.
    pub fn prepare(&self, program: Program) -> Program {
        let secrets = [&self.password, &self.bearer_token, &self.proxy];
        let program = program.hiding(secrets.map(String::as_str));
        if self.proxy.is_empty() {
            return program;
        }
        let variables = [
            ("http_proxy", &self.proxy),
            ("https_proxy", &self.proxy),
            ("no_proxy", &self.no_proxy),
        ];
        variables.into_iter().fold(program, |program, (name, value)| {
            program.env(name, value).env(&name.to_uppercase(), value)
        })
    }

    /// The `Authorization` header to send unasked, if any.
    fn authorization(&self) -> Option<String> {
        let login = BASE64_STANDARD.encode(format!("{}:{}", self.username, self.password));
        match self.bearer_token.as_str() {
            "" => self.force_basic_auth.then(|| format!("Basic {login}")),
            token => Some(format!("Bearer {token}")),
        }
    }
}

/// A repository and its credentials. Those with different credentials share nothing.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Remote {
    pub(crate) address: Address,
    pub(crate) credentials: Credentials,
}

impl Remote {
    /// A repository that needs no credentials.
    pub fn public(url: &str) -> Result<Self, Error> {
        let (address, user) = Address::parse(url)?;
        let credentials = Credentials { username: user.unwrap_or_default(), ..Default::default() };
        Ok(Self { address, credentials })
    }

    /// Its address, which holds no credential.
    pub fn url(&self) -> &str {
        &self.address.url
    }

    /// How to sign in.
    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// A `git` that can reach this repository. Keys are written into `home`, which is private.
    pub(crate) fn git(&self, home: &Path) -> Result<Program, Error> {
        let git = self.credentials.prepare(Program::new("git", home));
        match self.address.transport {
            Transport::Http => self.over_http(git, home),
            Transport::Ssh => self.over_ssh(git, home),
            Transport::Local => Ok(git.env("GIT_ALLOW_PROTOCOL", "file")),
        }
    }

    fn over_http(&self, mut git: Program, home: &Path) -> Result<Program, Error> {
        let credentials = &self.credentials;
        let mut settings = vec![("http.sslVerify".to_owned(), (!credentials.insecure).to_string())];
        let files = [
            ("http.sslCAInfo", &credentials.authorities),
            ("http.sslCert", &credentials.client_certificate),
            ("http.sslKey", &credentials.client_key),
        ];
        for (setting, pem) in files.into_iter().filter(|(_, pem)| !pem.is_empty()) {
            settings.push((setting.into(), write_once(home, setting, pem)?));
        }
        if let Some(authorization) = credentials.authorization() {
            // Git would send the header on to wherever it is redirected.
            settings.push(("http.followRedirects".into(), "false".into()));
            settings.push(("http.extraHeader".into(), format!("Authorization: {authorization}")));
        } else if !(credentials.username.is_empty() && credentials.password.is_empty()) {
            let scheme = self.url().split(':').next().unwrap_or_default();
            let setting = format!("credential.{scheme}://{}.helper", self.address.host);
            settings.push((setting, CREDENTIAL_HELPER.into()));
            // A token goes with any name, but Git wants one.
            let user = Some(credentials.username.as_str()).filter(|user| !user.is_empty());
            git = git.env("REMOTE_USER", user.unwrap_or("x-access-token"));
            git = git.env("REMOTE_PASSWORD", &credentials.password);
        }
        git = git.env("GIT_CONFIG_COUNT", settings.len().to_string());
        Ok(settings.into_iter().enumerate().fold(git, |git, (index, (key, value))| {
            git.env(&format!("GIT_CONFIG_KEY_{index}"), key)
                .env(&format!("GIT_CONFIG_VALUE_{index}"), value)
        }))
    }

    fn over_ssh(&self, git: Program, home: &Path) -> Result<Program, Error> {
        let Credentials { ssh_key, known_hosts, insecure, .. } = &self.credentials;
        if ssh_key.is_empty() {
            let way_out = "add a repository Secret with an sshPrivateKey";
            return Err(Error::Invalid(format!(
                "there is no SSH key for {}; {way_out}",
                self.url()
            )));
        }
        let command = format!(
            "ssh -F /dev/null -o BatchMode=yes -o LogLevel=ERROR -o IdentitiesOnly=yes -i \"$KEY\" \
             -o UpdateHostKeys=no -o \"UserKnownHostsFile=\\\"$HOSTS\\\"\" -o StrictHostKeyChecking={}",
            if *insecure { "no" } else { "yes" }
        );
        let hosts =
            if *insecure { "/dev/null".into() } else { write_once(home, "hosts", known_hosts)? };
        let git = git.env("KEY", write_once(home, "key", ssh_key)?).env("HOSTS", hosts);
        Ok(git.env("GIT_SSH_COMMAND", command).env("GIT_SSH_VARIANT", "ssh"))
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.url())
    }
}

/// OpenSSH refuses a key with CRLF, without a final newline, or that others may read.
fn write_once(home: &Path, name: &str, text: &str) -> Result<String, Error> {
    let path = home.join(name);
    if !path.exists() {
        let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        text.lines().try_for_each(|line| writeln!(file, "{}", line.trim()))?;
    }
    Ok(path.to_string_lossy().into_owned())
}
