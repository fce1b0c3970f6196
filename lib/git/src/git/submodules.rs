//! Putting a commit's submodules in place.
//!
//! Each is fetched as a repository of its own, never by `git submodule`. So it has its own
//! credentials and limits, and one that fails stops only the sources that reach into it.

use std::{
    collections::{HashMap, VecDeque},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;
use towline_runtime::off_thread;

use super::repository::{CACHED_CHECKOUTS, once_for_all};
use crate::{Checkout, Commit, Error, Remote, Repository, workspace::budget::Budget};

/// Of one commit, at any depth.
const MAX_SUBMODULES: usize = 50;

/// Finds the credentials for a submodule's address, or refuses it.
type RemoteAt<'a> = &'a (dyn Fn(&str) -> Result<Remote, Error> + Sync);

/// A submodule as a commit names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Submodule {
    pub(super) path: PathBuf,
    commit: Commit,
    url: Option<String>,
}

impl Submodule {
    /// `settings` are those of `.gitmodules`, as `git config --list -z` prints them.
    pub(super) fn described(pins: Vec<(PathBuf, Commit)>, settings: &str) -> Vec<Self> {
        let settings: HashMap<_, _> =
            settings.split('\0').filter_map(|setting| setting.split_once('\n')).collect();
        let urls = settings.iter().filter_map(|(key, path)| {
            let section = key.strip_suffix(".path")?;
            let setting = |name| settings.get(&*format!("{section}.{name}")).copied();
            Some((Path::new(path), setting("url").filter(|_| setting("update") != Some("none"))?))
        });
        let urls: HashMap<_, _> = urls.collect();
        let url_at = |path: &Path| urls.get(path).map(ToString::to_string);
        pins.into_iter().map(|(path, commit)| Self { url: url_at(&path), path, commit }).collect()
    }

    /// Where it is, and how to sign in there. As in Argo CD, the login of its `parent` serves for
    /// one on the same server, though only if it has none of its own.
    fn remote(&self, parent: &Remote, remote_at: RemoteAt<'_>) -> Result<Remote, Error> {
        let invalid = |why: &str| Error::Invalid(format!(".gitmodules {why}"));
        let url = self.url.clone().ok_or_else(|| invalid("gives it no url, or update = none"))?;
        let url = if url.starts_with("./") || url.starts_with("../") {
            parent.address.join(&url).ok_or_else(|| invalid("gives it a url with too many .."))?
        } else {
            url
        };
        let (Remote { address, .. }, own) = (Remote::public(&url)?, remote_at(&url));
        if address.origin() != parent.address.origin()
            || !parent.has_login()
            || own.as_ref().is_ok_and(Remote::has_login)
        {
            return own;
        }
        let mut credentials = parent.credentials.clone();
        credentials.uses_lfs |= own.is_ok_and(|own| own.credentials.uses_lfs);
        Ok(Remote { address, credentials })
    }
}

/// A commit, and for each of its submodules the remote that it came from, or why it did not.
/// Users with other credentials thus never see each other's files.
type Recipe = (Commit, Vec<(PathBuf, Result<Remote, Error>)>);

/// The latest checkouts of one repository that have their submodules in place.
#[derive(Default)]
pub(super) struct Assemblies {
    cached: Mutex<VecDeque<(Recipe, Arc<Checkout>)>>,
    is_assembling: AsyncMutex<()>,
}

/// A submodule's place, and what was fetched for it.
type Part = (PathBuf, Result<(Repository, Arc<Checkout>), Error>);

impl Repository {
    /// The files of a commit and of its submodules, whose credentials `remote_at` finds. A
    /// submodule that cannot be fetched is an error only for a path that leads into it.
    pub async fn checkout_with_submodules(
        &self,
        commit: &Commit,
        remote_at: RemoteAt<'_>,
    ) -> Result<Arc<Checkout>, Error> {
        let top = self.checkout(commit).await?;
        if top.unfetched.is_empty() {
            self.submodules.lock().clear();
            return Ok(top);
        }
        let parts = Box::pin(self.fetch_parts(&top, remote_at)).await;
        let origins = parts.iter().map(|(path, fetched)| {
            let remote = fetched.as_ref().map(|(repository, _)| repository.remote().clone());
            (path.clone(), remote.map_err(Clone::clone))
        });
        let recipe = (commit.clone(), origins.collect());
        let Assemblies { cached, is_assembling } = self.assemblies();
        let known = || Some(Ok(Arc::clone(&cached.lock().iter().find(|it| it.0 == recipe)?.1)));
        once_for_all(is_assembling, known, async {
            let whole = Arc::new(off_thread(move || assemble(&top, parts)).await?);
            let mut cached = cached.lock();
            cached.truncate(CACHED_CHECKOUTS - 1);
            cached.push_front((recipe.clone(), Arc::clone(&whole)));
            Ok(whole)
        })
        .await
    }

