//! Handing the credentials of OCI registries to `helm` or `oras`, in private files.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Map, json};

use crate::{Credentials, Error, Program, Remote, workspace::dir::write_private};

/// The options and variables with which a program reaches some registries.
#[derive(Default)]
pub struct RegistryLogin {
    options: Vec<String>,
    /// A directory of certificates to trust.
    authorities: Option<PathBuf>,
    is_insecure: bool,
    credentials: Vec<Credentials>,
}

impl RegistryLogin {
    /// Writes what those of `remotes` that are in registries need into `home`, which must be private.
    pub fn new(home: &Path, remotes: &[Remote]) -> Result<Self, Error> {
        let remotes: Vec<_> = remotes.iter().filter(|remote| remote.is_oci()).collect();
        let Some(first) = remotes.first() else { return Ok(Self::default()) };
        // The programs take these once for all registries, and one's `insecure` is not another's.
        let transport = |remote: &Remote| {
            let Credentials { plain_http, insecure, client_certificate, .. } = &remote.credentials;
            (*plain_http, *insecure, client_certificate.clone())
        };
        if let Some(other) = remotes.iter().find(|other| transport(other) != transport(first)) {
            return Err(Error::Invalid(format!(
                "{first:?} and {other:?} cannot be read together; give their repository Secrets \
                 the same insecure, insecureOCIForceHttp and tlsClientCertData"
            )));
        }
        let (mut logins, trusted) = (Map::new(), home.join("authorities"));
        fs::create_dir(&trusted)?;
        for (index, Remote { address, credentials }) in remotes.iter().copied().enumerate() {
            write_private(&trusted.join(index.to_string()), &credentials.authorities)?;
            if !credentials.password.is_empty() {
                logins.insert(login_key(&address.host), json!({"auth": credentials.basic_login()}));
            }
        }
        let Credentials { plain_http, insecure, client_certificate, client_key, .. } =
            &first.credentials;
        let mut options = vec![format!("--plain-http={plain_http}")];
        let logins = json!({"auths": logins}).to_string();
        let files = [
            ("registry-config", &logins),
            ("cert-file", client_certificate),
            ("key-file", client_key),
        ];
        for (option, text) in files.into_iter().filter(|(_, text)| !text.is_empty()) {
            options.push(format!("--{option}={}", write_private(&home.join(option), text)?));
        }
        let has_authorities = remotes.iter().any(|it| !it.credentials.authorities.is_empty());
        Ok(Self {
            options,
            authorities: has_authorities.then_some(trusted),
            is_insecure: *insecure,
            credentials: remotes.iter().map(|remote| remote.credentials.clone()).collect(),
        })
    }

    /// Adds it to a program that has its subcommand. `insecure` is that program's option for
    /// accepting any certificate.
    pub fn give_to(&self, program: Program, insecure: &str) -> Program {
        let mut program = program.args(&self.options).args(self.is_insecure.then_some(insecure));
        if let Some(authorities) = &self.authorities {
            program = program.trusting(authorities);
        }
        self.credentials.iter().fold(program, |program, credentials| credentials.prepare(program))
    }
}

/// Both programs look up Docker Hub's login under the name that Docker first gave it.
fn login_key(host: &str) -> String {
    let is_docker_hub = ["docker.io", "registry-1.docker.io"].contains(&host);
    if is_docker_hub { "https://index.docker.io/v1/" } else { host }.to_owned()
}
