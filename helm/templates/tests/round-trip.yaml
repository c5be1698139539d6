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
  containers:
    - name: round-trip
      {{- include "weir.image" . | nindent 6 }}
      {{- include "weir.containerSecurity" . | nindent 6 }}
      env:
        {{- include "weir.fromField" (list "POD_UID" "metadata.uid") | nindent 8 }}
        - { name: WEIR_SERVER, value: '{{ include "weir.name" . }}.{{ include "weir.domain" . }}:9095' }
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