    /// Each submodule comes after the one that holds it.
    async fn fetch_parts(&self, top: &Arc<Checkout>, remote_at: RemoteAt<'_>) -> Vec<Part> {
        let (mut parts, mut held) = (Vec::new(), Vec::new());
        let mut pending = VecDeque::from([(PathBuf::new(), self.clone(), Arc::clone(top))]);
        while let Some((base, parent, files)) = pending.pop_front() {
            let open = |submodule: &Submodule| {
                if held.len() >= MAX_SUBMODULES {
                    let why = format!("only {MAX_SUBMODULES} submodules are fetched; have fewer");
                    return Err(Error::Invalid(why));
                }
                let repository =
                    self.open_beside(&submodule.remote(parent.remote(), remote_at)?)?;
                held.push(repository.clone());
                Ok(repository)
            };
            // Opening starts a poll, so servers that hang are waited for together.
            let opened: Vec<_> = files.unfetched.iter().map(open).collect();
            for (Submodule { path, commit, .. }, repository) in files.unfetched.iter().zip(opened) {
                let fetched = async {
                    let repository = repository?;
                    let files = repository.checkout_if_up(commit).await?;
                    pending.push_back((base.join(path), repository.clone(), Arc::clone(&files)));
                    Ok((repository, files))
                };
                parts.push((base.join(path), fetched.await));
            }
        }
        *self.submodules.lock() = held;
        parts
    }
}

fn assemble(top: &Checkout, parts: Vec<Part>) -> Result<Checkout, Error> {
    let mut whole = Checkout::empty(top.root().parent().unwrap_or(top.root()))?;
    let mut budget = Budget::of("the commit with its submodules");
    let mut links = top.copy_into(&whole, Path::new(""), &mut budget)?;
    for (path, fetched) in parts {
        let on_disk = whole.root().join(&path);
        match fetched {
            // Git leaves an empty directory there, unless the commit is malformed.
            Ok(_) if on_disk.canonicalize()? != on_disk || !whole.entries(&path)?.is_empty() => {
                whole.leave_gap(path, Error::Invalid("something else has its path".into()));
            }
            Ok((_, files)) => links.extend(files.copy_into(&whole, &path, &mut budget)?),
            Err(cause) => whole.leave_gap(path, cause),
        }
    }
    // A link that ended in an empty directory may now lead further.
    whole.admit(&links)?;
    Ok(whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parents_login_serves_only_on_its_own_server() {
        let with_password = |url: &str, password: &str| {
            let mut remote = Remote::public(url)?;
            remote.credentials.password = password.into();
            Ok(remote)
        };
        let remote_at = |url: &str| match url.rsplit('/').next() {
            Some("own") => with_password(url, "own"),
            Some("refused") => Err(Error::Invalid("refused".into())),
            _ => Remote::public(url),
        };
        let parent = with_password("https://example.com/team/app", "parent's").unwrap();
        let cases = [
            ("../lib", Some("parent's")),
            ("../own", Some("own")),
            ("https://example.com/refused", Some("parent's")),
            ("https://example.org/own", Some("own")),
            ("https://example.org/refused", None),
            ("https://example.org/lib", Some("")),
            ("http://example.com/lib", Some("")),
            ("https://example.com:8443/lib", Some("")),
            ("ext::sh -c x", None),
        ];
        for (url, expected) in cases {
            let commit = Commit::parse(&"a".repeat(40)).unwrap();
            let submodule = Submodule { path: "lib".into(), commit, url: Some(url.into()) };
            let remote = submodule.remote(&parent, &remote_at).ok();
            assert_eq!(remote.map(|it| it.credentials.password).as_deref(), expected, "{url}");
        }
    }
}
