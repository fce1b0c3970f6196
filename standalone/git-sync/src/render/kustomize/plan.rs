//! The files that a build needs, laid out where Kustomize will look for them.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use towline_git::Checkout;

use super::remote::Pinned;
use crate::fault::Fault;

/// The directory of a workspace that has the files of the `index`th repository. The source's own
/// comes first.
pub(super) fn tree_dir(index: usize) -> PathBuf {
    index.to_string().into()
}

/// What a survey has found. Its paths are within a workspace.
#[derive(Default)]
pub(super) struct Plan {
    /// The repositories to fetch before surveying again, each with a file that names it.
    pub(super) unfetched: Vec<(Pinned, String)>,
    /// Every kustomization, as Kustomize is to read it.
    pub(super) kustomizations: Vec<(PathBuf, String)>,
    /// Files that are each alone in a new directory.
    pub(super) added: Vec<(PathBuf, Added)>,
    pub(super) pulls: Vec<Pull>,
    /// Whether the build cannot run on the repository's files as they are.
    pub(super) is_changed: bool,
    pub(super) has_charts: bool,
    /// Whether Kustomize, or the Helm that it runs, will download a file.
    pub(super) downloads: bool,
    /// Addresses that are left to Kustomize as files, and why each is no repository.
    pub(super) doubtful: Vec<(String, Fault)>,
}

pub(super) enum Added {
    Text(String),
    /// Another file of the workspace, which a kustomization calls `entry`.
    Link {
        original: PathBuf,
        entry: String,
    },
}

/// A chart that is not in the repository.
pub(super) struct Pull {
    pub(super) repository: String,
    pub(super) name: String,
    pub(super) versions: String,
    pub(super) dir: PathBuf,
    /// The file that names it.
    pub(super) wanted_by: String,
}

impl Plan {
    /// Makes the workspace. `trees` are the repositories by their index, and `charts` has the
    /// files of each pull, in a directory of the chart's name.
    pub(super) fn lay_out(
        &self,
        parent: &Path,
        trees: &[(usize, Arc<Checkout>)],
        charts: &[Arc<Checkout>],
    ) -> Result<Checkout, Fault> {
        let workspace = Checkout::empty(parent)?;
        let within = |path: &Path| workspace.root().join(path);
        for (index, tree) in trees {
            fs::rename(tree.copy()?.root(), within(&tree_dir(*index)))?;
        }
        // This fails if a repository has taken the name, perhaps with a link.
        for dir in self.added.iter().filter_map(|(file, _)| file.parent()) {
            fs::create_dir(within(dir))?;
        }
        for (pull, chart) in self.pulls.iter().zip(charts) {
            fs::create_dir_all(within(&pull.dir))?;
            fs::rename(chart.copy()?.root().join(&pull.name), within(&pull.dir))?;
        }
        for (file, added) in &self.added {
            match added {
                Added::Text(text) => fs::write(within(file), text)?,
                Added::Link { original, .. } if within(original).is_file() => {
                    fs::hard_link(within(original), within(file))?;
                }
                // A chart lacks the file, and Kustomize will say so.
                Added::Link { .. } => {}
            }
        }
        for (file, text) in &self.kustomizations {
            // It may be a link, through which another file would be changed too.
            fs::remove_file(within(file))?;
            fs::write(within(file), text)?;
        }
        Ok(workspace)
    }

    /// What Kustomize printed, with files under the names that their kustomizations give them.
    pub(super) fn in_own_words(&self, printed: &str) -> String {
        self.added.iter().fold(printed.to_owned(), |printed, (file, added)| {
            let dir = file.parent().and_then(Path::file_name);
            let (Added::Link { entry, .. }, Some(dir), Some(name)) = (added, dir, file.file_name())
            else {
                return printed;
            };
            printed.replace(&*Path::new(dir).join(name).to_string_lossy(), entry)
        })
    }
}
