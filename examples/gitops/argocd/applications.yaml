# Dormouse from a copy of its repository, and then your resources from yours.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: dormouse, namespace: argocd}
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/dormouse
    targetRevision: main
    path: charts/dormouse
    helm:
      valuesObject:
        image: {repository: registry.example.com/dormouse}
  destination: {server: https://kubernetes.default.svc, namespace: dormouse}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: delays, namespace: argocd}
spec:
  project: default
  source:
    repoURL: https://git.example.com/shop/deploy
    targetRevision: main
    path: delays
  destination: {server: https://kubernetes.default.svc, namespace: shop}
  syncPolicy:
    # Pruning drains a resource, and destroys no message.
    automated: {prune: true, selfHeal: true}
    # It fails until the CRDs are there.
    retry: {limit: 10}
