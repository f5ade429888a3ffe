PREFIX ?= /usr/local
PROFILE := release
# An environment with PyTorch and libtorch. Name your own with `make test TORCH=/path`.
TORCH ?= $(CURDIR)/target/torch
OLD_TORCH ?= $(CURDIR)/target/old-torch

export OXCCL_TEST_TORCH := $(TORCH)
export CARGO_TARGET_DIR := $(CURDIR)/target
BUILT := $(CARGO_TARGET_DIR)/$(PROFILE:dev=debug)
BUILD := cargo run --quiet --locked -p oxccl-build --
MANUAL := cargo test --workspace --locked --test manual -- --ignored
TOOLS := target/tools
PYTHON := target/python
MSRV := $(shell sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
OLD_RUST ?= $(CURDIR)/target/rust-$(MSRV)
CONDA_CREATE := micromamba create --quiet --yes --override-channels --channel conda-forge --prefix

.PHONY: all install uninstall sdk drop-in headers kernel ascend test lint soak sanitize test-neon test-python
.PHONY: test-clients frameworks test-frameworks bench bench-python bench-inference bench-kernel bench-group bench-tcp
.PHONY: test-rust test-wheel test-old-python release-check check-msrv check-licences check-packages

all: target/sdk/.built-$(PROFILE)

# By the sources' dates, so that `sudo make install` after `make` needs no Cargo.
target/sdk/.built-$(PROFILE): $(shell find Cargo.* shared device host linker -type f ! -name '*.pyc')
	cargo build --profile $(PROFILE) --locked -p oxccl-cli
	$(MAKE) sdk
	touch $@

# The SDK has CANN's library names, so it stays off the loader's path, where it would hide CANN.
install: all
	install -D -t "$(DESTDIR)$(PREFIX)/bin" $(BUILT)/oxccl
	host/capi/group/install.sh $(BUILT)/liboxccl_group.so "$(DESTDIR)$(PREFIX)"
	mkdir -p "$(DESTDIR)$(PREFIX)/lib/oxccl"
	cp -RP --remove-destination $(addprefix target/sdk/,compiler devlib include lib64 opp \
		runtime set_env.sh share) "$(DESTDIR)$(PREFIX)/lib/oxccl"
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/share/doc/oxccl" LICENSE-*

uninstall:
	cd "$(DESTDIR)$(PREFIX)/" && rm -rf bin/oxccl include/oxccl lib/oxccl share/doc/oxccl \
		lib/liboxccl_group.so lib/pkgconfig/oxccl-group.pc

test: lint $(TORCH)/bin/torchrun
	python3 tests/bench/peers.py openmpi mpich
	$(call install-wheel,dev)
	cargo test --workspace --locked --no-run
	$(MAKE) --jobs 2 --output-sync=line test-rust test-wheel
	$(MANUAL) need_the_wheel

# These two run side by side, since each spends a third of its time waiting. What they start must
# not share make's two jobs.
test-rust:
	MAKEFLAGS= cargo test --workspace --locked

test-wheel:
	$(PYTHON)/bin/python -m pytest
	MAKEFLAGS= $(MAKE) TORCH=$(TORCH) OLD_TORCH=$(OLD_TORCH) test-old-python test-neon

test-neon:
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="qemu-aarch64 -L /usr/aarch64-linux-gnu" \
	$(BUILD) cargo aarch64 test -p oxccl-device --test arithmetic

# Builds a wheel with the profile $(1), and installs it in an environment over PyTorch's.
define install-wheel
	rm -rf $(PYTHON)
	$(TORCH)/bin/python -m venv --system-site-packages --without-pip $(PYTHON)
	$(TORCH)/bin/maturin build --quiet --locked --profile $(1) --interpreter $(PYTHON)/bin/python --out $(PYTHON)
	$(PYTHON)/bin/python -m pip install --quiet --no-index --ignore-installed $(PYTHON)/*.whl
endef

test-python: $(TORCH)/bin/torchrun
	$(call install-wheel,dev)
	$(PYTHON)/bin/python -m pytest $(ARGS)

# The wheel that `test-python` has built. The tests left out are slow, and owe nothing to a version.
test-old-python: $(OLD_TORCH)/bin/torchrun
	rm -rf $(PYTHON)-old
	$(OLD_TORCH)/bin/python -m venv --system-site-packages --without-pip $(PYTHON)-old
	$(PYTHON)-old/bin/python -m pip install --quiet --no-index --ignore-installed $(PYTHON)/*.whl
	$(PYTHON)-old/bin/python -m pytest -k 'not (2_gib or growth or built_ahead or progress_bar)' $(ARGS)

$(OLD_TORCH)/bin/torchrun:
	$(CONDA_CREATE) $(OLD_TORCH) python=3.10 pytorch-cpu=2.7 numpy pytest pip

# torch-npu 2.10.0 and its latest post release find HCCL's functions in different ways.
TORCH_NPU := 2.10.0 2.10.0.post7
CLIENTS := $(CURDIR)/target/clients
test-clients: sdk drop-in $(TORCH_NPU:%=$(CLIENTS)/torch-npu-%)
	OXCCL_TEST_TORCH_NPU="$(TORCH_NPU)" $(CLIENTS)/torch/bin/python -m pytest tests/clients $(ARGS)
	OXCCL_TEST_PYTHON=$(CLIENTS)/torch PYTHONPATH=$(CLIENTS)/torch-npu-2.10.0 $(MANUAL) need_torch_npu

# Without its dependencies, since it asks for a build of PyTorch that PyPI does not have.
$(CLIENTS)/torch-npu-%: | $(CLIENTS)/torch/bin/torchrun
	$(CLIENTS)/torch/bin/python -m pip install --quiet --no-deps --target $@ torch-npu==$*

$(CLIENTS)/torch/bin/torchrun:
	$(CONDA_CREATE) $(CLIENTS)/torch python=3.12 pytorch-cpu=2.10 numpy pyyaml pytest pip

FRAMEWORKS := $(CURDIR)/target/frameworks
IN_FRAMEWORKS := PATH="$(FRAMEWORKS)/bin:$$PATH" DS_ACCELERATOR=cpu HF_HUB_DISABLE_TELEMETRY=1
PIP_INSTALL := pip install --quiet --root-user-action ignore --no-compile --no-deps --no-build-isolation
test-frameworks: frameworks
	$(IN_FRAMEWORKS) pytest tests/frameworks $(ARGS)

frameworks: $(FRAMEWORKS)/installed
	$(IN_FRAMEWORKS) $(PIP_INSTALL) --force-reinstall .

$(FRAMEWORKS)/installed: tests/frameworks/requirements.txt
	command -v ip || (apt-get update -q && apt-get install -qy iproute2)
	rm -rf $(FRAMEWORKS)
	$(CONDA_CREATE) $(FRAMEWORKS) python=3.13 pytorch-cpu=2.14.1 numpy=2.5 pytest maturin pip
	$(IN_FRAMEWORKS) $(PIP_INSTALL) -r $<
	touch $@

BENCH_RANKS := host/python/tests/torchrun.py --nproc-per-node 2
bench-inference: frameworks
	$(IN_FRAMEWORKS) python tests/bench/harness.py
	$(IN_FRAMEWORKS) python $(BENCH_RANKS) tests/bench/inference.py $(ARGS)

bench-python: $(TORCH)/bin/torchrun
	$(call install-wheel,release)
	$(PYTHON)/bin/python tests/bench/harness.py
	$(PYTHON)/bin/python $(BENCH_RANKS) tests/bench/pytorch.py $(ARGS)

# Each amount is for each of three transports. For example: make soak SEED=7 OPERATIONS=1000000
# Each of the 15 tests in the second run stops after DURATION seconds, done or not.
SEED ?= 0
DURATION ?= 120
OPERATIONS ?= 10000000
KILLS ?= 1000
COMMUNICATORS ?= 10000
CLUSTERS ?= 6
SOAK = OXCCL_SOAK_SEED=$(SEED) OXCCL_SOAK_SECONDS=$(DURATION) OXCCL_SOAK_OPERATIONS=$(OPERATIONS) \
	OXCCL_SOAK_KILLS=$(KILLS) OXCCL_SOAK_COMMUNICATORS=$(COMMUNICATORS) OXCCL_SOAK_CLUSTERS=$(CLUSTERS) \
	OXCCL_SOAK_BROADCASTS=1000000 OXCCL_SOAK_MISMATCHES=2000 OXCCL_SOAK_OUTAGE=30 OXCCL_SOAK_HOST_TIMEOUT=75 \
	cargo test --locked -p oxccl-tests --test faults -- --nocapture
soak:
	$(SOAK) --test-threads 16 --include-ignored outages
	$(SOAK) --test-threads 1 --skip outages soak kills leak_nothing is_stale any_field

# These crates allocate nothing, so only a test can leak, as one does to register templates.
# Miri cannot start a C compiler, and is too slow for the exhaustive tests.
SANITIZED := --locked -p oxccl-shared -p oxccl-device --tests --target-dir target/sanitize
sanitize:
	RUSTFLAGS=-Zsanitizer=address ASAN_OPTIONS=detect_leaks=0 \
	cargo +nightly test $(SANITIZED) --target host-tuple
	MIRIFLAGS=-Zmiri-ignore-leaks cargo +nightly miri test $(SANITIZED) -- \
		$(addprefix --skip ,header names_of_release wrong_offset every_half every_alignment packed_nhr unequal_groups)

lint: $(TOOLS)/installed
	cargo fmt --all --check
	test $$(grep -rlw unsafe --include=*.rs --exclude-dir=tests shared device host linker | wc -l) -le 65
	cargo clippy --workspace --all-targets --locked -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps --locked
	$(TOOLS)/bin/ruff format --check
	$(TOOLS)/bin/ruff check
	$(TOOLS)/bin/mypy

# For example: make bench ARGS="--operations broadcast --ranks 4"
bench: sdk $(TOOLS)/installed
	cargo build --release --locked -p oxccl-bench
	$(TOOLS)/bin/pip install --quiet mpi4py .
	$(TOOLS)/bin/python tests/bench/compare.py $(ARGS)
	target/release/costs
	target/release/types
	target/release/tactics

bench-tcp: sdk $(TOOLS)/installed
	cargo build --release --locked -p oxccl-bench
	$(TOOLS)/bin/python tests/bench/compare.py --parts tcp --operations all_reduce $(ARGS)
	target/release/network

sdk:
	cargo build --profile $(PROFILE) --locked -p oxccl-capi -p oxccl-group
	$(BUILD) sdk $(BUILT)/liboxccl_runtime.so target/sdk
	$(BUILD) kernel host target/sdk
	host/capi/group/install.sh $(BUILT)/liboxccl_group.so target/sdk/group

# The drop-in libhccl.so alone, for this host, to stand in front of the SDK's.
drop-in:
	cargo build --profile $(PROFILE) --locked -p oxccl-ascend
	$(BUILD) drop-in host $(BUILT)/liboxccl_ascend.a target/drop-in

bench-group: sdk $(TORCH)/bin/torchrun
	$(TORCH)/bin/python tests/bench/group.py $(ARGS)

# The declarations in oxccl's own C headers, from the Rust.
headers:
	OXCCL_WRITE_HEADERS=1 cargo test --locked -p oxccl-capi our_own_headers

kernel:
	$(BUILD) kernel aarch64 target/ascend
	install -D -t target/aicpu target/ascend/opp/vendors/oxccl/aicpu/*/liboxccl_aicpu_kernel.*

bench-kernel:
	cargo bench --locked --profile dev -p oxccl-tests --bench expansion -- $(ARGS)

ascend: kernel
	$(BUILD) ascend target/ascend

release-check: check-msrv check-licences check-packages

check-msrv: $(OLD_RUST)/bin/cargo
	PATH="$(OLD_RUST)/bin:$$PATH" cargo clippy --workspace --all-targets --locked \
		--target-dir target/msrv -- -D warnings

check-licences: target/deny/bin/cargo-deny
	$< --workspace --locked check --config .ci/deny.toml licenses sources

check-packages: $(TORCH)/bin/torchrun
	tests/packages/check.sh $(ARGS)

$(OLD_RUST)/bin/cargo:
	$(CONDA_CREATE) $(OLD_RUST) rust=$(MSRV).0

target/deny/bin/cargo-deny:
	$(CONDA_CREATE) $(CURDIR)/target/deny cargo-deny

$(TOOLS)/installed: Makefile
	cargo fmt --version && cargo clippy --version || rustup component add rustfmt clippy
	command -v ip && command -v runsc && command -v valgrind || \
		(apt-get update -q && apt-get install -qy iproute2 runsc valgrind)
	python3 -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet 'ruff==0.17.*' 'mypy==2.5.*' matplotlib cmake pkgconf
	touch $@

# conda-forge's build is for the CPU alone. PyPI's brings gigabytes of CUDA.
$(TORCH)/bin/torchrun:
	$(CONDA_CREATE) $(TORCH) 'pytorch-cpu>=2.14' numpy ml_dtypes pytest maturin pip
