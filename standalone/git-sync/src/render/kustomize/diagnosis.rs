//! Recognising why `kustomize` failed. See [`crate::render::failure`] for what may be taken from it.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use towline_git::Checkout;

use crate::render::{
    documents::MAX_FILE_BYTES,
    failure::{
        EXCESSIVE_ALIASING, Place, TOO_MANY_ALIASES, UNRECOGNISED, between, recognise, yaml_line,
    },
    job::kustomization_in,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Literal,
    FileSource,
    EnvFile,
    RepeatedKey,
    NothingToMerge,
    UnknownField,
    FieldType,
    Empty,
    Kind,
    NoKustomization,
    SeveralKustomizations,
    Cycle,
    Outside,
    Remote,
    Missing,
    Aliases,
    Syntax,
    RepeatedField,
    NoName,
    NoObject,
    RepeatedObject,
    PatchSyntax,
    PatchTarget,
    PatchWithoutTarget,
    PatchOperation,
    Replacement,
    Replicas,
    Chart,
    NoProgram,
    HelmFailed,
    Plugin,
    Unrecognised,
}

impl Cause {
    /// Whether an option in `argocd-cm` is the way out.
    pub(super) fn is_about_settings(self) -> bool {
        matches!(self, Self::Outside | Self::Chart | Self::Plugin)
    }
}

/// The first that fits counts. Kustomize tries an entry as a file and then as a directory, and
/// reports both failures, so the more general words come last.
const CAUSES: [(&str, Cause); 42] = [
    ("executable file not found", Cause::NoProgram),
    ("' installed?)", Cause::HelmFailed),
    ("invalid literal source", Cause::Literal),
    ("KvPairSources.literals", Cause::Literal),
    ("invalid utf8 bytes", Cause::EnvFile),
    ("illegally repeats the key", Cause::RepeatedKey),
    ("cannot merge or replace", Cause::NothingToMerge),
    ("json: unknown field", Cause::UnknownField),
    ("json: cannot unmarshal", Cause::FieldType),
    ("kustomization.yaml is empty", Cause::Empty),
    ("kind should be", Cause::Kind),
    ("apiVersion for ", Cause::Kind),
    ("expected kind ", Cause::Kind),
    ("unable to find one of 'kustomization.yaml'", Cause::NoKustomization),
    ("Found multiple kustomization files", Cause::SeveralKustomizations),
    ("cycle detected", Cause::Cycle),
    ("is not in or below", Cause::Outside),
    ("git fetch", Cause::Remote),
    ("URL is a git repository", Cause::Remote),
    ("HTTP Error", Cause::Remote),
    ("unable to parse SM or JSON patch", Cause::PatchSyntax),
    (EXCESSIVE_ALIASING, Cause::Aliases),
    ("already defined at line", Cause::RepeatedField),
    (": yaml: ", Cause::Syntax),
    ("missing metadata.name", Cause::NoName),
    ("missing Resource metadata", Cause::NoObject),
    ("missing kind", Cause::NoObject),
    ("already registered id", Cause::RepeatedObject),
    ("failed to find unique target for patch", Cause::PatchTarget),
    ("must specify a target for JSON patch", Cause::PatchWithoutTarget),
    (": missing value", Cause::PatchOperation),
    ("operation does not apply", Cause::PatchOperation),
    ("test failed", Cause::PatchOperation),
    ("Unexpected kind: ", Cause::PatchSyntax),
    ("replacement source", Cause::Replacement),
    ("replacement target", Cause::Replacement),
    ("nothing selected by", Cause::Replacement),
    ("does not match a config with the following GVK", Cause::Replicas),
    ("--enable-helm", Cause::Chart),
    ("external plugins disabled", Cause::Plugin),
    ("no such file or directory", Cause::Missing),
    ("file sources: ", Cause::FileSource),
];

/// The words around a kustomization's entry. Only its place is told, and never its text.
const ENTRIES: [(&str, &str); 7] = [
    ("invalid literal source ", ", expected key=value"),
    ("unknown field \"", "\""),
    ("resources from '", "': "),
    ("from path(", ")"),
    ("[path: \"", "\""),
    ("env source files: [", "]"),
    ("file sources: [", "]"),
];

