//! Handing a sync or refresh request to the spoke exactly once.
//!
//! All state is on the work, so either side may restart between any two steps:
//!
//! 1. The request is written into the copy's manifest with a new ID, and the work marked *taken*.
//! 2. It is removed from the hub Application, and then the mark. Without the mark, the same
//!    request on the hub Application is a repeat, and waits there for its turn.
//! 3. Once feedback shows the ID but not the request, Argo CD has consumed it. It leaves the
//!    manifest, and the work is marked *withdrawn* until the agent has seen that: to an agent
//!    that had missed it, a repeat would look like no change.

use jiff::Timestamp;
use serde_json::Value;
use towline_schema::{
    argo::{self, Application},
    meta::Meta,
    pull::{
        PullWork,
        wire::{annotation, feedback},
    },
    work::wire::condition,
};

use crate::termination::Termination;

/// The things that can be asked of Argo CD. One of each can be pending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Operation,
    Refresh,
}

impl Kind {
    const ALL: [Self; 2] = [Self::Operation, Self::Refresh];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Operation => "operation",
            Self::Refresh => "refresh",
        }
    }

    /// Where the request is in an Application, as a JSON pointer.
    pub(crate) fn pointer(self) -> String {
        match self {
            Self::Operation => "/operation".into(),
            Self::Refresh => format!("/metadata/annotations/{}", argo::REFRESH.replace('/', "~1")),
        }
    }

    fn read(self, app: &Application) -> Option<Request> {
        let value = match self {
            Self::Operation => app.operation.as_ref()?.parse().ok()?,
            Self::Refresh => app.annotation(argo::REFRESH)?.into(),
        };
        Some(Request { kind: self, value })
    }

    fn feedback_name(self) -> &'static str {
        match self {
            Self::Operation => feedback::PENDING_OPERATION,
            Self::Refresh => feedback::PENDING_REFRESH,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Request {
    pub(crate) kind: Kind,
    pub(crate) value: Value,
}

impl Request {
    /// A path that feeds back something for as long as the spoke has the request.
    fn feedback_path(&self) -> String {
        match self.kind {
            Kind::Operation => {
                format!(".operation{}", scalar_path(&self.value).unwrap_or_default())
            }
            Kind::Refresh => annotation_path(argo::REFRESH),
        }
    }

    fn is_consumed(&self, work: PullWork<'_>, id: Option<&str>) -> bool {
        // Upstream's requests have no ID, and upstream withdraws them once they are applied.
        let Some(id) = id else { return work.is_confirmed() };
        let Some(status) = work.copy_status() else { return false };
        let failed =
            |type_| status.condition(type_).is_some_and(|condition| condition.status == "False");
        // An operation with no scalar in it shows itself only by being too complex to feed back.
        let unreportable = scalar_path(&self.value).is_none() && failed(condition::FEEDBACK_SYNCED);
        work.feedback(feedback::REQUEST) == Some(id)
            && status.feedback(self.kind.feedback_name()).is_none()
            && !unreportable
            && !failed(condition::APPLIED)
    }
}

/// Whether the spoke failed to apply the work, and the request with this ID never arrived.
fn is_rejected(work: PullWork<'_>, id: Option<&str>) -> bool {
    work.answer().is_some_and(|applied| applied.status == "False")
        && work.feedback(feedback::REQUEST) != id
}

fn has_mark(work: PullWork<'_>, mark: &str, kind: Kind) -> bool {
    work.work().annotation(mark).unwrap_or_default().split(',').any(|name| name == kind.name())
}

/// The requests that `work` has taken, but that are still on the hub Application.
pub(crate) fn half_taken(app: &Application, work: PullWork<'_>) -> Vec<Request> {
    let marked =
        Kind::ALL.into_iter().filter(|&kind| has_mark(work, annotation::REQUEST_TAKEN, kind));
    let is_sent = |asked: &Request| {
        work.manifest().and_then(|copy| asked.kind.read(&copy)).as_ref() == Some(asked)
    };
    marked.filter_map(|kind| kind.read(app)).filter(is_sent).collect()
}

/// What a work should carry and record about requests, after this pass.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Handoff {
    pending: Vec<Request>,
    id: Option<String>,
    withdrawn: Vec<Kind>,
    /// To be removed from the hub Application, once the work has been written.
    pub(crate) taken: Vec<Request>,
    /// A request that stays on the hub Application until the one before it is through.
    pub(crate) queued: Option<Kind>,
    /// What becomes of the sync that is running.
    pub(crate) termination: Option<Termination>,
}

