# The hub, without CRDs: those are never applied over Argo CD's or OCM's. See docs/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - cluster-role.yaml
  - account.yaml
  - askers.yaml
  - freeze-signal.yaml
  - admission.yaml
  - hub.yaml
