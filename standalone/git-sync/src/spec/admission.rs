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
            "" => Ok(()),
            namespace => project.permit_destination(namespace),
        }
    };
    judge().map_err(|fault| fault.to_string())
}
