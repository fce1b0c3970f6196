//! A hub with more works than it keeps decoded.

use super::*;

/// The hub keeps 128 decoded.
const COUNT: usize = 160;

#[test]
fn packed_works_are_taken_over_edited_frozen_and_guarded_like_any_other() {
    let own = OwnHub::take();
    let (mut hub, t) = (own.hub().start(), own.tenant());
    let site = t.site();
    let create = |number| t.hub.create(t.application(&format!("app-{number}"), &site));
    let [edited, deleted, rival] = ["edited", "deleted", "rival"]
        .map(|name| Delivery::wrapped(&t, &site, t.application(name, &site)));
    let _others: Vec<_> = (3..COUNT).map(create).collect();
    let works = || {
        let works = site.hub.list(WORK, &site.name).into_iter();
        works.filter(|work| !work["metadata"]["name"].as_str().unwrap().starts_with("barrier"))
    };
    eventually("every Application has its work", || works().count() == COUNT);

    hub.kill();
    let before: Vec<_> = works().collect();
    hub.restart();
    t.barrier(&site);
    assert_eq!(works().collect::<Vec<_>>(), before);

    let other = own.tenant();
    other.permit(&[&site]);
    let mut namesake = other.application(rival.app.name(), &site);
    namesake["metadata"]["annotations"][TARGET_NAMESPACE] = json!(t.namespace);
    wait_for_notice(&other.hub.create(namesake), &format!("{}/rival", t.namespace));
    edited.set_revision("v2");
    edited.wait_until_shipped(REVISION, "v2");
    deleted.app.delete();
    deleted.work.wait_until_gone();

    own.cluster.towline(["pull-model", "disable"]).run().success();
    eventually("every work is frozen, and the order is gone", || {
        let is_frozen = |work: &Value| work.pointer(STRATEGY) == Some(&json!("ReadOnly"));
        works().map(|work| is_frozen(&work)).eq([true; COUNT - 1])
    });
}
