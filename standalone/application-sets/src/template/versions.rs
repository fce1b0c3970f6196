//! Template functions on semantic versions.

use gotmpl::Value;
use serde_json::json;
use towline_git::{Version, VersionRange};

use super::sprig::{Args, Function};
use crate::params::from_json;

pub(super) const FUNCTIONS: &[Function] = &[
    ("semver", 1..=1, |a| {
        let Version { numbers: [major, minor, patch], prerelease, metadata, .. } = version(a, 0)?;
        Ok(from_json(&json!({
            "Major": major, "Minor": minor, "Patch": patch,
            "Prerelease": prerelease, "Metadata": metadata, "Original": a.text(0)?,
        })))
    }),
    ("semverCompare", 2..=2, |a| {
        let range = a.text(0)?;
        let range =
            VersionRange::parse(range).ok_or_else(|| format!("{range:?} is not a range"))?;
        Ok(Value::Bool(range.contains(&version(a, 1)?)))
    }),
];

fn version(args: Args<'_>, n: usize) -> Result<Version, String> {
    let text = args.text(n)?;
    Version::parse(text).ok_or_else(|| format!("{text:?} is not a version"))
}
