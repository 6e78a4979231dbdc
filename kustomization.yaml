# Dormouse without Helm. Use this as a base, and name your image under `images`: see docs/guides/install.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [crds/dormouse.dev.yaml, deploy/operator.yaml]
configurations: [deploy/image-fields.yaml]
