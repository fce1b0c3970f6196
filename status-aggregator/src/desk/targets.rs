//! From a name to the Applications that it means and that the caller may see.

use std::{collections::BTreeSet, sync::Arc};

use towline_schema::{
    argo::Application,
    meta::ObjectKey,
    pull::{self, PullWork},
    question::{Cause, Place, Refusal, Selection},
    subject::{Kind, Subject},
    text::some_of,
    work::wire::condition::APPLIED,
};

use super::{Caller, Desk, rights::Right};
use crate::Standing;

/// Each costs a review, for a caller whose role lists Applications by name.
const MAX_CHECKED_BY_NAME: usize = 50;
const MAX_NAMED: usize = 5;

/// One Application to ask about.
pub(super) struct Target {
    pub(super) place: Place,
    /// Its name on its cluster, or why there is nothing there to ask about.
    pub(super) copy: Result<ObjectKey, Refusal>,
}

impl Desk {
    /// The selected Applications, by cluster. The caller must be allowed to get each of them, and
    /// its `subresource` too. Nobody else learns whether the name exists.
    pub(super) async fn targets(
        &self,
        caller: &Caller,
        Selection { subject, cluster }: &Selection,
        subresource: Option<&str>,
    ) -> Result<Vec<Target>, Refusal> {
        let all = self.members(subject);
        let is_selected =
            |it: &&Arc<Standing>| cluster.as_ref().is_none_or(|it_is| it.cluster == *it_is);
        let selected: Vec<_> = all.iter().flatten().filter(is_selected).collect();
        let names = match selected.len() {
            1..=MAX_CHECKED_BY_NAME => selected.iter().map(|it| it.name.as_str()).collect(),
            0 if all.as_ref().is_ok_and(|all| all.iter().all(|it| it.key() == subject.key)) => {
                vec![subject.key.name.as_str()]
            }
            _ => Vec::new(),
        };
        self.require(caller, &subject.key, &names, None).await?;
        if subresource.is_some() {
            self.require(caller, &subject.key, &names, subresource).await?;
        }
        if selected.is_empty() {
            return Err(nothing_selected(subject, cluster.as_deref(), &all?));
        }
        let mut targets: Vec<_> = selected.into_iter().map(|it| self.target(it)).collect();
        targets.sort_unstable_by(|a, b| a.place.cmp(&b.place));
        Ok(targets)
    }

    fn members(&self, subject: &Subject) -> Result<Vec<Arc<Standing>>, Refusal> {
        let (board, key) = (&self.0.board, &subject.key);
        let application = board.get(key).filter(|_| subject.may_be(Kind::Application));
        let mut of_set = board.of_set(key);
        of_set.retain(|_| subject.may_be(Kind::ApplicationSet));
        match application {
            None => Ok(of_set),
            Some(one) if of_set.iter().all(|member| member.name == one.name) => Ok(vec![one]),
            Some(_) => Err(Cause::Invalid.because(format!(
                "{key} is both a set and an Application; write applicationset/{key} or application/{key}"
            ))),
        }
    }

    /// Requires the right on all Applications of the namespace, or else on each of `names`.
    async fn require(
        &self,
        caller: &Caller,
        key: &ObjectKey,
        names: &[&str],
        subresource: Option<&str>,
    ) -> Result<(), Refusal> {
        let right = |name| Right::to::<Application>("get", &key.namespace).of(name, subresource);
        if self.0.rights.allow(caller, right(None)).await? {
            return Ok(());
        }
        let mut is_allowed = !names.is_empty();
        for &name in names {
            is_allowed = is_allowed && self.0.rights.allow(caller, right(Some(name))).await?;
        }
        let resource = subresource.map_or("applications".into(), |it| format!("applications/{it}"));
        is_allowed.then_some(()).ok_or_else(|| caller.may_not(&format!("get {resource} for {key}")))
    }

    fn target(&self, standing: &Standing) -> Target {
        let place = Place { cluster: standing.cluster.clone(), application: standing.key() };
        let undelivered = "it has not been delivered; `towline explain` says why";
        let copy = match &standing.mirror_of {
            Some(original) => self.require_mirroring(&place.cluster).map(|()| original.clone()),
            None => self.copy_of(&place).ok_or_else(|| Cause::NotFound.because(undelivered)),
        };
        Target { place, copy }
    }

    /// Elsewhere a mirror is somebody's own invention, and gives no right to what it names.
    fn require_mirroring(&self, cluster: &str) -> Result<(), Refusal> {
        let known = self.0.board.sources().clusters.get(&ObjectKey::cluster_scoped(cluster));
        let may_mirror = known.is_some_and(|it| it.may_mirror());
        let why = "it is marked as a mirror, but the cluster has not been allowed to write any";
        may_mirror.then_some(()).ok_or_else(|| Cause::Forbidden.because(why))
    }

    /// Only an applied work proves that the Application of that name on the cluster is this one's
    /// copy. Anyone who may write an Application can aim it at another's.
    fn copy_of(&self, place: &Place) -> Option<ObjectKey> {
        let application = self.0.board.sources().applications.get(&place.application)?;
        let works = self.0.board.works_of(&place.application);
        let works = works.iter().filter_map(|work| PullWork::new(work));
        let work = pull::own_work(&application, pull::target(&application)?, works)?;
        let is_applied = work.copy_condition(APPLIED).is_some_and(|it| it.status == "True");
        let copy = work.copy().filter(|_| is_applied && work.cluster() == place.cluster)?;
        Some(ObjectKey::new(&copy.namespace, &copy.name))
    }
}

/// The only target.
pub(super) fn one(mut targets: Vec<Target>, selection: &Selection) -> Result<Target, Refusal> {
    let is_by_cluster =
        targets.windows(2).all(|pair| pair[0].place.cluster != pair[1].place.cluster);
    let places = targets.iter().map(|target| &target.place);
    let (way_out, names) = if is_by_cluster {
        ("pass --cluster with", some(places.map(|place| place.cluster.as_str())))
    } else {
        ("name", some(places.map(|place| place.application.name.as_str())))
    };
    let (key, count) = (&selection.subject.key, targets.len());
    targets.pop().filter(|_| count == 1).ok_or_else(|| {
        Cause::Invalid.because(format!("{key} has {count} Applications; {way_out} one of {names}"))
    })
}

fn nothing_selected(subject: &Subject, cluster: Option<&str>, all: &[Arc<Standing>]) -> Refusal {
    let ObjectKey { namespace, name } = &subject.key;
    match cluster.filter(|_| !all.is_empty()) {
        Some(cluster) => Cause::Invalid.because(format!(
            "{} is not delivered to {cluster}, but to {}",
            subject.key,
            some(all.iter().map(|standing| standing.cluster.as_str()))
        )),
        None => Cause::NotFound.because(format!(
            "the hub delivers no Application or set named {name} in namespace {namespace}"
        )),
    }
}

fn some<'a>(names: impl Iterator<Item = &'a str>) -> String {
    some_of(names.collect::<BTreeSet<_>>(), MAX_NAMED)
}
