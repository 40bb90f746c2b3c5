# Needs KEDA, and a Secret named `retinue` with REDIS_PASSWORD, RETINUE_API_TOKEN and OPENAI_API_KEY.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: retinue # scaling.yaml has it in Redis's address too

resources:
  - redis.yaml
  - coordinator.yaml
  - workers.yaml
  - gateway.yaml
  - scaling.yaml
  - disruption.yaml

patches:
  - path: every-pod.yaml
    target:
      kind: Deployment

configMapGenerator:
  - name: retinue # every role's environment: add OPENAI_BASE_URL, OTEL_* and RETINUE_LIMITS__* here
    literals:
      - RETINUE_NAMESPACE=retinue # scaling.yaml has it in the queues' keys too

images:
  - name: retinue-app # set newName to where you push it
    newTag: "1"
