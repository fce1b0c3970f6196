//! Sources that are plain files.

use std::path::{Path, PathBuf};

use towline_git::{Checkout, Glob};

use super::documents::{Found, MAX_FILE_BYTES};
use crate::{fault::Fault, spec::Directory};

const MAX_BYTES_READ: usize = 64 << 20;
/// Anywhere in a file, it has Argo CD pass over that file.
const SKIP_MARK: &str = "+argocd:skip-file-rendering";

/// The objects of the plain files, and the Jsonnet files that are still to be run.
pub(super) fn render(
    files: &Checkout,
    dir: &Path,
    options: &Directory,
) -> Result<(Found, Vec<PathBuf>), Fault> {
    let glob = |pattern: &str| (!pattern.is_empty()).then(|| Glob::new(pattern)).transpose();
    let (include, exclude) = (glob(&options.include)?, glob(&options.exclude)?);
    if options.recurse {
        files.require_complete(dir)?;
    }
    let (mut found, mut programs, mut bytes_read) = (Found::default(), Vec::new(), 0);
    let mut pending: Vec<_> = files.entries(dir)?.into_iter().rev().collect();
    while let Some(path) = pending.pop() {
        let on_disk = files.root().join(&path);
        if on_disk.is_dir() {
            // Like Argo CD's `getPotentiallyValidManifests`, this follows links to files only.
            if options.recurse && !on_disk.is_symlink() {
                pending.extend(files.entries(&path)?.into_iter().rev());
            }
            continue;
        }
        let relative = path.strip_prefix(dir).unwrap_or(&path).to_string_lossy();
        let is_chosen = include.as_ref().is_none_or(|glob| glob.matches(&relative))
            && !exclude.as_ref().is_some_and(|glob| glob.matches(&relative));
        let extension = path.extension().and_then(|extension| extension.to_str());
        let is_manifest = matches!(extension, Some("yaml" | "yml" | "json" | "jsonnet"));
        if !is_chosen || !(is_manifest || options.disable_extension_filter) {
            continue;
        }
        if !on_disk.exists() {
            found.skipped.push(format!("the broken link {}", path.display()));
            continue;
        }
        let content = files.read(&path, MAX_FILE_BYTES)?;
        bytes_read += content.len();
        if bytes_read > MAX_BYTES_READ {
            let limit = MAX_BYTES_READ >> 20;
            return Err(Fault::Invalid(format!(
                "its files pass the limit of {limit} MiB; exclude some"
            ))
            .at(dir.display()));
        }
        let text = String::from_utf8_lossy(&content);
        if text.contains(SKIP_MARK) {
            continue;
        }
        if extension == Some("jsonnet") {
            programs.push(path);
            continue;
        }
        let mut of_file = Found::default();
        match of_file.read(&content, |line| format!("{}, line {line}", path.display())) {
            Ok(()) => found.append(of_file)?,
            Err(_) if is_for_another_tool(&path, &text) => {
                found.skipped.push(path.display().to_string());
            }
            Err(fault) => return Err(fault),
        }
    }
    Ok((found, programs))
}

/// Argo CD passes over any unreadable file that lacks one of a manifest's fields. Such a file may
/// be a damaged manifest, so we ask for a sign that it is something else.
fn is_for_another_tool(file: &Path, text: &str) -> bool {
    let is_yaml =
        file.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json");
    let is_template = text.contains("{{") || text.contains("{%");
    file.ends_with("Chart.yaml") || (!text.contains("apiVersion") && (is_template || !is_yaml))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::checkout;

    #[test]
    fn files_are_chosen_by_extension_depth_and_pattern() {
        let object = |name| format!("{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}}}");
        let (_parent, files) = checkout(&[
            ("app/a.yaml", &object("a")),
            ("app/b.json", &object("b")),
            ("app/env/c.yml", &object("c")),
            ("app/notes.txt", "["),
            ("app/skipped.yaml", "# +argocd:skip-file-rendering\n["),
            ("other/d.jsonnet", ""),
        ]);
        let cases = [
            (false, "", "", "ab"),
            (true, "", "", "abc"),
            (true, "*.{yaml,yml}", "", "ac"),
            (true, "", "{env/*,a.yaml}", "b"),
        ];
        for (recurse, include, exclude, expected) in cases {
            let options = Directory {
                recurse,
                include: include.into(),
                exclude: exclude.into(),
                ..Directory::default()
            };
            let (found, _) = render(&files, Path::new("app"), &options).unwrap();
            let names: String =
                found.manifests.iter().map(|manifest| manifest.id.name.as_str()).collect();
            assert_eq!(names, expected, "{include} {exclude}");
        }
        let (_, programs) = render(&files, Path::new("other"), &Directory::default()).unwrap();
        assert_eq!(programs, [Path::new("other/d.jsonnet")]);
    }

    #[test]
    fn files_for_other_tools_are_passed_over_and_damaged_ones_are_not() {
        let cases = [
            ("Chart.yaml", "{apiVersion: v2, name: web}", Some((0, 1))),
            ("values.yaml", "a: {{ b }}: c", Some((0, 1))),
            ("README", "Some words.", Some((0, 1))),
            ("a.sealed", "{apiVersion: v1, kind: Pod, metadata: {name: a}}", Some((1, 0))),
            ("a.yaml", "apiVersion: {{ b }}: c", None),
            ("a.yaml", "a: [", None),
        ];
        let options = Directory { disable_extension_filter: true, ..Directory::default() };
        for (file, content, expected) in cases {
            let (_parent, files) = checkout(&[(file, content)]);
            let found = render(&files, Path::new(""), &options).ok();
            let counts = found.map(|(found, _)| (found.manifests.len(), found.skipped.len()));
            assert_eq!(counts, expected, "{file}: {content}");
        }
    }
}
