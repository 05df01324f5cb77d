# shellcheck shell=bash
# Starts a throwaway cluster, loads the image built from the Dockerfile, and packages the chart.
# Source it after tools.sh, from the top of the checkout. It never uses the current kube context.

readonly IMAGE_REPOSITORY=localhost/tailrace IMAGE_TAG=e2e
readonly IMAGE=$IMAGE_REPOSITORY:$IMAGE_TAG
readonly NODE=$TAILRACE_E2E_TOOLS/cluster
# A debug build is quicker to make. Set this to release for the image that users get.
readonly PROFILE=${TAILRACE_E2E_PROFILE:-dev}

can_run_node() { ((EUID == 0)) && [[ -d /sys/fs/cgroup/memory ]] && command -v apt-get >/dev/null; }
can_run_kind() { docker info >/dev/null 2>&1; }

# The Dockerfile's build stage, made from Debian's packages and this machine's Rust, so that no registry is needed.
make_build_image() {
  local tarball=$TAILRACE_E2E_TOOLS/base.tar container folder sources
  buildah inspect --type image "$1" >/dev/null 2>&1 && return
  say "making the build image"
  debian mmdebstrap
  sources=/etc/apt/sources.list.d/debian.sources
  [[ -f $sources ]] || sources=/etc/apt/sources.list
  mmdebstrap --quiet --variant=essential --include=gcc,libc6-dev,make,ca-certificates bookworm "$tarball" "$sources"
  container=$(buildah from scratch)
  buildah add -q "$container" "$tarball" /
  for folder in bin lib; do buildah copy -q "$container" "$(rustc --print sysroot)/$folder" "/usr/local/$folder"; done
  buildah config --env PATH=/usr/local/bin:/usr/bin:/bin --env CARGO_HOME=/usr/local/cargo --env CARGO_NET_OFFLINE=true "$container"
  buildah commit -q --rm "$container" "$1" >/dev/null
  rm "$tarball"
}

load_image_into_node() {
  local base
  base=localhost/tailrace-build:$(rustc --version | cut -d' ' -f2)
  make_build_image "$base"
  cargo fetch --quiet --locked
  say "building the image"
  buildah rmi "$IMAGE" >/dev/null 2>&1 || true
  buildah build --pull-never --network none --build-arg "BUILD_IMAGE=$base" --build-arg "PROFILE=$PROFILE" \
    --volume "${CARGO_HOME:-$HOME/.cargo}/registry:/usr/local/cargo/registry" --tag "$IMAGE" . >"$NODE/log/image.log" 2>&1 ||
    { tail -n 40 "$NODE/log/image.log" >&2; die "the image did not build"; }
  e2e/cluster/cluster.sh load-image "$NODE" "$IMAGE"
}

start_node() {
  e2e/cluster/cluster.sh install "$NODE"
  e2e/cluster/cluster.sh up "$NODE"
  # shellcheck source=/dev/null
  source "$NODE/env"
  load_image_into_node
  export TAILRACE_E2E_HOST=$CLUSTER_HOST_IP
}

start_kind() {
  local scratch=${TMPDIR:-/tmp}
  forge kind kind kubernetes-client=1.34.3 kubernetes-helm=4.2.0
  export PATH=$TAILRACE_E2E_TOOLS/kind/bin:$PATH KUBECONFIG=$TAILRACE_E2E_TOOLS/kind.conf
  # Tests make volumes of temporary folders.
  kind create cluster --name tailrace-e2e --wait 2m --config - <<END
{kind: Cluster, apiVersion: kind.x-k8s.io/v1alpha4, nodes: [{role: control-plane, extraMounts: [{hostPath: "$scratch", containerPath: "$scratch"}]}]}
END
  docker build --build-arg "PROFILE=$PROFILE" --tag "$IMAGE" .
  kind load docker-image --name tailrace-e2e "$IMAGE"
  TAILRACE_E2E_HOST=$(docker inspect --format '{{.NetworkSettings.Networks.kind.Gateway}}' tailrace-e2e-control-plane)
  export TAILRACE_E2E_HOST
}

package_chart() {
  local folder=$TAILRACE_E2E_TOOLS/chart
  rm -rf "$folder"
  helm package charts/tailrace --destination "$folder" >/dev/null
  TAILRACE_E2E_CHART=$(echo "$folder"/*.tgz)
  export TAILRACE_E2E_CHART TAILRACE_E2E_IMAGE=$IMAGE TAILRACE_E2E_KUBECONFIG=$KUBECONFIG
}

start_cluster() {
  if can_run_node; then start_node; else start_kind; fi
  package_chart
}

stop_cluster() {
  if can_run_node; then e2e/cluster/cluster.sh down "$NODE"; else kind delete cluster --name tailrace-e2e; fi
}
