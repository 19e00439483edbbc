#!/usr/bin/env bash
# Build the images and run them on a file, with no Docker engine and no registry. Run it as root,
# with Debian's buildah and debootstrap installed. The base is a minimal Debian 12, built locally,
# with a copy of the host's Python of .python-version, which must be a relocatable build.
#
#   docker/check.sh FILE LABEL_COLUMN [OPTIONS FOR THE CUDA BUILD]
set -euo pipefail
file=$(realpath "$1") labels=$2
shift 2
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
buildah() { command buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs "$@"; }

debootstrap --variant=minbase bookworm "$work/rootfs" >/dev/null
base=$(buildah from scratch)
buildah add --quiet "$base" "$work/rootfs" /
prefix=$("python$(cat .python-version)" -c 'import sys; print(sys.base_prefix)')
buildah add --quiet "$base" "$prefix" /usr/local
buildah commit --quiet --rm "$base" localhost/base
install -d -m 1777 "$work/data"
install -m 644 "$file" "$work/data"
# The host's certificates, in case its packages come through a proxy.
printf '[global]\ncert = /host.crt\n' >"$work/pip.conf"
trust=(-v /etc/ssl/certs/ca-certificates.crt:/host.crt:ro -v "$work/pip.conf:/etc/pip.conf:ro")

for target in cpu cuda; do
    buildah build --quiet --isolation chroot --pull-never "${trust[@]}" --file docker/Dockerfile \
        --build-arg BASE=localhost/base "$@" --target "$target" --tag "localhost/$target" .
    container=$(buildah from --pull-never "localhost/$target")
    entry=$(buildah inspect --format '{{index .OCIv1.Config.Entrypoint 0}}' "$container")
    # This user has no account, and owns nothing in the image.
    run_in_container() {
        buildah run --isolation chroot --user 4321:4321 -v "$work/data:/data" "$container" -- "$@"
    }
    echo "== $target"
    run_in_container "$entry" evaluate "$(basename "$file")" --labels "$labels" --tuned \
        --plot "$target.png"
    test -s "$work/data/$target.png"
    run_in_container sh -c 'ls /cache/numba/*/*.nbi >/dev/null'
    run_in_container "$entry" doctor
    run_in_container python /opt/bench/compare.py --n 2000 --d 8 --dtype float32 --out /data/results
    buildah rm "$container" >/dev/null
    buildah images "localhost/$target"
    buildah rmi "localhost/$target" >/dev/null
done
