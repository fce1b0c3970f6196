//! Keeping Jsonnet's imports within the repository.
//!
//! The language imports only literal paths, so all that a file can read is known beforehand. The
//! keyword counts wherever it stands, even in a comment or a string, so nothing here has to agree
//! with Jsonnet's own lexer on where those end.

use std::{
    collections::HashSet,
    path::{Component, Path, PathBuf},
};

use towline_git::Checkout;

use crate::{fault::Fault, render::documents::MAX_FILE_BYTES};

const MAX_FILES: usize = 20_000;

#[derive(Debug, PartialEq, Eq)]
struct Import<'t> {
    path: &'t str,
    /// It is `import`, and not `importstr` or `importbin`.
    is_code: bool,
}

pub(super) struct Imports<'a> {
    files: &'a Checkout,
    /// In the order in which Jsonnet tries them, after the importing file's own directory.
    libraries: &'a [PathBuf],
    /// By the paths under which Jsonnet opens them, as its imports start from there.
    pending: Vec<PathBuf>,
}

impl<'a> Imports<'a> {
    /// Refuses an import that leads out, from the `entries` or from the `code` of variables.
    pub(super) fn check(
        files: &'a Checkout,
        libraries: &'a [PathBuf],
        entries: &[PathBuf],
        code: &[String],
    ) -> Result<(), Fault> {
        let mut imports = Self { files, libraries, pending: entries.into() };
        for code in code {
            imports.follow(code, None).map_err(|fault| fault.at("a Jsonnet variable"))?;
        }
        let mut seen = HashSet::new();
        while let Some(path) = imports.pending.pop() {
            let (dir, file) = (path.parent().unwrap_or(&path), imports.resolve(&path)?);
            let as_go_has_it = path.components().fold(PathBuf::new(), step_as_go);
            if !seen.insert((files.resolve(Path::new(""), &dir.to_string_lossy())?, as_go_has_it)) {
                continue;
            }
            if seen.len() > MAX_FILES {
                return Err(Fault::Invalid(format!("Jsonnet imports over {MAX_FILES} files")));
            }
            let code = files.read(&file, MAX_FILE_BYTES)?;
            let followed = imports.follow(&String::from_utf8_lossy(&code), Some(dir));
            followed.map_err(|fault| fault.at(file.display()))?;
        }
        Ok(())
    }

