#!/usr/bin/env bash
# Implements `docker build`, `cp`, `tag` and `push` with no daemon and no network.
# `push` imports the image into the node's containerd.
set -euo pipefail

buildah() {
  command buildah --root "$DORMOUSE_IMAGES" --runroot /run/buildah "$@"
}

# The base image is almost empty. `build` mounts the host's compilers and downloaded crates into it.
build_base_image() {
  local container root
  container=$(buildah from scratch)
  root=$(buildah mount "$container")
  mkdir -p "$root"/{usr,tmp,rust,cargo/registry,etc/ssl/certs}
  cp --archive /bin /lib* "$root"
  cp --archive /etc/alternatives "$root/etc"
  cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs"
  buildah config --env PATH=/rust/bin:/usr/bin --env CARGO_HOME=/cargo \
    --env CARGO_NET_OFFLINE=true "$container"
  buildah commit --quiet --rm "$container" localhost/rust
}

subcommand=$1
shift
case $subcommand in
  build)
    buildah inspect localhost/rust &>/dev/null || build_base_image
    buildah bud --isolation chroot --pull-never --layers --build-arg BUILD_IMAGE=localhost/rust \
      --volume /usr:/usr:ro --volume "$(rustc --print sysroot):/rust:ro" \
      --volume "${CARGO_HOME:-$HOME/.cargo}/registry:/cargo/registry:ro" "$@"
    ;;
  cp) # IMAGE PATH DESTINATION
    container=$(buildah from --pull-never "$1")
    cp "$(buildah mount "$container")$2" "$3"
    buildah rm "$container" >/dev/null
    ;;
  tag)
    buildah tag "$@"
    ;;
  push)
    archive=$(mktemp --dry-run /run/image-XXXXXX)
    buildah push --quiet "$1" "docker-archive:$archive:$1"
    ctr --namespace k8s.io images import "$archive"
    echo "$(stat --format=%s "$archive") bytes, uncompressed"
    rm "$archive"
    ;;
  *)
    echo "docker $subcommand is not supported here" >&2
    exit 2
    ;;
esac
