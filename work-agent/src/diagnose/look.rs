//! One look at a workload: at most four reads, down its owner references to a Pod and its events.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::{
        apps::v1::ReplicaSet,
        batch::v1::Job,
        core::v1::{Event, Pod, PodStatus},
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use serde::Deserialize;
use serde_json::Value;
use towline_runtime::{Api, Client, Error, Scope, last_occurrence};
use towline_schema::details::Symptom;

use super::{
    pod::{Ailment, ailment},
    suspects::{Case, Suspect},
};

/// How long a Pod may take to start before that alone is worth a report.
const SLOW_START: SignedDuration = SignedDuration::from_secs(30);
const FAILED_CREATE: &str = "FailedCreate";
/// By these, Deployments and Argo's Rollouts number their ReplicaSets.
const REVISIONS: [&str; 2] = ["deployment.kubernetes.io/revision", "rollout.argoproj.io/revision"];

/// The little that is kept of a Pod, or of the ReplicaSet or Job above it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Listed {
    metadata: Metadata,
    spec: Spec,
    /// A controller's `conditions` read as a Pod's do.
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    annotations: BTreeMap<String, String>,
    owner_references: Vec<OwnerReference>,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    selector: Selector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    match_labels: BTreeMap<String, String>,
}

pub(super) async fn at(
    client: &Client,
    case: &Case,
    suspect: &Suspect,
) -> Result<Option<Symptom>, Error> {
    let live = Api::<Value>::at(client, suspect.endpoint.clone()).get(&suspect.key).await?;
    let own = live
        .filter(|live| case.owns(suspect, live))
        .and_then(|live| Listed::deserialize(live).ok());
    let Some(object) = own else { return Ok(None) };
    let look = Look { client, suspect };
    let found = match suspect.kind {
        "Pod" => look.at_pods(&[object]).await?,
        "Deployment" | "Rollout" => {
            look.at_latest(Api::<ReplicaSet>::new(client).decoded_as(), &object).await?
        }
        "CronJob" => look.at_latest(Api::<Job>::new(client).decoded_as(), &object).await?,
        _ => look.at_controller(&object).await?,
    };
    Ok(found.map(|mut symptom| {
        (symptom.kind, symptom.hook) = (suspect.kind.into(), suspect.is_hook);
        symptom.namespace.clone_from(&suspect.key.namespace);
        symptom.name.clone_from(&suspect.key.name);
        symptom.revision.clone_from(&case.revision);
        symptom.bounded()
    }))
}

struct Look<'a> {
    client: &'a Client,
    suspect: &'a Suspect,
}

