# Makes kustomize's `images` also rewrite the variable that names the schedulers' image.
images:
  - {kind: Deployment, path: "spec/template/spec/containers[]/env[]/value"}
