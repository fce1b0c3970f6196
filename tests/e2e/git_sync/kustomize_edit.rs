//! An Application's Kustomize options, against the `kustomize edit` commands that Argo CD runs.

use std::{
    collections::BTreeMap, env, fs, os::unix::fs::PermissionsExt, path::Path, process::Command,
};

use fastrand::Rng;
use tempfile::TempDir;
use towline_sandbox::Tool;
use towline_schema::yaml;

use super::*;

/// Names other seeds to run, as in `10..200`.
const SEEDS: &str = "TOWLINE_KUSTOMIZE_SEEDS";
const NAMESPACE: &str = "shop";
const OWN_IMAGES: [&str; 5] = ["app", "zone/app", "mirror/app", "host:5000/db", "db"];

#[test]
fn options_have_the_effect_of_kustomize_edit() {
    let (repo, builds) = (Repo::new(), TempDir::new().unwrap());
    write_bases(&repo);
    let (mut cases, mut applications) = (BTreeMap::new(), String::new());
    for seed in seeds(SEEDS, 0..40) {
        let (name, mut dice) = (format!("seed-{seed}"), Dice(Rng::with_seed(seed)));
        let (kustomization, options) = (dice.kustomization(), dice.options());
        repo.write(&format!("{name}/kustomization.yaml"), &kustomization);
        let spec = json!({
            "project": "default",
            "source": {"repoURL": repo.url(), "path": name, "kustomize": options},
            "destination": {"name": "in-cluster", "namespace": NAMESPACE},
        });
        let application = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": name}, "spec": spec});
        applications = format!("{applications}---\n{application}\n");
        cases.insert(name, (kustomization, options));
    }
    repo.commit();

    let check = towline(["check", "-", "--allow-local-repositories=true"]).stdin(&applications);
    let report = keeping_builds(check, builds.path()).run();

    let (mut differences, mut built) = (Vec::new(), 0);
    for (name, (kustomization, options)) in &cases {
        let ours = fs::read_to_string(builds.path().join(name)).ok().filter(|it| !it.is_empty());
        let theirs = as_argo_cd_builds(&repo.path().join(name), options);
        built += usize::from(theirs.is_some());
        if ours != theirs {
            differences.push(format!("{name}: {kustomization} {options}\n{ours:?}\n{theirs:?}"));
        }
    }
    let (count, all) = (differences.len(), cases.len());
    assert!(count == 0, "{count} of {all} differ:\n{}\n{}", differences.join("\n"), report.stdout);
    assert!(built * 2 >= all, "only {built} of {all} cases build at all");
}

/// Puts a `kustomize` on the command's `PATH` that keeps each result in `dir`, by its source's path.
fn keeping_builds(command: Launch, dir: &Path) -> Launch {
    let (real, file) = (tool(Tool::Kustomize), dir.join("kustomize"));
    let script = format!(
        "#!/bin/sh\nfor source; do :; done\nkept='{}'/\"${{source##*/}}\"\n\
         '{}' \"$@\" >\"$kept\" && cat \"$kept\"\n",
        dir.display(),
        real.display()
    );
    fs::write(&file, script).unwrap();
    fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
    let path = env::var_os("PATH").unwrap();
    command.env(
        "PATH",
        env::join_paths([dir.into()].into_iter().chain(env::split_paths(&path))).unwrap(),
    )
}

/// The commands of `Build` in Argo CD's `util/kustomize`, in their order. `None` if one fails.
fn as_argo_cd_builds(dir: &Path, options: &Value) -> Option<String> {
    let run = |command: &str, arguments: &[String]| {
        let mut kustomize = Command::new(tool(Tool::Kustomize));
        let output = kustomize.current_dir(dir).args(command.split(' ')).args(arguments).output();
        let output = Some(output.unwrap()).filter(|output| output.status.success())?;
        Some(String::from_utf8(output.stdout).unwrap())
    };
    let edit = |command: &str, arguments: Vec<String>| {
        if arguments.is_empty() { Some(()) } else { run(command, &arguments).map(drop) }
    };
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let expanded = |value: &Value| text(value).replace("$ARGOCD_APP_NAMESPACE", NAMESPACE);
    let one = |name: &str| Vec::from_iter(options.get(name).map(text));
    let each = |name: &str| options[name].as_array().into_iter().flatten();
    let flag = |name: &str, flag| if options[name] == true { flag } else { "" };
    let pairs = |name: &str, expands: bool| {
        let value = |value| if expands { expanded(value) } else { text(value) };
        let pairs = options[name].as_object().into_iter().flatten();
        pairs.map(|(key, it)| format!("{key}:{}", value(it))).collect()
    };

    edit("edit set nameprefix --", one("namePrefix"))?;
    edit("edit set namesuffix --", one("nameSuffix"))?;
    edit("edit set image", each("images").map(expanded).collect())?;
    let count = |it: &Value| format!("{}={}", text(&it["name"]), it["count"]).replace('"', "");
    edit("edit set replicas", each("replicas").map(count).collect())?;
    let command = [
        "edit add label",
        flag("forceCommonLabels", " --force"),
        flag("labelWithoutSelector", " --without-selector"),
        flag("labelIncludeTemplates", " --include-templates"),
    ];
    edit(&command.concat(), pairs("commonLabels", true))?;
    let command = ["edit add annotation", flag("forceCommonAnnotations", " --force")];
    edit(
        &command.concat(),
        pairs("commonAnnotations", options["commonAnnotationsEnvsubst"] == true),
    )?;
    edit("edit set namespace --", one("namespace"))?;
    if each("patches").next().is_some() {
        let file = dir.join("kustomization.yaml");
        let mut fields = yaml::documents(&fs::read(&file).unwrap()).unwrap().remove(0).value;
        let own = fields["patches"].as_array().cloned().unwrap_or_default();
        fields["patches"] = own.into_iter().chain(each("patches").cloned()).collect();
        fs::write(file, fields.to_string()).unwrap();
    }
    let is_kept = |it: &String| options["ignoreMissingComponents"] != true || dir.join(it).exists();
    edit("edit add component", each("components").map(text).filter(is_kept).collect())?;
    run("build", &[])
}

