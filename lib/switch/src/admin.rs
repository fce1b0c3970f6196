//! Finding and moving the switch from outside the hub.

use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use towline_runtime::{Api, Client, Scope};
use towline_schema::{
    meta::{Meta, ObjectKey},
    pull::{
        Model,
        wire::{HUB_LEASE, SWITCH_CONFIG_MAP, SWITCH_KEY},
    },
};

use crate::{Doubt, State, States, edit::with_switches};

/// Why the switch could not be found or moved.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A request failed.
    #[error(transparent)]
    Request(#[from] towline_runtime::Error),
    /// The file has a fault that only its author can correct.
    #[error(
        "the switch was not moved: {doubt}. Correct it with `kubectl edit configmap -n {} {}`",
        .key.namespace, .key.name
    )]
    Doubt {
        /// The ConfigMap.
        key: ObjectKey,
        /// What is wrong with it.
        doubt: Doubt,
    },
}

/// A switch on the hub.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Found {
    /// The namespace of the hub that it belongs to.
    pub namespace: String,
    /// Where it stands for labelled Applications.
    pub state: State,
    /// Where it stands for each model.
    pub states: States,
}

/// The switch in `namespace`, or else every switch on the hub. Where there are several and a
/// hub has held its lease beside only some, the others are left out as strays.
pub async fn find(client: &Client, namespace: Option<&str>) -> Result<Vec<Found>, Error> {
    let named = |name| Scope::object(&ObjectKey::new(namespace.unwrap_or_default(), name));
    let mut configs = Api::<ConfigMap>::new(client).list(&named(SWITCH_CONFIG_MAP)).await?;
    if configs.len() > 1 {
        // The leases only break a tie, so a user who may not read them still gets an answer.
        let leases = Api::<Lease>::new(client).list(&named(HUB_LEASE)).await.unwrap_or_default();
        let is_used = |config: &ConfigMap| {
            leases.iter().any(|lease| lease.metadata.namespace == config.metadata.namespace)
        };
        if configs.iter().any(is_used) {
            configs.retain(is_used);
        }
    }
    let found = |config: &ConfigMap| Found {
        namespace: config.key().namespace,
        state: config.into(),
        states: config.into(),
    };
    Ok(configs.iter().map(found).collect())
}

/// Moves the switch for labelled Applications. See [`set_models`].
pub async fn set(client: &Client, namespace: &str, disabled: bool) -> Result<(), Error> {
    set_models(client, namespace, &[Model::Basic], disabled).await.map(drop)
}

/// Moves the switch in `namespace`, creating it if need be. The rest of the file is kept. A fault
/// under `basic` is an error, but does not keep agent mode from being turned off. One under `agent`
/// is an error only if that model is moved alone, so look at the positions that are returned.
pub async fn set_models(
    client: &Client,
    namespace: &str,
    models: &[Model],
    disabled: bool,
) -> Result<States, Error> {
    const ATTEMPTS: usize = 5;
    let (api, key) = (Api::<ConfigMap>::new(client), ObjectKey::new(namespace, SWITCH_CONFIG_MAP));
    let mut attempt = 1;
    loop {
        let live = api.get(&key).await?;
        let (moved, fault) = with_switches(&live.clone().unwrap_or_else(initial), models, disabled);
        let fault = fault.map(|doubt| Error::Doubt { key: key.clone(), doubt });
        let written = match live {
            Some(live) if live == moved => Ok(live),
            Some(_) => api.replace(&key, &moved).await,
            None => api.create(&key, &moved).await,
        };
        match written {
            Err(error) if error.is_conflict() && attempt < ATTEMPTS => attempt += 1,
            written => return fault.map_or(Ok(States::from(&written?)), Err),
        }
    }
}

/// The ConfigMap that a hub starts with.
pub(crate) fn initial() -> ConfigMap {
    let mut config = ConfigMap::default();
    config.metadata.name = Some(SWITCH_CONFIG_MAP.into());
    config.data = Some([(SWITCH_KEY.into(), "pullModel:\n  basic: {}\n".into())].into());
    config
}
