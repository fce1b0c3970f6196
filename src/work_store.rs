//! The flags that name the database of works, for the hub and for commands.

use std::{path::PathBuf, sync::Arc};

use anyhow::Context;
use clap::Args;
use towline_runtime::{Client, store::Store};
use towline_work_store::{Address, Database, Homes, PASSWORD_VARIABLE, ThroughHub, find_note};

use crate::flags::secret;

#[derive(Args)]
#[command(about = None, long_about = None)]
pub(crate) struct StoreArgs {
    /// The PostgreSQL database that has the works of gRPC clusters [default: ask the hub, if there are any]
    // Clap would repeat a value that it refuses, and that may hold a password.
    #[arg(
        long,
        global = true,
        env = "TOWLINE_WORK_STORE",
        hide_env_values = true,
        value_name = "URL"
    )]
    work_store: Option<String>,
    /// A file with its password [default: $TOWLINE_WORK_STORE_PASSWORD]
    #[arg(long, global = true, env = "TOWLINE_WORK_STORE_PASSWORD_FILE", value_name = "FILE")]
    work_store_password_file: Option<PathBuf>,
}

impl StoreArgs {
    /// `None` if no database is named.
    pub(crate) async fn address(&self) -> anyhow::Result<Option<Address>> {
        let Some(url) = self.work_store.as_deref().filter(|url| !url.trim().is_empty()) else {
            return Ok(None);
        };
        let password = secret(self.work_store_password_file.as_ref(), PASSWORD_VARIABLE);
        if let Some(password) = &password {
            password.read().await.context("the work store's password cannot be used")?;
        }
        Ok(Some(Address::new(url, password).context("--work-store cannot be used")?))
    }

    /// Lets a command's client reach the works in the database: directly if that is named, and else
    /// by questions to the hub in `namespace`.
    pub(crate) async fn add_to(&self, hub: &Client, namespace: &str) -> anyhow::Result<Way> {
        // The variable may be set for another hub than this one, which has no database.
        if let Some(address) = self.address().await?
            && let Some(seen) = find_note(hub).await?.and_then(|note| note.seen)
        {
            return Ok(Way::Direct(Homes::add_to(hub, &Database::open(address, seen))));
        }
        Ok(Way::ThroughHub(ThroughHub::add_to(hub, namespace)))
    }
}

/// How a command reaches the database.
pub(crate) enum Way {
    Direct(Arc<Homes>),
    ThroughHub(Arc<ThroughHub>),
}

impl Way {
    /// The store, for a command that needs it even if no cluster uses it yet.
    pub(crate) fn insist(&self) -> &dyn Store {
        match self {
            Self::Direct(homes) => &**homes,
            Self::ThroughHub(hub) => {
                hub.insist();
                &**hub
            }
        }
    }
}
