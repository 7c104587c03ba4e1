# A sweep on EKS with KubeRay 1.7. Checked against the schemas, and NOT LAUNCHED.
# docs/clusters.md says what the cluster needs, and fills in the placeholders.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stylefnm-head # KubeRay lets this one scale the cluster, so the workers have their own
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stylefnm-worker
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: stylefnm-sweep
spec:
  entrypoint: >-
    python jobs/sweep.py tune_spaces/lambda_grid.yaml
    --wild s3://stylefnm-ACCOUNT_ID/cfp --normal s3://stylefnm-ACCOUNT_ID/morphs
    --judge s3://stylefnm-ACCOUNT_ID/judge.onnx --out s3://stylefnm-ACCOUNT_ID/sweeps/lambdas
  backoffLimit: 2 # a failed job or a lost head gets a new cluster, and the same command again
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token # KubeRay makes a Secret, and gives it to every pod and to the submitter
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 600
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0" # for drivers alone: about 1.5 GB for each running trial
      template:
        spec:
          serviceAccountName: stylefnm-head
          nodeSelector:
            eks.amazonaws.com/capacityType: ON_DEMAND
          containers:
            - name: ray-head
              image: ACCOUNT_ID.dkr.ecr.us-west-2.amazonaws.com/stylefnm:IMAGE_TAG
              env:
                - {name: AWS_DEFAULT_REGION, value: us-west-2}
                - {name: STYLEFNM_MAX_GPUS, value: "4"} # Ray does not tell a job the maximum
                - name: MLFLOW_TRACKING_URI # a file in this pod would be deleted with it
                  valueFrom:
                    secretKeyRef: {name: stylefnm-mlflow, key: uri}
              resources:
                requests: {cpu: "2", memory: 20Gi}
                limits: {memory: 20Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: stylefnm-worker
            nodeSelector:
              eks.amazonaws.com/capacityType: SPOT
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: ACCOUNT_ID.dkr.ecr.us-west-2.amazonaws.com/stylefnm:IMAGE_TAG
                env:
                  - {name: AWS_DEFAULT_REGION, value: us-west-2}
                resources: # fits a g6.2xlarge; tasks that need no GPU run here too
                  requests: {cpu: "7", memory: 24Gi, nvidia.com/gpu: 1}
                  limits: {cpu: "7", memory: 24Gi, nvidia.com/gpu: 1}
