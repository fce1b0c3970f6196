//! What Helm's templates are told about the cluster.

use std::{sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};
use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};
use towline_runtime::{Client, Endpoint, Error};

use crate::json::text;

/// Long enough for the renders of one commit to share a reading.
const FRESH_FOR: Duration = Duration::from_secs(5);
/// An APIService that fails or takes longer is taken to serve what it did at the last reading.
const PATIENCE: Duration = Duration::from_secs(1);

/// The version and the APIs of a cluster, as charts ask for them.
pub struct Capabilities(Known);

enum Known {
    Asked(Asked),
    Fixed(Arc<Served>),
}

struct Asked {
    client: Client,
    last: Mutex<Option<(Instant, Arc<Served>)>>,
}

pub(super) struct Served {
    kube_version: String,
    /// Each `group/version`, and each `group/version/Kind`.
    pub(super) api_versions: Vec<String>,
}

impl Served {
    /// The version that a source asks for, or else the cluster's. A vendor's suffix would read as a
    /// pre-release, which few charts accept, so Argo CD's `parseKubeVersion` drops it too.
    pub(super) fn kube_version<'a>(&'a self, asked: &'a str) -> &'a str {
        let version = if asked.is_empty() { &self.kube_version } else { asked };
        version.trim().split(['-', '+']).next().unwrap_or_default()
    }
}

impl Capabilities {
    /// Those of this cluster, which is asked when a chart needs them.
    pub fn of(client: &Client) -> Self {
        Self(Known::Asked(Asked { client: client.clone(), last: Mutex::default() }))
    }

    /// Those of no cluster. Helm adds the APIs that it knows itself.
    pub fn fixed(kube_version: &str, api_versions: Vec<String>) -> Self {
        Self(Known::Fixed(Arc::new(Served { kube_version: kube_version.into(), api_versions })))
    }

    pub(super) async fn get(&self) -> Result<Arc<Served>, Error> {
        match &self.0 {
            Known::Asked(cluster) => cluster.get().await,
            Known::Fixed(served) => Ok(Arc::clone(served)),
        }
    }
}

impl Asked {
    async fn get(&self) -> Result<Arc<Served>, Error> {
        let mut last = self.last.lock().await;
        if let Some((_, served)) = last.as_ref().filter(|(at, _)| at.elapsed() < FRESH_FOR) {
            return Ok(Arc::clone(served));
        }
        let served = Arc::new(self.read(last.as_ref().map(|(_, served)| &**served)).await?);
        *last = Some((Instant::now(), Arc::clone(&served)));
        Ok(served)
    }

    async fn read(&self, last: Option<&Served>) -> Result<Served, Error> {
        let version: Value = self.client.get_path("/version").await?;
        let kube_version = text(&version["gitVersion"]).to_owned();

        let groups: APIGroupList = self.client.get_path("/apis").await?;
        let versions = groups.groups.into_iter().flat_map(|group| group.versions);
        let mut names = vec!["v1".to_owned()];
        names.extend(versions.map(|version| version.group_version));
        let mut api_versions = names.clone();
        for name in names {
            let (group, version) = name.split_once('/').unwrap_or(("", &name));
            let path = Endpoint::group_path(group, version);
            let known = last.filter(|last| last.api_versions.contains(&name));
            let patience = known.map_or(Duration::MAX, |_| PATIENCE);
            let resources = match timeout(patience, self.client.get_path(&path)).await {
                Ok(Ok(APIResourceList { resources, .. })) => resources,
                Ok(Err(error)) if !is_of_the_group(&error) => return Err(error),
                // An add-on that is down, such as the metrics server, must not stop every chart.
                // Nor should its kinds come and go, and a chart's objects with them.
                _ => {
                    let before = known.iter().flat_map(|last| &last.api_versions);
                    let prefix = format!("{name}/");
                    api_versions.extend(before.filter(|kind| kind.starts_with(&prefix)).cloned());
                    continue;
                }
            };
            let whole = resources.iter().filter(|resource| !resource.name.contains('/'));
            api_versions.extend(whole.map(|resource| format!("{name}/{}", resource.kind)));
        }
        Ok(Served { kube_version, api_versions })
    }
}

/// Whether it is the fault of the one API that was asked, and not of the API server or the way there.
fn is_of_the_group(error: &Error) -> bool {
    error.is_lasting()
        || error.is_not_found()
        || matches!(error, Error::NotServed { .. } | Error::Malformed { .. })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_loses_its_vendors_suffix() {
        let served = Served { kube_version: "v1.31.2+k3s1".into(), api_versions: Vec::new() };
        let cases = [("", "v1.31.2"), ("v1.30.4-eks-1", "v1.30.4"), (" 1.29 ", "1.29")];
        for (asked, expected) in cases {
            assert_eq!(served.kube_version(asked), expected, "{asked}");
        }
    }
}
