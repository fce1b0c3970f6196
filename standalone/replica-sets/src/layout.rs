//! The steps of a set's rollouts, from its placements and their strategies. No I/O.

mod groups;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub(crate) use groups::{Group, groups};
use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use towline_rollout::{Amount, Annotations, MAX_STEPS, Policy, Step, duration};
use towline_schema::{
    replica_set::{
        GroupRef, ManifestWorkReplicaSet, PerGroup, PlacementRef, RolloutConfig, RolloutStrategy,
        RolloutType, wire::reason,
    },
    rollout::Members,
};

use crate::{refusal::Refusal, template::digest};

#[derive(Debug, Default)]
pub(crate) struct Layout {
    pub(crate) policy: Policy,
    /// By cluster. One that two placements or groups choose belongs to the first.
    pub(crate) seats: BTreeMap<String, Seat>,
    /// The name of each placement, with its number of groups.
    pub(crate) placements: Vec<(String, usize)>,
    /// The mandatory groups that have no cluster, and so hold every rollout.
    pub(crate) vacancies: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Seat {
    /// From 1.
    pub(crate) step: usize,
    pub(crate) placement: String,
}

/// A step of one placement.
struct Stage<'a> {
    /// What it stands for. Once the titles change, the steps' numbers have lost their meaning.
    title: String,
    clusters: Vec<&'a String>,
    step: Step,
}

impl Layout {
    /// `groups` has those of each of the set's placements, in order.
    pub(crate) fn of(set: &ManifestWorkReplicaSet, groups: &[Vec<Group>]) -> Result<Self, Refusal> {
        let refuse = |cause: String| Refusal::new(reason::INVALID_STRATEGY, cause);
        let (mut layout, mut titles) = (Self::default(), Vec::new());
        let mut steps = Vec::<(RolloutType, Step)>::new();
        for (index, (placement, groups)) in set.spec.placement_refs.iter().zip(groups).enumerate() {
            let PlacementRef { name, rollout_strategy: strategy, .. } = placement;
            let at = |cause| refuse(format!("spec.placementRefs[{index}]{cause}"));
            if layout.placements.iter().any(|(earlier, _)| earlier == name) {
                return Err(at(format!(" names {name} again; remove one")));
            }
            layout.placements.push((name.clone(), groups.len()));
            let stages =
                stages(strategy, groups).map_err(|it| at(format!(".rolloutStrategy{it}")))?;
            for Stage { title, clusters, step } in stages {
                // Placements that wait for nothing do not wait for each other either.
                let both = [steps.last().map(|last| last.0), Some(strategy.type_)];
                if both != [Some(RolloutType::All); 2] {
                    steps.push((strategy.type_, step));
                    titles.push(format!("{name} {title}"));
                }
                if step.is_mandatory {
                    layout.vacancies.push(format!("{title} of Placement {name}"));
                }
                let here = || Seat { step: steps.len(), placement: name.clone() };
                for cluster in clusters {
                    layout.seats.entry(cluster.clone()).or_insert_with(here);
                }
            }
        }
        if steps.len() > MAX_STEPS {
            return Err(refuse(format!(
                "its groups make {} steps, and the limit is {MAX_STEPS}; use larger groups, or \
                 the type Progressive",
                steps.len()
            )));
        }
        let annotations = Annotations::of(set, steps.len()).map_err(refuse)?;
        // As in OCM, no failure keeps `All` from any of its clusters, unless it is to be rolled back.
        let steps = steps.into_iter().map(|(type_, step)| Step {
            is_patient: type_ == RolloutType::All && !annotations.rolls_back,
            ..step
        });
        layout.policy = Policy {
            members: Members::Clusters,
            steps: annotations.tune(steps),
            selectors: digest(titles.join("\n").as_bytes()),
            rolls_back: annotations.rolls_back,
        };
        Ok(layout)
    }
}

