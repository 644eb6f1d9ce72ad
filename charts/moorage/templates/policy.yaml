{{- if and .Values.policy.enabled (not .Values.dryRun) }}
{{- $name := printf "%s-bound-pods" (include "moorage.name" .) }}
{{- $guarded := .Files.Get "files/guarded.yaml" | fromYaml }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods, pods/status]
  matchConditions:
    # A bind clears a turn that the pod was created with, but could miss one that is added a moment before it.
    - name: bound-by-moorage-or-claims-a-turn
      expression: >-
        oldObject.spec.schedulerName in {{ toJson .Values.schedulerNames }}
        && (oldObject.spec.?nodeName.orValue("") != ""
          || object.metadata.?annotations[?"moorage.dev/in-turn"].hasValue())
  variables:
    - name: bound
      expression: oldObject.spec.?nodeName.orValue("") != ""
    {{- range $map := list "labels" "annotations" }}
    - name: {{ $map }}Before
      expression: oldObject.metadata.?{{ $map }}.orValue({})
    - name: {{ $map }}After
      expression: object.metadata.?{{ $map }}.orValue({})
    - name: {{ $map }}Edited
      expression: >-
        variables.{{ $map }}After.filter(key, variables.{{ $map }}Before[?key] != variables.{{ $map }}After[?key])
        + variables.{{ $map }}Before.filter(key, !(key in variables.{{ $map }}After))
    {{- end }}
    - name: guarded
      expression: >-
        (variables.labelsEdited + variables.annotationsEdited).filter(key,
          !variables.bound ? key == "moorage.dev/in-turn" : key in {{ toJson $guarded.keys }}
          || {{ toJson $guarded.prefixes }}.exists(prefix, key.startsWith(prefix)))
  validations:
    - expression: >-
        size(variables.guarded) == 0
        || request.userInfo.username in {{ toJson .Values.policy.exemptUsers }}
        || authorizer.group("").resource("pods").subresource("binding").check("create").allowed()
      messageExpression: >-
        variables.guarded[0] + " cannot be changed" + (variables.bound ? " once the pod is bound" : "")
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- if include "moorage.shares" . }}
{{- $name = printf "%s-gpu-shares" (include "moorage.name" .) }}
---
# A container reads these again at each restart, so replacing one would give it other cards or another limit.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchLabels: {moorage.dev/gpu-share: "true"}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE, DELETE]
        resources: [configmaps]
  validations:
    # The scheduler, the garbage collector and the namespace controller may do so in every namespace.
    - expression: authorizer.group("").resource("configmaps").check("delete").allowed()
      message: this ConfigMap holds a pod's share of a GPU, and goes when the pod does
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "moorage.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
