use std::sync::Arc;

use k8s_openapi::{ByteString, api::core::v1::Secret};
use proptest::{prelude::*, test_runner::RngSeed};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use towline_schema::{
    argo::{AppProject, Application},
    credential::{self, ALSO_READS, Contents, MAX_BYTES, Parcel, condition},
    gitops::label::SECRET_TYPE,
    meta::{Meta, ObjectKey},
    pull::{self, PullWork, wire},
    work::ManifestWork,
};
use towline_seal::PrivateKey;

use super::{
    Admit,
    needs::{Needs, Use},
    plan::{Action, Plan, plan},
    project_of,
};
use crate::{Options, draft::Draft, notice::Refusal, preview_work};

const URL: &str = "https://git.example.com/acme/shop.git";

fn decode<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_str(&value.to_string()).unwrap()
}

fn secret(type_: &str, url: &str) -> Secret {
    let data = [("url", url), ("project", "shop"), ("password", "hunter2")];
    let mut secret: Secret = decode(&json!({"metadata": {
        "namespace": "team", "name": "acme", "uid": "s", "resourceVersion": "1",
        "labels": {SECRET_TYPE: type_},
    }}));
    secret.data = Some(data.map(|(key, text)| (key.into(), ByteString(text.into()))).into());
    secret
}

fn application(mut spec: Value) -> Application {
    spec["project"] = "shop".into();
    decode(&json!({"spec": spec, "metadata": {
        "namespace": "team", "name": "web", "uid": "12345",
        "labels": {wire::label::PULL: "true"}, "annotations": {wire::annotation::CLUSTER: "east"},
    }}))
}

/// One Application on the cluster `east`, and one Secret.
struct World {
    app: Option<Application>,
    delivery: Option<ManifestWork>,
    refusal: Option<Refusal>,
    admit: Admit,
    secret: Option<Secret>,
    parcel: Option<ManifestWork>,
}

impl World {
    fn new(app: Application, secret: Secret) -> Self {
        let target = pull::target(&app).unwrap();
        let delivery = preview_work(&app, target, &Self::project(), Options::default()).ok();
        let (app, secret) = (Some(app), Some(secret));
        Self { app, delivery, refusal: None, admit: |_| Ok(()), secret, parcel: None }
    }

    fn delivered(key: &PrivateKey) -> Self {
        let app = application(json!({"source": {"repoURL": URL}}));
        let mut world = Self::new(app, secret("repository", URL));
        assert_eq!(world.step(), ["send"]);
        world.answer(condition::KEY, &key.public().to_string());
        assert_eq!(world.step(), ["send"]);
        world
    }

    fn project() -> AppProject {
        decode(&json!({"metadata": {"namespace": "team", "name": "shop"}}))
    }

    fn plan(&self) -> Plan {
        let mut needs = Needs::default();
        let secrets = self.secret.iter().filter(|secret| project_of(secret).is_some());
        for work in self.delivery.iter().filter_map(PullWork::new) {
            let admission = self.refusal.clone().map_or(Ok(Arc::new(Self::project())), Err);
            let usage = Use::of(work, self.app.as_ref(), |_, _| admission);
            needs.add(&usage, self.admit, |_| secrets.clone().cloned().map(Arc::new).collect());
        }
        let works: Vec<_> = self.parcel.iter().cloned().map(Arc::new).collect();
        let current = self.secret.as_ref().and_then(project_of);
        plan("east", needs, &works, |_, project| current.as_ref() == Some(project))
    }

    /// Carries out a plan, and names its actions.
    fn step(&mut self) -> Vec<&'static str> {
        let actions = self.plan().actions.into_iter();
        let named = actions.map(|action| {
            let (name, work) = match action {
                Action::Send { work, .. } => ("send", Some(work)),
                Action::Withdraw { work, .. } => ("withdraw", Some(work)),
                Action::Delete(_) => ("delete", None),
            };
            let status = self.parcel.take().and_then(|old| old.status);
            self.parcel = work.map(|mut work| {
                work.metadata.generation = Some(work.generation() + 1);
                ManifestWork { status, ..work }
            });
            name
        });
        named.collect()
    }

    fn answer(&mut self, type_: &str, message: &str) {
        let work = self.parcel.as_mut().unwrap();
        let condition = decode(&json!({
            "type": type_, "status": "True", "reason": "Test", "message": message,
            "observedGeneration": work.generation(), "lastTransitionTime": "2026-01-01T00:00:00Z",
        }));
        towline_schema::condition::set(
            &mut work.status.get_or_insert_default().conditions,
            condition,
        );
    }

    fn trouble(&self) -> String {
        self.plan().troubles.into_values().collect()
    }
}

