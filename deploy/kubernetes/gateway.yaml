# A shared proxy at http://gateway.postern:3128. It fences nobody. docs/kubernetes.md explains it.
apiVersion: v1
kind: ConfigMap
metadata: {name: gateway, namespace: postern}
data:
  policy.yaml: |
    allow: [preset:pypi, example.com]
    clients:
      - {name: pods, from: [10.0.0.0/8, 100.64.0.0/10, 172.16.0.0/12, 192.168.0.0/16]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: gateway, namespace: postern}
spec:
  replicas: 2
  selector:
    matchLabels: {app: postern-gateway}
  template:
    metadata:
      labels: {app: postern-gateway}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: postern:0.1.0
          args: [serve, --policy, /etc/postern/policy.yaml, --audit, "-", --state, /var/lib/postern,
                 --listen, "0.0.0.0:3128", --metrics, "0.0.0.0:9090", --workers, "2"]
          ports:
            - {name: proxy, containerPort: 3128}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {port: metrics, path: /readyz}
          livenessProbe:
            httpGet: {port: metrics, path: /healthz}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/postern, readOnly: true}
            - {name: ca, mountPath: /var/lib/postern, readOnly: true}
            - {name: run, mountPath: /run/postern}
      volumes:
        - {name: policy, configMap: {name: gateway}}
        - {name: ca, secret: {secretName: postern-ca, defaultMode: 0440}}
        - {name: run, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: gateway, namespace: postern}
spec:
  selector: {app: postern-gateway}
  ports:
    - {name: proxy, port: 3128, targetPort: proxy}
