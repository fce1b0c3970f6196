//! A hub whose works are in PostgreSQL, and whose tenants' agents come over gRPC.
//!
//! The tests' view of works then covers both stores, as the hub's does. So a test of behaviour runs
//! unchanged on either.

use std::{env, fmt};

use kube::api::PropagationPolicy;
use towline_runtime::{Api, Client, ClientOptions, Preconditions, Scope, SecretSource};
use towline_sandbox::{Error, Postgres};
use towline_schema::{meta::ObjectKey, work::ManifestWork};
use towline_work_store::{Address, PASSWORD_VARIABLE, Steward};

use super::{Gateway, Launch, SANDBOX, Value, unique, wait::must};

/// With the value `postgres`, every hub of the tests has a database.
const EVERYWHERE: &str = "TOWLINE_TEST_STORE";

pub(super) fn is_everywhere() -> bool {
    let store = env::var(EVERYWHERE).unwrap_or_default();
    assert!(["", "kube", "postgres"].contains(&&*store), "{EVERYWHERE} is kube or postgres");
    store == "postgres"
}

pub(super) fn start_postgres() -> Postgres {
    must(SANDBOX.start_postgres(&unique("postgres"), drop))
}

pub(crate) struct WorkStore {
    pub(crate) postgres: &'static Postgres,
    pub(crate) gateway: Gateway,
    admin: ClientOptions,
    /// Opened at its first use, since it would notice a restore before the hub does.
    works: tokio::sync::OnceCell<Api<Value>>,
}

impl fmt::Debug for WorkStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.postgres.url())
    }
}

impl WorkStore {
    /// Empties the database, whatever an earlier test has done to it.
    pub(super) fn new(postgres: &'static Postgres, hub: &towline_sandbox::Cluster) -> Self {
        if postgres.id().is_none() {
            must(postgres.restart());
        }
        must(postgres.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public"));
        let admin = ClientOptions::new("test", Some(hub.kubeconfig().into()));
        Self { postgres, gateway: Gateway::new(), admin, works: tokio::sync::OnceCell::new() }
    }

    /// Gives a hub or a command the database.
    pub(crate) fn name_to(&self, launch: Launch) -> Launch {
        launch
            .flag("--work-store", self.postgres.url())
            .env(PASSWORD_VARIABLE, self.postgres.password())
    }

    #[track_caller]
    pub(crate) fn sql(&self, statement: &str) -> String {
        must(self.postgres.sql(statement)).trim().into()
    }

    async fn works(&self) -> &Api<Value> {
        let open = async || {
            let client = Client::connect(self.admin.clone()).await.unwrap();
            let password = Some(SecretSource::Text(self.postgres.password().into()));
            // A steward makes the tables, which a test may need before its hub has started.
            Steward::start(
                &client,
                "default",
                Address::new(&self.postgres.url(), password).unwrap(),
            )
            .await;
            Api::<ManifestWork>::new(&client).decoded_as()
        };
        self.works.get_or_init(open).await
    }

    pub(crate) async fn list(&self, namespace: &str) -> Result<Vec<Value>, Error> {
        self.works().await.list(&Scope::namespace(namespace)).await.map_err(refused)
    }
}

/// Where the requests about one object go.
#[derive(Clone, Debug)]
pub(super) enum Target {
    Server(towline_sandbox::Object),
    Work(std::sync::Arc<WorkStore>, ObjectKey),
}

macro_rules! patch {
    ($name:ident, $of_works:ident) => {
        pub(super) async fn $name(&self, patch: &Value) -> Result<Value, Error> {
            match self {
                Self::Server(object) => object.$name(patch).await,
                Self::Work(store, key) => {
                    store.works().await.$of_works(key, patch).await.map_err(refused)
                }
            }
        }
    };
}

impl Target {
    patch!(patch, merge_patch);
    patch!(patch_status, merge_patch_status);
    patch!(json_patch, json_patch);

    pub(super) fn name(&self) -> &str {
        match self {
            Self::Server(object) => object.name(),
            Self::Work(_, key) => &key.name,
        }
    }

    pub(super) async fn get(&self) -> Result<Option<Value>, Error> {
        match self {
            Self::Server(object) => object.get().await,
            Self::Work(store, key) => store.works().await.get(key).await.map_err(refused),
        }
    }

    /// No garbage collector sees the database, so a policy means nothing there.
    pub(super) async fn delete_with(&self, policy: PropagationPolicy) -> Result<(), Error> {
        let (store, key) = match self {
            Self::Server(object) => return object.delete_with(policy).await,
            Self::Work(store, key) => (store, key),
        };
        let Some(work) = self.get().await? else { return Ok(()) };
        let this = Preconditions {
            uid: work["metadata"]["uid"].as_str().unwrap(),
            resource_version: None,
        };
        store.works().await.delete(key, this).await.map_err(refused)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server(object) => object.fmt(f),
            Self::Work(_, key) => write!(f, "the work {key}"),
        }
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it serves `map_err`")]
fn refused(error: towline_runtime::Error) -> Error {
    let (code, message) = (error.code().unwrap_or_default(), error.to_string());
    Error::Refused { request: "a request for works".into(), code, message }
}
