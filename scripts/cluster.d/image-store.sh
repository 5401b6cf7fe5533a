# Puts images into containerd with no registry, sending only the blobs that it lacks.

BLOBS=$STATE/import/blobs/sha256
OCI=application/vnd.oci.image

store() {
  ctr --address "$CONTAINERD_SOCKET" --namespace k8s.io "$@"
}

has_image() {
  [[ -n $(store images list --quiet "name==$1") ]]
}

# stage_blob MEDIA_TYPE: keeps standard input for the next import, and prints its descriptor.
stage_blob() {
  local file digest
  mkdir -p "$BLOBS"
  file=$(mktemp -p "$STATE/import")
  digest=$(tee "$file" | sha256sum)
  digest=${digest%% *}
  printf '{"mediaType": "%s", "digest": "sha256:%s", "size": %d}\n' "$1" "$digest" "$(stat -c %s "$file")"
  mv "$file" "$BLOBS/$digest"
}

# file_layer FILE PATH: stages a layer that holds FILE at PATH, and prints its descriptor.
file_layer() {
  tar --create --dereference --directory "${1%/*}" --transform "s|.*|$2|" \
    --owner 0 --group 0 --numeric-owner --mode 0755 --mtime @0 "${1##*/}" | stage_blob "$OCI.layer.v1.tar"
}

# add_file_to_image BASE LAYER NAME [CONFIG]: stores BASE plus LAYER as NAME. With no BASE, the image has CONFIG.
add_file_to_image() {
  local manifest='{"schemaVersion": 2}' config
  if [[ -n $1 ]]; then
    manifest=$(store content get "$(store images list "name==$1" | awk 'NR == 2 { print $3 }')")
    config=$(store content get "$(jq -r .config.digest <<<"$manifest")")
  else
    config=$(jq -n --arg arch "$(dpkg --print-architecture)" --argjson config "$4" \
      '{os: "linux", architecture: $arch, config: $config, rootfs: {type: "layers"}}')
  fi
  config=$(jq --argjson layer "$2" '.rootfs.diff_ids += [$layer.digest] | .history += [{created_by: "scripts/cluster"}]' \
    <<<"$config" | stage_blob "$OCI.config.v1+json")
  manifest=$(jq --argjson layer "$2" --argjson config "$config" '.config = $config | .layers += [$layer]' <<<"$manifest")
  import_image "$3" <<<"$manifest"
}

# import_image NAME: stores and unpacks the image whose manifest is on standard input, and clears the staged blobs.
import_image() {
  local folder=$STATE/import manifest digest
  mkdir -p "$BLOBS"
  for digest in $(store content list --quiet); do
    [[ ! -e $BLOBS/${digest#*:} ]] || rm "$BLOBS/${digest#*:}"
  done
  manifest=$(stage_blob "$OCI.manifest.v1+json")
  echo '{"imageLayoutVersion": "1.0.0"}' >"$folder/oci-layout"
  jq --arg name "$1" '{schemaVersion: 2, manifests: [. + {annotations: {"io.containerd.image.name": $name}}]}' \
    <<<"$manifest" >"$folder/index.json"
  tar --create --directory "$folder" oci-layout index.json blobs | store images import - >/dev/null
  rm -rf "$folder"
}
