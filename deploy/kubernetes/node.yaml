# Fences the pods on every node. docs/kubernetes.md explains it.
apiVersion: v1
kind: ServiceAccount
metadata: {name: postern, namespace: postern}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: postern}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: postern}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: postern}
subjects:
  - {kind: ServiceAccount, name: postern, namespace: postern}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: postern, namespace: postern}
data:
  cni.json: |
    {
      "exempt": ["kube-system", "postern"],
      "namespaces": {
        "agents": {"policy": "packages.yaml", "permitted": ["web.yaml"]}
      }
    }
  # For pods in every other namespace. Its denials hold for all.
  server.yaml: |
    allow: []
  packages.yaml: |
    allow: [preset:pypi]
  web.yaml: |
    allow: [preset:pypi, example.com]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: postern, namespace: postern}
spec:
  selector:
    matchLabels: {app: postern}
  template:
    metadata:
      labels: {app: postern}
    spec:
      serviceAccountName: postern
      priorityClassName: system-node-critical
      hostNetwork: true
      hostPID: true
      dnsPolicy: ClusterFirstWithHostNet
      tolerations:
        - operator: Exists
      containers:
        - name: server
          image: postern:0.1.0
          args: [serve, --policy, /etc/postern/server.yaml, --audit, "-",
                 --listen, "127.0.0.1:61128", --metrics, "127.0.0.1:61129"]
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 61129, path: /readyz}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: true  # Kubernetes insists on it with SYS_ADMIN
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              # The last three are for running the proxy process as another user.
              add: [NET_ADMIN, SYS_ADMIN, SYS_PTRACE, SETUID, SETGID, KILL]
          volumeMounts:
            - {name: policies, mountPath: /etc/postern, readOnly: true}
            - {name: run, mountPath: /run/postern}
            - {name: state, mountPath: /var/lib/postern}
            - {name: ca, mountPath: /var/lib/postern/ca.pem, subPath: ca.pem, readOnly: true}
            - {name: ca, mountPath: /var/lib/postern/ca.key, subPath: ca.key, readOnly: true}
            - {name: namespaces, mountPath: /run/netns, mountPropagation: HostToContainer}
        - name: installer
          image: postern:0.1.0
          args: [cni, install]
          readinessProbe:
            exec: {command: [test, -f, /run/postern/kubernetes/ready]}
            periodSeconds: 5
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policies, mountPath: /etc/postern, readOnly: true}
            - {name: run, mountPath: /run/postern}
            - {name: plugins, mountPath: /opt/cni/bin}
            - {name: networks, mountPath: /etc/cni/net.d}
      volumes:
        - {name: policies, configMap: {name: postern}}
        - {name: ca, secret: {secretName: postern-ca, defaultMode: 0400}}
        - {name: run, hostPath: {path: /run/postern, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/postern, type: DirectoryOrCreate}}
        - {name: namespaces, hostPath: {path: /run/netns, type: DirectoryOrCreate}}
        - {name: plugins, hostPath: {path: /opt/cni/bin, type: Directory}}
        - {name: networks, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}
