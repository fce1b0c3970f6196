//! The files of one commit, and paths that cannot leave them.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Component, Path, PathBuf},
};

use super::{budget::Budget, dir::PrivateDir};
use crate::{Error, git::submodules::Submodule};

const MAX_LINKS_FOLLOWED: usize = 40;

/// A directory with the files of a commit, in which no symbolic link leads out. It is removed
/// when dropped. Paths in arguments and results are relative to its root.
pub struct Checkout {
    dir: PrivateDir,
    /// The submodules that the commit names, unless they have been put in place.
    pub(crate) unfetched: Vec<Submodule>,
    /// The directories whose files are missing.
    gaps: Vec<PathBuf>,
    /// Why each of those is.
    causes: Vec<Error>,
}

impl Checkout {
    /// One with no files yet, in a new directory under `parent` that only this user can read.
    pub fn empty(parent: &Path) -> Result<Self, Error> {
        let (unfetched, gaps, causes) = Default::default();
        Ok(Self { dir: PrivateDir::new(parent, "tree-")?, unfetched, gaps, causes })
    }

    /// One link that leads out spoils the commit, as Kustomize and Helm would follow it.
    pub(crate) fn admit(&self, links: &[PathBuf]) -> Result<(), Error> {
        for link in links {
            let (mut at, mut links_left) = (PathBuf::new(), MAX_LINKS_FOLLOWED);
            // A name that is not UTF-8 was listed with other letters, and cannot be checked.
            if !self.root().join(link).is_symlink()
                || self.walk(&mut at, link, &mut links_left).is_none()
            {
                let why = "leads out of the repository or in a circle; remove it";
                return Err(Error::Invalid(format!("the symbolic link {} {why}", link.display())));
            }
        }
        Ok(())
    }

    /// Notes that a submodule's files are missing, so that nobody takes it for an empty directory.
    pub(crate) fn leave_gap(&mut self, submodule: PathBuf, cause: Error) {
        self.gaps.push(submodule);
        self.causes.push(cause);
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

    /// The submodules whose files are missing.
    pub fn submodules(&self) -> &[PathBuf] {
        &self.gaps
    }

    /// Refuses a directory if the files of a submodule below it are missing.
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
        (copy.gaps, copy.causes) = (self.gaps.clone(), self.causes.clone());
        self.copy_into(&copy, Path::new(""), &mut Budget::of("the commit"))?;
        Ok(copy)
    }

    /// Fills the empty directory `dir` of `other`, and returns the links among the new files.
    pub(crate) fn copy_into(
        &self,
        other: &Self,
        dir: &Path,
        budget: &mut Budget,
    ) -> Result<Vec<PathBuf>, Error> {
        let (mut pending, mut links) = (self.entries(Path::new(""))?, Vec::new());
        while let Some(entry) = pending.pop() {
            let (from, to) = (self.root().join(&entry), other.root().join(dir).join(&entry));
            if from.is_symlink() {
                symlink(from.read_link()?, to)?;
                links.push(dir.join(entry));
            } else if from.is_dir() {
                fs::create_dir(to)?;
                pending.extend(self.entries(&entry)?);
            } else {
                budget.spend(fs::copy(from, to)?)?;
            }
        }
        Ok(links)
    }

    fn refuse_submodule(&self, is_meant: impl Fn(&Path) -> bool) -> Result<(), Error> {
        let gap = self.gaps.iter().zip(&self.causes).find(|(path, _)| is_meant(path));
        let Some((path, cause)) = gap else { return Ok(()) };
        Err(Error::Invalid(format!("the submodule {} is missing: {cause}", path.display())))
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
