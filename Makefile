TOOLS := target/tools

.PHONY: test lint bench sdk

test: lint
	cargo test --workspace --locked

lint: $(TOOLS)/installed
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps --locked
	$(TOOLS)/bin/ruff format --check
	$(TOOLS)/bin/ruff check
	$(TOOLS)/bin/mypy

# For example: make bench ARGS="--operations broadcast --ranks 4"
bench: sdk
	cargo build --release --locked -p oxccl-bench
	python3 tests/bench/compare.py $(ARGS)
	target/release/costs

sdk:
	cargo build --release --locked -p oxccl-capi
	host/capi/sdk/assemble.sh target/release/liboxccl_runtime.so target/sdk

$(TOOLS)/installed: Makefile
	cargo fmt --version && cargo clippy --version || rustup component add rustfmt clippy
	python3 -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet ruff mypy cmake pkgconf
	touch $@
