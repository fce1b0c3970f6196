//! Reading the hub for `status`, `explain` and `wait`, which judge it as the hub itself does.

use std::sync::Arc;

use serde::Serialize;
use tokio::sync::Notify;
use towline_runtime::{Api, Cache, Client, Error, Scope};
use towline_schema::{
    argo::{Application, ApplicationSet},
    cluster::ManagedCluster,
    meta::{Meta, ObjectKey},
    mirror::{self, Mirror},
    pull::{
        self,
        wire::{annotation, label},
    },
    replica_set::ManifestWorkReplicaSet,
    subject::{Kind, Subject},
};
use towline_status_aggregator::{Board, HeldDeletion, Overview, Sources};
use towline_switch::State;

use super::{
    common::Common,
    rollout::{Summary, is_argo_cds},
    suggest::{nearest, not_found, note_namesakes},
};

/// A live view of one name, or of all Applications in scope.
pub(crate) struct Survey {
    pub(crate) client: Client,
    pub(crate) board: Board,
    /// Not everybody may read them.
    sets: Result<Cache<ApplicationSet>, Error>,
    /// Only without a name, and only if the hub has the kind and this user may read it.
    replica_sets: Option<Cache<ManifestWorkReplicaSet>>,
    set_changes: Arc<Notify>,
    /// An ApplicationSet, an Application, or one of each.
    pub(crate) subject: Option<ObjectKey>,
    /// Which of the two was asked for, if that was said.
    kind: Option<Kind>,
}

/// For how long a survey must stay true.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Span {
    Moment,
    Ongoing,
}

/// An Application that looks meant for the pull model, and is not selected by it.
#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct Unselected {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) reason: String,
}

/// An ApplicationSet that has failed, or has yet to be looked at.
#[derive(PartialEq, Serialize)]
pub(crate) struct Ungenerated {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) reason: String,
}

impl Survey {
    pub(crate) async fn open(
        common: &Common,
        client: Client,
        name: Option<&str>,
        span: Span,
    ) -> anyhow::Result<Self> {
        let subject = match name {
            Some(name) => Some(common.locate(&client, name).await?),
            None => None,
        };
        let (subject, kind) =
            subject.map_or((None, None), |Subject { key, kind }| (Some(key), kind));
        let scope = subject.as_ref().map(|subject| Scope::namespace(&subject.namespace));
        // A cache logs its failure and retries. Here the first failure is the command's error.
        let _quiet = tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
        let scope = scope.unwrap_or_else(|| common.scope(&client));
        let applications = Cache::start(Api::new(&client), scope.clone());
        applications.first_attempt().await?;
        let replica_sets =
            subject.is_none().then(|| Cache::start(Api::new(&client), scope.clone()));
        let sets = Cache::start(Api::new(&client), scope);
        let set_changes = Arc::new(Notify::new());
        let notify = Arc::clone(&set_changes);
        sets.subscribe(move |_, _| notify.notify_one());
        let sets = sets.first_attempt().await.map(|()| sets);
        let works = subject
            .as_ref()
            .map_or_else(Scope::all, |subject| works_of(subject, &applications, span));
        let works = Cache::start(Api::new(&client), works);
        let clusters = Cache::<ManagedCluster>::start(Api::new(&client), Scope::all());
        works.first_attempt().await?;
        clusters.first_attempt().await?;
        let replica_sets = match replica_sets {
            Some(sets) => sets.first_attempt().await.ok().map(|()| sets),
            None => None,
        };
        let has_store = clusters.all().iter().any(|cluster| cluster.has_stored_works());
        let mut sources = Sources::new(&client, applications, works, clusters);
        sources.store_note = has_store.then(|| towline_work_store::follow_note(&client));
        let board = Board::new(sources);
        board.fill().await;
        let survey = Self { client, board, sets, replica_sets, set_changes, subject, kind };
        survey.require_subject().await?;
        if let Some(key) = survey.subject.as_ref().filter(|key| survey.is_ambiguous(key)) {
            note_namesakes(key, "this covers both");
        }
        Ok(survey)
    }

    pub(crate) fn overview(&self) -> Overview {
        let all = self.board.all().into_iter();
        all.filter(|standing| self.covers(&standing.name, standing.set.as_deref())).collect()
    }

    /// The Applications in view, whether or not the pull model selects them, by name.
    pub(crate) fn applications(&self) -> Vec<Arc<Application>> {
        let mut applications = self.board.sources().applications.all();
        applications.retain(|app| self.covers(app.name(), app.application_set()));
        applications.sort_by_key(|app| app.key());
        applications
    }

