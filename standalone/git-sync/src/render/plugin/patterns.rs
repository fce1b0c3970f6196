//! The patterns by which a plugin discovers a directory.

use std::{collections::HashSet, path::Path};

use towline_git::{Checkout, Glob};

use crate::fault::Fault;

/// Whether any path from `dir` matches. If the search `is_deep`, `**` is any number of directories.
pub(super) fn exists(
    files: &Checkout,
    dir: &Path,
    pattern: &str,
    is_deep: bool,
) -> Result<bool, Fault> {
    let mut reached = HashSet::from([dir.to_owned()]);
    for step in pattern.split('/').filter(|step| !matches!(*step, "" | ".")) {
        let (glob, mut pending) = (Glob::new(step)?, reached.drain().collect::<Vec<_>>());
        while let Some(dir) = pending.pop() {
            let entries = files.entries(&dir).unwrap_or_default().into_iter();
            if step == ".." {
                reached.extend(dir.parent().map(Path::to_owned));
            } else if step != "**" || !is_deep {
                let name = |entry: &Path| Some(glob.matches(entry.file_name()?.to_str()?));
                reached.extend(entries.filter(|entry| name(entry) == Some(true)));
            } else if reached.insert(dir) {
                // A link may lead back to a directory above it.
                pending.extend(entries.filter(|entry| {
                    files.root().join(entry).symlink_metadata().is_ok_and(|about| about.is_dir())
                }));
            }
        }
    }
    Ok(!reached.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::checkout;

    #[test]
    fn only_a_glob_searches_at_every_depth() {
        let (_parent, files) = checkout(&[("app/a.cue", ""), ("app/b/c/d.env", ""), ("root", "")]);
        let cases = [
            ("./*.cue", true, true),
            ("b/*/d.e?v", true, true),
            ("**/a.cue", false, true),
            ("**/*.env", false, true),
            ("../root", true, true),
            ("../../*", false, false),
            ("*.env", false, false),
        ];
        for (pattern, as_name, as_glob) in cases {
            let found = [false, true].map(|deep| exists(&files, Path::new("app"), pattern, deep));
            assert_eq!(found, [Ok(as_name), Ok(as_glob)], "{pattern}");
        }
    }
}
