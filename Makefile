# A thin front for CMake. BUILD names the build folder, and OPTIONS adds CMake options.
BUILD ?= build
OPTIONS ?=
# The tests and linters run in a virtual environment, which PYTHON (3.11 or later) creates.
PYTHON ?= python3
VENV ?= .venv
WITH_PYTHON = -DHOTKEEL_PYTHON=ON -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python

.PHONY: all tools demo python test test-jobs test-kills test-packages lint format clean
.PHONY: sanitize sanitize-build sanitize-threads sanitize-threads-build sanitize-gpu fuzz soak

all: tools
	cmake -S . -B $(BUILD) -G Ninja -DHOTKEEL_TESTS=ON $(OPTIONS)
	cmake --build $(BUILD)

tools:
	@scripts/install-missing build

demo: tools
	cmake -S . -B $(BUILD) -G Ninja $(OPTIONS)
	cmake --build $(BUILD) --target hotkeel_command replay
	@examples/demo $(BUILD)

$(VENV)/.installed: tests/python/requirements.txt
	@scripts/install-missing python
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	touch $@

# Everything, with the package importable from $(BUILD)/python.
python: $(VENV)/.installed
	@scripts/install-missing cluster
	$(MAKE) all OPTIONS="$(WITH_PYTHON) $(OPTIONS)"

test: python
	ctest --test-dir $(BUILD) --output-on-failure -j 2

# Jobs of each size over each transport, and 50 launches from C and from Python.
test-jobs: python
	ctest --test-dir $(BUILD) --output-on-failure -j 2 -C matrix -L matrix

# Kills a server 200 times under concurrent writers, with the other slow tests of it. It takes under a minute.
test-kills: python
	HOTKEEL_BUILD=$(abspath $(BUILD)) $(VENV)/bin/python -m pytest -p no:cacheprovider tests/server -m slow

# Builds a wheel, and installs it and the committed source into clean environments. It takes minutes.
test-packages: python
	HOTKEEL_BUILD=$(abspath $(BUILD)) $(VENV)/bin/python -m pytest tests/package -m slow

SANITIZED = -DHOTKEEL_CUDA=OFF -DCMAKE_BUILD_TYPE=RelWithDebInfo -DCMAKE_C_FLAGS_RELWITHDEBINFO='-O1'

sanitize-build:
	$(MAKE) python BUILD=build-sanitize OPTIONS="$(SANITIZED) -DHOTKEEL_SANITIZE=address,undefined"

# Suites that run again with other instructions, or through another door, do so at light sizes.
REPEATS = '/(avx2|base|socket|tcp)$$'
sanitize: sanitize-build
	ctest --test-dir build-sanitize --output-on-failure -j 2 -L cpu -E $(REPEATS)
	TEST_LIGHT=1 ctest --test-dir build-sanitize --output-on-failure -j 2 -L cpu -R $(REPEATS)

sanitize-threads-build: $(VENV)/.installed
	cmake -S . -B build-threads -G Ninja -DHOTKEEL_TESTS=ON $(WITH_PYTHON) $(SANITIZED) -DHOTKEEL_SANITIZE=thread \
	    -DHOTKEEL_CLUSTER=OFF
	cmake --build build-threads --target threaded_tests

sanitize-threads: sanitize-threads-build
	TEST_LIGHT=1 HOTKEEL_THREADS=3 \
	    TSAN_OPTIONS=halt_on_error=1:allocator_may_return_null=1:suppressions=$(CURDIR)/tests/support/threads.supp \
	    ctest --test-dir build-threads --output-on-failure -j 2 -L threads

sanitize-gpu: all
	scripts/sanitize-gpu $(BUILD)/tests

# For each target.
fuzz: SECONDS = 60
fuzz: tools
	@scripts/install-missing fuzz
	cmake -S . -B build-fuzz -G Ninja -DHOTKEEL_TESTS=ON $(SANITIZED) -DCMAKE_C_COMPILER=clang-14 -DHOTKEEL_CLUSTER=OFF \
	    -DHOTKEEL_SANITIZE=fuzzer-no-link,address,undefined
	cmake --build build-fuzz --target fuzzer
	scripts/fuzz build-fuzz/tests/fuzzer build-fuzz/runs $(SECONDS) $(TARGETS)

soak: SECONDS = 300
soak: all
	$(BUILD)/tests/soak_test $(SECONDS)

lint: python
	@scripts/install-missing lint
	PATH="$(abspath $(VENV))/bin:$$PATH" scripts/lint $(BUILD)

format: $(VENV)/.installed
	@scripts/install-missing lint
	PATH="$(abspath $(VENV))/bin:$$PATH" scripts/lint --fix

clean:
	rm -rf build build-*
