# Shared by the scripts here, which source it from the root of the checkout.

# The tests that build many programs also run on an OpenCL CPU.
export TEST_SLOW_BUILDS=1

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
# Compilers and drivers that the scripts download. Every checkout shares them.
toolchains=$(realpath -m "${CI_TOOLCHAINS:-${XDG_CACHE_HOME:-$HOME/.cache}/cltensor-toolchains}")

# Cargo's arguments for the crates under crates/. Every script gives all of them, even to run one test: another selection
# would enable other features of the dependencies, and so compile those and the library again.
with_fastembed=(--locked --workspace --exclude cltensor --exclude cltensor-benches --all-features)
# fastembed would change the regex engine of cltensor-models, so only its own test is built with it.
all_crates=("${with_fastembed[@]}" --exclude cltensor-ort-fastembed)

# Installs Debian packages, unless all of them are there.
install_packages() {
    [ "$(dpkg-query -W -f '${Status}\n' "$@" 2>/dev/null | grep -c 'ok installed')" != $# ] || return 0
    local sudo=
    [ "$(id -u)" = 0 ] || sudo=sudo
    # Two scripts may run side by side, and apt serves one at a time.
    mkdir -p "$toolchains"
    flock "$toolchains/apt.lock" $sudo env DEBIAN_FRONTEND=noninteractive \
        sh -c 'apt-get update -qq && apt-get install -y -qq --no-install-recommends "$@" >/dev/null' apt "$@"
}

# Installs PoCL, the loader that Debian only recommends for it, and any other packages.
install_pocl() { install_packages pocl-opencl-icd ocl-icd-libopencl1 "$@"; }

# Makes a Python environment, unless it is there, and installs packages from PyPI into it. A bare name means a folder
# in the target folder.
install_python() {
    local venv=$1
    [[ $venv == /* ]] || venv=$target/$1
    [ -x "$venv/bin/pip" ] || python3 -m venv "$venv" || { install_packages python3-venv && python3 -m venv "$venv"; }
    "$venv/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}

# Fills a folder by running a command, unless that has been done. A second caller waits for the first.
once() {
    mkdir -p "$(dirname "$1")"
    (
        flock 9
        [ ! -e "$1/.complete" ] || exit 0
        rm -rf "$1"
        "${@:2}"
        touch "$1/.complete"
    ) 9>"$1.lock"
}

# Makes a folder of packages from conda-forge, unless it is there.
install_conda() { once "$1" fetch_conda "$@"; }
fetch_conda() {
    command -v micromamba >/dev/null || { echo "${*: -1} comes from conda-forge: install micromamba" >&2; return 1; }
    local log
    log=$(micromamba create -y -p "$1" -c conda-forge "${@:2}" 2>&1) || { echo "$log" >&2; return 1; }
}

# Installs PyTorch, transformers and onnx, and names their folder in `transformers`.
install_transformers() {
    transformers=$toolchains/pytorch-onnx
    install_conda "$transformers" python=3.12 transformers=5 onnx 'pytorch=2.*=cpu_generic*'
}

# Installs AMD's compiler and device libraries, and names the folder of those in ROCM_LIBRARIES.
install_rocm() {
    rocm=$toolchains/rocm-device-libs-6.4.3
    install_packages clang-19
    install_conda "$rocm" --no-deps rocm-device-libs=6.4.3
    export ROCM_LIBRARIES=$rocm/lib/amdgcn/bitcode
}

# Installs AMD's, Intel's and NVIDIA's compilers, and says in the environment where vendors.py finds them. RESULTS is
# a folder for what these versions of them have given.
install_compilers() {
    # Fixed versions where there is a choice, because register allocation differs between them.
    local nvidia=$toolchains/nvidia-575
    local ptxas=$toolchains/ptxas-12.9.86
    export INTEL_ROOT=$toolchains/intel-sid
    install_rocm
    install_conda "$nvidia" --no-deps cuda-compat-impl=575.57.08
    once "$ptxas" install_python "$ptxas" nvidia-cuda-nvcc-cu12==12.9.86
    unpack_debian "$INTEL_ROOT" sid intel-ocloc libigc2 libigdfcl2
    export NVIDIA_NVVM=$nvidia/cuda-compat/libnvidia-nvvm.so.4
    PTXAS=$(echo "$ptxas"/lib/*/site-packages/nvidia/cuda_nvcc/bin/ptxas)
    local versions
    versions=$(dpkg-query -W clang-19 && echo "$rocm" "$nvidia" "$ptxas" "$INTEL_ROOT"/lib/*/libigc.so.*)
    RESULTS=$toolchains/results/$(md5sum <<<"$versions" | cut -c-12)
    export PTXAS RESULTS PYTHONDONTWRITEBYTECODE=1
    mkdir -p "$RESULTS"
}

# Unpacks packages of a later Debian release into a folder, with all that they depend on, unless it is there. Nothing is
# installed. Takes the folder, the release and the packages.
unpack_debian() { once "$1" fetch_debian "$@"; }
fetch_debian() {
    local root=$1 apt=$1/.apt release mirror deb
    release=$(. /etc/os-release && echo "$VERSION_CODENAME")
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $release" | sed -n 1p)
    [ "$mirror" ] || { echo "apt has no source for $release" >&2; return 1; }
    mkdir -p "$apt"/{lists/partial,archives/partial,none} "$root"/{proc,dev,sys,tmp}
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $2 main" >"$apt/sources.list"
    local options=(-qq -o Dir::Etc::SourceList="$apt/sources.list" -o Dir::Etc::SourceParts="$apt/none" -o Dir::Cache="$apt"
        -o Dir::State::Lists="$apt/lists" -o Dir::State::status=/dev/null -o APT::Sandbox::User="$(id -un)")
    apt-get "${options[@]}" update --error-on=any
    apt-get "${options[@]}" install -y --download-only --no-install-recommends "${@:3}"
    for deb in "$apt"/archives/*.deb; do dpkg -x "$deb" "$root"; done
    ln -s usr/{lib,lib64,bin} "$root"
    rm -r "$apt"
}

# "${within_debian[@]}" FOLDER COMMAND runs a command that sees such a folder's /usr in place of the system's. The mount
# is in a namespace of its own, so nothing else sees it.
within_debian=(unshare --map-root-user --mount sh -c 'mount --bind "$0/usr" /usr && exec "$@"')
