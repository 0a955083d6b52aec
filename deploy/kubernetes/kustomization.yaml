apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
images:
  - name: stream-occ
    newName: stream-occ  # where you pushed the image
    newTag: 0.1.0
# The generated name changes with the file, so new settings roll the pods.
configMapGenerator:
  - name: stream-occ
    files: [stream-occ.toml]