    /// Those that have only half of the marks, or that were asked for by name.
    pub(crate) fn unselected(&self) -> Vec<Unselected> {
        let unselected = |app: &Arc<Application>| {
            let is_named = self.names(Kind::Application, app.name());
            let is_marked =
                app.label(label::PULL).or(app.annotation(annotation::CLUSTER)).is_some();
            let reason =
                why_unselected(app).filter(|_| is_named || is_marked || refusal(app).is_some())?;
            let ObjectKey { namespace, name } = app.key();
            Some(Unselected { namespace, name, reason })
        };
        self.applications().iter().filter_map(unselected).collect()
    }

    /// The sets in view whose Applications do not follow their spec, by name.
    pub(crate) fn ungenerated(&self) -> Vec<Ungenerated> {
        let mut sets = self.sets.as_ref().map(Cache::all).unwrap_or_default();
        sets.retain(|set| self.covers_set(set.name()));
        sets.sort_by_key(|set| set.key());
        let ungenerated = |set: &Arc<ApplicationSet>| {
            let stale = set.is_status_stale().then_some("its last edit has not been generated yet");
            let reason = stale.or(set.error())?.to_owned();
            let ObjectKey { namespace, name } = set.key();
            Some(Ungenerated { namespace, name, reason })
        };
        sets.iter().filter_map(ungenerated).collect()
    }

    /// The rollouts of the sets in view, and that of a named Application's set, by name.
    pub(crate) fn rollouts(&self) -> Vec<Summary> {
        let subject = self.subject_as(Kind::Application);
        let named = subject.and_then(|subject| self.board.sources().applications.get(subject));
        let owner = named.as_deref().and_then(Application::application_set);
        let mut sets = self.sets.as_ref().map(Cache::all).unwrap_or_default();
        sets.sort_by_key(|set| set.key());
        let (in_view, others): (Vec<_>, Vec<_>) =
            sets.iter().partition(|set| self.covers_set(set.name()) || owner == Some(set.name()));
        let summaries = |sets: Vec<&Arc<ApplicationSet>>| {
            let all = self.board.sources().applications.all();
            let rolling = sets.into_iter().filter(|set| set.is_rolling());
            let ours = rolling.filter(|set| !is_argo_cds(set, all.iter().map(Arc::as_ref)));
            ours.map(|set| Summary::of(set)).collect::<Vec<_>>()
        };
        // An Application that waits for its first change does not exist yet.
        let Some(unborn) = subject.filter(|_| named.is_none() && in_view.is_empty()) else {
            return summaries(in_view);
        };
        let mut parents = summaries(others);
        parents.retain(|rollout| rollout.progress_of(&unborn.name).is_some());
        parents
    }

    /// The replica sets in view, by name.
    pub(crate) fn replica_sets(&self) -> Vec<Arc<ManifestWorkReplicaSet>> {
        let mut sets = self.replica_sets.as_ref().map(Cache::all).unwrap_or_default();
        sets.sort_by_key(|set| set.key());
        sets
    }

    /// The set that was named, if there is one and this user may read it.
    pub(crate) fn set(&self) -> Option<Arc<ApplicationSet>> {
        self.sets.as_ref().ok()?.get(self.subject_as(Kind::ApplicationSet)?)
    }

    /// Returns once a set has changed since the last call.
    pub(crate) async fn set_changed(&self) {
        self.set_changes.notified().await;
    }

    /// Why the sets cannot be read just now, if they cannot.
    pub(crate) fn sets_failure(&self) -> Option<Error> {
        self.sets.as_ref().map_or_else(|error| Some(error.clone()), Cache::failure)
    }

    /// Whether the set or Application of this name was asked for.
    pub(crate) fn names(&self, kind: Kind, name: &str) -> bool {
        self.subject_as(kind).is_some_and(|subject| subject.name == name)
    }

    fn subject_as(&self, kind: Kind) -> Option<&ObjectKey> {
        self.subject.as_ref().filter(|_| self.kind.is_none_or(|said| said == kind))
    }

    /// The deletions in view that wait for a person. Their Applications may be gone.
    pub(crate) fn held_deletions(&self, namespace: Option<&str>) -> Vec<HeldDeletion> {
        let namespace =
            self.subject.as_ref().map(|subject| subject.namespace.as_str()).or(namespace);
        let mut held = self.board.held_deletions();
        held.retain(|hold| {
            namespace.is_none_or(|namespace| namespace == hold.namespace)
                && self.covers(&hold.name, hold.set.as_deref())
        });
        held
    }

    /// The hub's switch for the Applications in view, if this user can see it and there is just one.
    pub(crate) async fn switch(&self) -> Option<State> {
        let mut found = towline_switch::find(&self.client, None).await.ok()?;
        let states = found.pop().filter(|_| found.is_empty())?.states;
        Some(
            states
                .bearing_on(self.applications().iter().filter_map(|app| pull::model(app)))
                .clone(),
        )
    }