    /// `dir` is that of the file with the `code`, unless it is outside the repository.
    fn follow(&mut self, code: &str, dir: Option<&Path>) -> Result<(), Fault> {
        for Import { path, is_code } in imports_in(code)? {
            if dir.is_none() && path.contains("..") {
                return Err(leads_out());
            }
            for base in dir.into_iter().chain(self.libraries.iter().map(PathBuf::as_path)) {
                let (candidate, root) = (base.join(path), self.files.root());
                if root.join(self.resolve(&candidate)?).is_file() && is_code {
                    self.pending.push(candidate.clone());
                }
                if root.join(candidate).is_file() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The program in C++ leaves `..` after a link to the kernel, and the one in Go does not.
    fn resolve(&self, path: &Path) -> Result<PathBuf, Fault> {
        let (root, path) = (Path::new(""), path.to_string_lossy());
        let by_kernel = self.files.resolve(root, &path).map_err(|_| leads_out())?;
        let by_go = self.files.resolve_as_go(root, &path).map_err(|_| leads_out())?;
        if by_go != by_kernel && self.files.root().join(by_go).exists() {
            return Err(Fault::invalid("an import has `..` after a link, and so is ambiguous"));
        }
        Ok(by_kernel)
    }
}

fn step_as_go(mut path: PathBuf, step: Component<'_>) -> PathBuf {
    match step {
        Component::ParentDir => drop(path.pop()),
        Component::Normal(name) => path.push(name),
        _ => {}
    }
    path
}

/// It does not quote the path, which may be any text that only looks like an import.
fn leads_out() -> Fault {
    Fault::invalid("an import leads out of the repository, or into a submodule")
}

fn imports_in(code: &str) -> Result<Vec<Import<'_>>, Fault> {
    let unreadable = || Fault::invalid("write the path of each import as a string with no escapes");
    // The keyword may stand many times within one long comment, which would be read for each.
    let mut budget = 32 * code.len();
    let mut imports = Vec::new();
    for (at, keyword) in code.match_indices("import") {
        let after = &code[at + keyword.len()..];
        let of_data = after.strip_prefix("str").or_else(|| after.strip_prefix("bin"));
        let operand = skip_to_operand(of_data.unwrap_or(after));
        budget = budget.checked_sub(after.len() - operand.len()).ok_or_else(unreadable)?;
        let literal = operand.strip_prefix('@').unwrap_or(operand);
        let Some(quote) = literal.chars().next().filter(|c| ['"', '\''].contains(c)) else {
            if literal.starts_with("|||") {
                return Err(unreadable());
            }
            continue;
        };
        let Some((path, rest)) = literal[1..].split_once(quote) else { continue };
        let is_verbatim = literal.len() < operand.len();
        let has_escape = if is_verbatim { rest.starts_with(quote) } else { path.contains('\\') };
        // The kernel would end the path at a NUL, and bytes that are not UTF-8 have been replaced.
        if has_escape || path.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            return Err(unreadable());
        }
        imports.push(Import { path, is_code: of_data.is_none() });
    }
    Ok(imports)
}

fn skip_to_operand(mut code: &str) -> &str {
    loop {
        code = code.trim_start_matches(|c: char| c.is_whitespace() || c == '(');
        let (comment, end) = match code.strip_prefix("/*") {
            Some(comment) => (comment, "*/"),
            None if code.starts_with("//") || code.starts_with('#') => (code, "\n"),
            None => return code,
        };
        code = comment.split_once(end).map_or("", |(_, rest)| rest);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::testing::checkout;

    #[test]
    fn no_import_leads_out_of_the_repository() {
        let cases = [
            ("import 'good.libsonnet' // important", true),
            ("(import '../lib/deep/up.libsonnet') + {'import': 1}", true),
            ("importstr 'bad.libsonnet' // import 'absent'", true),
            ("import 'bad.libsonnet'", false),
            ("import 'link.libsonnet'", false),
            ("import 'absent/../../../a'", false),
            ("importbin /* ' */ # \"\n @\"/srv/a\"", false),
            ("importstr '\\u002fsrv/a'", false),
            ("importstr @'a''/../../../a'", false),
            ("importstr |||\n /srv/a\n|||", false),
        ];
        for (code, is_allowed) in cases {
            let (_parent, files) = checkout(&[
                ("app/main.jsonnet", code),
                ("lib/good.libsonnet", "import 'good.libsonnet'"),
                ("lib/bad.libsonnet", "importstr '/srv/a'"),
                ("lib/deep/up.libsonnet", "import '../../lib/good.libsonnet'"),
            ]);
            // From the link's own directory, the file's import goes one level too far.
            symlink("../lib/deep/up.libsonnet", files.root().join("app/link.libsonnet")).unwrap();
            let checked =
                Imports::check(&files, &["lib".into()], &["app/main.jsonnet".into()], &[]);
            assert_eq!(checked.is_ok(), is_allowed, "{code}: {checked:?}");
        }
    }

    #[test]
    fn the_code_of_a_variable_imports_only_from_the_libraries() {
        let (_parent, files) = checkout(&[("lib/a", "{}"), ("lib/b", "import '/srv/a'")]);
        for (path, is_allowed) in [("a", true), ("b", false), ("../lib/a", false), ("/a", false)] {
            let checked =
                Imports::check(&files, &["lib".into()], &[], &[format!("import '{path}'")]);
            assert_eq!(checked.is_ok(), is_allowed, "{path}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn nothing_before_an_import_hides_it(before in "(import|'|\"|/\\*|//|@|é|\\\\| ){0,8}") {
            let code = format!("{before}import '/a'");
            let wanted = Import { path: "/a", is_code: true };
            prop_assert!(imports_in(&code).ok().is_none_or(|imports| imports.contains(&wanted)));
        }
    }
}