impl Look<'_> {
    /// The Pods of an earlier ReplicaSet or Job are not of the revision that would be blamed.
    async fn at_latest(&self, api: Api<Listed>, owner: &Listed) -> Result<Option<Symptom>, Error> {
        let age = |Listed { metadata, .. }: &Listed| {
            let number = REVISIONS.iter().find_map(|key| metadata.annotations.get(*key));
            (number.and_then(|number| number.parse::<u64>().ok()), metadata.creation_timestamp)
        };
        match self.children(api, owner).await?.into_iter().max_by_key(age) {
            Some(latest) => self.at_controller(&latest).await,
            None => Ok(None),
        }
    }

    async fn at_controller(&self, controller: &Listed) -> Result<Option<Symptom>, Error> {
        let mut pods = self.children(Api::<Pod>::new(self.client).decoded_as(), controller).await?;
        let newest = pods.iter().filter_map(|pod| pod.metadata.creation_timestamp).max();
        // An evicted Pod lingers, and has long been replaced.
        let is_batch = self.suspect.endpoint.group == "batch";
        pods.retain(|pod| is_batch || pod.status.phase.as_deref() != Some("Failed"));
        if pods.iter().any(|pod| self.ailment_of(pod).is_some()) {
            return self.at_pods(&pods).await;
        }
        let mut conditions = controller.status.conditions.iter().flatten();
        let failure = conditions.find(|it| it.type_ == "ReplicaFailure" && it.status == "True");
        // Only a ReplicaSet has that condition. The other controllers just record an event.
        let is_refusal = |event: &Event| {
            event.reason.as_deref() == Some(FAILED_CREATE) && last_occurrence(event) >= newest
        };
        let event = self.last_event(controller).await?.filter(is_refusal);
        let message = failure.and_then(|it| it.message.clone());
        Ok(message.or_else(|| event.as_ref()?.message.clone()).map(|message| {
            let mut symptom = Symptom::default();
            (symptom.reason, symptom.message) = (FAILED_CREATE.into(), message);
            symptom
        }))
    }

    /// Tells of the newest Pod that fails, or else of the newest that waits.
    async fn at_pods(&self, pods: &[Listed]) -> Result<Option<Symptom>, Error> {
        let symptom_of = |pod: &Listed| {
            let (mut symptom, Ailment { container, reason, message }) =
                (Symptom::default(), self.ailment_of(pod)?);
            (symptom.container, symptom.reason, symptom.message) = (container, reason, message);
            symptom.pod.clone_from(&pod.metadata.name);
            Some(symptom)
        };
        let ailing: Vec<_> = pods.iter().filter_map(|pod| Some((symptom_of(pod)?, pod))).collect();
        let worst = ailing.iter().max_by_key(|(symptom, Listed { metadata, .. })| {
            (symptom.is_failure(), metadata.creation_timestamp, &metadata.name)
        });
        let Some((mut symptom, pod)) = worst.cloned() else { return Ok(None) };
        symptom.pods = ailing.iter().filter(|(other, _)| other.reason == symptom.reason).count();
        let event = self.last_event(pod).await?;
        let age = pod.metadata.creation_timestamp.map(|time| Timestamp::now().duration_since(time));
        let is_telling = symptom.is_failure()
            || self.suspect.is_hook
            || symptom.reason == "Unschedulable"
            || event.as_ref().is_some_and(is_warning)
            || age >= Some(SLOW_START);
        if let Some(Event { reason, message, .. }) = event {
            symptom.event = [reason, message].map(Option::unwrap_or_default).join(": ");
        }
        Ok(is_telling.then_some(symptom))
    }

    fn ailment_of(&self, pod: &Listed) -> Option<Ailment> {
        let must_end = self.suspect.is_hook || self.suspect.kind == "Job";
        ailment(&pod.status, must_end)
    }

    /// The labels only shorten the list. Anybody's Pod may have them.
    async fn children(&self, api: Api<Listed>, owner: &Listed) -> Result<Vec<Listed>, Error> {
        let labels = owner.spec.selector.match_labels.iter();
        let labels: Vec<_> = labels.map(|(key, value)| format!("{key}={value}")).collect();
        let scope = Scope::namespace(&self.suspect.key.namespace).labels(labels.join(","));
        let mut children = api.list(&scope).await?;
        children.retain(|Listed { metadata, .. }| {
            metadata.deletion_timestamp.is_none()
                && metadata.owner_references.iter().any(|it| it.uid == owner.metadata.uid)
        });
        Ok(children)
    }

    /// A warning, if there is one. A kubelet follows the one that has the cause with bare reasons.
    async fn last_event(&self, about: &Listed) -> Result<Option<Event>, Error> {
        let scope = Scope::namespace(&self.suspect.key.namespace)
            .fields(format!("involvedObject.uid={}", about.metadata.uid));
        let events = match Api::<Event>::new(self.client).list(&scope).await {
            Err(error) if error.is_forbidden() => Vec::new(),
            listed => listed?,
        };
        let is_bare = |event: &Event| {
            matches!(
                event.message.as_deref(),
                Some("Error: ErrImagePull" | "Error: ImagePullBackOff")
            )
        };
        Ok(events.into_iter().max_by_key(|it| (is_warning(it), !is_bare(it), last_occurrence(it))))
    }
}

fn is_warning(event: &Event) -> bool {
    event.type_.as_deref() == Some("Warning")
}
