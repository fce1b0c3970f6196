//! Open Cluster Management's CloudEvents protocol for works, and an agent's side of it.
//!
//! [`event`] has the messages, and [`codec`] turns them into works and statuses and back. Neither
//! does any I/O, and the hub's gateway uses both.
//!
//! [`connect`] gives an agent an ordinary client. Its requests for works go to `source`, which
//! answers them from the events that a `driver` carries, so no controller knows the transport.

pub mod codec;
mod config;
mod driver;
pub mod event;
mod source;

use std::path::Path;

pub use config::{ConfigError, Driver};
use towline_runtime::{Client, ClientOptions};

use self::{config::Config, source::Source};

/// An agent's way to its hub.
#[non_exhaustive]
pub struct Hub {
    /// Reads and writes the cluster's works. It follows the source for the life of the process.
    pub client: Client,
    /// Whether the file is a kubeconfig, so that the client reaches other kinds too. Otherwise
    /// they are forbidden.
    pub has_api: bool,
}

/// Reads the driver's `file`, and does not contact the source. `client_id` names the agent there.
pub async fn connect(
    driver: Driver,
    file: &Path,
    cluster: &str,
    client_id: Option<&str>,
    options: ClientOptions,
) -> Result<Hub, ConfigError> {
    let config = Config::read(driver, file).await?;
    config.warn_of_unknown_keys();
    let source = Source::new(driver, file, cluster, client_id);
    if !config.is_kubeconfig {
        let client = Client::over(source.into_transport(), &config.address, options);
        return Ok(Hub { client, has_api: false });
    }
    let client = Client::connect(options).await.map_err(|cause| ConfigError::new(file, cause))?;
    client.divert(source.path(), source.into_transport());
    Ok(Hub { client, has_api: true })
}
