//! The `git` generator, of directories or of files.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::Duration,
};

use gotmpl::Value;
use serde::Deserialize;
use serde_json::Value as Json;
use towline_git::{Checkout, Commit, Error, Glob};
use towline_schema::yaml;

use crate::{
    budget::{Budget, MAX_BYTES, check_rows},
    inputs::{Inputs, Revision, Stop},
    params::{self, Params, normalize, text, texts},
    spec::Text,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Settings {
    #[serde(rename = "repoURL")]
    repo_url: String,
    #[serde(default)]
    revision: Text,
    #[serde(default)]
    directories: Vec<Pattern>,
    #[serde(default)]
    files: Vec<Pattern>,
    #[serde(default)]
    path_param_prefix: String,
    #[serde(default)]
    requeue_after_seconds: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pattern {
    path: String,
    #[serde(default)]
    exclude: bool,
}

impl Pattern {
    fn path(&self) -> &str {
        self.path.trim().trim_start_matches("./").trim_matches('/')
    }
}

impl Settings {
    fn may_match_inside(&self, dir: &str) -> bool {
        let (inside, depth) = (format!("{dir}/"), |path: &str| path.split('/').count());
        let deeper = self.directories.iter().filter(|pattern| depth(pattern.path()) > depth(dir));
        deeper.chain(&self.files).filter(|pattern| !pattern.exclude).any(|pattern| {
            let fixed = pattern.path().split(['*', '?', '[', '{']).next().unwrap_or_default();
            inside.starts_with(fixed) || fixed.starts_with(&inside)
        })
    }
}

/// A commit's files, listed on first use.
pub(crate) struct Tree {
    pub(crate) commit: Commit,
    checkout: Arc<Checkout>,
    listing: OnceLock<Result<Listing, Error>>,
}

#[derive(Default)]
struct Listing {
    /// As in Argo CD, without hidden ones and all that is below them.
    directories: Vec<String>,
    files: Vec<String>,
}

impl Tree {
    pub(crate) fn new(commit: Commit, checkout: Arc<Checkout>) -> Self {
        Self { commit, checkout, listing: OnceLock::new() }
    }

    fn listing(&self) -> Result<&Listing, String> {
        self.listing.get_or_init(|| self.list()).as_ref().map_err(Error::to_string)
    }

    fn list(&self) -> Result<Listing, Error> {
        let (mut listing, mut pending) = (Listing::default(), vec![PathBuf::new()]);
        while let Some(dir) = pending.pop() {
            for entry in self.checkout.entries(&dir)? {
                let (on_disk, path) = (self.checkout.root().join(&entry), entry.to_string_lossy());
                if on_disk.symlink_metadata()?.is_dir() {
                    if !path.split('/').any(|part| part.starts_with('.')) {
                        listing.directories.push(path.into_owned());
                    }
                    pending.push(entry);
                } else if !on_disk.is_dir() {
                    listing.files.push(path.into_owned());
                }
            }
        }
        listing.directories.sort_unstable();
        listing.files.sort_unstable();
        Ok(listing)
    }
}

pub(super) fn rows(
    settings: &Settings,
    inputs: &Inputs,
    is_nested: bool,
    budget: &Budget,
    doubt: &mut Option<String>,
) -> Result<Vec<Params>, Stop> {
    let Settings { directories, files, path_param_prefix: prefix, .. } = settings;
    if directories.is_empty() && files.is_empty() {
        return Err("give either directories or files".to_owned().into());
    }
    // Argo CD passes over the files of a generator that has both.
    let files = if directories.is_empty() { &files[..] } else { &[] };
    let seconds = Some(settings.requeue_after_seconds).filter(|&seconds| seconds > 0);
    let tree = inputs.tree(Revision {
        url: settings.repo_url.trim().to_owned(),
        name: settings.revision.0.trim().to_owned(),
        interval: seconds.map(|seconds| Duration::from_secs(seconds.into())),
    })?;
    let listing = tree.listing()?;
    budget.spend(listing.directories.len() + listing.files.len())?;
    let mut submodules = tree.checkout.submodules().iter().map(|path| path.to_string_lossy());
    if let Some(path) = submodules.find(|path| settings.may_match_inside(path)) {
        let way_out = "narrow the paths, or delete those Applications by hand";
        *doubt = Some(format!("{path} is a submodule that cannot be fetched; {way_out}"));
    }

    let chosen = select(&listing.directories, directories, directory_glob)?;
    let mut rows: Vec<_> = chosen.map(|dir| path_params(dir, None, prefix, is_nested)).collect();
    for file in select(&listing.files, files, file_glob)? {
        let content = tree.checkout.read(Path::new(file), MAX_BYTES as u64);
        let content = content.map_err(|cause| cause.to_string())?;
        budget.spend(content.len())?;
        let (dir, name) = file.rsplit_once('/').unwrap_or((".", file));
        let path = path_params(dir, Some(name), prefix, is_nested);
        for mut row in file_rows(&content, budget).map_err(|cause| format!("{file}: {cause}"))? {
            if !is_nested {
                row = params::flatten(&row, budget)?;
            }
            row.extend(path.clone());
            rows.push(row);
            check_rows(rows.len())?;
        }
    }
    Ok(rows)
}

/// The paths that some pattern includes and none excludes.
fn select<'a>(
    paths: &'a [String],
    patterns: &[Pattern],
    compile: fn(&str) -> Result<Glob, Error>,
) -> Result<impl Iterator<Item = &'a str> + use<'a>, String> {
    let compiled = patterns.iter().map(|pattern| {
        let path = pattern.path().replace("[^", "[!");
        Ok((compile(&path).map_err(|cause| cause.to_string())?, pattern.exclude))
    });
    let globs = compiled.collect::<Result<Vec<_>, String>>()?;
    Ok(paths.iter().map(String::as_str).filter(move |path| {
        let any =
            |excluding| globs.iter().any(|(glob, kind)| *kind == excluding && glob.matches(path));
        any(false) && !any(true)
    }))
}

/// As Go's `path.Match`: no wildcard matches a slash, not even `**`.
fn directory_glob(pattern: &str) -> Result<Glob, Error> {
    let mut letters: Vec<_> = pattern.chars().collect();
    letters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    Glob::of_paths(&String::from_iter(letters))
}

/// As `git ls-files`: `*` matches slashes too, and a directory stands for all that is in it.
fn file_glob(pattern: &str) -> Result<Glob, Error> {
    let below = if pattern.contains(['*', '?', '[']) { "" } else { "{,/*}" };
    Glob::new(&format!("{pattern}{below}"))
}

fn file_rows(content: &[u8], budget: &Budget) -> Result<Vec<Params>, String> {
    let documents = yaml::documents(content).map_err(|cause| cause.to_string())?;
    budget.spend(documents.iter().map(|document| params::size(&document.value)).sum())?;
    // Argo CD reads no further than the first document.
    let Some(first) = documents.first() else { return Ok(vec![Params::new()]) };
    let objects = first.value.as_array().map_or(std::slice::from_ref(&first.value), Vec::as_slice);
    let rows = objects.iter().map(|object: &Json| object.as_object().map(params::from_object));
    rows.collect::<Option<_>>().ok_or_else(|| "expected an object, or a list of objects".into())
}

fn path_params(dir: &str, file: Option<&str>, prefix: &str, is_nested: bool) -> Params {
    let names = [("basename", dir.rsplit('/').next()), ("filename", file)];
    let names = names.into_iter().filter_map(|(key, name)| Some((key, name?)));
    let mut names = texts(names.flat_map(|(key, name)| {
        [(key.to_owned(), name.to_owned()), (format!("{key}Normalized"), normalize(name))]
    }));
    if is_nested {
        names.insert("path".into(), text(dir));
        names.insert("segments".into(), Value::List(dir.split('/').map(text).collect()));
        let path = Params::from([("path".into(), params::map(names))]);
        return if prefix.is_empty() { path } else { [(prefix.into(), params::map(path))].into() };
    }
    let stem = if prefix.is_empty() { "path".to_owned() } else { format!("{prefix}.path") };
    let mut flat =
        texts(dir.split('/').enumerate().map(|(n, segment)| (format!("{stem}[{n}]"), segment)));
    flat.extend(names.into_iter().map(|(key, name)| (format!("{stem}.{key}").into(), name)));
    flat.insert(stem.into(), text(dir));
    flat
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn json(row: Params) -> Json {
        params::to_json(&params::map(row))
    }

    #[test]
    fn patterns_match_as_in_argo_cd() {
        let paths = ["a", "a/b", "a/b/c.json", "a/c.json", "a/x"].map(String::from);
        let [directory, file] = [directory_glob, file_glob];
        let cases: [(_, &[&str], &[&str]); 8] = [
            (directory, &["*"], &["a"]),
            (directory, &["a/**"], &["a/b", "a/c.json", "a/x"]),
            (directory, &["!a/x", "./a/?/"], &["a/b"]),
            (directory, &["a/[^b]"], &["a/x"]),
            (file, &["*.json"], &["a/b/c.json", "a/c.json"]),
            (file, &["a/**/c.json"], &["a/b/c.json"]),
            (file, &["*.json", "!a/b"], &["a/c.json"]),
            (file, &["!a/b"], &[]),
        ];
        for (compile, written, expected) in cases {
            let pattern = |text: &&str| Pattern {
                path: text.trim_start_matches('!').into(),
                exclude: text.starts_with('!'),
            };
            let patterns: Vec<_> = written.iter().map(pattern).collect();
            let chosen: Vec<_> = select(&paths, &patterns, compile).unwrap().collect();
            assert_eq!(chosen, expected, "{written:?}");
        }
    }

    #[test]
    fn a_submodule_matters_where_a_pattern_reaches_into_it() {
        let cases = [
            ("directories", "apps/*", "apps", true),
            ("directories", "*/prod", "apps", true),
            ("directories", "apps/*", "apps/shop", false),
            ("directories", "apps/*", "vendor", false),
            ("files", "apps/*.json", "apps/shop", true),
            ("files", "apps/a.json", "app", false),
        ];
        for (kind, path, submodule, expected) in cases {
            let settings = json!({"repoURL": "r", kind: [{"path": path}]});
            let settings: Settings = serde_json::from_value(settings).unwrap();
            assert_eq!(settings.may_match_inside(submodule), expected, "{path} {submodule}");
        }
    }

    #[test]
    fn aliases_are_paid_for_as_they_expand() {
        let file = format!("a: &a {}\nb: [{}]", "x".repeat(1000), "*a,".repeat(50));
        let budget = Budget::default();
        budget.spend((256 << 20) - 40_000).unwrap();
        assert!(file_rows(file.as_bytes(), &budget).unwrap_err().contains("limit of 256 MiB"));
    }

    #[test]
    fn a_path_gives_argo_cds_parameters() {
        let flat = json!({
            "p.path": "a/My_App", "p.path[0]": "a", "p.path[1]": "My_App",
            "p.path.basename": "My_App", "p.path.basenameNormalized": "my-app",
        });
        assert_eq!(json(path_params("a/My_App", None, "p", false)), flat);
        let nested = json!({"path": {
            "path": "a/b", "segments": ["a", "b"], "basename": "b", "basenameNormalized": "b",
            "filename": "C_1.json", "filenameNormalized": "c-1.json",
        }});
        assert_eq!(json(path_params("a/b", Some("C_1.json"), "", true)), nested);
    }

    #[test]
    fn a_file_holds_an_object_or_a_list_of_them() {
        let cases = [
            ("", Ok(json!([{}]))),
            ("\u{feff}a: 1\r\n", Ok(json!([{"a": 1}]))),
            (r#"[{"a": 1}, {"a": 2}]"#, Ok(json!([{"a": 1}, {"a": 2}]))),
            ("just words", Err("expected an object, or a list of objects")),
            ("a: 1\n---\na: 2", Ok(json!([{"a": 1}]))),
        ];
        for (content, expected) in cases {
            let rows = file_rows(content.as_bytes(), &Budget::default())
                .map(|rows| rows.into_iter().map(json).collect());
            assert_eq!(rows, expected.map_err(String::from), "{content}");
        }
    }
}
