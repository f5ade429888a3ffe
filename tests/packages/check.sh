#!/bin/sh
# Installs the last commit in each way that a user can, outside the checkout, and runs it.
# Usage: check.sh [git] [template] [crates] [wheel] [sdk]
set -eu

root=$(cd "$(dirname "$0")/../.." && pwd)
torch=${OXCCL_TEST_TORCH:-$root/target/torch}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
url=file://$scratch/repository
git clone --quiet "$root" "$scratch/repository"

# Unoptimised and in one folder, so that the dependencies are built once, and quickly.
export CARGO_TARGET_DIR="$root/target/packages" CARGO_INCREMENTAL=0
export CARGO_PROFILE_DEV_OPT_LEVEL=0 CARGO_PROFILE_DEV_DEBUG=false
export HCCL_IF_IP=127.0.0.1 OMP_NUM_THREADS=1
unset LD_LIBRARY_PATH

# expect COUNT TEXT COMMAND...: the command succeeds, and that many of its lines have the text.
expect() {
    count=$1 text=$2
    shift 2
    timeout 600 "$@" >"$scratch/output"
    cat "$scratch/output"
    test "$(grep -c -F "$text" "$scratch/output")" -eq "$count"
}

use_command() {
    expect 1 "none is refused" "$1" doctor
    expect 3 " ok" "$1" bench all_reduce -n 4 -b 1K -e 4K
    expect 1 "cases passed" "$1" verify --topology 3x2 --algo nhr --soc a2
    expect 1 Chosen "$1" explain all_reduce --svg call.svg
    grep -q "<svg" call.svg
}

# The command by `cargo install`, and the README's program in a new crate.
check_git() {
    cargo install --quiet --debug --locked --git "$url" --root . oxccl-cli
    use_command bin/oxccl
    cargo new --quiet --vcs none user
    cd user
    cargo add --quiet oxccl --git "$url"
    cp "$scratch/repository/host/examples/mean.rs" src/main.rs
    cargo build --quiet
    expect 4 "the mean is 499.5" ../bin/oxccl run -n 4 -- "$CARGO_TARGET_DIR/debug/user"
}

# The example of a template as a user's own crate, with its command and its kernel binary.
check_template() {
    cargo init --quiet --vcs none --lib --name oxccl-example
    cp "$scratch"/repository/device/example/src/* src
    cargo add --quiet --git "$url" oxccl-device oxccl-shared
    cargo add --quiet --git "$url" oxccl-kernel --no-default-features
    cargo add --quiet --git "$url" oxccl-cli --optional
    expect 1 "cases passed" cargo run --quiet --all-features -- verify --algo pincer --topology 5
    "$scratch/repository/linker/build.sh" host . oxccl-example
    expect 1 LaunchAicpuKernel nm -D --defined-only opp/vendors/oxccl/aicpu/kernel/*.so
}

# The archives that a registry would hold, unpacked, with each standing in for the published crate.
check_crates() {
    rm -rf "$CARGO_TARGET_DIR/package"
    (cd "$scratch/repository" && cargo package --quiet --workspace --locked --no-verify \
        --exclude oxccl-example --exclude oxccl-python --exclude oxccl-build \
        --exclude oxccl-tests --exclude oxccl-bench --exclude oxccl-panic)
    printf '[workspace]\nresolver = "3"\nmembers = ["oxccl*"]\n[patch.crates-io]\n' >Cargo.toml
    for archive in "$CARGO_TARGET_DIR"/package/*.crate; do
        folder=$(basename "$archive" .crate)
        tar -xzmf "$archive"
        ls "$folder/README.md" "$folder/LICENSE-MIT" "$folder/LICENSE-APACHE" >/dev/null
        echo "${folder%-*} = { path = \"$folder\" }" >>Cargo.toml
    done
    cargo build --quiet --workspace --lib --bins --examples
    use_command "$CARGO_TARGET_DIR/debug/oxccl"
    expect 4 "the mean is 499.5" "$CARGO_TARGET_DIR/debug/oxccl" run -n 4 -- \
        "$CARGO_TARGET_DIR/debug/examples/mean"
}

# A source archive, pip's wheel of that, and the wheel alone and beside PyTorch.
check_wheel() {
    (cd "$scratch/repository" && "$torch/bin/maturin" sdist --out "$OLDPWD")
    python3 -m venv bare
    MATURIN_PEP517_ARGS="--profile dev" bare/bin/pip wheel --quiet --no-cache-dir oxccl-*.tar.gz
    bare/bin/pip install --quiet --no-index oxccl-*.whl
    use_command bare/bin/oxccl
    "$torch/bin/python" -m venv --system-site-packages --without-pip full
    full/bin/python -m pip install --quiet --no-index --ignore-installed oxccl-*.whl
    python=$scratch/repository/host/python
    expect 4 loss full/bin/python "$python/tests/torchrun.py" --nproc-per-node 2 "$python/examples/ddp.py"
}

# `make install`, with the tree moved and the sources gone.
check_sdk() {
    git clone --quiet "$url" sources
    install="make -C sources PROFILE=dev CARGO_TARGET_DIR=$CARGO_TARGET_DIR PREFIX=/opt/oxccl"
    $install --silent all
    # With no Cargo on the path, as under sudo.
    for copy in staged removed; do PATH=/usr/bin:/bin $install --silent install DESTDIR="$PWD/$copy"; done
    $install --silent uninstall DESTDIR="$PWD/removed"
    test -z "$(find removed ! -type d)"
    cp sources/host/capi/examples/*.c .
    rm -rf sources
    mv staged/opt/oxccl moved
    use_command moved/bin/oxccl

    sdk=$PWD/moved/lib/oxccl
    for example in ring threads; do
        cc $example.c -pthread -I"$sdk/include" -L"$sdk/lib64" -lhccl -lascendcl -o $example
    done
    expect 1 "rank 0 has rank 3's buffer" env LD_LIBRARY_PATH="$sdk/lib64" ./ring
    chip="env ASCEND_HOME_PATH=$sdk LD_LIBRARY_PATH=$sdk/lib64 OXCCL_SOC=A3"
    expect 4 "has 6, 10, 14" $chip ./threads
    expect 1 "kernel would run" $chip moved/bin/oxccl doctor
    expect 1 "mode is HOST" $chip HCCL_OP_EXPANSION_MODE=HOST moved/bin/oxccl doctor
    cc "$root/tests/packages/group.c" -Imoved/include -Lmoved/lib -loxccl_group -o group
    expect 2 "the sum is 7" env LD_LIBRARY_PATH=moved/lib moved/bin/oxccl run -n 2 -- \
        ./group $((10000 + $$ % 20000))
}

[ $# -gt 0 ] || set -- git template crates wheel sdk
for form in "$@"; do
    mkdir "$scratch/$form"
    (cd "$scratch/$form"; "check_$form")
    echo "== $form works"
done
