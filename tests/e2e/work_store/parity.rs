//! The database beside a real API server: the same writes must have the same effects.

use fastrand::Rng;
use towline_runtime::{Api, Client, ClientOptions, Preconditions, Scope, SecretSource};
use towline_schema::{meta::ObjectKey, work::ManifestWork};
use towline_work_store::{Address, Steward};

use super::*;

/// Names other seeds to run, as in `10..200`.
const SEEDS: &str = "TOWLINE_STORE_SEEDS";

fn connect(estate: &Estate) -> Api<Value> {
    let postgres = estate.store.postgres;
    let password = Some(SecretSource::Text(postgres.password().into()));
    let admin = ClientOptions::new("test", Some(estate.own.cluster.kubeconfig().into()));
    RUNTIME.block_on(async {
        let client = Client::connect(admin).await.unwrap();
        Steward::start(&client, "default", Address::new(&postgres.url(), password).unwrap()).await;
        Api::<ManifestWork>::new(&client).decoded_as()
    })
}

fn work(name: &str, data: &str) -> Value {
    let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": data}});
    json!({
        "apiVersion": "work.open-cluster-management.io/v1", "kind": "ManifestWork",
        "metadata": {"name": name}, "spec": {"workload": {"manifests": [manifest]}},
    })
}

/// Makes one random write, and tells what came of it in terms that both stores share.
async fn step(works: &Api<Value>, key: &ObjectKey, mut rng: Rng, first: &mut Value) -> Value {
    let before = works.get(key).await.unwrap().unwrap_or_default();
    let value = rng.choice(["a", "b"]).unwrap();
    if first.is_null() {
        first.clone_from(&before);
    }
    let read = if rng.u8(..4) == 0 { &*first } else { &before };
    let version = rng.bool().then(|| read["metadata"]["resourceVersion"].as_str()).flatten();
    let guarded = |mut patch: Value| {
        if let Some(version) = version {
            patch["metadata"]["resourceVersion"] = version.into();
        }
        patch
    };
    let condition = json!({"type": "A", "status": "True", "reason": "R", "message": value, "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let (choice, mut whole) = (rng.u8(..11), work(&key.name, value));
    let outcome = match choice {
        0 | 1 => works.create(key, &whole).await.map(drop),
        2 if read.is_object() => {
            whole["metadata"] = read["metadata"].clone();
            works.replace(key, &whole).await.map(drop)
        }
        2 | 3 => works.merge_patch(key, &guarded(json!({"spec": whole["spec"]}))).await.map(drop),
        4..=7 => {
            let metadata = [
                json!({"labels": {"a": rng.choice([json!(value), Value::Null, json!("not valid")])}}),
                json!({"finalizers": [format!("example.com/{value}")]}),
                json!({"finalizers": []}),
            ];
            let patch = json!({"metadata": rng.choice(metadata), "status": {"conditions": []}});
            works.merge_patch(key, &guarded(patch)).await.map(drop)
        }
        8 => {
            let patch = json!({"status": {"conditions": [condition]}, "spec": whole["spec"]});
            works.merge_patch_status(key, &guarded(patch)).await.map(drop)
        }
        9 => {
            let test =
                json!({"op": "test", "path": "/spec/workload/manifests/0/data/a", "value": value});
            let add = json!({"op": "add", "path": "/metadata/annotations", "value": {"a": value}});
            works.json_patch(key, &[test, add]).await.map(drop)
        }
        _ => {
            let uid = read["metadata"]["uid"].as_str().unwrap_or("none");
            works.delete(key, Preconditions { uid, resource_version: version }).await
        }
    };
    let after = works.get(key).await.unwrap().unwrap_or_default();
    let (meta, was) = (&after["metadata"], &before["metadata"]);
    json!({
        "choice": choice, "refusal": outcome.err().map(|error| error.code()),
        "spec": after["spec"], "status": after["status"],
        "metadata": (["generation", "labels", "annotations", "finalizers"].map(|it| &meta[it])),
        "isDeleting": meta["deletionTimestamp"].is_string(),
        "isSame": (["uid", "resourceVersion"].map(|it| meta[it] == was[it])),
    })
}

#[test]
fn random_writes_end_as_they_do_on_an_api_server() {
    let estate = Estate::take();
    let homes = [estate.tenant.site().name, estate.own.cluster.namespace("plain")];
    let works = connect(&estate);
    for seed in seeds(SEEDS, 0..3) {
        let (mut rng, mut firsts) = (Rng::with_seed(seed), [Value::Null, Value::Null]);
        for number in 0..100 {
            let (rng, [one, other]) = (rng.fork(), &mut firsts);
            let [stored, served] = [(&homes[0], one), (&homes[1], other)].map(|(home, first)| {
                let key = ObjectKey::new(home, format!("seed-{seed}"));
                RUNTIME.block_on(step(&works, &key, rng.clone(), first))
            });
            assert_eq!(stored, served, "seed {seed}, step {number}");
        }
    }
    assert_ne!(estate.store.sql("SELECT count(*) FROM work_changes"), "0");
}

#[test]
fn lists_are_whole_however_many_or_large_the_works_are() {
    let estate = Estate::take();
    let (sites, works) = ([(); 2].map(|()| estate.tenant.site()), connect(&estate));
    let create = |site: &Site, name: String, bytes| {
        let (key, mut work) = (ObjectKey::new(&site.name, &name), work(&name, &"x".repeat(bytes)));
        work["metadata"]["labels"] = json!({"size": bytes.to_string()});
        let works = works.clone();
        async move { works.create(&key, &work).await.map(drop) }
    };
    let many = (0..650).map(|number| create(&sites[0], format!("small-{number}"), 1));
    let large = (0..4).map(|number| create(&sites[1], format!("large-{number}"), 700_000));
    RUNTIME.block_on(futures::future::try_join_all(many.chain(large))).unwrap();
    let count = |scope| RUNTIME.block_on(works.list(&scope)).unwrap().len();
    assert_eq!(count(Scope::all()), 654);
    assert_eq!(sites.each_ref().map(|site| count(Scope::namespace(&site.name))), [650, 4]);
    assert_eq!(["size", "size=1", "other"].map(|it| count(Scope::all().labels(it))), [654, 650, 0]);
    assert_eq!(count(Scope::object(&ObjectKey::new("", "small-7"))), 1);

    let too_large = RUNTIME.block_on(create(&sites[1], "huge".into(), 2 << 20)).unwrap_err();
    assert!(too_large.is_lasting() && too_large.to_string().contains("may have"), "{too_large}");
    // The same pages, compressed and cut into parts.
    let _hub = estate.own.hub().start();
    let listed = estate.command("works list -o json").run().json();
    assert_eq!(listed.to_string().matches(r#""store":"postgres""#).count(), 654);
}
