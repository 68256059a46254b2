#!/bin/bash
# Installs what the end-to-end tests need, on Debian 12 as root: system packages, and pinned
# frameworks under $TRAINIT_E2E_HOME. A part is installed again only when its recipe changes.
#   install.sh [PART]...    only these parts, such as "torch"
set -euo pipefail
HOME_DIR=$(realpath -m "${TRAINIT_E2E_HOME:-/var/tmp/trainit-e2e}")
PARTS=(torch debian tools tensorflow mxnet openmpi5 mpich5 vendors prometheus rootfs)
export MAMBA_ROOT_PREFIX=$HOME_DIR/cache/mamba PIP_ROOT_USER_ACTION=ignore

die() {
    echo "install.sh: $*" >&2
    exit 1
}

# Each environment has its own Python, so that it also runs when mounted into a bare container.
conda_forge() {
    command -v micromamba >/dev/null ||
        die "micromamba is not on PATH; it installs the frameworks from conda-forge"
    micromamba create --quiet --yes --prefix "$PREFIX" --override-channels -c conda-forge "$@"
}

pypi() {
    "$PREFIX/bin/python" -m pip install --quiet --no-cache-dir "$@"
}

part_torch() {
    conda_forge python=3.12 pip pytorch-cpu=2.13.0 numpy=2.5.4
    pypi lightning==2.6.6 accelerate==1.16.0 transformers==5.27.1
}

# These two are not in PARTS, since only long tests need them.
part_torch_oldest() {
    conda_forge python=3.8 pytorch-cpu=1.10.0 "numpy<1.24"
}

# The build for CUDA, which has NCCL's flight recorder.
part_torch_newest() {
    conda_forge python=3.15 pip
    pypi --no-compile torch==2.16.0 numpy
}

# Not in PARTS, since only a long test needs it. It goes on that test's PYTHONPATH, as Transformers
# would otherwise import it in every other. Without ninja, DeepSpeed compiles nothing.
part_deepspeed() {
    "$HOME_DIR/torch/bin/python" -m pip install --quiet --no-cache-dir --no-build-isolation \
        --no-deps --target "$PREFIX" deepspeed==0.19.8 einops==0.8.2 hjson==3.1.0 msgpack==1.2.4 \
        py-cpuinfo==9.0.0
}

# NVIDIA's ft_launcher, which only the benchmark needs.
part_nvrx() {
    "$HOME_DIR/torch/bin/python" -m pip install --quiet --no-cache-dir --no-deps --target "$PREFIX" \
        nvidia-resiliency-ext==0.4.1 defusedxml==0.7.1 nvidia-ml-py==13.620.70
}

part_tools() {
    conda_forge python=3.12 pip conda=26.7.3 uv=0.12.21
    pypi pytest==9.2.0 pexpect==4.9.0 pyyaml==6.0.3 mpi4py==4.1.2
}

part_tensorflow() {
    conda_forge python=3.12 pip
    # TensorFlow does not import beside a later NumPy.
    pypi tensorflow-cpu==2.22.0 numpy==2.5.4 keras==3.16.0 jax==0.10.2 orbax-checkpoint==0.12.13 \
        xgboost-cpu==3.4.1
}

# MXNet's last release needs a NumPy that is too old for the others.
part_mxnet() {
    conda_forge python=3.11 pip
    pypi mxnet==1.9.1 numpy==1.23.5
}

part_openmpi5() {
    conda_forge openmpi=5.0.11
}

part_mpich5() {
    conda_forge mpich=5.0.2
}

# The clouds' own libraries, which the tests compare with and never let connect.
part_vendors() {
    conda_forge python=3.12 pip
    pypi sagemaker-training==5.1.4 azure-mgmt-batchai==7.0.0 msrest==0.7.1
}

# Unpacked, since installing Debian's package would start a daemon.
part_prometheus() {
    mkdir -p "$PREFIX"
    (cd "$PREFIX" && apt-get download -qq prometheus && dpkg -x prometheus_*.deb . && rm prometheus_*.deb)
    ln -s usr/bin "$PREFIX/bin"
}

# The tests' base image, since they pull none.
part_rootfs() {
    local mirror
    # shellcheck disable=SC2016 # apt fills in the field
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' |
        sed -n 1p)
    [ -n "$mirror" ] || die "apt knows no mirror of Debian 12; run apt-get update"
    mkdir -p "$PREFIX"
    debootstrap --variant=minbase bookworm "$PREFIX/tree" "$mirror" >"$PREFIX/debootstrap.log" ||
        die "debootstrap failed; see $PREFIX/debootstrap.log"
    tar -C "$PREFIX/tree" -cf "$PREFIX/rootfs.tar" --exclude=./var/cache --exclude=./var/lib/apt \
        --exclude=./usr/share/doc --exclude=./usr/share/locale --exclude='./dev/*' .
    rm -rf --one-file-system "$PREFIX/tree"
}

# These live outside $HOME_DIR, so dpkg is asked each time.
debian_packages() {
    local package missing=()
    local packages=(slurm-wlm munge openmpi-bin mpich debootstrap iproute2 procps gcc libc6-dev
        libquadmath0 python3 tini gosu busybox-static)
    command -v docker >/dev/null || packages+=(docker.io)
    command -v docker-compose >/dev/null || packages+=(docker-compose)
    for package in "${packages[@]}"; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
            missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing ${missing[*]}"
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

install_part() {
    local recipe PREFIX=$HOME_DIR/$1
    recipe=$(declare -f "part_$1") || die "no part named $1; there are: ${PARTS[*]}"
    [ "$(cat "$PREFIX/.recipe" 2>/dev/null)" != "$recipe" ] || return 0
    echo "Installing $1 in $PREFIX"
    rm -rf --one-file-system "$PREFIX"
    "part_$1"
    echo "$recipe" >"$PREFIX/.recipe"
}

[ "$(id -u)" = 0 ] || die "run this as root"
mkdir -p "$HOME_DIR"
exec {lock}>"$HOME_DIR/install.lock"
flock "$lock"
[ $# -gt 0 ] || set -- "${PARTS[@]}"
for part; do
    if [ "$part" = debian ]; then debian_packages; else install_part "$part"; fi
done
