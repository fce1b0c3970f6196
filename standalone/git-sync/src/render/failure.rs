//! Telling of a failure of `helm` or `kustomize` without passing on what it printed.
//!
//! Both quote the values that they dislike, and those may be passwords. So their output only ever
//! chooses among things that we know already: a cause in our own words, a file that exists, and
//! one of its lines. The exception is a check of the reader's own files.

use std::{borrow::Cow, fmt, path::Path};

use towline_schema::text::{MAX_MESSAGE_BYTES, clip};

use super::job::Job;
use crate::fault::Fault;

/// Both programs read YAML with Go's parsers, which have these words for a bad file.
pub(super) const EXCESSIVE_ALIASING: &str = "document contains excessive aliasing";
pub(super) const TOO_MANY_ALIASES: &str = "its aliases make it too large; use fewer aliases";
pub(super) const UNRECOGNISED: &str = "failed for a reason that towline does not recognise";

/// A file or directory of the source, and perhaps a line.
#[derive(Debug)]
pub(super) struct Place {
    name: String,
    line: Option<usize>,
}

impl Place {
    pub(super) fn of(path: impl AsRef<Path>) -> Self {
        Self { name: shown(path.as_ref()).into_owned(), line: None }
    }

    /// Takes the line only if the file has it, so that no other number can pass for one.
    pub(super) fn on_line(mut self, line: Option<usize>, content: &str) -> Self {
        self.line = line.filter(|line| (1..=content.lines().count() + 1).contains(line));
        self
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.line.map_or(Ok(()), |line| write!(f, ", line {line}"))
    }
}

/// A shell command that repeats a failure on the reader's own machine.
pub(super) struct Reproduction {
    pub(super) command: String,
    /// Where or how to run it, such as `in a checkout of 1a2b3c4`.
    pub(super) circumstances: String,
}

impl Reproduction {
    pub(super) fn in_checkout(revision: &str, command: String) -> Self {
        let commit = revision.get(..7).filter(|_| !revision.contains(':')).unwrap_or(revision);
        Self { command, circumstances: format!("in a checkout of {commit}") }
    }

    /// The command comes last, so that all up to the end of the message can be pasted.
    pub(super) fn fault(&self, place: &Place, cause: impl fmt::Display) -> Fault {
        let Self { command, circumstances } = self;
        Fault::Render(cause.to_string(), format!("{circumstances}, run: {command}")).at(place)
    }
}

/// The failure with what the program has `printed` about the files at `root`, if that may be told.
pub(super) fn quoted(
    job: &Job,
    cause: &impl fmt::Display,
    printed: &str,
    root: &Path,
) -> Option<Fault> {
    let quote = || Fault::Quoted(cause.to_string(), excerpt(printed, root));
    job.tools.rendering.quotes_failures.then(quote)
}

/// One line, without the warnings that come before the error, or the path of our copy.
fn excerpt(printed: &str, root: &Path) -> String {
    let error = printed.find("\nError: ").filter(|_| !printed.starts_with("Error: "));
    let error = printed.split_at(error.unwrap_or(0)).1.replace(&*root.to_string_lossy(), ".");
    let words: Vec<_> = error.split_whitespace().collect();
    if words.is_empty() { "nothing".into() } else { clip(&words.join(" "), MAX_MESSAGE_BYTES) }
}

/// A path within a checkout, whose root is the empty path.
pub(super) fn shown(path: &Path) -> Cow<'_, str> {
    if path.as_os_str().is_empty() { ".".into() } else { path.to_string_lossy() }
}

/// `text` as one word of a shell command.
pub(super) fn word(text: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_./:=@+".contains(letter);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// A directory as an argument that cannot be taken for an option or a repository's chart.
pub(super) fn directory_word(dir: &Path) -> String {
    word(&shown(&Path::new(".").join(dir)))
}

/// What lies between the first `start` and the next `end`.
pub(super) fn between<'t>(text: &'t str, start: &str, end: &str) -> Option<&'t str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

/// The line that a YAML parser names.
pub(super) fn yaml_line(printed: &str) -> Option<usize> {
    between(printed, "yaml: line ", ":")?.parse().ok()
}

/// The first entry of `table` whose words were printed.
pub(super) fn recognise<T: Copy>(printed: &str, table: &[(&str, T)]) -> Option<T> {
    table.iter().find(|(words, _)| printed.contains(words)).map(|(_, cause)| *cause)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_shell_reads_a_word_back_as_it_was() {
        for text in ["charts/web", "", "a b", "it's", "$HOME `id` *", "~"] {
            let script = format!("printf %s {}", word(text));
            let printed = Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
            assert_eq!(printed, text.as_bytes());
        }
    }

    #[test]
    fn an_excerpt_is_the_error_alone_with_the_readers_paths() {
        let cases = [
            ("# Warning: old\nError: /copy/web/a.yaml:\n\tbad\n", "Error: ./web/a.yaml: bad"),
            ("Error: one\nError: two", "Error: one Error: two"),
            ("\n", "nothing"),
        ];
        for (printed, expected) in cases {
            assert_eq!(excerpt(printed, Path::new("/copy")), expected);
        }
    }

    #[test]
    fn a_number_is_no_line_unless_the_file_has_it() {
        let place = |line| Place::of("a.yaml").on_line(Some(line), "a\nb\n").to_string();
        assert_eq!([place(2), place(4711)], ["a.yaml, line 2", "a.yaml"]);
    }
}
