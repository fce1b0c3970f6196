//! A secret that the process is given, and that must never be shown.

use std::{io, path::PathBuf};

/// Where a secret comes from. It has no `Debug`, so that no log line can hold one.
#[derive(Clone)]
#[non_exhaustive]
pub enum SecretSource {
    /// The secret itself, as from a variable.
    Text(String),
    /// A file. It is read at each use, so it can be replaced without a restart.
    File(PathBuf),
}

impl SecretSource {
    /// The secret, without what editors and `echo` put around it. An empty one is an error.
    pub async fn read(&self) -> io::Result<String> {
        let (text, origin) = match self {
            Self::Text(text) => (Ok(text.clone()), "the variable".into()),
            Self::File(file) => (tokio::fs::read_to_string(file).await, file.display().to_string()),
        };
        let text = text.map_err(|why| io::Error::other(format!("cannot read {origin}: {why}")))?;
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(io::Error::other(format!("{origin} is empty"))),
            secret => Ok(secret.to_owned()),
        }
    }
}
