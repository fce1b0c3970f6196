//! Which writes bring a cluster's credential works in line with its needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Secret;
use towline_schema::{
    credential::{self, Answer, Contents, MAX_BYTES, Parcel, Plain, published_key},
    gitops::label::SECRET_TYPE,
    meta::{Meta, ObjectKey},
    work::ManifestWork,
};
use towline_seal::PublicKey;

use super::{
    Troubles,
    needs::{Grant, Hold, Needs},
};

const CANNOT_UNSEAL: &str = "the cluster's agent cannot unseal credentials, being OCM's or an \
    older one; run this version of towline's agent there, or create the Secret on the cluster";

pub(super) enum Action {
    /// Creates or changes the work of a Secret that these Applications use.
    Send { secret: ObjectKey, work: ManifestWork, users: BTreeSet<ObjectKey> },
    /// Changes a work so that the agent deletes the Secret.
    Withdraw { secret: ObjectKey, work: ManifestWork },
    /// Deletes a work that has nothing left to say.
    Delete(Arc<ManifestWork>),
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) actions: Vec<Action>,
    pub(super) troubles: Troubles,
}

/// `works` are all those of the cluster. `is_current` says whether a Secret still names a project.
pub(super) fn plan(
    cluster: &str,
    Needs { grants, holds, troubles }: Needs,
    works: &[Arc<ManifestWork>],
    is_current: impl Fn(&ObjectKey, &ObjectKey) -> bool,
) -> Plan {
    let parcels = works.iter().filter_map(|work| Some((work, Parcel::of(work)?)));
    let mut live: BTreeMap<_, _> = parcels.map(|it| (it.1.secret.clone(), it)).collect();
    let held = |parcel: &Parcel| -> Vec<String> {
        let project = ObjectKey::new(&parcel.secret.namespace, &parcel.project);
        let is_held = |address: &&String| match holds.get(&(project.clone(), (*address).clone())) {
            Some(Hold::Firm) => true,
            Some(Hold::WhileCurrent) => is_current(&parcel.secret, &project),
            None => false,
        };
        parcel.serves.iter().filter(is_held).cloned().collect()
    };

    let mut plan = Plan { actions: Vec::new(), troubles };
    for (key, mut grant) in grants {
        let sent = live.remove(&key);
        grant.serves.extend(sent.iter().flat_map(|(_, parcel)| held(parcel)));
        let sent = sent.as_ref().map(|(work, parcel)| (work.as_ref(), parcel));
        match send(cluster, &grant, sent) {
            Ok(None) => {}
            Ok(Some(work)) => {
                plan.actions.push(Action::Send { secret: key, work, users: grant.users });
            }
            Err(why) => {
                let why = format!("Secret {key}: {why}");
                plan.troubles.extend(grant.users.into_iter().map(|app| (app, why.clone())));
            }
        }
    }
    for (secret, (work, mut parcel)) in live.into_iter().filter(|(_, it)| !it.0.is_deleting()) {
        let answer = Answer::of(work);
        let is_done = match parcel.contents {
            Contents::Withdrawn => matches!(answer, Answer::Settled | Answer::NotUnderstood),
            _ if !held(&parcel).is_empty() => continue,
            Contents::AwaitingKey => published_key(work).is_none(),
            Contents::Sealed { .. } => false,
        };
        if is_done {
            plan.actions.push(Action::Delete(Arc::clone(work)));
        } else if parcel.contents != Contents::Withdrawn {
            parcel.contents = Contents::Withdrawn;
            plan.actions
                .push(Action::Withdraw { secret, work: parcel.to_work(cluster, Some(work)) });
        }
    }
    plan
}

/// The work to write for a grant, if any, or what keeps the Secret from the cluster.
fn send(
    cluster: &str,
    Grant { secret, project, serves, .. }: &Grant,
    sent: Option<(&ManifestWork, &Parcel)>,
) -> Result<Option<ManifestWork>, String> {
    let size: usize = secret.data.iter().flatten().map(|(key, it)| key.len() + it.0.len()).sum();
    if size > MAX_BYTES {
        return Err(format!("it has {size} bytes, and the limit is {MAX_BYTES}; make it smaller"));
    }
    let live = sent.map(|(work, _)| work);
    if live.is_some_and(Meta::is_deleting) {
        return Ok(None);
    }
    let contents = match (live.and_then(published_key), sent.map(|(_, parcel)| &parcel.contents)) {
        (None, Some(sealed @ Contents::Sealed { .. })) => sealed.clone(),
        (None, _) => Contents::AwaitingKey,
        // Each seal differs, so one that is still right is kept.
        (Some(current), Some(sealed @ Contents::Sealed { key, stamp, text }))
            if key == current && *stamp == stamp_of(secret, text) =>
        {
            sealed.clone()
        }
        (Some(key), _) => seal(cluster, secret, key)
            .map_err(|error| format!("it cannot be sealed for the cluster's agent: {error}"))?,
    };
    let (project, serves) = (project.clone(), serves.clone());
    let work = Parcel { secret: secret.key(), project, serves, contents }.to_work(cluster, live);
    match live.filter(|live| live.spec == work.spec).map(Answer::of) {
        None => Ok(Some(work)),
        Some(Answer::Pending | Answer::Settled) => Ok(None),
        Some(Answer::Failed(why)) => Err(why.into()),
        Some(Answer::NotUnderstood) => Err(CANNOT_UNSEAL.into()),
    }
}

fn seal(cluster: &str, secret: &Secret, key: &str) -> Result<Contents, towline_seal::Error> {
    let plain = Plain {
        secret_type: secret.label(SECRET_TYPE).unwrap_or_default().into(),
        data: secret.data.clone().unwrap_or_default(),
    };
    let context = credential::context(cluster, &secret.key());
    let text = key.parse::<PublicKey>()?.seal(&context, &plain.to_bytes())?;
    Ok(Contents::Sealed { key: key.into(), stamp: stamp_of(secret, &text), text })
}

/// A digest of the data would let a reader of the work test guesses of a password.
fn stamp_of(secret: &Secret, text: &str) -> String {
    let version = secret.metadata.resource_version.as_deref().unwrap_or_default();
    credential::digest(&format!("{} {version} {text}", secret.uid_str()))
}
