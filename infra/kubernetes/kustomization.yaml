# Before `kubectl apply -k`, make the secret `mayflow` in this namespace, with MAYFLOW_STORE, MAYFLOW_NATS and
# MAYFLOW_API_TOKEN, and give the service account access to S3.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: mayflow
resources: [coordinator.yaml, worker.yaml]
configMapGenerator:
  # The region of the store's bucket.
  - {name: mayflow, literals: [AWS_REGION=us-east-1]}
images:
  # The image that you built from ../Dockerfile and pushed.
  - {name: mayflow, newName: mayflow-python, newTag: 0.2.0}
