//! How much one source may put on the disk.

use crate::Error;

/// Of what one fetch brings, and of the files of one source.
pub(crate) const MAX_BYTES: u64 = 512 << 20;
pub(crate) const MAX_FILES: usize = 100_000;

/// Counts files and their bytes against the limits.
pub(crate) struct Budget {
    what: &'static str,
    files: usize,
    bytes: u64,
}

impl Budget {
    /// `what` holds the files, and is named in an error.
    pub(crate) fn of(what: &'static str) -> Self {
        Self { what, files: 0, bytes: 0 }
    }

    /// Counts one file.
    pub(crate) fn spend(&mut self, bytes: u64) -> Result<(), Error> {
        (self.files, self.bytes) = (self.files + 1, self.bytes.saturating_add(bytes));
        let what = self.what;
        if self.bytes > MAX_BYTES {
            Err(Error::TooLarge { what: what.into(), limit: MAX_BYTES })
        } else if self.files > MAX_FILES {
            Err(Error::Invalid(format!("{what} has over {MAX_FILES} files; split it")))
        } else {
            Ok(())
        }
    }
}
