# What a managed cluster would supply: DNS, an Ingress controller and storage.

VOLUME_COUNT=8

start_addons() {
  is_running coredns || start_coredns
  start_in_sandbox traefik env "KUBECONFIG=$ADMIN_KUBECONFIG" traefik \
    "--entrypoints.web.address=:$CLUSTER_INGRESS_PORT" \
    --providers.kubernetesingress.ingressendpoint.ip=127.0.0.1 --providers.providersthrottleduration=0s \
    --global.checknewversion=false --global.sendanonymoususage=false --log.nocolor
  provide_classes_and_volumes
}

await_addons() {
  await coredns in_network curl --fail --max-time 2 http://127.0.0.1:10260/ready
  await traefik in_network curl --max-time 2 "http://127.0.0.1:$CLUSTER_INGRESS_PORT"
}

start_coredns() {
  cat >"$STATE/node/Corefile" <<COREFILE
cluster.local {
  ready 127.0.0.1:10260
  kubernetes cluster.local {
    kubeconfig $ADMIN_KUBECONFIG $(kube config current-context)
  }
}
# Browsers resolve names under localhost by themselves, but the C library asks DNS.
localhost {
  template IN A {
    answer "{{ .Name }} 60 IN A 127.0.0.1"
  }
  template ANY ANY {
    rcode NOERROR
  }
}
. {
  template ANY ANY {
    rcode NXDOMAIN
  }
}
COREFILE
  start_in_sandbox coredns coredns -conf "$STATE/node/Corefile"
}

# Nothing provisions `local` volumes, so there is a fixed set, and one whose claim has gone is emptied and offered again.
provide_classes_and_volumes() {
  local phases index name missing=()
  phases=$(kube get persistentvolumes -o 'jsonpath={range .items[*]} {.metadata.name}={.status.phase}{end}')
  for ((index = 1; index <= VOLUME_COUNT; index++)); do
    name=local-$index
    if [[ $phases == *" $name=Released"* ]]; then
      kube delete persistentvolume "$name" >/dev/null
    elif [[ $phases == *" $name="* ]]; then
      continue
    fi
    rm -rf "$STATE/volumes/$name"
    mkdir -p "$STATE/volumes/$name"
    missing+=("$name")
  done
  ((${#missing[@]})) || return 0
  {
    class_manifests
    for name in "${missing[@]}"; do volume_manifest "$name"; done
  } | kube apply --server-side --filename - >/dev/null
}

class_manifests() {
  cat <<YAML
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: traefik
  annotations: {ingressclass.kubernetes.io/is-default-class: "true"}
spec: {controller: traefik.io/ingress-controller}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: kubernetes.io/no-provisioner
YAML
}

volume_manifest() {
  cat <<YAML
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: $1}
spec:
  storageClassName: local
  capacity: {storage: 100Gi}
  accessModes: [ReadWriteOnce]
  local: {path: $STATE/volumes/$1}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [$NODE_NAME]}]
YAML
}
