# One node. Topologies run on while it is down, but none can be changed or moved.
apiVersion: v1
kind: Service
metadata:
  name: zookeeper
spec:
  selector: {app: zookeeper}
  ports: [{port: 2181}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: zookeeper
spec:
  serviceName: zookeeper
  selector: {matchLabels: {app: zookeeper}}
  template:
    metadata:
      labels: {app: zookeeper}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: zookeeper
          image: zookeeper:3.9
          env:
            - {name: ZOO_DATA_LOG_DIR, value: /data}
            - {name: ZOO_ADMINSERVER_ENABLED, value: "false"}
            - {name: ZOO_AUTOPURGE_PURGEINTERVAL, value: "1"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources: {requests: {cpu: 100m, memory: 512Mi}}
          readinessProbe:
            exec: {command: [nc, -z, 127.0.0.1, "2181"]}
            timeoutSeconds: 10
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 10Gi}}
