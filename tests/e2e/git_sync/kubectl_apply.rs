//! The same manifests and edits, through a sync and through `kubectl apply`, on one API server.

mod cases;

use std::fs;

use tempfile::TempDir;

use self::cases::{Case, widget_definition};
use super::{comparing::kubectl_on, *};

/// Names other seeds to run, as in `10..200`.
const SEEDS: &str = "TOWLINE_APPLY_SEEDS";

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Commit,
    /// Someone edits the object, and the same manifest is applied again.
    Edit,
}

#[derive(Debug, Default)]
struct Tally {
    agreed: usize,
    differed: usize,
    /// A case ends where kubectl is no oracle, because it refuses or garbles the manifest.
    refused_by_kubectl: usize,
    garbled_by_kubectl: usize,
}

#[test]
fn a_sync_ends_in_the_same_object_as_kubectl_apply() {
    let mut trial = Trial::new();
    let mut cases: Vec<_> = seeds(SEEDS, 0..24).map(Case::new).collect();
    for case in &cases {
        trial.shop.app(&case.name, json!({"syncPolicy": {"automated": null}}));
    }
    for step in [Step::Commit, Step::Commit, Step::Edit, Step::Commit, Step::Commit] {
        for case in &mut cases {
            trial.prepare(case, step);
        }
        let accepted = trial.apply(&cases);
        cases.retain(|case| trial.compare(case, accepted.contains(&case.name)));
    }

    // A new process does not remember its writes, and so has to judge the objects themselves.
    trial.shop.agent.restart();
    for case in &cases {
        if refresh(&trial.app(case), "normal").pointer(SYNC) != Some(&"Synced".into()) {
            trial.report(case, "it is not Synced after a restart");
        }
    }
    let Trial { tally, reports, .. } = &trial;
    println!("{tally:?}");
    assert!(reports.is_empty(), "{}", reports.join("\n\n"));
    assert!(tally.agreed > 10 * (tally.refused_by_kubectl + tally.garbled_by_kubectl));
}

struct Trial {
    shop: Shop,
    /// The namespace that kubectl applies to.
    twins: String,
    revision: String,
    tally: Tally,
    reports: Vec<String>,
}

impl Trial {
    fn new() -> Self {
        let shop = Shop::open();
        shop.site.spoke.apply(widget_definition()).wait_for_condition("Established", "True");
        let twins = shop.site.spoke.namespace("kubectl");
        Self { shop, twins, revision: String::new(), tally: Tally::default(), reports: Vec::new() }
    }

    fn app(&self, case: &Case) -> Object {
        self.shop.object(APPLICATION, &case.name)
    }

    /// The object that is synced, and the one that kubectl applies.
    fn objects(&self, case: &Case) -> [Object; 2] {
        [self.shop.namespace(), &self.twins]
            .map(|namespace| self.shop.site.spoke.object(case.kind(), namespace, &case.name))
    }

    fn prepare(&self, case: &mut Case, step: Step) {
        if step == Step::Commit {
            case.next_manifest();
            self.shop.repo.write(&format!("{}/object.json", case.name), &case.manifest);
            return;
        }
        let edit = case.next_edit();
        let [ours, theirs] = self.objects(case).map(|it| it.try_json_patch(edit.clone()).is_ok());
        assert_eq!(ours, theirs, "{edit} should fit both objects of {}, or neither", case.name);
    }

    /// Has both apply each manifest, and returns the names of those that kubectl accepted.
    fn apply(&mut self, cases: &[Case]) -> Vec<String> {
        self.revision = self.shop.repo.commit();
        let dir = TempDir::new().unwrap();
        for case in cases {
            fs::write(dir.path().join(format!("{}.json", case.name)), case.manifest.to_string())
                .unwrap();
        }
        let mut kubectl = kubectl_on(&self.shop, dir.path());
        kubectl.args(["apply", "--output=name", "--namespace", &self.twins, "--filename"]);
        let names = String::from_utf8(kubectl.arg(dir.path()).output().unwrap().stdout).unwrap();
        for case in cases {
            self.app(case).patch(json!({"operation": {"sync": {"revision": self.revision}}}));
        }
        names.lines().filter_map(|line| Some(line.split_once('/')?.1.to_owned())).collect()
    }

