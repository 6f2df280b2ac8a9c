apiVersion: apps/v1
kind: Deployment
metadata:
  name: mayflow-worker
spec:
  selector:
    matchLabels: {app: mayflow-worker}
  template:
    metadata:
      labels: {app: mayflow-worker}
      # A node autoscaler that evicts a pod need not wait out its grace period.
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        karpenter.sh/do-not-disrupt: "true"
    spec:
      serviceAccountName: mayflow
      # A service named mayflow-... would otherwise set variables that start with MAYFLOW_.
      enableServiceLinks: false
      # Scale-in picks any pod, busy or not. A worker then takes no more tasks, and exits when those that it has are done,
      # so only a busy one uses this time. Keep it a little above --drain-timeout.
      terminationGracePeriodSeconds: 86430
      securityContext: {runAsNonRoot: true}
      containers:
        - name: worker
          image: mayflow
          args: [worker, --listen, "0.0.0.0:50060", --slots, "2", --drain-timeout, 86400s]
          envFrom:
            - configMapRef: {name: mayflow}
            - secretRef: {name: mayflow}
          ports:
            - {name: http, containerPort: 50060}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          resources:
            requests: {cpu: "2", memory: 2Gi, ephemeral-storage: 10Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: mayflow
spec:
  secretTargetRef:
    - {parameter: token, name: mayflow, key: MAYFLOW_API_TOKEN}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: mayflow-worker
spec:
  scaleTargetRef: {name: mayflow-worker}
  minReplicaCount: 0
  maxReplicaCount: 100
  pollingInterval: 5
  cooldownPeriod: 60
  triggers:
    - type: metrics-api
      authenticationRef: {name: mayflow}
      metadata:
        url: http://mayflow-coordinator.mayflow:50030/api/v1/cluster
        authMode: bearer
        valueLocation: backlog
        # A worker's slots.
        targetValue: "2"
