//! Where the database is, and how to sign in to it.

use std::fmt;

use sqlx::{ConnectOptions, postgres::PgConnectOptions};
use towline_runtime::SecretSource;
use url::Url;

/// Holds the password. It has no flag, as anyone on the machine can read a command line.
pub const PASSWORD_VARIABLE: &str = "TOWLINE_WORK_STORE_PASSWORD";

/// sqlx would only log any other, and a misspelt `sslmode` must not turn verification off.
const PARAMETERS: [&str; 9] =
    ["sslmode", "sslrootcert", "sslcert", "sslkey", "host", "port", "user", "dbname", "options"];

/// A database. It shows as its host, port and name.
#[derive(Clone)]
pub struct Address {
    options: PgConnectOptions,
    password: Option<SecretSource>,
}

/// Why a URL cannot be used. None repeats it, as it may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AddressError {
    /// It is no URL of PostgreSQL's.
    #[error("write it like postgres://towline@db.example.com:5432/towline?sslmode=verify-full")]
    Malformed,
    /// It has a password.
    #[error(
        "it holds a password, which others could read there; put that into {PASSWORD_VARIABLE}, \
         or into the file of --work-store-password-file"
    )]
    HasPassword,
    /// It has a parameter that would be ignored.
    #[error("its parameter {0:?} is none of {known}", known = PARAMETERS.join(", "))]
    UnknownParameter(String),
    /// A parameter has a value that it cannot have.
    #[error("{0}")]
    BadValue(String),
}

impl Address {
    /// Reads a `postgres://` URL. Without a `password`, libpq's variable and file are tried.
    pub fn new(url: &str, password: Option<SecretSource>) -> Result<Self, AddressError> {
        let url = Url::parse(url.trim_start_matches('\u{feff}').trim()).ok();
        let is_postgres =
            |url: &Url| matches!(url.scheme(), "postgres" | "postgresql") && url.has_authority();
        let url = url.filter(is_postgres).ok_or(AddressError::Malformed)?;
        let mut names = url.query_pairs().map(|(name, _)| name);
        match names.find(|name| !PARAMETERS.contains(&name.as_ref())) {
            _ if url.password().is_some() => return Err(AddressError::HasPassword),
            Some(name) if name == "password" => return Err(AddressError::HasPassword),
            Some(name) => return Err(AddressError::UnknownParameter(name.into())),
            None => {}
        }
        let options = PgConnectOptions::from_url(&url);
        let options = options.map_err(|cause| AddressError::BadValue(cause.to_string()))?;
        let options = options.application_name("towline").disable_statement_logging();
        Ok(Self { options, password })
    }

    /// The password is read anew each time, so that it can be changed without a restart.
    pub(crate) async fn options(&self) -> Result<PgConnectOptions, sqlx::Error> {
        let options = self.options.clone();
        match &self.password {
            Some(password) => Ok(options.password(&password.read().await?)),
            None => Ok(options),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let it = &self.options;
        let name = it.get_database().unwrap_or(it.get_username());
        write!(f, "{}:{}/{name}", it.get_host(), it.get_port())
    }
}

#[cfg(test)]
mod tests {
    use super::{AddressError::*, *};

    #[test]
    fn a_url_reads_as_people_type_it_and_never_holds_a_password() {
        let cases = [
            ("postgres://u@db:1/works", Ok("db:1/works")),
            ("\u{feff} PostgreSQL://u@db:1?sslmode=verify-full\r\n", Ok("db:1/u")),
            ("postgres://u:secret@db/works", Err(HasPassword)),
            ("postgres://u@db/works?password=secret", Err(HasPassword)),
            ("postgres://u@db/works?sslmdoe=require", Err(UnknownParameter("sslmdoe".into()))),
            ("mysql://u@db/works", Err(Malformed)),
            ("postgres:works", Err(Malformed)),
            ("host=db password=secret", Err(Malformed)),
            ("postgres", Err(Malformed)),
        ];
        for (url, expected) in cases {
            let shown = Address::new(url, None).map(|address| address.to_string());
            assert_eq!(shown, expected.map(String::from), "{url}");
        }
        assert!(matches!(Address::new("postgres://db?sslmode=yes", None), Err(BadValue(_))));
    }
}
