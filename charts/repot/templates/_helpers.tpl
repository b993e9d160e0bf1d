{{- define "repot.podLabels" -}}
app.kubernetes.io/name: repot
app.kubernetes.io/component: operator
{{- end }}

{{- define "repot.labels" -}}
{{ include "repot.podLabels" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Every object is called repot: a cluster has one installation, since it has one Lease. */}}
{{- define "repot.metadata" -}}
name: repot
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "repot.labels" . | nindent 2 }}
{{- end }}
