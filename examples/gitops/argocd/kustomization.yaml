# List this folder under `components` in the kustomization that installs Argo CD.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: argocd-cm
    behavior: merge
    options: {disableNameSuffixHash: true}
    files:
      - resource.customizations.health.dormouse.dev_DelayQueue=health.lua
      - resource.customizations.health.dormouse.dev_DeadLetterPolicy=health.lua
      - resource.customizations.health.dormouse.dev_DelayGateway=health.lua
