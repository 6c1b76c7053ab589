# A cluster in the namespace `squall`. docs/containers.md says how to make its two secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: squall
resources: [namespace.yaml, daemons.yaml, zookeeper.yaml, postgres.yaml]

images:
  - name: squall
    newName: registry.example.com/squall # where you have pushed the image
    newTag: "1"

# A change here restarts the daemons, one pod of each kind at a time.
configMapGenerator:
  - name: settings
    literals:
      - SQUALL_CONF_STORM_ZOOKEEPER_SERVERS=zookeeper
      - SQUALL_CONF_NIMBUS_SEEDS=nimbus-0.daemons.squall.svc,nimbus-1.daemons.squall.svc
      - SQUALL_CONF_SQUALL_TLS_DIR=/etc/squall/tls
      - SQUALL_CONF_UI_ALLOWED_HOSTS=ui.squall.svc

patches:
  - path: daemon-patch.yaml
    target: {kind: StatefulSet, labelSelector: squall-daemon}
