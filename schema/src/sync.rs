//! The annotations and names by which Applications are synced.

use crate::meta::ObjectKey;

/// The field manager of Argo CD. towline applies under it, so that either tool can remove a field
/// that the other set.
pub const FIELD_MANAGER: &str = "argocd-controller";
/// Argo CD's field managers. Its early versions went by the name of their program.
pub const ARGO_CD_MANAGERS: [&str; 2] = [FIELD_MANAGER, "argocd-application-controller"];
/// The field manager of a plain `kubectl apply`.
pub const KUBECTL_FIELD_MANAGER: &str = "kubectl-client-side-apply";
/// The ConfigMap of Argo CD's settings.
pub const SETTINGS: &str = "argocd-cm";
/// The namespaces that Argo CD is usually installed in.
pub const ARGO_CD_NAMESPACES: [&str; 2] = ["argocd", "openshift-gitops"];
/// The name by which an Application means the cluster that it is stored in.
pub const IN_CLUSTER_NAME: &str = "in-cluster";
/// The label that names an object's Application, unless `argocd-cm` chooses another.
pub const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";
/// The type of an Application's condition while an automated prune waits for a person.
pub const PRUNE_HELD: &str = "PruneHeldError";
/// The same while objects with `Prune=confirm` or `Delete=confirm` wait for a person.
pub const CONFIRMATION_REQUIRED: &str = "ConfirmationRequiredError";
/// The same while a sync waits for a sync window.
pub const SYNC_WINDOW: &str = "SyncWindowWarning";
/// The same while a sync has failed, or the automated policy does not do what it says.
pub const SYNC_ERROR: &str = "SyncError";

/// Argo CD's name for the Application in a [tracking ID](annotation::TRACKING_ID), given the group,
/// kind, namespace and name of the object that has it. Controllers copy annotations to the objects
/// that they create, so an ID counts only on the object that it names.
pub fn tracked_instance<'t>(tracking_id: &'t str, object: [&str; 4]) -> Option<&'t str> {
    let (instance, rest) = tracking_id.split_once(':')?;
    let (kind, rest) = rest.split_once(':')?;
    let ((group, kind), (namespace, name)) = (kind.split_once('/')?, rest.split_once('/')?);
    // A cluster-scoped object has its destination's namespace there.
    let namespace = if object[2].is_empty() { "" } else { namespace };
    ([group, kind, namespace, name] == object && !instance.is_empty()).then_some(instance)
}

/// The Application that Argo CD calls `instance`, on an object whose annotation
/// [`APPLICATION_NAMESPACE`](annotation::APPLICATION_NAMESPACE) is `home`. The namespace is empty
/// if neither tells it.
pub fn application_of_instance(instance: &str, home: &str) -> ObjectKey {
    // A name has no underscore.
    let (qualifier, name) = instance.rsplit_once('_').unwrap_or(("", instance));
    ObjectKey::new(if home.is_empty() { qualifier } else { home }, name)
}

/// Annotations on an Application, and on the objects that it deploys.
pub mod annotation {
    /// Whose the object is, as `application:group/kind:namespace/name`.
    pub const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
    /// Which of several installations the Application in [`TRACKING_ID`] belongs to.
    pub const INSTALLATION_ID: &str = "argocd.argoproj.io/installation-id";
    /// When in a sync the object is applied.
    pub const WAVE: &str = "argocd.argoproj.io/sync-wave";
    /// The phases in which a hook runs.
    pub const HOOK: &str = "argocd.argoproj.io/hook";
    /// When a hook is deleted.
    pub const HOOK_DELETE_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";
    /// Options for comparing the object.
    pub const COMPARE_OPTIONS: &str = "argocd.argoproj.io/compare-options";
    /// Keeps the object out of its Application's health.
    pub const IGNORE_HEALTH: &str = "argocd.argoproj.io/ignore-healthcheck";
    /// Has a Pod judged as one that runs for ever, whatever its restart policy.
    pub const IGNORE_RESTART_POLICY: &str = "argocd.argoproj.io/ignore-restart-policy";
    /// On an Application, the field manager whose fields are taken over.
    pub const MIGRATION_MANAGER: &str = "argocd.argoproj.io/client-side-apply-migration-manager";
    /// Helm's counterpart of [`HOOK`].
    pub const HELM_HOOK: &str = "helm.sh/hook";
    /// Helm's counterpart of [`HOOK_DELETE_POLICY`].
    pub const HELM_HOOK_DELETE_POLICY: &str = "helm.sh/hook-delete-policy";
    /// Helm's counterpart of [`WAVE`].
    pub const HELM_HOOK_WEIGHT: &str = "helm.sh/hook-weight";
    /// With `keep`, the object is never deleted.
    pub const HELM_RESOURCE_POLICY: &str = "helm.sh/resource-policy";
    /// What a client-side apply last sent.
    pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
    /// The namespace of the Application in [`TRACKING_ID`], which may leave it out.
    pub const APPLICATION_NAMESPACE: &str = "towline.dev/application-namespace";
    /// A digest of the manifest that was last applied.
    pub const MANIFEST_DIGEST: &str = "towline.dev/manifest-digest";
    /// On a hook, the sync and phase that it was created for.
    pub const HOOK_RUN: &str = "towline.dev/hook-run";
    /// On an Application, how many objects an automated sync may always prune.
    pub const PRUNE_LIMIT: &str = "towline.dev/prune-limit";
    /// On an Application, the agent's record of a [`HeldPrune`](crate::details::HeldPrune).
    pub const HELD_PRUNE: &str = "towline.dev/held-prune";
    /// On an Application, the ID of the held prune that a person has approved.
    pub const PRUNE_APPROVED: &str = "towline.dev/prune-approved";
    /// On an Application, the agent's record of the removal for which it has asked a confirmation.
    pub const CONFIRMATION_ASKED: &str = "towline.dev/confirmation-asked";
    /// On an Application, when a person confirmed that removal, in RFC 3339.
    pub const DELETION_CONFIRMED: &str = "argocd.argoproj.io/deletion-approved";
    /// On an Application that has delete hooks, the revisions at which they were last rendered.
    pub const DELETE_HOOKS: &str = "towline.dev/delete-hooks";
    /// With `true` on an Application, its deletion runs no hook.
    pub const SKIP_DELETE_HOOKS: &str = "towline.dev/skip-delete-hooks";
    /// What a person may decide while an Application is being deleted. Nothing is applied to its
    /// copy by then, so these travel as annotations of the work.
    pub const DELETION_DECISIONS: [&str; 2] = [DELETION_CONFIRMED, SKIP_DELETE_HOOKS];
    /// What an ApplicationSet leaves on its Applications: the agent's records, and people's answers.
    pub const PRESERVED: [&str; 6] = [
        HELD_PRUNE,
        PRUNE_APPROVED,
        CONFIRMATION_ASKED,
        DELETION_CONFIRMED,
        DELETE_HOOKS,
        SKIP_DELETE_HOOKS,
    ];
}
