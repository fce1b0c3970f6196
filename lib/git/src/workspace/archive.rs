//! Unpacking a tar archive that a stranger may have made.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::symlink,
    path::{Component, Path, PathBuf},
};

use tar::{Archive, EntryType};

use super::budget::{Budget, MAX_BYTES};
use crate::{Checkout, Error};

/// Unpacks into a new directory under `parent`, and drops the first `skipped` steps of each path.
pub(crate) fn unpack(tar: impl Read, skipped: usize, parent: &Path) -> Result<Checkout, Error> {
    let (checkout, mut budget) = (Checkout::empty(parent)?, Budget::of("the artifact"));
    let broken = |error: io::Error| Error::Invalid(format!("cannot unpack it: {}", error.kind()));
    let mut links = Vec::new();
    // The budget sees only files, and an archive's headers can be long too.
    for entry in Archive::new(tar.take(2 * MAX_BYTES)).entries().map_err(broken)? {
        let mut entry = entry.map_err(broken)?;
        budget.spend(entry.size())?;
        let path = inside(&entry.path().map_err(broken)?, skipped)?;
        let on_disk = checkout.root().join(&path);
        fs::create_dir_all(on_disk.parent().unwrap_or(&on_disk)).map_err(broken)?;
        match entry.header().entry_type() {
            EntryType::Directory | EntryType::XGlobalHeader => {}
            EntryType::Regular => {
                io::copy(&mut entry, &mut File::create(on_disk).map_err(broken)?)
                    .map_err(broken)?;
            }
            EntryType::Symlink => {
                let target = entry.link_name().map_err(broken)?.unwrap_or_default();
                links.push((path, target.into_owned()));
            }
            _ => {
                let why = "is not a file, a directory or a symbolic link";
                return Err(Error::Invalid(format!("its entry {} {why}", path.display())));
            }
        }
    }
    // Links come last, so that nothing is written through one.
    for (path, target) in &links {
        symlink(target, checkout.root().join(path)).map_err(broken)?;
    }
    checkout.admit(&links.into_iter().map(|(path, _)| path).collect::<Vec<_>>())?;
    Ok(checkout)
}

fn inside(path: &Path, skipped: usize) -> Result<PathBuf, Error> {
    let steps = path.components().filter(|step| *step != Component::CurDir);
    if steps.clone().all(|step| matches!(step, Component::Normal(_))) {
        return Ok(steps.skip(skipped).collect());
    }
    Err(Error::Invalid(format!("its entry {} leads out of it", path.display())))
}

#[cfg(test)]
mod tests {
    use tar::{Builder, Header};

    use super::*;

    /// Each entry is a path, and for a link its target. `Builder` itself would refuse some paths.
    fn unpacked(entries: &[(&str, Option<&str>)], parent: &Path) -> Result<Checkout, Error> {
        let mut tar = Builder::new(Vec::new());
        for (path, target) in entries {
            let mut header = Header::new_gnu();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_size(0);
            if let Some(target) = target {
                header.set_entry_type(EntryType::Symlink);
                header.set_link_name(target).unwrap();
            }
            header.set_cksum();
            tar.append(&header, io::empty()).unwrap();
        }
        unpack(&*tar.into_inner().unwrap(), 0, parent)
    }

    #[test]
    fn nothing_is_written_outside_and_no_link_leads_there() {
        let parent = tempfile::tempdir().unwrap();
        let files = unpacked(&[("./a/b", None), ("c", Some("a/b"))], parent.path()).unwrap();
        assert_eq!(files.find(Path::new(""), "c"), Ok("a/b".into()));

        let absolute = parent.path().join("out");
        let cases: [&[_]; 5] = [
            &[("../out", None)],
            &[(absolute.to_str().unwrap(), None)],
            &[("up", Some(".."))],
            &[("up", Some("..")), ("up/out", None)],
            &[("up", Some("..")), ("up/out", Some("x"))],
        ];
        for entries in cases {
            assert!(unpacked(entries, parent.path()).is_err(), "{entries:?}");
            assert!(absolute.symlink_metadata().is_err(), "{entries:?}");
        }
    }
}