/// An error begins with the rest of the path of the field that is wrong.
fn stages<'a>(strategy: &RolloutStrategy, groups: &'a [Group]) -> Result<Vec<Stage<'a>>, String> {
    let RolloutStrategy { type_, all, progressive, progressive_per_group: per_group, .. } =
        strategy;
    let (own, has_settings) = match type_ {
        RolloutType::All => ("all", all.is_some()),
        RolloutType::Progressive => ("progressive", progressive.is_some()),
        RolloutType::ProgressivePerGroup => ("progressivePerGroup", per_group.is_some()),
    };
    // To overlook them would hand a change to every cluster at once.
    if !has_settings && (progressive.is_some() || per_group.is_some()) {
        return Err(format!(" has the settings of another type than {type_:?}; correct its type"));
    }
    let stages = match type_ {
        RolloutType::All => terms(&all.clone().unwrap_or_default()).map(|step| {
            vec![stage("all".into(), groups, Step { soak: SignedDuration::ZERO, ..step })]
        }),
        RolloutType::Progressive => {
            let settings = progressive.clone().unwrap_or_default();
            few_at_a_time(&settings.groups, settings.max_concurrency.as_ref(), groups)
        }
        RolloutType::ProgressivePerGroup => {
            by_group(&per_group.clone().unwrap_or_default(), groups)
        }
    };
    stages.map_err(|cause| format!(".{own}.{cause}"))
}

fn few_at_a_time<'a>(
    settings: &PerGroup,
    concurrency: Option<&IntOrString>,
    groups: &'a [Group],
) -> Result<Vec<Stage<'a>>, String> {
    let step = terms(&settings.config)?;
    let (mut stages, others) = mandatory(settings, groups, step);
    let mut rest = stage("the rest".into(), others, step);
    let cap = Some(amount("maxConcurrency", concurrency)?).filter(|cap| !cap.is_zero());
    rest.step.cap = cap.map(|cap| cap.rounded_up(rest.clusters.len()));
    let placed = groups.iter().map(|group| group.clusters.len()).sum();
    rest.step.max_failures = step.max_failures.rounded_up(placed);
    stages.push(rest);
    Ok(stages)
}

fn by_group<'a>(settings: &PerGroup, groups: &'a [Group]) -> Result<Vec<Stage<'a>>, String> {
    let step = terms(&settings.config)?;
    let (mut stages, others) = mandatory(settings, groups, step);
    stages.extend(others.into_iter().map(|group| stage(group.to_string(), [group], step)));
    Ok(stages)
}

/// The stages of the mandatory groups, and the other groups.
fn mandatory<'a>(
    settings: &PerGroup,
    groups: &'a [Group],
    step: Step,
) -> (Vec<Stage<'a>>, Vec<&'a Group>) {
    let wanted = &settings.mandatory_decision_groups;
    let step = Step { max_failures: Amount::Count(0), ..step };
    let is_vacant =
        |wanted: &&GroupRef| groups.iter().all(|it| !it.is(wanted) || it.clusters.is_empty());
    let vacancies = wanted.iter().filter(is_vacant).map(|wanted| {
        stage(Group::named_by(wanted).to_string(), [], Step { is_mandatory: true, ..step })
    });
    let (first, others): (Vec<_>, Vec<_>) =
        groups.iter().partition(|group| wanted.iter().any(|wanted| group.is(wanted)));
    let first = first.into_iter().filter(|group| !group.clusters.is_empty());
    let first = first.map(|group| stage(group.to_string(), [group], step));
    (vacancies.chain(first).collect(), others)
}

fn stage<'a>(title: String, groups: impl IntoIterator<Item = &'a Group>, step: Step) -> Stage<'a> {
    let clusters: Vec<_> = groups.into_iter().flat_map(|group| &group.clusters).collect();
    let max_failures = step.max_failures.rounded_up(clusters.len());
    Stage { title, clusters, step: Step { max_failures, ..step } }
}

fn terms(config: &RolloutConfig) -> Result<Step, String> {
    let time = |field: &str, text: &Option<String>| match text.as_deref().map(str::trim) {
        None | Some("" | "None") => Ok(None),
        Some("0") => Ok(Some(SignedDuration::ZERO)),
        Some(text) => {
            duration(text).map(Some).map_err(|cause| format!("{field} is {text:?}: {cause}"))
        }
    };
    let deadline = time("progressDeadline", &config.progress_deadline)?;
    if deadline.is_some_and(|deadline| deadline.is_zero()) {
        return Err("progressDeadline is zero, which nothing could meet; write 15m, or None".into());
    }
    Ok(Step {
        soak: time("minSuccessTime", &config.min_success_time)?.unwrap_or_default(),
        deadline,
        max_failures: amount("maxFailures", config.max_failures.as_ref())?,
        ..Step::default()
    })
}

fn amount(field: &str, written: Option<&IntOrString>) -> Result<Amount, String> {
    let text = match written {
        None => return Ok(Amount::default()),
        Some(IntOrString::Int(count)) => &count.to_string(),
        Some(IntOrString::String(text)) => text,
    };
    text.parse().map_err(|cause| format!("{field} is {text:?}: {cause}"))
}
