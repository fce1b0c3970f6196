//! The files of a chart and of its subcharts, packed or not.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use flate2::read::GzDecoder;
use towline_git::Checkout;

/// Past these limits a message loses some detail, or a schema's reference to the web goes unseen.
const MAX_FILES: usize = 32;
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_ARCHIVE_BYTES: u64 = 100 << 20;

pub(super) struct ChartFile {
    /// From the checkout's root. An archive counts as a directory.
    pub(super) path: PathBuf,
    pub(super) text: String,
}

pub(super) struct Contents<'a> {
    pub(super) files: &'a Checkout,
    pub(super) dir: &'a Path,
}

impl Contents<'_> {
    /// The file that Helm calls `name`, such as `web/charts/db/templates/a.yaml`. Helm names each
    /// chart by its name or alias, which need not be that of its directory.
    pub(super) fn find(&self, name: &str) -> Option<ChartFile> {
        let (mut subchart, mut inner) = (None, name.split_once('/')?.1);
        while let Some((chart, rest)) =
            inner.strip_prefix("charts/").and_then(|rest| rest.split_once('/'))
        {
            (subchart, inner) = (Some(chart), rest);
        }
        let own = self.dir.join(inner);
        let Some(subchart) = subchart else { return self.read(&|path| path == own).pop() };
        let mut alike = self.read(&|path| path.ends_with(inner) && path != own);
        let named = Path::new(subchart).join(inner);
        if alike.len() > 1 {
            alike.retain(|file| file.path.ends_with(&named));
        }
        alike.pop()
    }

    /// The files that are `wanted`. One that cannot be read is left out.
    pub(super) fn read(&self, wanted: &dyn Fn(&Path) -> bool) -> Vec<ChartFile> {
        let mut found = Vec::new();
        let mut offer = |path: PathBuf, content: &mut dyn Read| {
            let mut bytes = Vec::new();
            if found.len() < MAX_FILES
                && wanted(&path)
                && content.take(MAX_FILE_BYTES).read_to_end(&mut bytes).is_ok()
            {
                found.push(ChartFile { path, text: String::from_utf8_lossy(&bytes).into_owned() });
            }
        };
        let (mut pending, mut seen) = (vec![self.dir.to_owned()], HashSet::new());
        while let Some(path) = pending.pop() {
            let on_disk = self.files.root().join(&path);
            if on_disk.is_dir() {
                // A link may lead back to a directory above it.
                if on_disk.canonicalize().is_ok_and(|real| seen.insert(real)) {
                    pending.extend(self.files.entries(&path).unwrap_or_default());
                }
            } else if let Ok(mut file) = File::open(on_disk) {
                if path.extension().is_some_and(|extension| extension == "tgz") {
                    // Helm has its own complaint about a broken archive.
                    let _ = unpack(file, |inner, content| offer(path.join(inner), content));
                } else {
                    offer(path, &mut file);
                }
            }
        }
        found
    }
}

fn unpack(archive: File, mut offer: impl FnMut(&Path, &mut dyn Read)) -> io::Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(archive).take(MAX_ARCHIVE_BYTES)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        offer(&path, &mut entry);
    }
    Ok(())
}