    fn covers(&self, application: &str, set: Option<&str>) -> bool {
        self.names(Kind::Application, application)
            || set.map_or(self.subject.is_none(), |set| self.covers_set(set))
    }

    fn covers_set(&self, set: &str) -> bool {
        self.subject.is_none() || self.names(Kind::ApplicationSet, set)
    }

    /// An Application that belongs to the set of its name adds nothing to that set.
    fn is_ambiguous(&self, key: &ObjectKey) -> bool {
        let application = self.board.sources().applications.get(key);
        self.kind.is_none()
            && self.set().is_some()
            && application.is_some_and(|app| app.application_set() != Some(&key.name))
    }

    async fn require_subject(&self) -> anyhow::Result<()> {
        let Some(subject) = &self.subject else { return Ok(()) };
        let application = self.subject_as(Kind::Application);
        let has_works = application.is_some_and(|key| !self.board.works_of(key).is_empty())
            || !self.held_deletions(None).is_empty();
        if has_works || !self.applications().is_empty() || !self.rollouts().is_empty() {
            return Ok(());
        }
        // Sets only widen the search, so one who may not read them still gets an answer.
        let sets = self.sets.as_ref().map(Cache::all).unwrap_or_default();
        if self.set().is_some() {
            return Ok(());
        }
        let applications = self.board.sources().applications.all();
        let names = applications.iter().flat_map(|app| [Some(app.name()), app.application_set()]);
        let names = names.flatten().chain(sets.iter().map(|set| set.name()));
        let hint = match self.namespace_with(&subject.name).await {
            // It is of the other kind.
            _ if names.clone().any(|name| name == subject.name) => Some(subject.to_string()),
            Some(namespace) => Some(format!("{namespace}/{}", subject.name)),
            None => nearest(&subject.name, names).map(str::to_owned),
        };
        let what = match self.kind {
            None => "no Application or ApplicationSet",
            Some(Kind::Application) => "no Application",
            Some(Kind::ApplicationSet) => "no ApplicationSet",
        };
        Err(not_found(what, subject, hint.as_deref()))
    }

    async fn namespace_with(&self, name: &str) -> Option<String> {
        let anywhere = Scope::object(&ObjectKey::cluster_scoped(name));
        let sets = Api::<ApplicationSet>::new(&self.client).list(&anywhere).await;
        let apps = Api::<Application>::new(&self.client).list(&anywhere).await;
        let sets = sets.into_iter().flatten().map(|set| set.key());
        Some(sets.chain(apps.into_iter().flatten().map(|app| app.key())).next()?.namespace)
    }
}

/// The fewest works that can hold those of `subject`: a large hub has tens of thousands.
fn works_of(subject: &ObjectKey, applications: &Cache<Application>, span: Span) -> Scope {
    let is_set = applications.all().iter().any(|app| app.application_set() == Some(&subject.name));
    let application = applications.get(subject);
    match application.as_deref().map(pull::target) {
        _ if !is_set && application.as_deref().is_some_and(mirror::is_mirror) => {
            Scope::namespace(&subject.namespace)
        }
        None if is_set => Scope::all().labels(format!(
            "{}={}",
            label::APPLICATION_SET_HASH,
            pull::set_hash(subject)
        )),
        // In time, an Application may move to another cluster.
        Some(Some(target)) if span == Span::Moment && !is_set && is_name(target.cluster) => {
            Scope::namespace(target.cluster)
        }
        _ => Scope::all(),
    }
}

fn is_name(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// Why agent mode has not taken an Application up, if the hub has said so.
pub(crate) fn refusal(application: &Application) -> Option<&str> {
    let ours = [pull::wire::condition::ERROR, pull::wire::condition::WARNING];
    let said = application.status.conditions.iter().find(|it| ours.contains(&it.type_.as_str()));
    said.filter(|_| pull::model(application).is_none()).map(|it| it.message.as_str())
}

/// Why the pull model passes an Application over, if it does.
pub(crate) fn why_unselected(application: &Application) -> Option<String> {
    let (pull, cluster) = (label::PULL, annotation::CLUSTER);
    match application.label(pull) {
        _ if pull::target(application).is_some() || Mirror::of(application).is_some() => None,
        _ if mirror::is_mirror(application) => {
            Some(format!("It has {} or {}, which mark a mirror.", mirror::LABEL, mirror::ORIGINAL))
        }
        _ if refusal(application).is_some() => refusal(application).map(|why| format!("{why}.")),
        None => Some(format!("It lacks the label {pull}=true.")),
        Some(value) if !pull::is_labelled(application) => {
            Some(format!("Its label {pull} is {value:?}, and must be \"true\"."))
        }
        Some(_) => Some(format!("It names no cluster in the annotation {cluster}.")),
    }
}