#[test]
fn a_secret_travels_only_for_an_address_that_it_serves() {
    let git = |url| json!({"source": {"repoURL": url}});
    let chart = |url| json!({"source": {"repoURL": url, "chart": "web"}});
    let several =
        json!({"sources": [{"repoURL": "https://a.test/b"}, {"repoURL": URL, "ref": "v"}]});
    let mut unused = git(URL);
    unused["sources"] = json!([{"repoURL": "https://a.test/b"}]);
    let cases = [
        ("repository", "https://git.example.com/Acme/shop", git(URL), true),
        ("repository", "https://git.example.com/acme", git(URL), false),
        ("repo-creds", "https://git.example.com/acme", git(URL), true),
        ("repo-creds", "https://git.example.com/ac", git(URL), false),
        ("repository", URL, several, true),
        ("repository", URL, unused, false),
        ("repository", URL, json!({"sourceHydrator": {"drySource": {"repoURL": URL}}}), true),
        ("repository", "https://charts.test", chart("https://charts.test"), true),
        ("repository", "registry.test/charts", chart("registry.test/charts/web"), true),
        ("repository", "registry.test", git("oci://registry.test/manifests"), true),
    ];
    for (type_, url, spec, travels) in cases {
        let mut world = World::new(application(spec.clone()), secret(type_, url));
        assert_eq!(world.step().len(), usize::from(travels), "{type_} {url} for {spec}");
    }

    let mut app = application(git("https://a.test/b"));
    let further = format!("https://a.test/c, {URL}");
    app.metadata.annotations.get_or_insert_default().insert(ALSO_READS.into(), further);
    assert_eq!(World::new(app, secret("repository", URL)).step(), ["send"]);
}

#[test]
fn it_is_sealed_again_only_for_a_new_version_a_new_key_or_a_damaged_seal() {
    let key = PrivateKey::generate();
    let mut world = World::delivered(&key);
    assert_eq!(world.step(), [""; 0]);

    let mut parcel = Parcel::of(world.parcel.as_ref().unwrap()).unwrap();
    let Contents::Sealed { text, .. } = &mut parcel.contents else { panic!("it is not sealed") };
    let open = |cluster, name| {
        key.open(&credential::context(cluster, &ObjectKey::new("team", name)), text).is_ok()
    };
    assert!(open("east", "acme") && !open("west", "acme") && !open("east", "other"));
    text.pop();
    world.parcel.as_mut().unwrap().spec = parcel.to_work("east", None).spec;
    assert_eq!(world.step(), ["send"]);

    world.secret.as_mut().unwrap().metadata.resource_version = Some("2".into());
    assert_eq!(world.step(), ["send"]);
    world.answer(condition::KEY, &PrivateKey::generate().public().to_string());
    assert_eq!(world.step(), ["send"]);
    assert_eq!(world.step(), [""; 0]);
}

