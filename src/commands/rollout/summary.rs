//! How a set's rollout stands, as every command tells it.

use serde::Serialize;
use towline_schema::{
    argo::{Application, ApplicationSet, set::GENERATED_BY},
    meta::{Meta, ObjectKey},
    replica_set::ManifestWorkReplicaSet,
    rollout::{
        ApplicationProgress, Members, Phase, ProgressStatus, Record, Wait, annotation, condition,
        is_paused,
    },
};

const NOT_BEGUN: &str = "No rollout has begun.";

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Summary {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) headline: String,
    pub(crate) remarks: Vec<String>,
    /// What moves it on, where that takes a person.
    pub(crate) commands: Vec<String>,
    pub(crate) paused: bool,
    /// Whether the hub has yet to answer an edit, a request or a resumption.
    pub(crate) is_stale: bool,
    /// Absent until the first change.
    pub(crate) record: Option<Record>,
    #[serde(skip)]
    pub(crate) applications: Vec<ApplicationProgress>,
    #[serde(skip)]
    pub(crate) has_error: bool,
}

/// Whether Argo CD's controller generates a set, and so runs its `RollingSync` without a record.
/// With Argo CD's CRD, towline's status has no `observedGeneration` either, so that alone cannot tell.
pub(crate) fn is_argo_cds<'a>(
    set: &ApplicationSet,
    applications: impl IntoIterator<Item = &'a Application>,
) -> bool {
    let status = &set.status;
    if set.annotation(annotation::RECORD).is_some() || status.observed_generation.is_some() {
        return false;
    }
    let is_member = |app: &&Application| {
        app.application_set() == Some(set.name())
            && app.metadata.namespace == set.metadata.namespace
    };
    let members: Vec<_> = applications.into_iter().filter(is_member).collect();
    // towline writes this condition only after a record.
    let is_progressing = status.conditions.iter().any(|it| it.type_ == condition::PROGRESSING);
    (is_progressing || !members.is_empty())
        && members.iter().all(|app| app.annotation(GENERATED_BY).is_none())
}

impl Summary {
    /// The rollout of a set whose strategy is `RollingSync`.
    pub(crate) fn of(set: &ApplicationSet) -> Self {
        let listed = set.status.application_status.as_ref().and_then(|json| json.parse().ok());
        let summary = Self::new(set, Members::Applications, set.is_status_stale(), set.error());
        Self { applications: listed.unwrap_or_default(), ..summary }
    }

    pub(crate) fn of_replica_set(set: &ManifestWorkReplicaSet) -> Self {
        Self::new(set, Members::Clusters, set.is_status_stale(), set.error())
    }

    fn new(set: &impl Meta, members: Members, is_status_stale: bool, error: Option<&str>) -> Self {
        let (key, paused, record) = (set.key(), is_paused(set), Record::of(set));
        let is_stale = set.annotation(annotation::REQUEST).is_some()
            || record.as_ref().map_or(is_status_stale, |record| {
                // The hub does not get as far as the record with a spec that it cannot read.
                let is_refused = error.is_some() && !is_status_stale;
                (record.generation != set.generation() && !is_refused)
                    || (record.waiting == Some(Wait::Resume) && !paused)
            });
        let record = record.filter(|record| record.current.change.number > 0);

        let mut remarks = record.as_ref().map(Record::remarks).unwrap_or_default();
        let mut commands = record.as_ref().map(|record| record.commands(&key)).unwrap_or_default();
        remarks.extend(error.map(|error| format!("The set has an error: {error}")));
        if paused && record.as_ref().is_none_or(|record| record.waiting != Some(Wait::Resume)) {
            remarks.push(format!("The set is paused, so no {} is changed.", members.noun()));
            commands.push(format!("towline rollout resume {}", members.argument(&key)));
        }
        if is_stale {
            remarks.push("The hub has yet to answer the last edit or request.".into());
            commands.clear();
        }
        let ObjectKey { namespace, name } = key;
        Self {
            namespace,
            name,
            headline: record.as_ref().map_or_else(|| NOT_BEGUN.into(), Record::headline),
            remarks,
            commands,
            paused,
            is_stale,
            record,
            applications: Vec::new(),
            has_error: error.is_some(),
        }
    }

    /// The record, unless it is about to be overtaken.
    pub(crate) fn settled(&self) -> Option<&Record> {
        self.record.as_ref().filter(|_| !self.is_stale)
    }

    /// Whether the set's present spec has passed every step.
    pub(crate) fn is_complete(&self) -> bool {
        self.settled().is_some_and(|record| {
            record.current.phase == Phase::Completed && record.queued.is_none()
        })
    }

    /// Whether its change has been halted, or is being rolled back, or has been.
    pub(crate) fn has_failed(&self) -> bool {
        self.settled().is_some_and(|record| record.current.phase.has_failed())
    }

