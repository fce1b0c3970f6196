//! Handing credentials to `git`, in its environment and in private files.

use std::{fmt::Write, fs, path::Path};

use super::address::Transport;
use crate::{Credentials, Error, Http, Program, Remote, workspace::dir::write_private};

/// A token goes with any name, but Git wants one.
const TOKEN_USER: &str = "x-access-token";
const SSH_COMMAND: &str = "ssh -F \"$SSH_CONFIG\" -o BatchMode=yes -o LogLevel=ERROR \
                           -o IdentitiesOnly=yes -o UpdateHostKeys=no";

/// Lets any `git` that `program` starts sign in to `remotes`. Each credential is used only for its
/// own address. Keys are written into `home`, which must be private, and new for each list.
pub async fn sign_in_git(
    program: Program,
    home: &Path,
    remotes: &[Remote],
) -> Result<Program, Error> {
    let mut setup = Setup::new(home);
    for remote in remotes {
        let url = remote.url().trim_end_matches('/');
        let url = url.strip_suffix(".git").unwrap_or(url);
        setup.add(remote, &[url, &format!("{url}.git")]).await?;
    }
    setup.apply(program)
}

impl Remote {
    /// As [`sign_in_git`], for a `git` that reads only this repository. The credentials are good
    /// for its whole host, where a redirect or Git LFS may lead to another path.
    pub(crate) async fn sign_in(&self, mut git: Program, home: &Path) -> Result<Program, Error> {
        if self.address.transport == Transport::Local {
            return Ok(git.env("GIT_ALLOW_PROTOCOL", "file"));
        }
        let mut setup = Setup::new(home);
        setup.add(self, &[self.address.origin()]).await?;
        let Credentials { uses_lfs, authorities, .. } = &self.credentials;
        if *uses_lfs && !authorities.is_empty() {
            // Large files may be on another server of the same owner.
            let trusted = home.join("authorities");
            fs::create_dir_all(&trusted)?;
            write_private(&trusted.join("own"), authorities)?;
            git = git.trusting(&trusted);
        }
        setup.apply(self.credentials.prepare(git))
    }

    /// Its credentials, with the token of any GitHub App as the password.
    async fn current_credentials(&self) -> Result<Credentials, Error> {
        let mut credentials = self.credentials.clone();
        if let Some(app) = credentials.github_app.take().filter(|_| credentials.password.is_empty())
        {
            let authorities = app.authorities.clone();
            let http = Http::new(&Credentials { authorities, ..credentials.clone() });
            let owner = self.address.path().split('/').next().unwrap_or_default();
            credentials.password = Box::pin(app.token(&http, owner)).await?;
            credentials.username.clear();
        }
        if credentials.username.is_empty() && !credentials.password.is_empty() {
            credentials.username = TOKEN_USER.into();
        }
        Ok(credentials)
    }
}

/// What `git` will be given. Other users cannot read a process's environment.
struct Setup<'a> {
    home: &'a Path,
    /// The number of the remote that is being added, which keeps its names apart.
    index: usize,
    settings: Vec<(String, String)>,
    variables: Vec<(String, String)>,
    secrets: Vec<String>,
    ssh_config: String,
}

impl<'a> Setup<'a> {
    fn new(home: &'a Path) -> Self {
        let (index, settings, variables, secrets, ssh_config) = Default::default();
        Self { home, index, settings, variables, secrets, ssh_config }
    }

    /// Over HTTP, the credentials are for the addresses in `scopes` and those below them.
    async fn add(&mut self, remote: &Remote, scopes: &[&str]) -> Result<(), Error> {
        self.index += 1;
        match remote.address.transport {
            Transport::Http => self.over_http(remote.current_credentials().await?, scopes),
            Transport::Ssh => self.over_ssh(remote),
            Transport::Local | Transport::Oci => {
                Err(Error::Invalid(format!("{} is not on a Git server", remote.url())))
            }
        }
    }

    fn over_http(&mut self, credentials: Credentials, scopes: &[&str]) -> Result<(), Error> {
        let mut settings = vec![("http", "sslVerify", (!credentials.insecure).to_string())];
        let files = [
            ("sslCAInfo", &credentials.authorities),
            ("sslCert", &credentials.client_certificate),
            ("sslKey", &credentials.client_key),
        ];
        for (name, pem) in files.into_iter().filter(|(_, pem)| !pem.is_empty()) {
            settings.push(("http", name, self.write(name, pem)?));
        }
        if !credentials.proxy.is_empty() {
            settings.push(("http", "proxy", credentials.proxy.clone()));
            self.variables.push(("no_proxy".into(), credentials.no_proxy.clone()));
        }
        let unasked = match credentials.bearer_token.as_str() {
            "" => {
                credentials.force_basic_auth.then(|| format!("Basic {}", credentials.basic_login()))
            }
            token => Some(format!("Bearer {token}")),
        };
        if let Some(authorization) = unasked {
            // Git would send the header on to wherever it is redirected.
            settings.push(("http", "followRedirects", "false".into()));
            settings.push(("http", "extraHeader", format!("Authorization: {authorization}")));
        } else if !credentials.username.is_empty() {
            let Credentials { username, password, .. } = &credentials;
            let variable = format!("REMOTE_LOGIN_{}", self.index);
            let helper = format!("!f() {{ printf %s \"${variable}\"; }}; f");
            settings.push(("credential", "helper", helper));
            self.variables.push((variable, format!("username={username}\npassword={password}\n")));
        }
        for (section, name, value) in settings {
            let keys = scopes.iter().map(|scope| format!("{section}.{scope}.{name}"));
            self.settings.extend(keys.map(|key| (key, value.clone())));
        }
        self.secrets.extend([credentials.password, credentials.bearer_token, credentials.proxy]);
        Ok(())
    }

