# etcd, the API server, the controller manager and the scheduler.

PKI=$STATE/kubernetes/pki

kube() {
  in_network kubectl --request-timeout=30s "$@"
}

start_control_plane() {
  [[ -e $ADMIN_KUBECONFIG ]] || create_certificates

  # The data ends with the cluster, so it need not survive a power cut.
  start_in_sandbox etcd etcd --data-dir "$STATE/etcd" --unsafe-no-fsync --logger zap --log-level warn \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls http://127.0.0.1:2380

  start_in_sandbox kube-apiserver kube-apiserver \
    --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "$HOST_IP" \
    --service-cluster-ip-range "$SERVICE_RANGE" \
    --authorization-mode Node,RBAC \
    --enable-admission-plugins OwnerReferencesPermissionEnforcement \
    --client-ca-file "$PKI/ca.crt" \
    --tls-cert-file "$PKI/apiserver.crt" --tls-private-key-file "$PKI/apiserver.key" \
    --service-account-issuer https://kubernetes.default.svc.cluster.local \
    --service-account-key-file "$PKI/sa.pub" --service-account-signing-key-file "$PKI/sa.key" \
    --kubelet-client-certificate "$PKI/apiserver-kubelet-client.crt" \
    --kubelet-client-key "$PKI/apiserver-kubelet-client.key" \
    --kubelet-preferred-address-types InternalIP
  await kube-apiserver kube get --raw /readyz

  start_in_sandbox kube-controller-manager kube-controller-manager \
    --kubeconfig "$ADMIN_KUBECONFIG" --leader-elect=false --secure-port 0 \
    --kube-api-qps 200 --kube-api-burst 400 --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins \
    --root-ca-file "$PKI/ca.crt" --service-account-private-key-file "$PKI/sa.key"

  start_in_sandbox kube-scheduler kube-scheduler --kubeconfig "$ADMIN_KUBECONFIG" --leader-elect=false --secure-port 0
}

create_certificates() {
  local folder=${PKI%/*}
  mkdir -p "$folder"
  cat >"$folder/kubeadm.yaml" <<YAML
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $HOST_IP}
nodeRegistration: {name: $NODE_NAME, criSocket: "unix://$CONTAINERD_SOCKET"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
clusterName: ticketpod
kubernetesVersion: $(kubeadm version --output short | grep -oE '^v[0-9]+\.[0-9]+\.[0-9]+')
certificatesDir: $PKI
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: $SERVICE_RANGE}
YAML
  logged kubeadm in_network kubeadm init phase certs all --config "$folder/kubeadm.yaml"
  logged kubeadm in_network kubeadm init phase kubeconfig super-admin --config "$folder/kubeadm.yaml" \
    --kubeconfig-dir "$folder"
}
