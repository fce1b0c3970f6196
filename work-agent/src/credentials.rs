//! Unsealing the repository Secrets that the hub sends, and deleting those that it withdraws.

use std::{collections::BTreeMap, sync::OnceLock, time::Duration};

use k8s_openapi::{
    ByteString,
    api::core::v1::Secret,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::core::PartialObjectMeta;
use serde_json::json;
use towline_apply::secret::scrub;
use towline_runtime::{Api, Cache, Client, Error, Next, Preconditions, Queue, Scope, Shutdown};
use towline_schema::{
    credential::{
        self, Contents, DELIVERED_LABEL, KEY_FIELD, KEY_SECRET, Parcel, Plain, condition, work_key,
    },
    gitops::label::SECRET_TYPE,
    meta::{Meta, ObjectKey},
    patch::guarded,
    sync::annotation::TRACKING_ID,
    text::{MAX_MESSAGE_BYTES, clip},
    work::ManifestWork,
};
use towline_seal::PrivateKey;

use crate::spoke::originals::HubProbe;

const WORKERS: usize = 2;
const SECRET_TYPES: [&str; 2] = ["repository", "repo-creds"];
/// For a Secret in the way, which no watch need show.
const RECHECK: Duration = Duration::from_mins(1);
const REFUSED: &str = "the cluster's agent runs with --accept-credentials=false; ask the \
    cluster's admin to change that, or to create the Secret there";

/// The agent's end of the works that carry credentials. It sends no request until there is one.
pub struct Unsealer {
    works: Cache<ManifestWork>,
    cluster: String,
    spoke: Client,
    secrets: Api<Secret>,
    /// The Secrets of the cluster that the agent runs in, and the one that holds its key.
    key: (Api<Secret>, ObjectKey),
    accepts: bool,
    queue: Queue<ObjectKey>,
    watches: OnceLock<[Cache<PartialObjectMeta<Secret>>; 2]>,
}

/// What came of a parcel.
enum Outcome {
    Done(&'static str),
    Waiting(&'static str),
    Failed(String),
}

impl Unsealer {
    /// `works` is [`WorkAgent::works`](crate::WorkAgent::works). The private key is kept in
    /// `namespace` of `home`, the cluster that the agent runs in.
    pub fn new(
        works: Cache<ManifestWork>,
        cluster: &str,
        spoke: &Client,
        (home, namespace): (&Client, &str),
    ) -> Self {
        Self {
            works,
            cluster: cluster.into(),
            spoke: spoke.clone(),
            secrets: Api::new(spoke),
            key: (Api::new(home), ObjectKey::new(namespace, KEY_SECRET)),
            accepts: true,
            queue: Queue::new("credentials"),
            watches: OnceLock::new(),
        }
    }

    /// With `false`, it tells the hub that it takes no credential, and only deletes withdrawn ones.
    pub fn accepting(self, accepts: bool) -> Self {
        Self { accepts, ..self }
    }

    /// Runs until shutdown.
    pub async fn run(&self, shutdown: &Shutdown) {
        let queue = self.queue.clone();
        self.works.subscribe(move |_, new| {
            if let Some(work) = new.filter(|work| Parcel::of(work).is_some()) {
                queue.add(work.key());
            }
        });
        self.queue.run(WORKERS, shutdown, |work| Box::pin(self.pass(work))).await;
    }

    async fn pass(&self, key: ObjectKey) -> Result<Next, Error> {
        let Some(work) = self.works.get(&key).filter(|work| !work.is_deleting()) else {
            return Ok(Next::Idle);
        };
        let Some(Parcel { secret, contents, .. }) = Parcel::of(&work) else {
            return Ok(Next::Idle);
        };
        let mut public_key = None;
        let outcome = match contents {
            Contents::Withdrawn => self.withdraw(&work, &secret).await,
            // The Secret there is the hub's own. Each probe is new, as this work may vanish.
            _ if HubProbe::new(&self.spoke).is_hub(&work).await? => Ok(Outcome::Done("OnTheHub")),
            _ if !self.accepts => Ok(Outcome::Failed(REFUSED.into())),
            contents => self.receive(&secret, &contents, &mut public_key).await,
        };
        match outcome {
            Ok(outcome) => {
                self.report(&work, public_key, &outcome).await?;
                let is_obstructed = self.accepts && matches!(outcome, Outcome::Failed(_));
                Ok(if is_obstructed { Next::After(RECHECK) } else { Next::Idle })
            }
            Err(error) => {
                if error.is_lasting() {
                    self.report(&work, public_key, &Outcome::Failed(error.to_string())).await?;
                }
                Err(error)
            }
        }
    }

    async fn receive(
        &self,
        secret: &ObjectKey,
        contents: &Contents,
        public_key: &mut Option<String>,
    ) -> Result<Outcome, Error> {
        self.watches.get_or_init(|| self.watch());
        let private_key = match self.private_key().await? {
            Ok(key) => key,
            Err(why) => return Ok(Outcome::Failed(why)),
        };
        let own = public_key.insert(private_key.public().to_string());
        let text = match contents {
            Contents::Sealed { key, text, .. } if key == own => text,
            _ => return Ok(Outcome::Waiting("AwaitingSeal")),
        };
        let opened = private_key.open(&credential::context(&self.cluster, secret), text).ok();
        let plain = opened.and_then(|bytes| serde_json::from_slice::<Plain>(&bytes).ok());
        match plain.filter(|plain| SECRET_TYPES.contains(&plain.secret_type.as_str())) {
            Some(plain) => self.write(secret, plain).await,
            None => Ok(Outcome::Failed(
                "the agent cannot unseal it; delete its work, which the hub then makes anew".into(),
            )),
        }
    }

    /// Has a pass follow each change to a repository Secret, and to the key.
    fn watch(&self) -> [Cache<PartialObjectMeta<Secret>>; 2] {
        let of_repositories = format!("{SECRET_TYPE} in ({})", SECRET_TYPES.join(","));
        let secrets = Cache::start(self.secrets.decoded_as(), Scope::all().labels(of_repositories));
        let (queue, cluster) = (self.queue.clone(), self.cluster.clone());
        secrets.subscribe(move |old: Option<&PartialObjectMeta<Secret>>, new| {
            new.or(old).inspect(|secret| queue.add(work_key(&cluster, &secret.key())));
        });
        let key = Cache::start(self.key.0.decoded_as(), Scope::object(&self.key.1));
        let (queue, works) = (self.queue.clone(), self.works.clone());
        key.subscribe(move |_, _| {
            let works = works.all().into_iter().filter(|work| Parcel::of(work).is_some());
            works.for_each(|work| queue.add(work.key()));
        });
        [secrets, key]
    }

    /// The stored key, which is made if there is none, or why it cannot be had.
    async fn private_key(&self) -> Result<Result<PrivateKey, String>, Error> {
        let (api, place) = &self.key;
        if let Some(stored) = api.get(place).await? {
            let bytes = stored.data.as_ref().and_then(|data| data.get(KEY_FIELD));
            let key = bytes.and_then(|bytes| str::from_utf8(&bytes.0).ok()?.parse().ok());
            return Ok(key.ok_or_else(|| {
                format!("the agent's Secret {place} holds no key; delete it, and one is made")
            }));
        }
        let key = PrivateKey::generate();
        let mut secret = named(place);
        secret.data = Some([(KEY_FIELD.into(), ByteString(key.expose().into()))].into());
        match api.create(place, &secret).await {
            Ok(_) => {
                tracing::info!(secret = %place, "made the key that credentials are sealed to");
                Ok(Ok(key))
            }
            Err(error) if error.is_conflict() || error.code().is_none() => Err(error),
            Err(error) => Ok(Err(scrub(error.to_string(), &json!(secret)))),
        }
    }

    async fn write(&self, key: &ObjectKey, plain: Plain) -> Result<Outcome, Error> {
        let live = self.secrets.get(key).await?;
        let mut wanted = live.clone().unwrap_or_else(|| named(key));
        wanted.data = Some(plain.data);
        let labels = wanted.metadata.labels.get_or_insert_with(BTreeMap::new);
        labels.insert(SECRET_TYPE.into(), plain.secret_type);
        match &live {
            Some(live) if *live == wanted => return Ok(Outcome::Done("InPlace")),
            Some(live) if !self.is_ours(live) => {
                return Ok(Outcome::Failed(
                    "the cluster has another Secret of that name, which is left as it is; delete \
                     that one, or rename the hub's"
                        .into(),
                ));
            }
            _ => {}
        }
        let labels = wanted.metadata.labels.get_or_insert_default();
        labels.insert(DELIVERED_LABEL.into(), self.cluster.clone());
        let written = match live {
            Some(_) => self.secrets.replace(key, &wanted).await,
            None => self.secrets.create(key, &wanted).await,
        };
        match written {
            Ok(_) => {
                tracing::info!(secret = %key, "unsealed a credential");
                Ok(Outcome::Done("InPlace"))
            }
            // An admission webhook may quote what it refuses.
            Err(error) if error.is_lasting() => {
                Ok(Outcome::Failed(scrub(error.to_string(), &json!(wanted))))
            }
            // Its namespace may be a moment behind, in the work of the Application.
            Err(error) => Err(error),
        }
    }

    async fn withdraw(&self, work: &ManifestWork, key: &ObjectKey) -> Result<Outcome, Error> {
        if let Some(live) = self.secrets.get(key).await?.filter(|live| self.is_ours(live)) {
            // The watch of an agent whose cluster has been removed outlives its rights.
            let on_hub = self.works.api().get(&work.key()).await?;
            if on_hub.is_none_or(|on_hub| on_hub.spec != work.spec) {
                return Ok(Outcome::Waiting("Outdated"));
            }
            let resource_version = live.metadata.resource_version.as_deref();
            self.secrets
                .delete(key, Preconditions { uid: live.uid_str(), resource_version })
                .await?;
            tracing::info!(secret = %key, "deleted a credential that the hub has withdrawn");
        }
        Ok(Outcome::Done("Withdrawn"))
    }

    /// A work or an Application that has since taken the Secret over would be fought with.
    fn is_ours(&self, secret: &Secret) -> bool {
        secret.label(DELIVERED_LABEL) == Some(&self.cluster)
            && secret.annotation(TRACKING_ID).is_none()
            && secret.metadata.owner_references.as_ref().is_none_or(Vec::is_empty)
    }

    async fn report(
        &self,
        work: &ManifestWork,
        public_key: Option<String>,
        outcome: &Outcome,
    ) -> Result<(), Error> {
        let (status, reason, message) = match outcome {
            Outcome::Done(reason) => ("True", *reason, String::new()),
            Outcome::Waiting(reason) => ("Unknown", *reason, String::new()),
            Outcome::Failed(why) => ("False", "Failed", clip(why, MAX_MESSAGE_BYTES)),
        };
        let key = public_key.map(|key| (condition::KEY, "True", "Published", key));
        let news = key.into_iter().chain([(condition::SETTLED, status, reason, message)]);
        let shown = work.status.as_ref().map(|it| it.conditions.clone()).unwrap_or_default();
        let mut conditions = shown.clone();
        conditions.retain(|it| {
            it.type_ == condition::SETTLED || (it.type_ == condition::KEY && self.accepts)
        });
        for (type_, status, reason, message) in news {
            let condition = Condition {
                type_: type_.into(),
                status: status.into(),
                reason: reason.into(),
                message,
                observed_generation: work.metadata.generation,
                last_transition_time: Time(jiff::Timestamp::now()),
            };
            towline_schema::condition::set(&mut conditions, condition);
        }
        if conditions != shown {
            let patch = guarded(&work.metadata, json!({"status": {"conditions": conditions}}));
            self.works.merge_patch_status(&work.key(), &patch).await?;
        }
        Ok(())
    }
}

fn named(key: &ObjectKey) -> Secret {
    let mut secret = Secret::default();
    secret.metadata.namespace = Some(key.namespace.clone());
    secret.metadata.name = Some(key.name.clone());
    secret
}
