//! Reading where Argo CD comes from, and making the work that installs it.

use k8s_openapi::api::core::v1::Namespace;
use kube::{Resource, core::ObjectMeta};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use towline_schema::{
    argo::{self, AppProject, Application, IN_CLUSTER_SERVER},
    gitops::install::{ASKED_BY, DIGEST, LABEL, NAME},
    meta::ObjectKey,
    pull::identifier,
    work::{DeleteOption, ManifestConfig, ManifestWork, StrategyType},
    yaml,
};

const MAX_BYTES: usize = 64 * 1024;
/// With this, Argo CD's chart gives its objects the names that its plain manifests have.
const RELEASE_NAME: &str = "argocd";

/// The fields of an Application's `source` that can name an Argo CD.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Fields {
    #[serde(rename = "repoURL")]
    repo_url: String,
    path: String,
    chart: String,
    target_revision: String,
    helm: Map<String, Value>,
    kustomize: Map<String, Value>,
    directory: Map<String, Value>,
}

/// An Argo CD that a GitOpsCluster asks for.
pub(super) struct Order {
    pub(super) asker: String,
    pub(super) namespace: String,
    pub(super) digest: String,
    source: Value,
}

impl Order {
    /// The error says what is wrong with `written`.
    pub(super) fn read(asker: &ObjectKey, namespace: &str, written: &str) -> Result<Self, String> {
        if written.len() > MAX_BYTES {
            return Err(format!("it has more than {MAX_BYTES} bytes; keep the values in Git"));
        }
        let documents = yaml::documents(written.as_bytes()).map_err(|error| error.to_string())?;
        let mut source = match &documents[..] {
            [only] if only.value.is_object() => only.value.clone(),
            _ => return Err("it must be one YAML mapping, like an Application's source".into()),
        };
        argo::drop_unset(&mut source);
        let fields = Fields::deserialize(&source).map_err(|cause| cause.to_string())?;
        fields.check()?;
        if !fields.chart.is_empty() && !fields.helm.contains_key("releaseName") {
            source["helm"]["releaseName"] = RELEASE_NAME.into();
        }
        let digest = format!("{:.16}", hex::encode(Sha256::digest(source.to_string())));
        Ok(Self { asker: asker.to_string(), namespace: namespace.into(), digest, source })
    }

    /// Neither its deletion nor that of its Application removes anything from the cluster. Nor does
    /// a wrong source, as Argo CD would prune its own CRDs, and every Application with them.
    pub(super) fn work(&self) -> ManifestWork {
        let Self { namespace, digest, source, .. } = self;
        let own_namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        let project = json!({
            "apiVersion": AppProject::api_version(&()),
            "kind": AppProject::kind(&()),
            "metadata": {"namespace": namespace, "name": NAME},
            "spec": {
                "sourceRepos": ["*"],
                "destinations": [{"server": IN_CLUSTER_SERVER, "namespace": "*"}],
                "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
            },
        });
        let application = json!({
            "apiVersion": Application::api_version(&()),
            "kind": Application::kind(&()),
            "metadata": {
                "namespace": namespace,
                "name": NAME,
                "labels": {LABEL: "true"},
                "annotations": {DIGEST: digest},
            },
            "spec": {
                "project": NAME,
                "source": source,
                "destination": {"server": IN_CLUSTER_SERVER, "namespace": namespace},
                "syncPolicy": {
                    "automated": {"selfHeal": true},
                    "retry": {"limit": 10},
                    // The CRD of ApplicationSets is too large for Argo CD to apply in any other way.
                    "syncOptions": ["ServerSideApply=true"],
                },
            },
        });
        let mut work = ManifestWork {
            metadata: ObjectMeta {
                name: Some(NAME.into()),
                labels: Some([(LABEL.into(), "true".into())].into()),
                annotations: Some([(ASKED_BY.into(), self.asker.clone())].into()),
                ..ObjectMeta::default()
            },
            ..ManifestWork::default()
        };
        work.spec.workload.manifests = [own_namespace, project, application].map(Into::into).into();
        work.spec.manifest_configs = vec![ManifestConfig {
            resource_identifier: identifier::<Namespace>("", namespace),
            update_strategy: Some(StrategyType::CreateOnly.into()),
            ..ManifestConfig::default()
        }];
        work.spec.delete_option = Some(DeleteOption::orphan());
        work
    }
}

impl Fields {
    fn check(&self) -> Result<(), &'static str> {
        let authority = self.repo_url.split_once("://").and_then(|it| it.1.split('/').next());
        let login = authority.and_then(|authority| Some(authority.rsplit_once('@')?.0));
        let has_secret =
            login.is_some_and(|it| it.contains(':') || !self.repo_url.starts_with("ssh://"));
        let tools = [&self.helm, &self.kustomize, &self.directory];
        let faults = [
            (self.repo_url.is_empty(), "set repoURL"),
            (
                has_secret,
                "take the login out of repoURL, and put it in a repository Secret on each cluster",
            ),
            (self.path.is_empty() == self.chart.is_empty(), "set either path or chart"),
            (
                !self.chart.is_empty() && self.target_revision.is_empty(),
                "set targetRevision to the chart's version",
            ),
            (
                tools.iter().filter(|it| !it.is_empty()).count() > 1,
                "set only one of helm, kustomize and directory",
            ),
        ];
        faults.into_iter().find(|fault| fault.0).map_or(Ok(()), |fault| Err(fault.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_a_path_or_a_chart_and_nothing_unknown() {
        let long = format!("{{repoURL: r, path: {}}}", "p".repeat(MAX_BYTES));
        let cases = [
            ("{repoURL: 'ssh://git@git.invalid/a', path: p, helm: null}", Ok(r#""path":"p""#)),
            ("{repoURL: r, chart: c, targetRevision: '1.0'}", Ok(r#""releaseName":"argocd""#)),
            (
                "{repoURL: r, chart: c, targetRevision: v1, helm: {releaseName: a}}",
                Ok(r#""releaseName":"a""#),
            ),
            ("", Err("one YAML mapping")),
            ("https://git.invalid/argo-cd", Err("one YAML mapping")),
            ("{repoURL: r", Err("line")),
            ("{repoUrl: r, path: p}", Err("unknown field `repoUrl`")),
            ("{path: p}", Err("set repoURL")),
            ("{repoURL: r}", Err("either path or chart")),
            ("{repoURL: r, path: p, chart: c}", Err("either path or chart")),
            ("{repoURL: r, chart: c}", Err("the chart's version")),
            ("{repoURL: r, chart: c, targetRevision: 1.10}", Err("expected a string")),
            ("{repoURL: r, path: p, helm: []}", Err("expected a map")),
            ("{repoURL: r, path: p, helm: {a: 1}, directory: {a: 1}}", Err("only one of")),
            ("{repoURL: 'https://token@git.invalid/a', path: p}", Err("take the login out")),
            (&long, Err("more than 65536 bytes")),
        ];
        for (written, expected) in cases {
            let read = Order::read(&ObjectKey::new("a", "b"), "argocd", written);
            match (read.map(|order| order.source.to_string()), expected) {
                (Ok(text), Ok(words)) | (Err(text), Err(words)) => {
                    assert!(text.contains(words), "{text}");
                }
                (found, _) => panic!("{written}: {found:?}"),
            }
        }
    }
}
