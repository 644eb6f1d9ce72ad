# The fields and limits that cluster-autoscaler documents for its ProvisioningRequest.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: provisioningrequests.autoscaling.x-k8s.io
spec:
  group: autoscaling.x-k8s.io
  scope: Namespaced
  names: {kind: ProvisioningRequest, plural: provisioningrequests}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              required: [podSets, provisioningClassName]
              x-kubernetes-validations: [{rule: self == oldSelf}]
              properties:
                provisioningClassName: {type: string, maxLength: 253}
                podSets:
                  type: array
                  minItems: 1
                  maxItems: 32
                  items:
                    type: object
                    required: [count, podTemplateRef]
                    properties:
                      count: {type: integer, minimum: 1}
                      podTemplateRef:
                        type: object
                        properties: {name: {type: string, maxLength: 253}}
