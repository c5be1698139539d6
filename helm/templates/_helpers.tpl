{{/* Short enough for the suffixes of StatefulSets and their pods. */}}
{{- define "weir.name" -}}
{{- ternary .Release.Name (printf "%s-weir" .Release.Name) (contains "weir" .Release.Name) | trunc 40 | trimSuffix "-" -}}
{{- end -}}

{{/* These take (list $ COMPONENT). */}}
{{- define "weir.selector" -}}
app.kubernetes.io/name: weir
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "weir.labels" -}}
{{ include "weir.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{- define "weir.spread" -}}
{{- $zones := (first .).Values.zones -}}
- topologyKey: {{ $zones.label | quote }}
  maxSkew: 1
  whenUnsatisfiable: {{ $zones.whenUneven }}
  labelSelector:
    matchLabels: {{- include "weir.selector" . | nindent 6 }}
- topologyKey: kubernetes.io/hostname
  maxSkew: 1
  whenUnsatisfiable: ScheduleAnyway
  labelSelector:
    matchLabels: {{- include "weir.selector" . | nindent 6 }}
{{- end -}}

{{/* What every pod of the chart has. */}}
{{- define "weir.pod" -}}
enableServiceLinks: false
automountServiceAccountToken: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 2 }}
nodeSelector: {{- toYaml .Values.nodeSelector | nindent 2 }}
tolerations: {{- toYaml .Values.tolerations | nindent 2 }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end -}}

{{- define "weir.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end -}}

{{/* Takes values with volumeSize and storageClass. */}}
{{- define "weir.claim" -}}
volumeClaimTemplates:
  - metadata: { name: data }
    spec:
      accessModes: [ReadWriteOnce]
      {{- with .storageClass }}
      storageClassName: {{ quote . }}
      {{- end }}
      resources:
        requests: { storage: {{ .volumeSize }} }
{{- end -}}

{{- define "weir.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end -}}

{{/* Of the HTTP listener. */}}
{{- define "weir.scheme" -}}
{{ ternary "http" "https" (empty .Values.tls.existingSecret) }}
{{- end -}}

{{- define "weir.domain" -}}
{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end -}}

{{- define "weir.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (ternary (include "weir.name" .) "default" .Values.serviceAccount.create) }}
{{- end -}}

{{/* Takes (list $ MEMBER). */}}
{{- define "weir.etcdHost" -}}
{{ last . }}.{{ include "weir.name" (first .) }}-etcd.{{ include "weir.domain" (first .) }}
{{- end -}}

{{/* Takes (list $ SECRET KEY). A generated value in base64, which an upgrade keeps. */}}
{{- define "weir.generated" -}}
{{- $present := lookup "v1" "Secret" (first .).Release.Namespace (index . 1) -}}
{{- dig "data" (last .) (randAlphaNum 40 | b64enc) $present -}}
{{- end -}}

{{/* Takes (list VARIABLE SECRET KEY). */}}
{{- define "weir.fromSecret" -}}
- name: {{ first . }}
  valueFrom:
    secretKeyRef: { name: {{ index . 1 | quote }}, key: {{ last . }} }
{{- end -}}

{{/* Takes (list VARIABLE FIELD). */}}
{{- define "weir.fromField" -}}
- name: {{ first . }}
  valueFrom:
    fieldRef: { fieldPath: {{ last . }} }
{{- end -}}

{{- define "weir.mebibytes" -}}
{{- mul (regexFind "^[0-9]+" . | atoi) (get (dict "Mi" 1 "Gi" 1024 "Ti" 1048576) (regexFind "[A-Z]i$" .)) -}}
{{- end -}}