/// Where and why the build of `dir` failed. Kustomize read a copy of `files` at `root`.
pub(super) fn diagnose(printed: &str, root: &Path, files: &Checkout, dir: &Path) -> (Place, Cause) {
    // Notes on deprecated fields come before the error.
    let error = printed.split_once("Error: ").map_or(printed, |(_, error)| error);
    let innermost = error.rsplit_once("recursed accumulation of path '");
    let innermost = innermost.and_then(|(_, rest)| rest.split_once("': "));
    let (base, error) = innermost.map_or((None, error), |(base, rest)| (Some(base), rest));
    let base = base.and_then(|base| Path::new(base).strip_prefix(root).ok()?.to_str());
    let base = base.and_then(|base| files.find(Path::new(""), base).ok());
    let dir = base.as_deref().unwrap_or(dir);

    let cause = recognise(error, &CAUSES).unwrap_or(Cause::Unrecognised);
    let entry = ENTRIES.iter().find_map(|(start, end)| between(error, start, end));
    let text_of = |file: &PathBuf| {
        let content = files.read(file, MAX_FILE_BYTES).ok()?;
        Some(String::from_utf8_lossy(&content).into_owned())
    };
    let is_about_the_entry = matches!(cause, Cause::Literal | Cause::UnknownField | Cause::Outside);
    let named = entry.filter(|_| !is_about_the_entry).and_then(|entry| files.find(dir, entry).ok());
    if let Some(file) = named
        && let Some(text) = text_of(&file)
    {
        // Kustomize counts from the start of each document, which tells nothing if there are several.
        let line = yaml_line(error).filter(|_| !text.contains("\n---"));
        return (Place::of(file).on_line(line, &text), cause);
    }
    let Some(file) = kustomization_in(files, dir) else { return (Place::of(dir), cause) };
    let text = text_of(&file).unwrap_or_default();
    (Place::of(file).on_line(entry.and_then(|entry| line_with(&text, entry)), &text), cause)
}

/// The line that has `entry`, if only one does.
fn line_with(text: &str, entry: &str) -> Option<usize> {
    let mut lines = text.lines().zip(1..).filter(|(line, _)| line.contains(entry));
    lines.next().filter(|_| lines.next().is_none()).map(|(_, number)| number)
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Literal => "a generator's literals must be a list of key=value",
            Self::FileSource => "a generator's files must each be a path, or key=path",
            Self::EnvFile => "a generator's env file is not text in UTF-8",
            Self::RepeatedKey => "a generator sets one key twice",
            Self::NothingToMerge => "a generator merges or replaces an object that no base has",
            Self::UnknownField => "a kustomization has no such field",
            Self::FieldType => "a field has the wrong type",
            Self::Empty => "the kustomization is empty",
            Self::Kind => "a kustomization or component has the wrong kind or apiVersion",
            Self::NoKustomization => "it lists a directory that has no kustomization.yaml",
            Self::SeveralKustomizations => "a directory has more than one kustomization file",
            Self::Cycle => "its bases lead in a circle",
            Self::Outside => {
                "it lists a file outside its own directory, which needs --load-restrictor \
                 LoadRestrictionsNone in argocd-cm's kustomize.buildOptions"
            }
            Self::Remote => "a remote base or file cannot be fetched",
            Self::Missing => "it lists a file or directory that does not exist",
            Self::Aliases => TOO_MANY_ALIASES,
            Self::Syntax => "it is not valid YAML",
            Self::RepeatedField => "one of its objects has a field twice",
            Self::NoName => "an object is missing metadata.name",
            Self::NoObject => "a document is not a Kubernetes object",
            Self::RepeatedObject => "an object is defined twice",
            Self::PatchSyntax => "a patch is neither a strategic merge patch nor a JSON patch",
            Self::PatchTarget => "a patch matches no object, or more than one",
            Self::PatchWithoutTarget => "a JSON patch needs a target",
            Self::PatchOperation => "a JSON patch names a path that is missing, or its test fails",
            Self::Replacement => "a replacement's source or target does not exist",
            Self::Replicas => "replicas names a workload that does not exist",
            Self::Chart => {
                "Helm charts need --enable-helm in argocd-cm's kustomize.buildOptions, and no \
                 --helm-command that the agent's --allow-kustomize-options lacks"
            }
            Self::NoProgram => "it needs a program, such as helm, that is not on towline's PATH",
            Self::HelmFailed => "Helm cannot render one of its charts",
            Self::Plugin => {
                "Kustomize's plugins need --enable-alpha-plugins, and perhaps --enable-exec, both \
                 in argocd-cm's kustomize.buildOptions and in the agent's --allow-kustomize-options"
            }
            Self::Unrecognised => return write!(f, "kustomize {UNRECOGNISED}"),
        })
    }
}
