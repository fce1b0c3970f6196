//! Which directories an Application's `kustomize.components` name.

use std::path::Path;

use towline_git::{Checkout, Glob};

use crate::{fault::Fault, spec::Kustomize};

const MAX_MATCHES: usize = 1000;

/// The components to add to the kustomization in `dir`, with patterns expanded.
pub(super) fn find(
    options: &Kustomize,
    files: &Checkout,
    dir: &Path,
) -> Result<Vec<String>, Fault> {
    let mut components = Vec::new();
    for written in &options.components {
        // Argo CD looks for it as a plain path, so a pattern or an address counts as missing.
        if options.ignore_missing_components && files.find(dir, written).is_err() {
            continue;
        }
        let matches = glob(files, dir, written)?;
        components.extend(if matches.is_empty() { vec![written.clone()] } else { matches });
    }
    Ok(components)
}

/// As Kustomize's `Glob`, which leaves out hidden files unless the pattern asks for them.
fn glob(files: &Checkout, dir: &Path, pattern: &str) -> Result<Vec<String>, Fault> {
    let is_pattern = |text: &str| text.contains(['*', '?', '[']);
    if !is_pattern(pattern) || pattern.contains("://") {
        return Ok(Vec::new());
    }
    let mut reached = vec![String::new()];
    for step in pattern.split('/').filter(|step| !["", "."].contains(step)) {
        let (glob, mut next) = (Glob::new(&step.replace("[^", "[!"))?, Vec::new());
        for path in &reached {
            if !is_pattern(step) {
                next.push(format!("{path}{step}/"));
            } else if let Ok(entries) = files.find(dir, path).and_then(|it| files.entries(&it)) {
                let names = entries.iter().filter_map(|entry| entry.file_name()?.to_str());
                next.extend(names.filter(|it| glob.matches(it)).map(|it| format!("{path}{it}/")));
            }
        }
        if next.len() > MAX_MATCHES {
            let cause = format!("the component {pattern:?} matches over {MAX_MATCHES} paths");
            return Err(Fault::Invalid(cause));
        }
        reached = next;
    }
    let is_hidden = |path: &str| path.rsplit('/').next().is_some_and(|name| name.starts_with('.'));
    let found = reached.iter().map(|path| path.trim_end_matches('/'));
    let found = found.filter(|path| files.find(dir, path).is_ok());
    Ok(found.filter(|path| is_hidden(pattern) || !is_hidden(path)).map(Into::into).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::checkout;

    #[test]
    fn a_pattern_of_components_stays_in_the_repository() {
        let names = ["parts/a/k", "parts/b/k", "parts/.c/k", "web/k"];
        let (_parent, files) = checkout(&names.map(|name| (name, "")));
        let cases = [
            ("../parts/*", "../parts/a ../parts/b"),
            ("./../p*/[^a]", "../parts/b"),
            ("../parts/.*", "../parts/.c"),
            ("../../*", ""),
        ];
        for (pattern, expected) in cases {
            assert_eq!(glob(&files, Path::new("web"), pattern).unwrap().join(" "), expected);
        }
    }
}
