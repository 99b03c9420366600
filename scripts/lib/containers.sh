# shellcheck shell=bash disable=SC2154
# The parts of scripts/release-check that start from a bare Debian system. They need root on Debian,
# but no container engine and no image registry.

# Creates the image `base` with debootstrap, in storage that is deleted when the script exits.
prepare_base() {
  [[ -z ${scratch-} ]] || return 0
  ((EUID == 0)) || fail "the parts bare, image and package need root"
  install_packages buildah ccache debootstrap git
  scratch=$(mktemp -d --tmpdir=/var/tmp subgate-XXXXXX)
  trap 'buildah rm --all >/dev/null; rm -rf --one-file-system "$scratch"' EXIT
  export BUILDAH_ISOLATION=chroot STORAGE_DRIVER=vfs
  # The same compiler and headers give the same objects, so only the first build is a cold one.
  ccache_volume=--volume=$(ccache --get-config cache_dir):/root/.cache/ccache
  mkdir -p "$(ccache --get-config cache_dir)" "$scratch/src"

  # A fresh clone, plus what is not committed yet.
  git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --null --ignore-failed-read -cT - | tar -C "$scratch/src" -x
  git -C "$scratch/src" init --quiet --initial-branch=main
  git -C "$scratch/src" add --all
  git -C "$scratch/src" -c user.name=check -c user.email=check@localhost commit --quiet -m Check

  local container
  container=$(buildah from scratch)
  debootstrap --variant=minbase "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" \
    "$scratch/base" >/dev/null
  rm "$scratch"/base/var/cache/apt/archives/*.deb
  # Downloads may pass through a proxy whose certificate only the host's CAs trust.
  cp -r --parents /usr/local/share/ca-certificates "$scratch/base"
  buildah config --env SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt "$container"
  buildah add --quiet "$container" "$scratch/base" /
  buildah commit --quiet --rm "$container" base

  micromamba=$(command -v micromamba) || fail "these parts need micromamba on PATH"
  container=$(buildah from scratch)
  buildah add --quiet "$container" "$micromamba" /bin/micromamba
  buildah commit --quiet --rm "$container" micromamba
}

buildah() { command buildah --root="$scratch/store" --runroot="$scratch/run" "$@"; }

# run_in_container IMAGE CHECK [RUN OPTION...]: runs tests/e2e/install/CHECK.sh in a new container,
# which has a copy of the project at /src.
run_in_container() {
  local container
  container=$(buildah from --pull-never "$1")
  buildah add --quiet "$container" "$scratch/src" /src
  buildah run "${@:3}" "$container" bash "/src/tests/e2e/install/$2.sh"
  buildah rm "$container" >/dev/null
}

part_bare() {
  prepare_base
  run_in_container base scripts "$ccache_volume" "--volume=$micromamba:/usr/local/bin/micromamba:ro"
}

part_image() {
  prepare_base
  buildah bud --pull-never --build-arg BASE=base --build-arg MICROMAMBA=micromamba \
    "$ccache_volume" --tag subgate "$scratch/src"
  buildah images subgate
  install -d -m 0700 -o 65532 -g 65532 "$scratch/volume"
  run_in_container subgate image "--volume=$scratch/volume:/var/lib/subgate"
}

part_package() {
  prepare_base
  "$root/scripts/package"
  run_in_container base packages "--volume=$root/build/packages:/packages:ro" \
    "--volume=$micromamba:/usr/local/bin/micromamba:ro"
}
