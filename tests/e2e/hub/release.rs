//! Handing a copy over to its spoke.

use super::*;

#[test]
fn a_release_leaves_the_copy_with_no_owner_even_while_the_switch_is_off() {
    let own = OwnHub::take();
    let (_hub, t) = (own.hub().start(), own.tenant());
    let site = t.site();
    let _agent = site.any_agent().start();
    let [unlabelled, held] =
        ["a", "b"].map(|name| Delivery::applied(&t, &site, cascading(t.application(name, &site))));
    assert!(command(&t, "release a --yes").failure().contains("still selects its work"));
    assert!(command(&t, "release typo --yes").failure().contains("no work belongs to"));

    own.set_disabled(true);
    unlabelled.unlabel();
    held.app.delete();
    held.work.wait_for(HELD, "Frozen");
    for delivery in [&unlabelled, &held] {
        let uid = delivery.copy.uid();
        command(&t, &format!("release {} --yes", delivery.app.name())).success();
        assert!(delivery.work.get().is_none());
        delivery.assert_copy_lives(&uid);
        assert_eq!(delivery.copy.at("/metadata/ownerReferences"), Value::Null);
    }
}

#[test]
fn a_release_waits_for_the_spoke_to_confirm_that_very_generation() {
    let t = Tenant::new();
    let site = t.site();
    let web = Delivery::wrapped(&t, &site, t.application("web", &site));
    web.unlabel();
    web.work.wait_for(STRATEGY, "ReadOnly");
    web.answer("True", "True", &[]);
    assert!(
        command(&t, "release web --yes --timeout 300ms").failure().contains("has not confirmed")
    );
    web.work.wait_for(STRATEGY, "CreateOnly");
    assert_eq!(web.work.at(POLICY), "Orphan");

    web.answer("False", "True", &[]);
    t.barrier(&site);
    assert_eq!(web.work.at(DELETED_AT), Value::Null);
    web.answer("True", "True", &[]);
    web.work.wait("the hub finishes the release", |work| work.pointer(DELETED_AT).is_some());
}

#[test]
fn a_release_does_not_bring_back_an_absent_copy() {
    let t = Tenant::new();
    let site = t.site();
    let _agent = site.any_agent().start();
    let web = Delivery::applied(&t, &site, t.application("web", &site));
    web.unlabel();
    web.work.wait_for(STRATEGY, "ReadOnly");
    web.work.wait_for_condition("Applied", "True");
    web.copy.delete();
    web.work.wait_for_condition("Available", "False");
    command(&t, "release web --yes").success();
    assert!(web.copy.get().is_none());
}
