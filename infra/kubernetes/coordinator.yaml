apiVersion: v1
kind: ServiceAccount
metadata:
  name: mayflow
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mayflow-coordinator
spec:
  replicas: 2
  selector:
    matchLabels: {app: mayflow-coordinator}
  template:
    metadata:
      labels: {app: mayflow-coordinator}
    spec:
      serviceAccountName: mayflow
      # A service named mayflow-... would otherwise set variables that start with MAYFLOW_.
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: coordinator
          image: mayflow
          args: [coordinator, --listen, "0.0.0.0:50030"]
          envFrom:
            - configMapRef: {name: mayflow}
            - secretRef: {name: mayflow}
          ports:
            - {name: http, containerPort: 50030}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: mayflow-coordinator
spec:
  selector: {app: mayflow-coordinator}
  ports:
    - {name: http, port: 50030}
