{{ .Files.Get "hub/cluster-role.yaml" }}
---
{{ .Files.Get "hub/askers.yaml" }}
---
{{ .Files.Get "hub/freeze-signal.yaml" }}
---
{{ .Files.Get "hub/account.yaml" | replace "namespace: towline" (printf "namespace: %q" .Release.Namespace) }}
{{- if .Values.admissionPolicies }}
---
{{ .Files.Get "hub/admission.yaml" }}
{{- end }}
