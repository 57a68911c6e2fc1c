# Makes an image set with kustomize the sidecars' too.
images:
- kind: Deployment
  path: spec/template/spec/containers/env/value