    /// Whether it will go no further without a person, or a new change.
    pub(crate) fn is_at_rest(&self) -> bool {
        let Some(record) = self.settled() else {
            return !self.is_stale && (self.has_error || self.paused);
        };
        match record.waiting {
            Some(_) => self.has_error || !self.commands.is_empty(),
            None => !record.current.phase.is_under_way() && record.queued.is_none(),
        }
    }

    pub(crate) fn progress_of(&self, application: &str) -> Option<&ApplicationProgress> {
        self.applications.iter().find(|progress| progress.application == application)
    }

    /// Says so, if the Application has not been handed the change that its step is to have.
    pub(crate) fn turn_of(&self, application: &str) -> Option<String> {
        let progress = self.progress_of(application)?;
        let set = &self.name;
        (progress.status == ProgressStatus::Waiting).then(|| match progress.step.parse::<usize>() {
            Ok(step) => format!("{application} waits for its turn, in step {step} of {set}."),
            Err(_) => format!("{application} waits, as no step of {set} selects it."),
        })
    }

    /// The headline and the remarks, a line each.
    pub(crate) fn account(&self) -> String {
        let lines = [&self.headline].into_iter().chain(&self.remarks);
        lines.map(|line| line.replace('\n', " ")).collect::<Vec<_>>().join("\n")
    }

    /// The commands, as a choice.
    pub(crate) fn advice(&self) -> Option<String> {
        (!self.commands.is_empty()).then(|| self.commands.join(", or "))
    }

    /// The account, and what to do about it.
    pub(crate) fn in_full(&self) -> String {
        let advice = self.advice().map(|advice| format!("\nTo move it on: {advice}"));
        self.account() + &advice.unwrap_or_default()
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A set of generation 2, whose change 7 has completed, with `changes` to its record.
    pub(crate) fn summary(changes: &Value, mut annotations: Value) -> Summary {
        let current = json!({"change": {"number": 7}, "phase": "Completed", "step": 2});
        let mut record = json!({"generation": 2, "steps": 2, "current": current});
        json_patch::merge(&mut record, changes);
        annotations[annotation::RECORD] = record.to_string().into();
        let set = json!({"metadata": {"name": "web", "generation": 2, "annotations": annotations}});
        Summary::of(&serde_json::from_str(&set.to_string()).unwrap())
    }

    #[test]
    fn a_set_is_argo_cds_only_if_that_has_left_traces_and_towline_has_not() {
        let progressing = json!({"conditions": [{"type": condition::PROGRESSING}]});
        let (none, marked) = (json!({}), json!({GENERATED_BY: "web"}));
        let cases = [
            (&none, &none, None, false),
            (&none, &none, Some(&none), true),
            (&none, &progressing, None, true),
            (&none, &progressing, Some(&marked), false),
            (&none, &json!({"observedGeneration": 1}), Some(&none), false),
            (&json!({annotation::RECORD: "{}"}), &progressing, Some(&none), false),
        ];
        let owner =
            json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "name": "web"});
        for (annotations, status, member, expected) in cases {
            let set =
                json!({"metadata": {"name": "web", "annotations": annotations}, "status": status});
            let member = member.map(|annotations| {
                let metadata = json!({"annotations": annotations, "ownerReferences": [owner]});
                serde_json::from_str(&json!({"metadata": metadata}).to_string()).unwrap()
            });
            let read = serde_json::from_str(&set.to_string()).unwrap();
            assert_eq!(is_argo_cds(&read, member.as_ref()), expected, "{set} {member:?}");
        }
    }

    #[test]
    fn only_what_the_hub_has_answered_counts_as_an_end() {
        let waits = |cause| json!({"current": {"phase": "Progressing"}, "waiting": {"for": cause}});
        let halted = || json!({"current": {"phase": "Halted"}});
        let (none, paused) = (|| json!({}), json!({annotation::PAUSED: "true"}));
        let cases = [
            (none(), none(), [true, false, true]),
            (json!({"generation": 1}), none(), [false; 3]),
            (json!({"queued": ["abc"]}), none(), [false; 3]),
            (halted(), none(), [false, true, true]),
            (halted(), json!({annotation::REQUEST: "retry 7"}), [false; 3]),
            (waits("Applications"), none(), [false; 3]),
            (waits("Approval"), none(), [false, false, true]),
            (waits("Resume"), paused, [false, false, true]),
            (waits("Resume"), none(), [false; 3]),
        ];
        for (changes, annotations, expected) in cases {
            let it = summary(&changes, annotations);
            assert_eq!([it.is_complete(), it.has_failed(), it.is_at_rest()], expected, "{changes}");
        }
    }
}
