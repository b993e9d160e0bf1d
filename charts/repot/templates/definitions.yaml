{{- range (.Files.Get "files/definitions.json" | fromJson).items }}
---
{{ toYaml . }}
{{- end }}
