# Name another with TARGET=, such as aarch64-unknown-linux-gnu.
TARGET ?= $(shell rustc -vV | sed -n 's/^host: //p')
PREFIX ?= /usr/local
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

BINARY := target/dist/trainit
BUILT := target/$(TARGET)/release
# With an explicit --target, RUSTFLAGS reach only what runs there, and no build script.
# A panic aborts, so nothing reads unwind tables.
STATIC := RUSTFLAGS='-C target-feature=+crt-static -C relocation-model=static -C force-unwind-tables=no'
RELEASE := $(STATIC) cargo
FOR_TARGET := --release --locked --target-dir target --target $(TARGET)
PACKAGE := trainit-$(VERSION)-$(TARGET)
OUT ?= target/dist
MANUAL := README.md LICENSE-* docs/*.md docker/*.* docker/Dockerfile
# The man page and the completions come from a binary that runs here, even in a cross build.
DESCRIBE ?= $(BINARY)

.PHONY: build run test e2e e2e-long e2e-kubernetes e2e-aarch64 e2e-gpu lint fuzz mutants bench \
	install dist stage tarball wheel deb

build:
	$(RELEASE) build $(FOR_TARGET) --bin trainit
	install -D $(BUILT)/trainit $(BINARY).new
	mv $(BINARY).new $(BINARY)

run: build
	cargo run --quiet --locked --example demo -- $(BINARY)

test: build
	TESTED_BINARY='$(CURDIR)/$(BINARY)' cargo test --locked

e2e: build
	tests/install.sh
	tests/e2e/run.sh -m 'not long'

e2e-long: build
	tests/e2e/run.sh -m long

e2e-kubernetes: build
	tests/kubernetes/run.sh

e2e-aarch64:
	tests/aarch64.sh

e2e-gpu: build
	PYTHONDONTWRITEBYTECODE=1 python3 -m pytest tests/gpu

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck
	ruff check
	ruff format --check
	git ls-files '*.py' | grep -v '/test_' | xargs mypy --python-version 3.12 --ignore-missing-imports --disallow-untyped-defs

# The property tests, the composed entrypoints and torchrun's launch lines again, from a new seed and
# many more of them. The last two need root, and what `tests/e2e/install.sh debian torch` installs.
fuzz: build
	PROPTEST_RNG_SEED=$$(date +%s) PROPTEST_CASES=$${CASES:-200000} cargo test --locked --bin trainit
	cd tests/e2e && python3 -B -m entrypoints.compare '$(CURDIR)/$(BINARY)' \
		$${SEED:-$$(date +%s)} $${ENTRYPOINTS:-3000}
	tests/e2e/launch_lines/run.sh $(BINARY) $${SEED:-$$(date +%s)} $${LINES_TO_LAUNCH:-500}

mutants:
	tests/mutants.sh

bench: build
	$(RELEASE) build $(FOR_TARGET) --example bench --example probe
	tests/bench/run.sh $(BUILT)/examples/bench $(BINARY) $(PARTS)

install: ROOT = $(DESTDIR)$(PREFIX)
install: build
	install -D $(BINARY) '$(ROOT)/bin/trainit'
	ln -sf trainit '$(ROOT)/bin/trainit-torchrun'
	for file in $(MANUAL); do install -D -m 644 $$file '$(ROOT)/share/doc/trainit'/$$file || exit; done
	cd '$(ROOT)/share' && mkdir -p man/man1 bash-completion/completions zsh/site-functions fish/vendor_completions.d
	$(DESCRIBE) --help=man >'$(ROOT)/share/man/man1/trainit.1'
	$(DESCRIBE) --help=bash >'$(ROOT)/share/bash-completion/completions/trainit'
	$(DESCRIBE) --help=zsh >'$(ROOT)/share/zsh/site-functions/_trainit'
	$(DESCRIBE) --help=fish >'$(ROOT)/share/fish/vendor_completions.d/trainit.fish'

dist: tarball wheel deb

# What the packages hold.
stage:
	rm -rf target/stage
	$(MAKE) install DESTDIR= PREFIX='$(CURDIR)/target/stage'
	mkdir -p '$(OUT)'

tarball: stage
	tar -C target --owner=0 --group=0 --sort=name --transform='s,^stage,$(PACKAGE),' \
		-czf '$(OUT)/$(PACKAGE).tar.gz' stage
	cd '$(OUT)' && sha256sum $(PACKAGE).tar.gz >$(PACKAGE).tar.gz.sha256

# maturin packs a directory of this name, and pip unpacks its data/ beside bin/.
wheel: stage
	rm -rf trainit.data && mkdir -p trainit.data/data && cp -r target/stage/share trainit.data/data
	$(STATIC) maturin build $(FOR_TARGET) --compatibility manylinux2014 --out '$(OUT)'
	rm -r trainit.data

deb: stage
	cargo deb --no-build --no-strip --target $(TARGET) --output '$(OUT)/'
