apiVersion: v1
kind: Pod
metadata:
  name: {{ include "weir.name" . }}-test
  labels: {{- include "weir.labels" (list . "test") | nindent 4 }}
  annotations:
    helm.sh/hook: test
spec:
  {{- include "weir.pod" . | nindent 2 }}
  restartPolicy: Never
  activeDeadlineSeconds: 120
  {{- with .Values.tls.existingSecret }}
  volumes:
    - { name: tls, secret: { secretName: {{ quote . }} } }
  {{- end }}
  containers:
    - name: round-trip
      {{- include "weir.image" . | nindent 6 }}
      {{- include "weir.containerSecurity" . | nindent 6 }}
      env:
        {{- include "weir.fromField" (list "POD_UID" "metadata.uid") | nindent 8 }}
        - { name: WEIR_SERVER, value: '{{ include "weir.name" . }}.{{ include "weir.domain" . }}:9095' }
        {{- with .Values.auth.adminSecret }}
        - { name: WEIR_USER, value: {{ quote $.Values.auth.adminUser }} }
        {{- include "weir.fromSecret" (list "WEIR_PASSWORD" . "password") | nindent 8 }}
        {{- end }}
      {{- if .Values.tls.existingSecret }}
        - { name: WEIR_CLIENT_CA, value: /etc/weir/tls/ca.crt }
        - { name: WEIR_CLIENT_CERT, value: /etc/weir/tls/tls.crt }
        - { name: WEIR_CLIENT_KEY, value: /etc/weir/tls/tls.key }
      volumeMounts:
        - { name: tls, mountPath: /etc/weir/tls, readOnly: true }
      {{- end }}
      command:
        - sh
        - -euc
        # An ack from an `object` topic shows that the bucket takes writes too.
        - |
          topic="helm-test-$POD_UID"
          weir topic create "$topic" --config weir.durability=object
          trap 'weir topic delete "$topic"' EXIT
          echo "$topic" | weir produce "$topic"
          test "$(weir consume "$topic")" = "$topic"
          weir cluster status
