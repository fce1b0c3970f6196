//! The last two steps of a delivery, which the cluster takes by itself: sync and health.

use towline_schema::{
    argo::{HEALTHY, PROGRESSING, RUNNING, SYNCED, TERMINATING},
    details::Symptom,
    rollout::Mark,
    sync::{CONFIRMATION_REQUIRED, PRUNE_HELD, SYNC_ERROR},
};
use towline_status_aggregator::{Operation, Stage, Standing, age, short_revision};

use super::steps::{Delivery, Outcome, Step};
use crate::commands::symptoms::{account, advice, tree};

/// How Git, SSH and registries say that a login is wrong or missing.
const LOGIN_REFUSALS: [&str; 4] =
    ["Authentication failed", "wants a login", "Permission denied (publickey", "it refuses access"];

impl Delivery<'_> {
    pub(super) fn sync(&self) -> Step {
        let Standing { namespace, name, cluster, stage, sync, .. } = self.standing;
        let lines = self.sync_lines();
        let (detail, is_remarkable) = (lines.join("\n"), lines.len() > 1);
        let problems = self.problems(false);
        let has = |kind: &str| problems.iter().any(|problem| problem.kind == kind);
        let has_error = problems.iter().any(|problem| problem.is_error());
        let (outcome, advice) = match sync.as_str() {
            _ if has(PRUNE_HELD) => {
                let mark = self.facts.application.as_deref().and_then(Mark::of);
                let is_rolled_back = mark.is_some_and(|mark| mark.rollback_of.is_some());
                let revert = if is_rolled_back { "" } else { "revert the commit, or " };
                let approve = format!("towline deletions approve -n {namespace} {name}");
                (Outcome::Stuck, format!("{revert}review and approve the prune: {approve}"))
            }
            _ if has(CONFIRMATION_REQUIRED) => (
                Outcome::Stuck,
                format!(
                    "review and confirm the removal: towline deletions approve -n {namespace} {name}"
                ),
            ),
            _ if has_error || (self.has_failed() && sync != SYNCED) => {
                (Outcome::Stuck, self.after_error())
            }
            _ if self.running().is_some() => {
                let is_doomed = self.standing.symptoms.iter().any(Symptom::is_failure);
                (if is_doomed { Outcome::Stuck } else { Outcome::Waiting }, self.while_running())
            }
            SYNCED if self.has_failed() => (Outcome::Note, self.after_error()),
            SYNCED if is_remarkable => return Outcome::Note.at("sync", detail),
            SYNCED => return Outcome::Ok.at("sync", detail),
            _ if *stage == Stage::NotCompared => (
                Outcome::Waiting,
                format!(
                    "if this lasts, nothing on {cluster} syncs that namespace. Give its agent \
                     --sync-applications, or, if you use Argo CD, check that Argo CD runs."
                ),
            ),
            _ => (
                Outcome::Waiting,
                format!(
                    "see what differs: towline diff {name} -n {namespace}\n\
                     Unless it syncs automatically: towline sync -n {namespace} {name}"
                ),
            ),
        };
        outcome.at("sync", detail).advise(advice)
    }

    fn sync_lines(&self) -> Vec<String> {
        let Standing { stage, sync, revision, reason, sync_message, .. } = self.standing;
        let at = revision.as_deref().map(|it| format!(" at {}", short_revision(it)));
        let mut lines = match stage {
            Stage::Reported => vec![format!("{sync}{}{}.", at.unwrap_or_default(), self.lasting())],
            _ => vec![self.reason()],
        };
        let mut told = None;
        if self.has_failed() {
            told = reason.as_deref();
            lines.push(format!("The last sync failed: {}", told.unwrap_or("no reason is given.")));
        } else if let Some(running) = self.running() {
            told = sync_message.as_deref();
            let since = running.started_at.map(|at| format!(" for {}", age(at, self.facts.now)));
            let wait = told.map_or(".".into(), |wait| format!(": {wait}"));
            lines.push(format!("A sync has been running{}{wait}", since.unwrap_or_default()));
        }
        // That condition repeats the sync's own message.
        let mut problems = self.problems(false);
        problems.retain(|it| {
            it.kind != SYNC_ERROR || !told.is_some_and(|told| it.message.ends_with(told))
        });
        lines.extend(problems.iter().map(|it| format!("{}: {}", it.kind, it.message)));
        lines.extend(self.symptoms(true).map(account));
        lines
    }

    fn after_error(&self) -> String {
        let Standing { namespace, name, revision, .. } = self.standing;
        let diff = format!("towline diff {name} -n {namespace}");
        let again = format!("towline sync {name} -n {namespace}");
        let mut errors = self.problems(false);
        errors.retain(|it| it.is_error() && it.kind != SYNC_ERROR);
        let is_of_login = |text: &str| LOGIN_REFUSALS.iter().any(|words| text.contains(words));
        if errors.iter().any(|error| is_of_login(&error.message)) {
            "correct the login in the repository Secret for that address; it is tried again at \
             once.\nA Secret on the hub counts only if it names the project, and the hub has \
             --deliver-credentials."
                .into()
        } else if !errors.is_empty() {
            let what = match revision {
                Some(_) => "mend or revert that commit, or correct the spec.",
                None => "correct the spec, or whatever else that names.",
            };
            format!("{what}\nThen: towline refresh {name} -n {namespace}")
        } else if let Some(hook) = self.symptoms(true).next() {
            format!("{}\nCommit a fix, then: {again}", advice(self.standing, hook))
        } else {
            format!(
                "commit a fix. To try one out first: {diff} --revision BRANCH\nTo sync again: {again}"
            )
        }
    }

    fn while_running(&self) -> String {
        let Standing { namespace, name, cluster, .. } = self.standing;
        let shown = self.facts.application.as_ref().map(|app| &app.status.operation_state);
        if shown.is_some_and(|shown| shown.phase == TERMINATING) {
            return format!(
                "it is being terminated; if this lasts, upgrade the agent of {cluster}."
            );
        }
        let stop = format!("towline terminate {name} -n {namespace}");
        match self.symptoms(true).next() {
            Some(hook) => format!(
                "{}\nNo commit deploys while a hook runs. Commit a fix, then end this sync: {stop}",
                advice(self.standing, hook)
            ),
            None => format!("if it does not end, stop it: {stop}"),
        }
    }

    pub(super) fn health(&self) -> Step {
        let Standing { health, reason, sync_message, .. } = self.standing;
        if let Some(worst) = self.symptoms(false).next() {
            let is_stuck = worst.is_failure() || health == "Degraded";
            let lines: Vec<_> = self.symptoms(false).map(account).collect();
            return (if is_stuck { Outcome::Stuck } else { Outcome::Waiting })
                .at("health", format!("{health}.\n{}", lines.join("\n")))
                .advise(advice(self.standing, worst));
        }
        let is_ailing = [PROGRESSING, "Degraded"].contains(&health.as_str());
        let is_of_sync = self.has_failed()
            || self.symptoms(true).next().is_some()
            || (sync_message.is_some() && !is_ailing);
        let why = reason.as_deref().filter(|_| !is_of_sync).unwrap_or_default();
        let detail = format!("{health}. {why}").trim_end().to_owned();
        let look = format!("see its objects, their Pods and events: {}", tree(self.standing));
        match health.as_str() {
            HEALTHY => Outcome::Ok.at("health", detail),
            "Degraded" => Outcome::Stuck.at("health", detail).advise(look),
            // The step before has the cause.
            "Missing" | "Unknown" if self.standing.sync != SYNCED => {
                Outcome::Waiting.at("health", detail)
            }
            _ => Outcome::Waiting.at("health", detail).advise(look),
        }
    }

    fn has_failed(&self) -> bool {
        self.standing.operation.as_ref().is_some_and(Operation::has_failed)
    }

    fn running(&self) -> Option<&Operation> {
        let operation = self.standing.operation.as_ref();
        operation.filter(|operation| [RUNNING, TERMINATING].contains(&operation.phase.as_str()))
    }

    fn symptoms(&self, of_hooks: bool) -> impl Iterator<Item = &Symptom> {
        self.standing.symptoms.iter().filter(move |symptom| symptom.hook == of_hooks)
    }
}
