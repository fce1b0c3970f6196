//! A set's templates as Secrets, which the set owns. They may hold Secrets themselves, so they
//! cannot be ControllerRevisions, which every viewer of a namespace may read.

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Resource,
    core::{ObjectMeta, PartialObjectMeta},
};
use towline_runtime::{Api, Client, Error, Preconditions, Scope};
use towline_schema::{
    meta::{Meta, ObjectKey},
    replica_set::{ManifestWorkReplicaSet, wire::CHANGE_SECRET},
    rollout::{Record, SET_UID_LABEL},
};

use crate::template::Template;

const FIELD: &str = "template.json";

pub(crate) struct Store(Api<Secret>);

impl Store {
    pub(crate) fn new(client: &Client) -> Self {
        Self(Api::new(client))
    }

    /// `None` if it has been deleted or tampered with.
    pub(crate) async fn get(&self, key: &ObjectKey) -> Result<Option<Template>, Error> {
        let stored = self.0.list(&Scope::object(key)).await?.pop();
        let json = stored.and_then(|secret| secret.data?.remove(FIELD));
        Ok(json.and_then(|json| Template::unpack(&key.name, json.0)))
    }

    pub(crate) async fn put(
        &self,
        set: &ManifestWorkReplicaSet,
        template: &Template,
    ) -> Result<(), Error> {
        let secret = Secret {
            metadata: ObjectMeta {
                name: Some(template.name.clone()),
                labels: Some([(SET_UID_LABEL.into(), set.uid_str().into())].into()),
                owner_references: Some(set.owner_ref(&()).into_iter().collect()),
                ..ObjectMeta::default()
            },
            type_: Some(CHANGE_SECRET.into()),
            immutable: Some(true),
            data: Some([(FIELD.into(), ByteString(template.json.clone()))].into()),
            string_data: None,
        };
        match self.0.create(&ObjectKey::new(set.key().namespace, &template.name), &secret).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    /// Deletes the templates that no rollback could return to.
    pub(crate) async fn tidy(
        &self,
        set: &ManifestWorkReplicaSet,
        record: &Record,
    ) -> Result<(), Error> {
        for stored in self.list(set).await? {
            let mut kept = record.completed().chain([&record.current.change]);
            if kept.all(|change| change.snapshot != stored.name()) {
                let same = Preconditions { uid: stored.uid_str(), resource_version: None };
                self.0.delete(&stored.key(), same).await?;
            }
        }
        Ok(())
    }

    /// Whether the set was deleted with `--cascade=orphan`. The finalizer that says so is gone in
    /// a moment, but by then the garbage collector has taken the owner off these Secrets.
    pub(crate) async fn is_orphaned(&self, set: &ManifestWorkReplicaSet) -> Result<bool, Error> {
        let is_unowned = |stored: &PartialObjectMeta<Secret>| {
            stored.metadata.owner_references.iter().all(Vec::is_empty)
        };
        Ok(set.has_finalizer("orphan") || self.list(set).await?.iter().any(is_unowned))
    }

    async fn list(
        &self,
        set: &ManifestWorkReplicaSet,
    ) -> Result<Vec<PartialObjectMeta<Secret>>, Error> {
        let scope = Scope::namespace(set.key().namespace)
            .labels(format!("{SET_UID_LABEL}={}", set.uid_str()))
            .fields(format!("type={CHANGE_SECRET}"));
        self.0.decoded_as().list(&scope).await
    }
}
