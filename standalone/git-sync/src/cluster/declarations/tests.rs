use std::sync::Arc;

use parking_lot::Mutex;

use super::*;

struct Fixture {
    declarations: Declarations,
    woken: Arc<Mutex<Vec<String>>>,
    now: Instant,
}

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("argocd", name)
}

fn pod() -> ResourceId {
    ResourceId { kind: "Pod".into(), namespace: "shop".into(), ..ResourceId::default() }
}

impl Fixture {
    fn with(names: &[&str]) -> Self {
        let (woken, now) = (Arc::new(Mutex::new(Vec::new())), Instant::now());
        let log = Arc::clone(&woken);
        let mut declarations = Declarations::new(move |app| log.lock().push(app.name));
        for name in names {
            declarations.expect(&key(name), now);
        }
        Self { declarations, woken, now }
    }

    fn declare(&mut self, name: &str, commit: &str, ticket: Ticket) {
        let declaration = Declaration {
            owner: Owner::new(key(name), "argocd", "shop"),
            objects: [(pod(), true)].into(),
            sources: 0,
            commits: vec![commit.into()],
        };
        self.declarations.declare(declaration, &BTreeSet::new(), ticket, self.now);
    }

    fn render(&mut self, name: &str, commit: &str) {
        let ticket = self.declarations.ticket(&key(name));
        self.declare(name, commit, ticket);
    }

    fn fail(&mut self, name: &str, is_permitted: bool) {
        let ticket = self.declarations.ticket(&key(name));
        self.declarations.fail(&key(name), |_| is_permitted, ticket, self.now);
    }

    /// What the Application `old` waits for.
    fn awaited(&mut self) -> Option<(ObjectKey, Duration)> {
        self.declarations.awaited_by(&key("old"), self.now)
    }

    fn has_current_receiver(&self) -> Option<bool> {
        self.declarations.receiver(&pod(), &key("old")).map(|receiver| receiver.is_current)
    }
}

#[test]
fn an_application_is_awaited_until_it_has_rendered_its_last_change() {
    let mut fixture = Fixture::with(&["old", "new"]);
    assert_eq!(fixture.awaited(), Some((key("new"), RENDER_WAIT)));

    let ticket = fixture.declarations.ticket(&key("new"));
    fixture.declarations.outdate(&key("new"), fixture.now);
    fixture.declare("new", "1", ticket);
    assert_eq!(fixture.awaited(), Some((key("new"), RENDER_WAIT)));
    assert_eq!(fixture.has_current_receiver(), Some(false));

    fixture.render("new", "1");
    assert_eq!((fixture.awaited(), fixture.has_current_receiver()), (None, Some(true)));
    assert_eq!(*fixture.woken.lock(), ["old"]);

    fixture.declarations.forget(&key("new"));
    assert_eq!(fixture.has_current_receiver(), None);
    assert_eq!(fixture.declarations.user_of(&"shop".into(), &key("old")), None);
}

#[test]
fn an_application_that_has_long_been_broken_is_awaited_only_while_it_tries() {
    let mut fixture = Fixture::with(&["broken"]);
    fixture.fail("broken", true);
    assert_eq!(fixture.awaited(), Some((key("broken"), FAILURE_WAIT)));
    fixture.now += FAILURE_WAIT;
    assert_eq!(fixture.awaited(), None);

    fixture.declarations.outdate(&key("broken"), fixture.now);
    assert_eq!(fixture.awaited(), Some((key("broken"), RENDER_WAIT)));
    fixture.fail("broken", true);
    assert_eq!(fixture.awaited(), None);
}

#[test]
fn a_failure_keeps_what_was_declared_if_that_is_still_permitted() {
    for (is_permitted, expected) in [(true, Some(false)), (false, None)] {
        let mut fixture = Fixture::with(&["new"]);
        fixture.render("new", "1");
        fixture.fail("new", is_permitted);
        assert_eq!(fixture.has_current_receiver(), expected);
    }
}

#[test]
fn only_the_first_to_leave_a_commit_hurries_the_others() {
    let mut fixture = Fixture::with(&["old", "second", "pinned", "unrelated"]);
    for (name, commit) in [("old", "1"), ("second", "1"), ("pinned", "1"), ("unrelated", "a")] {
        fixture.render(name, commit);
    }
    fixture.render("old", "2");
    assert_eq!(*fixture.woken.lock(), ["pinned", "second"]);
    assert!(fixture.declarations.ticket(&key("second")).is_behind);

    fixture.render("pinned", "1");
    fixture.render("second", "2");
    assert_eq!((fixture.awaited(), fixture.woken.lock().len()), (None, 2));
}
