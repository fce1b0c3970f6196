//! The files of one commit, and paths that cannot leave them.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Component, Path, PathBuf},
};

use super::dir::PrivateDir;
use crate::Error;

const MAX_LINKS_FOLLOWED: usize = 40;

/// A directory with the files of a commit, in which no symbolic link leads out. It is removed
/// when dropped. Paths in arguments and results are relative to its root.
pub struct Checkout {
    dir: PrivateDir,
    submodules: Vec<PathBuf>,
}

impl Checkout {
    /// One with no files yet, in a new directory under `parent` that only this user can read.
    pub fn empty(parent: &Path) -> Result<Self, Error> {
        Ok(Self { dir: PrivateDir::new(parent, "tree-")?, submodules: Vec::new() })
    }

    /// One link that leads out spoils the commit, as Kustomize and Helm would follow it.
    pub(crate) fn admit(
        mut self,
        links: &[String],
        submodules: Vec<PathBuf>,
    ) -> Result<Self, Error> {
        for link in links {
            // A name that is not UTF-8 was listed with other letters, and cannot be checked.
            if !self.root().join(link).is_symlink() || self.resolve(Path::new(""), link).is_err() {
                let why = "leads out of the repository or in a circle; remove it";
                return Err(Error::Invalid(format!("the symbolic link {link} {why}")));
            }
        }
        self.submodules = submodules;
        Ok(self)
    }

    /// Where it is on disk. It is shared: to change a file, make a [`Checkout::copy`].
    pub fn root(&self) -> &Path {
        &self.dir.path
    }

    /// Where `path` leads from the directory `base`, with links followed. It need not exist.
    pub fn resolve(&self, base: &Path, path: &str) -> Result<PathBuf, Error> {
        let (mut at, mut links_left) = (base.to_owned(), MAX_LINKS_FOLLOWED);
        if self.walk(&mut at, Path::new(path), &mut links_left).is_none() {
            return Err(Error::Invalid(format!("the path {path:?} leads out of the repository")));
        }
        self.refuse_submodule(|submodule| at.starts_with(submodule))?;
        Ok(at)
    }

    /// As [`Checkout::resolve`], for a path that Helm or Kustomize will open. They cancel each
    /// `..` against the name before it, even if that is a link.
    pub fn resolve_as_go(&self, base: &Path, path: &str) -> Result<PathBuf, Error> {
        let mut clean = PathBuf::new();
        for step in base.join(path).components() {
            if step == Component::ParentDir && clean.file_name().is_some() {
                clean.pop();
            } else {
                clean.push(step);
            }
        }
        self.resolve(Path::new(""), &clean.to_string_lossy())
    }

    /// As [`Checkout::resolve`], for a path that must exist.
    pub fn find(&self, base: &Path, path: &str) -> Result<PathBuf, Error> {
        let found = self.resolve(base, path)?;
        if self.root().join(&found).exists() {
            return Ok(found);
        }
        Err(Error::NoSuchPath(found.display().to_string()))
    }

    /// Where the commit has submodules. Their files are missing.
    pub fn submodules(&self) -> &[PathBuf] {
        &self.submodules
    }

    /// Refuses a directory with a submodule anywhere below it, whose files would be missing.
    pub fn require_complete(&self, dir: &Path) -> Result<(), Error> {
        self.refuse_submodule(|submodule| submodule.starts_with(dir))
    }

    /// The files and directories in `dir`, in order. A link is listed under its own name.
    pub fn entries(&self, dir: &Path) -> Result<Vec<PathBuf>, Error> {
        let entries = fs::read_dir(self.root().join(dir))?;
        let entries = entries.map(|entry| Ok(dir.join(entry?.file_name())));
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        entries.sort_unstable();
        Ok(entries)
    }

    /// The content of a file of at most `limit` bytes.
    pub fn read(&self, file: &Path, limit: u64) -> Result<Vec<u8>, Error> {
        let on_disk = self.root().join(self.find(Path::new(""), &file.to_string_lossy())?);
        let (about, what) = (on_disk.metadata()?, file.display().to_string());
        if !about.is_file() {
            return Err(Error::Invalid(format!("{what} is a directory, not a file")));
        } else if about.len() > limit {
            return Err(Error::TooLarge { what, limit });
        }
        Ok(fs::read(on_disk)?)
    }

    /// A copy that may be changed.
    pub fn copy(&self) -> Result<Self, Error> {
        let mut copy = Self::empty(self.root().parent().unwrap_or(self.root()))?;
        copy.submodules.clone_from(&self.submodules);
        let mut pending = self.entries(Path::new(""))?;
        while let Some(entry) = pending.pop() {
            let (from, to) = (self.root().join(&entry), copy.root().join(&entry));
            if from.is_symlink() {
                symlink(from.read_link()?, to)?;
            } else if from.is_dir() {
                fs::create_dir(to)?;
                pending.extend(self.entries(&entry)?);
            } else {
                fs::copy(from, to)?;
            }
        }
        Ok(copy)
    }

    fn refuse_submodule(&self, is_meant: impl Fn(&Path) -> bool) -> Result<(), Error> {
        let Some(path) = self.submodules.iter().find(|path| is_meant(path)) else { return Ok(()) };
        Err(Error::Invalid(format!("{} is a submodule, which is not supported", path.display())))
    }

    fn walk(&self, at: &mut PathBuf, path: &Path, links_left: &mut usize) -> Option<()> {
        for step in path.components() {
            match step {
                Component::CurDir => {}
                Component::ParentDir => at.pop().then_some(())?,
                Component::RootDir | Component::Prefix(_) => return None,
                Component::Normal(name) => match self.root().join(&*at).join(name).read_link() {
                    Ok(target) => {
                        *links_left = links_left.checked_sub(1)?;
                        self.walk(at, &target, links_left)?;
                    }
                    Err(_) => at.push(name),
                },
            }
        }
        Some(())
    }
}
