use std::collections::BTreeSet;

use proptest::{prelude::*, test_runner::RngSeed};
use towline_schema::{pull::HoldReason, work::ResourceIdentifier};

use super::*;
use crate::testing::{answer, delivered, parse, set_of, store, template};

/// A cluster whose agent deletes what leaves the work while the work owns it, as OCM's does.
struct Cluster {
    work: ManifestWork,
    objects: BTreeSet<ResourceIdentifier>,
    owned: BTreeSet<ResourceIdentifier>,
}

impl Cluster {
    fn running(objects: &[&str], rest: &str) -> Self {
        let mut cluster = Self {
            work: delivered(objects, rest),
            objects: BTreeSet::new(),
            owned: BTreeSet::new(),
        };
        cluster.apply();
        cluster
    }

    fn apply(&mut self) {
        answer(&mut self.work);
        let reported = Replica::new(&self.work).unwrap().objects().iter();
        let ids: BTreeSet<_> = reported.map(|object| object.resource_meta.id()).collect();
        self.objects.retain(|id| ids.contains(id) || !self.owned.contains(id));
        self.objects.extend(ids.iter().cloned());
        self.owned = ids.into_iter().filter(|id| !self.work.spec.orphans(id)).collect();
    }

    /// One pass of the hub. Returns whether it wrote.
    fn pass(&mut self, template: &Template, mark: Option<&Mark>) -> bool {
        let (set, live) = (set_of(&[], "{}"), Replica::new(&self.work));
        let next = Delivery { set: &set, cluster: "east", placement: "all", live };
        let next = next.carrying(template, mark);
        store(&mut self.work, next)
    }

    fn converge(&mut self, template: &Template, mark: Option<&Mark>) -> usize {
        let mut writes = 0;
        while self.pass(template, mark) {
            assert!(!self.pass(template, mark), "a step did not wait for the agent");
            self.apply();
            writes += 1;
            assert!(writes <= 3, "the passes do not end");
        }
        writes
    }

    fn names(&self) -> String {
        self.objects
            .iter()
            .map(|id| id.name.as_str())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }
}

#[test]
fn a_dropped_object_is_deleted_unless_anything_says_to_keep_it() {
    let b = "{resource: secrets, namespace: shop, name: b}";
    let sparing = format!(
        "deleteOption: {{propagationPolicy: SelectivelyOrphan, selectivelyOrphans: {{orphaningRules: [{b}]}}}}"
    );
    let read_only = format!(
        "manifestConfigs: [{{resourceIdentifier: {b}, updateStrategy: {{type: ReadOnly}}}}]"
    );
    let orphan = "deleteOption: {propagationPolicy: Orphan}";
    let foreground = "deleteOption: {propagationPolicy: Foreground}";
    let cases = [
        ("Secret/b", "{}", "{}", false, ("ac", 3)),
        ("Secret/b", "{}", "{}", true, ("ac", 3)),
        ("Secret/b", &sparing, "{}", false, ("abc", 1)),
        ("Secret/b", "{}", &sparing, false, ("abc", 1)),
        ("Secret/b", "{}", orphan, false, ("abc", 1)),
        ("Secret/b", &read_only, "{}", false, ("abc", 1)),
        ("Namespace/b", "{}", "{}", false, ("abc", 1)),
        ("Namespace/b", foreground, foreground, false, ("ac", 3)),
        ("CustomResourceDefinition/b", "{}", foreground, false, ("abc", 1)),
        ("CustomResourceDefinition/b", foreground, foreground, true, ("abc", 1)),
        ("PersistentVolumeClaim/b", "{}", "{}", false, ("ac", 3)),
        ("PersistentVolumeClaim/b", "{}", "{}", true, ("abc", 1)),
    ];
    for (dropped, before, after, is_rollback, expected) in cases {
        let mut cluster = Cluster::running(&["ConfigMap/a", dropped], before);
        let mut mark = Mark::default();
        mark.rollback_of = is_rollback.then_some(2);
        let writes = cluster.converge(&template(&["ConfigMap/a", "Secret/c"], after), Some(&mark));
        assert_eq!(
            (&*cluster.names(), writes),
            expected,
            "{dropped} {before} {after} {is_rollback}"
        );
        assert_eq!(cluster.owned, BTreeSet::new());
    }
}

#[test]
fn a_change_that_cannot_be_applied_deletes_nothing() {
    let (mut cluster, renamed) =
        (Cluster::running(&["Secret/a"], "{}"), template(&["Secret/b"], "{}"));
    cluster.pass(&renamed, None);
    cluster.apply();
    cluster.work.status.as_mut().unwrap().conditions[0].status = "False".into();
    assert!(!cluster.pass(&renamed, None));
    assert_eq!(cluster.owned, BTreeSet::new());
}

#[test]
fn a_work_that_is_wanted_is_disarmed_and_freed_of_its_hold_whoever_made_it() {
    let mut set = set_of(&[], "{}");
    set.metadata.labels = Some(parse("{team: shop, towline.dev/errand: upgrade}"));
    let mut ocms = delivered(&["Secret/a"], "{}");
    (ocms.metadata.annotations, ocms.spec.delete_option) = (None, None);
    Hold::put(&mut ocms, HoldReason::Brake, "", jiff::Timestamp::UNIX_EPOCH);

    let live = Replica::new(&ocms);
    let tended = Delivery { set: &set, cluster: "east", placement: "other", live }.tended();

    let expected = format!(
        "{{team: shop, {}: shop.web, {}: other, {MADE_BY_LABEL}: {MAKER}}}",
        label::SET,
        label::PLACEMENT
    );
    assert_eq!(tended.metadata.labels, Some(parse(&expected)));
    assert_eq!(tended.spec.delete_option, Some(parse("propagationPolicy: Orphan")));
    assert_eq!(
        Replica::new(&tended).unwrap().delete_option(),
        parse("propagationPolicy: Foreground")
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Each edit is followed by some passes of the hub (true) and of the agent (false).
    #[test]
    fn however_edits_and_answers_interleave_a_work_never_owns_what_its_template_has(
        edits in prop::collection::vec(
            (prop::sample::subsequence(vec!["Secret/a", "Secret/b", "Job/c", "Job/d"], 1..=4),
             prop::collection::vec(any::<bool>(), 0..7)),
            1..6,
        ),
    ) {
        let mut cluster = Cluster::running(&["Secret/a"], "{}");
        for (objects, turns) in &edits {
            let template = template(objects, "{}");
            cluster.pass(&template, None);
            for &is_hubs in turns {
                if is_hubs {
                    cluster.pass(&template, None);
                } else {
                    cluster.apply();
                    let is_wanted = |id: &&ResourceIdentifier| objects.iter().any(|it| it.ends_with(&id.name));
                    prop_assert_eq!(cluster.owned.iter().find(is_wanted), None);
                }
            }
        }
        let (last, _) = edits.last().unwrap();
        let last = template(last, "{}");
        cluster.apply();
        cluster.converge(&last, None);
        prop_assert_eq!(&cluster.work.spec.workload, &last.spec.workload);
        prop_assert_eq!(cluster.owned, BTreeSet::new());
    }
}
