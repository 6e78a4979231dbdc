# Dormouse from a copy of its repository, and then your resources from yours.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata: {name: dormouse, namespace: flux-system}
spec:
  url: https://git.example.com/platform/dormouse
  ref: {branch: main}
  interval: 1h
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: dormouse, namespace: flux-system}
spec:
  releaseName: dormouse
  targetNamespace: dormouse
  install: {createNamespace: true}
  interval: 1h
  chart:
    spec:
      chart: charts/dormouse
      reconcileStrategy: Revision
      sourceRef: {kind: GitRepository, name: dormouse}
  values:
    image: {repository: registry.example.com/dormouse}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: delays, namespace: flux-system}
spec:
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./delays
  interval: 10m
  # It fails until the CRDs are there.
  retryInterval: 30s
  # Pruning drains a resource, and destroys no message.
  prune: true
  # Flux reads the resources' conditions as they are.
  wait: true