fn write_bases(repo: &Repo) {
    let mut web = deployment("web", "");
    let container = |(n, image)| json!({"name": format!("c{n}"), "image": format!("{image}:0")});
    web["spec"]["template"]["spec"]["containers"] =
        OWN_IMAGES.iter().enumerate().map(container).collect();
    repo.write("base/web.yaml", web).write("base/db.yaml", deployment("db", "db@sha256:0"));
    repo.write("base/kustomization.yaml", "resources: [web.yaml, db.yaml]");
    for name in ["a", "b", ".hidden"] {
        let component = json!({
            "apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component",
            "nameSuffix": format!("-{name}"),
        });
        repo.write(&format!("parts/{name}/kustomization.yaml"), component);
    }
}

/// Draws from few values, so that a kustomization and the options often meet.
struct Dice(Rng);

impl Dice {
    fn kustomization(&mut self) -> Value {
        let image = |dice: &mut Self| {
            let parts = json!({
                "newName": dice.pick(&OWN_IMAGES), "newTag": dice.pick(&["1", "2"]),
                "digest": "sha256:1", "tagSuffix": "-own",
            });
            let mut image = dice.some_of(parts, 0.4);
            image["name"] = dice.pick(&OWN_IMAGES).into();
            image
        };
        let labels = |dice: &mut Self| {
            let reach = json!({"includeSelectors": true, "includeTemplates": true});
            let mut labels = dice.some_of(reach, 0.3);
            labels["pairs"] = dice.pairs();
            labels
        };
        let fields = json!({
            "namePrefix": "own-",
            self.pick(&["nameSuffix", "namesuffix"]): "-own",
            "namespace": "own",
            self.pick(&["images", "images", "Images"]): self.list(4, image),
            "imageTags": self.list(1, image),
            "replicas": self.list(3, Self::replicas),
            "commonLabels": self.pairs(),
            "labels": self.list(3, labels),
            "commonAnnotations": self.pairs(),
            "patches": self.list(2, Self::patch),
            "components": [self.pick(&["../parts/a", "../parts/b"])],
        });
        let mut kustomization = self.some_of(fields, 0.5);
        kustomization[self.pick(&["resources", "bases"])] = json!(["../base"]);
        kustomization
    }

    fn options(&mut self) -> Value {
        let image = |dice: &mut Self| {
            let (name, other) = (dice.pick(&OWN_IMAGES), dice.pick(&OWN_IMAGES));
            let renamed = [String::new(), format!("={other}"), "=*".into()];
            let tag = dice.pick(&[":3", ":3", ":*", ":$ARGOCD_APP_NAMESPACE", ""]);
            let digest = dice.pick(&["", "", "", "@sha256:3", "@*"]);
            format!("{name}{}{tag}{digest}", dice.0.choice(renamed).unwrap()).into()
        };
        let components =
            ["../parts/a", "../parts/b", "../parts/b/", "../parts/*", "../p*/[^a]", "../absent"];
        let without_selector = self.0.bool();
        let fields = json!({
            "namePrefix": self.pick(&["set-", "--"]),
            "nameSuffix": self.pick(&["-set", "-1"]),
            "namespace": self.pick(&["set", "007"]),
            "images": self.list(3, image),
            "replicas": self.list(2, Self::replicas),
            "commonLabels": self.pairs(),
            "commonAnnotations": self.pairs(),
            "patches": self.list(2, Self::patch),
            "components": self.list(2, |dice| dice.pick(&components).into()),
        });
        let mut options = self.some_of(fields, 0.5);
        let modifiers = json!({
            "forceCommonLabels": self.0.f32() < 0.8,
            "forceCommonAnnotations": self.0.f32() < 0.8,
            "labelWithoutSelector": without_selector,
            "labelIncludeTemplates": self.0.f32() < if without_selector { 0.5 } else { 0.1 },
            "commonAnnotationsEnvsubst": self.0.bool(),
            "ignoreMissingComponents": self.0.bool(),
        });
        json_patch::merge(&mut options, &modifiers);
        options
    }

    fn replicas(&mut self) -> Value {
        json!({"name": self.pick(&["web", "db"]), "count": self.0.u8(..4)})
    }

    fn patch(&mut self) -> Value {
        let step = json!([{"op": "add", "path": "/spec/minReadySeconds", "value": self.0.u8(..9)}]);
        json!({"target": {"name": self.pick(&["web", ".*"])}, "patch": step.to_string()})
    }

    fn pairs(&mut self) -> Value {
        let values =
            ["x", "y", "", "true", "1.0", "\"quoted\"", "\"", "a:b, c", "$ARGOCD_APP_NAMESPACE"];
        let count = self.0.usize(1..=2);
        (0..count).map(|_| (self.pick(&["a", "b", "example.com/c"]), self.pick(&values))).collect()
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        self.0.choice(choices).unwrap()
    }

    fn list(&mut self, most: usize, item: impl Fn(&mut Self) -> Value) -> Value {
        (0..self.0.usize(1..=most)).map(|_| item(self)).collect()
    }

    fn some_of(&mut self, mut fields: Value, chance: f32) -> Value {
        fields.as_object_mut().unwrap().retain(|_, _| self.0.f32() < chance);
        fields
    }
}
