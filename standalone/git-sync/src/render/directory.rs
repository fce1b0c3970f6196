//! Sources that are plain files.

use std::path::Path;

use towline_git::{Checkout, Glob};

use super::documents::{Found, MAX_FILE_BYTES};
use crate::{fault::Fault, spec::Directory};

const MAX_BYTES_READ: usize = 64 << 20;
/// Anywhere in a file, it has Argo CD pass over that file.
const SKIP_MARK: &str = "+argocd:skip-file-rendering";

pub(super) fn render(files: &Checkout, dir: &Path, options: &Directory) -> Result<Found, Fault> {
    let glob = |pattern: &str| (!pattern.is_empty()).then(|| Glob::new(pattern)).transpose();
    let (include, exclude) = (glob(&options.include)?, glob(&options.exclude)?);
    if options.recurse {
        files.require_complete(dir)?;
    }
    let (mut found, mut bytes_read) = (Found::default(), 0);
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
        match path.extension().and_then(|extension| extension.to_str()).filter(|_| is_chosen) {
            Some("yaml" | "yml" | "json") => {}
            Some("jsonnet") => return Err(Fault::unsupported("Jsonnet").at(path.display())),
            _ => continue,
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
        if !String::from_utf8_lossy(&content).contains(SKIP_MARK) {
            found.read(&content, |line| format!("{}, line {line}", path.display()))?;
        }
    }
    Ok(found)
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
            let options = Directory { recurse, include: include.into(), exclude: exclude.into() };
            let found = render(&files, Path::new("app"), &options).unwrap();
            let names: String =
                found.manifests.iter().map(|manifest| manifest.id.name.as_str()).collect();
            assert_eq!(names, expected, "{include} {exclude}");
        }
        let fault = render(&files, Path::new("other"), &Directory::default()).unwrap_err();
        assert!(fault.to_string().starts_with("other/d.jsonnet: Jsonnet is not"), "{fault}");
    }
}