#[test]
fn it_is_withdrawn_unless_a_copy_still_leans_on_it() {
    type Change = fn(&mut World);
    let not_permitted: Change = |world| {
        world.refusal =
            Some(Refusal::NotPermitted { cluster: "east".into(), namespace: "team".into() });
    };
    let no_project: Change = |world| {
        world.refusal = Some(Refusal::NoProject { project: "shop".into(), searched: Vec::new() });
    };
    let moving: Change = |world| {
        let annotations = world.app.as_mut().unwrap().metadata.annotations.as_mut().unwrap();
        annotations.insert(wire::annotation::CLUSTER.into(), "west".into());
    };
    let frozen: Change = |world| {
        let work = PullWork::new(world.delivery.as_ref().unwrap()).unwrap();
        world.delivery = Draft::of(work).freeze().changes();
    };
    // Whether it goes while the Secret is there and rotated, and once that is deleted.
    let cases: [(&str, Change, bool, bool); 7] = [
        ("its work is gone", |world| world.delivery = None, true, true),
        ("its project refuses it", |world| world.admit = |_| Err("no".into()), true, true),
        ("its project is gone", no_project, true, true),
        ("its cluster is not permitted", not_permitted, false, true),
        ("its deletion is pending", |world| world.app = None, false, false),
        ("it is moving", moving, false, false),
        ("it is frozen", frozen, false, false),
    ];
    for (name, change, goes_with_secret, goes_without) in cases {
        for (has_secret, goes) in [(true, goes_with_secret), (false, goes_without)] {
            let mut world = World::delivered(&PrivateKey::generate());
            change(&mut world);
            world.secret.as_mut().unwrap().metadata.resource_version = Some("2".into());
            world.secret.take_if(|_| !has_secret);
            let expected = Vec::from_iter(goes.then_some("withdraw"));
            assert_eq!(world.step(), expected, "{name}, with the Secret: {has_secret}");
        }
    }
}

#[test]
fn the_work_stays_until_the_agent_has_deleted_the_secret() {
    let mut world = World::delivered(&PrivateKey::generate());
    world.answer(condition::SETTLED, "");
    world.secret = None;
    assert_eq!(world.step(), ["withdraw"]);
    assert_eq!(world.step(), [""; 0]);
    world.answer(condition::SETTLED, "");
    assert_eq!(world.step(), ["delete"]);
}

#[test]
fn the_application_hears_what_keeps_the_secret_away() {
    let app = application(json!({"source": {"repoURL": URL}}));
    let mut world = World::new(app, secret("repository", URL));
    world.step();
    assert_eq!(world.trouble(), "");
    world.answer("Applied", "");
    assert!(world.trouble().contains("cannot unseal"));
    world.answer(condition::KEY, "nonsense");
    assert!(world.trouble().contains("not an X25519 key"));
    let data = world.secret.as_mut().unwrap().data.as_mut().unwrap();
    data.insert("tlsClientCertData".into(), ByteString(vec![0; MAX_BYTES]));
    assert!(world.trouble().contains("the limit is 65536"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 30,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn after_any_history_the_agent_has_the_secret_just_if_it_is_wanted(
        events in prop::collection::vec(0..7_u8, 0..12),
    ) {
        let mut key = PrivateKey::generate();
        let mut world = World::delivered(&key);
        let mut source = world.secret.clone().unwrap();
        let answer = |world: &mut World, key: &PrivateKey| {
            if world.parcel.is_some() {
                world.answer(condition::KEY, &key.public().to_string());
                world.answer(condition::SETTLED, "");
            }
        };
        let mut is_admitted = true;
        for (version, event) in events.into_iter().enumerate() {
            match event {
                0 => {
                    let password = ByteString(format!("password {version}").into());
                    source.metadata.resource_version = Some(format!("1{version}"));
                    source.data.as_mut().unwrap().insert("password".into(), password);
                    world.secret = Some(source.clone());
                }
                1 => world.secret = None,
                2 => key = PrivateKey::generate(),
                3 => world.parcel = None,
                4 => is_admitted = !is_admitted,
                5 => answer(&mut world, &key),
                _ => {}
            }
            world.admit = if is_admitted { |_| Ok(()) } else { |_| Err("no".into()) };
            world.step();
        }
        for _ in 0..3 {
            answer(&mut world, &key);
            world.step();
        }

        prop_assert!(world.step().is_empty());
        let opened = world.parcel.as_ref().and_then(Parcel::of).map(|parcel| {
            let Contents::Sealed { text, .. } = parcel.contents else { panic!("it is not sealed") };
            let bytes = key.open(&credential::context("east", &parcel.secret), &text).unwrap();
            serde_json::from_slice::<credential::Plain>(&bytes).unwrap().data
        });
        prop_assert_eq!(opened, world.secret.filter(|_| is_admitted).and_then(|it| it.data));
    }
}