    /// SSH picks a key by the host's name, and two repositories on one host may each have their
    /// own. So each address is rewritten to an alias of its host.
    fn over_ssh(&mut self, remote: &Remote) -> Result<(), Error> {
        let Remote { address, credentials } = remote;
        if credentials.ssh_key.is_empty() {
            let way_out = "add a repository Secret with an sshPrivateKey";
            return Err(Error::Invalid(format!("there is no SSH key for {remote:?}; {way_out}")));
        }
        let (alias, host) = (format!("remote-{}", self.index), address.host_name());
        let key = self.write("key", &credentials.ssh_key)?;
        let (hosts, is_strict) = if credentials.insecure {
            ("/dev/null".into(), "no")
        } else {
            (self.write("hosts", &credentials.known_hosts)?, "yes")
        };
        let _ = writeln!(
            self.ssh_config,
            "Host {alias}\nHostName {}\nIdentityFile \"{key}\"\n\
             UserKnownHostsFile \"{hosts}\"\nStrictHostKeyChecking {is_strict}",
            host.trim_matches(['[', ']']),
        );
        let bare = |url: &str| url.strip_suffix(".git").unwrap_or(url).to_owned();
        let setting = format!("url.{}.insteadOf", bare(&address.on_host(&alias)));
        self.settings.push((setting, bare(remote.url())));
        Ok(())
    }

    fn apply(self, mut program: Program) -> Result<Program, Error> {
        if !self.ssh_config.is_empty() {
            // Without the last entry, SSH would offer this user's own keys to any other host.
            let config = format!("{}Host *\nIdentityFile none", self.ssh_config);
            program = program.env("SSH_CONFIG", self.write("ssh-config", &config)?);
            program = program.env("GIT_SSH_COMMAND", SSH_COMMAND).env("GIT_SSH_VARIANT", "ssh");
        }
        let count = ("GIT_CONFIG_COUNT".to_owned(), self.settings.len().to_string());
        let settings = self.settings.into_iter().enumerate().flat_map(|(index, (key, value))| {
            [(format!("GIT_CONFIG_KEY_{index}"), key), (format!("GIT_CONFIG_VALUE_{index}"), value)]
        });
        let variables = settings.chain([count]).chain(self.variables);
        let program = variables.fold(program, |program, (name, value)| program.env(&name, value));
        Ok(program.hiding(self.secrets.iter().map(String::as_str)))
    }

    fn write(&self, name: &str, text: &str) -> Result<String, Error> {
        Ok(write_private(&self.home.join(format!("{name}-{}", self.index)), text)?)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn remote(url: &str, secret: &str) -> Remote {
        let mut remote = Remote::public(url).unwrap();
        remote.credentials.password = secret.into();
        remote.credentials.ssh_key = secret.into();
        remote
    }

    /// What a script that calls `git` prints. None of them opens a connection.
    async fn ask(remotes: &[Remote], script: &str) -> Option<String> {
        let home = tempfile::tempdir().unwrap();
        let shell = Program::new("sh", home.path()).args(["-c", script]);
        let shell = sign_in_git(shell, home.path(), remotes).await.unwrap();
        String::from_utf8(shell.run(Duration::from_mins(1)).await.ok()?).ok()
    }

    #[tokio::test]
    async fn a_password_is_given_only_for_its_own_address() {
        let remotes =
            [remote("https://example.com/a.git", "one"), remote("https://example.com/b", "$two")];
        let cases = [
            ("https://example.com/a", Some("one")),
            ("https://example.com/a.git", Some("one")),
            ("https://example.com/b.git", Some("$two")),
            ("https://example.com/ab", None),
            ("http://example.com/a", None),
            ("https://example.com:8443/a", None),
            ("https://example.org/a", None),
        ];
        for (url, expected) in cases {
            let answer = ask(&remotes, &format!("echo url={url} | git credential fill")).await;
            let password = answer.as_ref().and_then(|answer| answer.split_once("password="));
            assert_eq!(password.map(|(_, rest)| rest.trim()), expected, "{url}");
        }
    }

    #[tokio::test]
    async fn each_repository_on_an_ssh_host_has_an_alias() {
        let remotes =
            [remote("git@example.com:a.git", "one"), remote("ssh://git@example.com:22/b", "two")];
        let cases = [
            ("git@example.com:a", "git@remote-1:a"),
            ("ssh://git@example.com:22/b.git", "ssh://git@remote-2:22/b.git"),
            ("git@example.com:c", "git@example.com:c"),
        ];
        for (url, expected) in cases {
            let rewritten = ask(&remotes, &format!("git ls-remote --get-url {url}")).await;
            assert_eq!(rewritten.unwrap().trim(), expected);
        }
    }
}
