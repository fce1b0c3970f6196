//! A project's word on an Application, for a hub that is about to send credentials after it.

use towline_schema::{credential::Claim, meta::Meta};

use super::{application::tree, installation::Registration, project::Project};

/// Whether a project admits an Application's namespace, repositories and destination, or else why
/// not. The hub cannot see a cluster's global projects and cluster Secrets, so those add nothing.
pub fn admit(claim: Claim<'_>) -> Result<(), String> {
    let judge = || {
        let spec = tree(claim.project.spec.as_ref());
        let mut project = Project::read(claim.project.key(), &spec)?.value;
        let cluster = Registration { name: claim.cluster.into(), ..Registration::default() };
        project.add_scoped(claim.own_repositories, &[cluster]);
        project.permit_application(claim.namespace)?;
        claim.repositories.iter().try_for_each(|url| project.permit_source(url))?;
        match claim.destination {
            "" => project.permit_some_destination(),
            namespace => project.permit_destination(namespace),
        }
    };
    judge().map_err(|fault| fault.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_cluster_must_be_a_destination_even_if_no_namespace_is_named() {
        let cases = [
            (json!([{"name": "dev", "namespace": "shop"}]), true),
            (json!([{"name": "prod", "namespace": "*"}]), false),
            (json!([{"server": "*", "namespace": "*"}, {"name": "!dev", "namespace": "*"}]), false),
            (json!([]), false),
        ];
        for (destinations, expected) in cases {
            let metadata = json!({"namespace": "argocd", "name": "shop"});
            let project = json!({"metadata": metadata, "spec": {"destinations": destinations}});
            let project = &serde_json::from_str(&project.to_string()).unwrap();
            for destination in ["", "shop"] {
                let (namespace, cluster) = ("argocd", "dev");
                let (own_repositories, repositories) = Default::default();
                let claim = Claim {
                    project,
                    own_repositories,
                    namespace,
                    cluster,
                    repositories,
                    destination,
                };
                assert_eq!(admit(claim).is_ok(), expected, "{destinations} {destination:?}");
            }
        }
    }
}
