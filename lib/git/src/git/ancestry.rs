//! Which of a repository's commits contain which.

use super::{
    clone::{BareClone, branches_and_tags},
    refs::is_hash,
};
use crate::{Commit, Error, Options, Remote};

/// The history of one repository, which is fetched when it is asked about.
pub struct Ancestry(BareClone);

impl Ancestry {
    /// Nothing is fetched yet.
    pub fn new(remote: Remote, options: &Options) -> Result<Self, Error> {
        options.permit(&remote)?;
        BareClone::new(remote, None, &options.dir).map(Self)
    }

    /// The one commit with this hash or start of a hash, if the repository has it. A start that
    /// several share is an error.
    pub async fn find(&mut self, hash: &str) -> Result<Option<Commit>, Error> {
        let Self(clone) = self;
        if !is_hash(hash) {
            return Ok(None);
        } else if let Some(commit) = clone.find(hash).await {
            return Ok(Some(commit));
        }
        // A listing fails sooner than a fetch, and says more of why.
        clone.list_refs(false).await?;
        clone.fetch_history(&branches_and_tags()).await?;
        if let Some(commit) = Commit::parse(hash)
            && clone.find(hash).await.is_none()
        {
            // It may be that of a pull request. The server has just answered, so a refusal is a no.
            drop(clone.fetch_history(&[format!("+{commit}:refs/kept/{commit}")]).await);
        }
        let found = clone.find(hash).await;
        if found.is_none() && Commit::parse(hash).is_none() && clone.is_ambiguous(hash).await? {
            let url = clone.url();
            return Err(Error::Invalid(format!("{hash} is ambiguous in {url}; give more digits")));
        }
        Ok(found)
    }

    /// Whether the repository has the commit `later`, and that is `earlier` or descends from it.
    pub async fn contains(&mut self, later: &str, earlier: &Commit) -> Result<bool, Error> {
        let Some(later) = self.find(later).await? else { return Ok(false) };
        // A commit comes with all its ancestors, so one that is not here is not among them.
        Ok(self.0.find(earlier.as_str()).await.is_some()
            && self.0.leads_to(earlier, &later).await?)
    }
}
