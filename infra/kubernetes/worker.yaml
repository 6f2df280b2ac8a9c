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
    spec:
      serviceAccountName: mayflow
      # A service named mayflow-... would otherwise set variables that start with MAYFLOW_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext: {runAsNonRoot: true}
      containers:
        - name: worker
          image: mayflow
          args: [worker, --listen, "0.0.0.0:50060", --slots, "2", --drain-timeout, 110s]
          envFrom:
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