impl Handoff {
    /// `work` is the Application's own, and `others` are those that it has left or that share it.
    pub(crate) fn next<'a>(
        app: &Application,
        work: Option<PullWork<'_>>,
        others: &(impl Iterator<Item = PullWork<'a>> + Clone),
        now: Timestamp,
    ) -> Self {
        // A request that went to the old cluster of a move must not go to this one as well.
        let is_ours =
            |asked: &Request| others.clone().all(|other| !half_taken(app, other).contains(asked));
        let copy = work.and_then(PullWork::manifest);
        let id = copy.as_ref().and_then(|copy| copy.annotation(annotation::REQUEST));
        let is_marked = |mark, kind| work.is_some_and(|work| has_mark(work, mark, kind));
        // Under `ReadOnly`, an agent confirms a generation without having applied it.
        let agent_is_current = work.is_some_and(|work| work.is_confirmed() && !work.is_frozen());

        let mut next = Self { id: id.map(Into::into), ..Self::default() };
        for kind in Kind::ALL {
            match (copy.as_ref().and_then(|copy| kind.read(copy)), kind.read(app).filter(is_ours)) {
                (Some(sent), Some(asked))
                    if sent == asked && is_marked(annotation::REQUEST_TAKEN, kind) =>
                {
                    next.take(asked);
                }
                // One that the spoke rejects would otherwise block delivery for good.
                (Some(sent), Some(asked))
                    if kind == Kind::Operation
                        && sent != asked
                        && work.is_some_and(|work| is_rejected(work, id)) =>
                {
                    next.id = Some(app.metadata.resource_version.clone().unwrap_or_default());
                    next.take(asked);
                }
                (Some(sent), asked) => {
                    if work.is_some_and(|work| sent.is_consumed(work, id)) {
                        next.withdrawn.push(kind);
                    } else {
                        next.pending.push(sent);
                    }
                    next.queued = next.queued.or(asked.map(|_| kind));
                }
                (None, asked)
                    if is_marked(annotation::REQUEST_WITHDRAWN, kind) && !agent_is_current =>
                {
                    next.withdrawn.push(kind);
                    next.queued = next.queued.or(asked.map(|_| kind));
                }
                (None, Some(_)) if kind == Kind::Operation && work.is_some_and(is_syncing) => {
                    next.queued = Some(kind);
                }
                (None, Some(asked)) => {
                    next.id = Some(app.metadata.resource_version.clone().unwrap_or_default());
                    next.take(asked);
                }
                (None, None) => {}
            }
        }
        next.id = next.id.filter(|_| !next.pending.is_empty());
        let is_queued = next.queued == Some(Kind::Operation);
        next.termination = work.and_then(|work| Termination::of(app, work, is_queued, now));
        next
    }

    fn take(&mut self, request: Request) {
        self.pending.push(request.clone());
        self.taken.push(request);
    }

    fn pending(&self, kind: Kind) -> Option<&Value> {
        self.pending.iter().find(|request| request.kind == kind).map(|request| &request.value)
    }

    /// Whether the work carries a request.
    pub(crate) fn is_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    /// The copy's `operation`.
    pub(crate) fn operation(&self) -> Option<&Value> {
        self.pending(Kind::Operation)
    }

    /// Annotations for the copy.
    pub(crate) fn annotations(&self) -> impl Iterator<Item = (String, String)> {
        let refresh = self.pending(Kind::Refresh).and_then(Value::as_str);
        let pairs = [(argo::REFRESH, refresh), (annotation::REQUEST, self.id.as_deref())];
        pairs.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into())))
    }

    /// Annotations for the work.
    pub(crate) fn marks(&self) -> impl Iterator<Item = (String, String)> {
        let taken: Vec<_> = self.taken.iter().map(|request| request.kind.name()).collect();
        let withdrawn: Vec<_> = self.withdrawn.iter().map(|kind| kind.name()).collect();
        let terminate = match self.termination {
            Some(Termination::Due(sync)) => Some((annotation::TERMINATE.into(), sync.to_string())),
            _ => None,
        };
        [(annotation::REQUEST_TAKEN, taken), (annotation::REQUEST_WITHDRAWN, withdrawn)]
            .into_iter()
            .filter(|(_, kinds)| !kinds.is_empty())
            .map(|(mark, kinds)| (mark.into(), kinds.join(",")))
            .chain(terminate)
    }

    /// Feedback rules beyond the usual five, as name and path.
    pub(crate) fn feedback(&self) -> Vec<(&'static str, String)> {
        if self.id.is_none() {
            return Vec::new();
        }
        let pending = self
            .pending
            .iter()
            .map(|request| (request.kind.feedback_name(), request.feedback_path()));
        pending.chain([(feedback::REQUEST, annotation_path(annotation::REQUEST))]).collect()
    }
}

/// Argo CD ends a sync by clearing `operation`, even one that came meanwhile and never ran.
fn is_syncing(work: PullWork<'_>) -> bool {
    matches!(work.feedback(feedback::OPERATION_PHASE), Some(argo::RUNNING | argo::TERMINATING))
}

fn annotation_path(key: &str) -> String {
    format!(".metadata.annotations.{}", key.replace('.', "\\."))
}

/// The path to some scalar within `value` that Argo CD would not drop as empty. Agents feed back
/// only scalars, unless a feature gate is on.
fn scalar_path(value: &Value) -> Option<String> {
    match value {
        Value::Object(fields) => fields.iter().find_map(|(key, inner)| {
            let is_plain = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric());
            Some(format!(".{key}{}", scalar_path(inner).filter(|_| is_plain)?))
        }),
        Value::Bool(true) => Some(String::new()),
        Value::String(text) if !text.is_empty() => Some(String::new()),
        _ => None,
    }
}