    /// Counts the step, and returns whether the case can go on.
    fn compare(&mut self, case: &Case, kubectl_accepted: bool) -> bool {
        let app = self.app(case).wait("the sync has ended", |app| {
            let state = &app["status"]["operationState"];
            state["operation"]["sync"]["revision"] == self.revision && state["phase"] != "Running"
        });
        let state = &app["status"]["operationState"];
        if state["phase"] != "Succeeded" {
            self.tally.differed += usize::from(kubectl_accepted);
            self.tally.refused_by_kubectl += usize::from(!kubectl_accepted);
            self.report(case, &format!("the sync failed: {}", state["message"]));
            return false;
        } else if !kubectl_accepted {
            self.tally.refused_by_kubectl += 1;
            return false;
        }
        let [ours, theirs] = self.objects(case).map(|object| comparable(object.read()));
        if ours == theirs {
            self.tally.agreed += 1;
        } else if has_repeats(case) && has_items(&ours, case) && !has_items(&theirs, case) {
            self.tally.garbled_by_kubectl += 1;
        } else {
            self.tally.differed += 1;
            if without_known_differences(&ours) != without_known_differences(&theirs) {
                self.report(case, &format!("ours needs {}", json_patch::diff(&ours, &theirs)));
            }
        }
        ours == theirs
    }

    fn report(&mut self, case: &Case, fault: &str) {
        let story: Vec<_> = case.story.iter().map(Value::to_string).collect();
        self.reports.push(format!("{}: {fault}\n{}", case.name, story.join("\n")));
    }
}

/// An object without each tool's notes, and what the server allots to it.
fn comparable(mut object: Value) -> Value {
    fn drop_allotted(value: &mut Value) {
        const ALLOTTED: [&str; 5] =
            ["clusterIP", "clusterIPs", "controller-uid", "nodePort", "status"];
        match value {
            Value::Object(fields) => {
                fields.retain(|name, _| !ALLOTTED.iter().any(|end| name.ends_with(end)));
                fields.values_mut().for_each(drop_allotted);
            }
            Value::Array(items) => items.iter_mut().for_each(drop_allotted),
            _ => {}
        }
    }
    let mut notes = object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    notes.retain(|name, _| !name.contains('/'));
    object["metadata"] = json!({"labels": object["metadata"]["labels"], "annotations": notes});
    drop_allotted(&mut object);
    object
}

/// The manual names them: the place of an item that someone added, and whether a custom resource
/// keeps an empty list or map that kubectl loses.
fn without_known_differences(object: &Value) -> Value {
    let mut object = object.clone();
    for list in ["/spec/ports", "/spec/template/spec/containers"] {
        if let Some(Value::Array(items)) = object.pointer_mut(list) {
            items.sort_by_key(|item| item["name"] == "added");
        }
    }
    if object["kind"] == "Widget" {
        let spec = object["spec"].as_object_mut().unwrap();
        spec.retain(|_, field| *field != json!([]) && *field != json!({}));
    }
    object
}

/// The lists of a Pod's template in which a key may repeat, each with that key.
fn repeatable(object: &Value) -> [(Vec<Value>, &'static str); 4] {
    let pod = &object["spec"]["template"]["spec"];
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let main = items(&pod["containers"]).into_iter().find(|it| it["name"] == "main");
    let main = main.unwrap_or_default();
    [
        (items(&main["env"]), "name"),
        (items(&main["ports"]), "containerPort"),
        (items(&pod["hostAliases"]), "ip"),
        (items(&pod["imagePullSecrets"]), "name"),
    ]
}

/// Whether a manifest of the case has ever repeated a key, which kubectl cannot patch reliably.
fn has_repeats(case: &Case) -> bool {
    case.story.iter().flat_map(repeatable).any(|(items, key)| {
        (0..items.len()).any(|at| items[..at].iter().any(|item| item[key] == items[at][key]))
    })
}

/// Whether those lists hold just the manifest's items, in their order.
fn has_items(object: &Value, case: &Case) -> bool {
    let gist = |object| {
        repeatable(object).map(|(items, _)| {
            let item = |it: &Value| {
                let (value, is_indirect) = (it["value"].as_str(), it["valueFrom"].is_object());
                let rest = ["name", "containerPort", "hostnames"].map(|field| &it[field]);
                json!([value.unwrap_or_default(), is_indirect, rest])
            };
            items.iter().map(item).collect::<Value>()
        })
    };
    gist(object) == gist(&case.manifest)
}
