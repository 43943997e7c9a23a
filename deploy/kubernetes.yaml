# Two workers that also serve the gateway. They need a Redis, and this Secret:
#
#   kubectl create secret generic sluice --from-literal=redis=redis://HOST:6379 \
#     --from-literal=openai=KEY --from-literal=web="$(openssl rand -hex 24)"
#
# A change to the key or the token needs no restart. After one to the config: kubectl rollout restart deployment/sluice
apiVersion: v1
kind: ConfigMap
metadata:
  name: sluice
data:
  sluice.yaml: |
    apis:
      openai:
        base_url: https://api.openai.com
        headers:
          Authorization: Bearer ${file:/run/secrets/sluice/openai}
        dialect: openai
        limits:
          - {name: requests, rate: 500/min}
          - {name: tokens, rate: 200000/min, unit: tokens}
    gateway:
      clients:
        web: {token: "${file:/run/secrets/sluice/web}"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sluice
spec:
  replicas: 2
  selector:
    matchLabels: {app: sluice}
  template:
    metadata:
      labels: {app: sluice}
    spec:
      # Longer than the longest call, which is the API's timeout.
      terminationGracePeriodSeconds: 660
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: worker
          image: sluice # the one that you built from deploy/Dockerfile and pushed
          imagePullPolicy: IfNotPresent
          args: [--config, /etc/sluice/sluice.yaml, --listen, "0.0.0.0:8080", --gateway, "0.0.0.0:8000"]
          env:
            - name: SLUICE_REDIS
              valueFrom:
                secretKeyRef: {name: sluice, key: redis}
          ports:
            - {name: status, containerPort: 8080}
            - {name: gateway, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /readyz, port: status}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: status}
          lifecycle:
            # The Service stops sending requests before the gateway stops taking them.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/sluice}
            - {name: secrets, mountPath: /run/secrets/sluice}
            - {name: uploads, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: sluice}}
        - {name: secrets, secret: {secretName: sluice}}
        - {name: uploads, emptyDir: {sizeLimit: 5Gi}}
---
# Only the gateway: the status page has no login. Put TLS in front of this.
apiVersion: v1
kind: Service
metadata:
  name: sluice
spec:
  selector: {app: sluice}
  ports:
    - {name: gateway, port: 8000, targetPort: gateway}
