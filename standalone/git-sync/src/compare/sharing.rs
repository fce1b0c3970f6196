//! Observing what the other Applications have to do with this one's objects.

use std::collections::HashMap;

use k8s_openapi::Resource;
use towline_runtime::{Endpoint, Error};
use towline_schema::meta::ObjectKey;

use super::{Comparison, Observer};
use crate::{
    fault::Halt,
    resource::{Claim, ResourceId},
    spec::{Application, is_original_object},
};

impl Observer<'_> {
    /// Tells real rivals from Applications that only a tracking annotation remembers.
    pub(super) async fn check_claims(&mut self, comparison: &mut Comparison) -> Result<(), Error> {
        let mut found = HashMap::new();
        for resource in &mut comparison.resources {
            let Some(named) = resource.rival().cloned() else { continue };
            if !found.contains_key(&named) {
                found.insert(named.clone(), self.find_rival(&named).await?);
            }
            if let (Some(None), Some(live)) = (found.get(&named), &mut resource.live) {
                live.claim = Claim::Abandoned(named);
            }
        }
        comparison.rivals = found.into_values().flatten().collect();
        Ok(())
    }

    /// The Application is followed like a deployed object, so its deletion brings another pass.
    async fn find_rival(&mut self, named: &ObjectKey) -> Result<Option<ObjectKey>, Error> {
        let endpoint = Endpoint {
            group: Application::GROUP.into(),
            version: Application::VERSION.into(),
            resource: Application::URL_PATH_SEGMENT.into(),
        };
        for key in self.neighbours.meant_by(named, &self.resolved.owner.key) {
            let id = ResourceId {
                group: Application::GROUP.into(),
                kind: Application::KIND.into(),
                namespace: key.namespace.clone(),
                name: key.name.clone(),
            };
            let object = self.cluster.follow(self.objects, &id, endpoint.clone(), self.notify);
            let may_deploy = match Halt::split(self.cluster.read(&object).await)? {
                Ok(live) => live.is_some_and(|live| !is_original_object(&live.to_value())),
                // An Application that may not be read may well exist.
                Err(_) => true,
            };
            if may_deploy {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    /// Looks into each Namespace that a prune or the Application's deletion might remove.
    pub(super) async fn find_occupants(&self, comparison: &mut Comparison) -> Result<(), Error> {
        for resource in &mut comparison.resources {
            let may_go = self.is_deleting || resource.is_extra();
            let is_candidate = may_go && resource.id.is_namespace() && resource.is_ours();
            if let Some(live) =
                resource.live.as_mut().filter(|live| is_candidate && !live.is_deleting)
            {
                live.occupant =
                    self.neighbours.occupant_of(&resource.id.name, &self.resolved.owner).await?;
            }
        }
        Ok(())
    }
}
