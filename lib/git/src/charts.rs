//! Which version of a chart a range names now. It takes no Helm, so a hub can ask.

use std::path::Path;

use reqwest::header::{AUTHORIZATION, HeaderMap};
use towline_runtime::off_thread;
use towline_schema::yaml;

use crate::{Error, Http, Registry, Remote, VersionRange};

/// The highest version in `range` of the chart `name`. `remote` is a Helm repository, or the
/// chart's own repository in a registry, for which files are kept under `dir`.
pub async fn highest_chart(
    remote: &Remote,
    name: &str,
    range: &VersionRange,
    dir: &Path,
) -> Result<String, Error> {
    if remote.is_oci() {
        return Registry::open(remote, dir).await?.highest(range).await;
    }
    let failed = |why: String| Error::Server { server: remote.url().into(), why };
    let credentials = remote.credentials();
    let login = (!credentials.username.is_empty())
        .then(|| format!("Basic {}", credentials.basic_login()).try_into().ok());
    let headers = HeaderMap::from_iter(login.flatten().map(|login| (AUTHORIZATION, login)));
    let url = format!("{}/index.yaml", remote.url().trim_end_matches('/'));
    let answer = Http::new(credentials).get(&url, headers).await?;
    if answer.status != 200 {
        let way_out = "check the address, and the login in its repository Secret";
        return Err(failed(format!("it answers {} for index.yaml; {way_out}", answer.status)));
    }
    let (name, range) = (name.to_owned(), range.clone());
    off_thread(move || highest_in_index(&answer.body, &name, &range)).await.map_err(failed)
}

fn highest_in_index(index: &[u8], name: &str, range: &VersionRange) -> Result<String, String> {
    let documents = yaml::documents(index).map_err(|cause| format!("index.yaml, {cause}"))?;
    let releases = documents.first().and_then(|index| index.value["entries"][name].as_array());
    let releases = releases.ok_or_else(|| format!("it has no chart {name:?}"))?;
    let highest = range.highest(releases.iter().filter_map(|release| release["version"].as_str()));
    Ok(highest.ok_or_else(|| format!("it has no version of {name} in that range"))?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_is_searched_by_version_and_not_by_order() {
        let index = b"entries: {web: [{version: 1.9.0}, {version: 2.0.0-rc.1}, {version: 1.10.0}]}";
        let cases = [
            ("web", "1.*", Ok("1.10.0")),
            ("web", "*", Ok("1.10.0")),
            ("web", "3.x", Err("it has no version of web in that range")),
            ("db", "*", Err("it has no chart \"db\"")),
        ];
        for (name, range, expected) in cases {
            let found = highest_in_index(index, name, &VersionRange::parse(range).unwrap());
            assert_eq!(found.as_deref().map_err(String::as_str), expected);
        }
    }
}
