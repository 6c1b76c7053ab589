# daemon-patch.yaml has the rest of each StatefulSet.
# This gives each pod a name that the certificate covers. Daemons need it before they are ready.
apiVersion: v1
kind: Service
metadata:
  name: daemons
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {squall-daemon: "true"}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nimbus
  labels: {squall-daemon: "true"}
spec:
  replicas: 2
  selector: {matchLabels: {app: nimbus}}
  template:
    metadata:
      labels: {app: nimbus}
    spec:
      containers:
        - name: squall
          args: [nimbus]
          env:
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: passwords, key: postgres}}
            - name: SQUALL_CONF_TOPOLOGY_STATE_URL
              value: postgresql://squall:$(POSTGRES_PASSWORD)@postgres/squall
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          readinessProbe:
            exec: {command: [squall, health, nimbus]}
            timeoutSeconds: 10
          livenessProbe:
            exec: {command: [squall, health, nimbus, --live]}
            timeoutSeconds: 10
            periodSeconds: 30
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 10Gi}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nimbus
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: nimbus}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: supervisor
  labels: {squall-daemon: "true"}
spec:
  replicas: 2
  selector: {matchLabels: {app: supervisor}}
  template:
    metadata:
      labels: {app: supervisor}
    spec:
      terminationGracePeriodSeconds: 120 # for the drain, and then for the components to close
      containers:
        - name: squall
          args: [supervisor]
          resources: {requests: {cpu: "1", memory: 2Gi}, limits: {memory: 2Gi}}
          readinessProbe:
            exec: {command: [squall, health, supervisor]}
            timeoutSeconds: 10
          livenessProbe:
            exec: {command: [squall, health, supervisor, --live]}
            timeoutSeconds: 10
            periodSeconds: 30
      volumes: [{name: data, emptyDir: {}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: supervisor
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: supervisor}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: drpc
  labels: {squall-daemon: "true"}
spec:
  replicas: 1
  selector: {matchLabels: {app: drpc}}
  template:
    metadata:
      labels: {app: drpc}
    spec:
      containers:
        - name: squall
          args: [drpc]
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          readinessProbe:
            exec: {command: [squall, health, drpc]}
            timeoutSeconds: 10
          livenessProbe:
            exec: {command: [squall, health, drpc, --live]}
            timeoutSeconds: 10
            periodSeconds: 30
      volumes: [{name: data, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata:
  name: drpc
spec:
  selector: {app: drpc}
  ports: [{name: thrift, port: 3772}, {name: http, port: 3774}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ui
  labels: {squall-daemon: "true"}
spec:
  replicas: 1
  selector: {matchLabels: {app: ui}}
  template:
    metadata:
      labels: {app: ui}
    spec:
      containers:
        - name: squall
          args: [ui]
          env:
            - name: SQUALL_CONF_UI_TOKEN
              valueFrom: {secretKeyRef: {name: passwords, key: ui}}
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          readinessProbe:
            exec: {command: [squall, health, ui]}
            timeoutSeconds: 10
          livenessProbe:
            exec: {command: [squall, health, ui, --live]}
            timeoutSeconds: 10
            periodSeconds: 30
      volumes: [{name: data, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata:
  name: ui
spec:
  selector: {app: ui}
  ports: [{name: https, port: 8080}]
