# What all four daemons have in common. Kustomize merges it into each.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: any
spec:
  serviceName: daemons
  podManagementPolicy: Parallel
  template:
    metadata:
      labels: {squall-daemon: "true"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: squall
          image: squall
          envFrom: [{configMapRef: {name: settings}}]
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: SQUALL_CONF_STORM_LOCAL_HOSTNAME
              value: $(POD).daemons.squall.svc
            - name: ZOOKEEPER_PASSWORD
              valueFrom: {secretKeyRef: {name: passwords, key: zookeeper}}
            - name: SQUALL_CONF_STORM_ZOOKEEPER_AUTH_PAYLOAD
              value: squall:$(ZOOKEEPER_PASSWORD)
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/squall}
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /etc/squall/tls, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: tls, secret: {secretName: tls, defaultMode: 0440}}
