# A thin front for CMake. BUILD names the build folder, and OPTIONS adds CMake options.
BUILD ?= build
OPTIONS ?=

.PHONY: all tools demo test lint format sanitize clean

all: tools
	cmake -S . -B $(BUILD) -G Ninja -DHOTKEEL_TESTS=ON $(OPTIONS)
	cmake --build $(BUILD)

tools:
	@scripts/install-missing build

demo: tools
	cmake -S . -B $(BUILD) -G Ninja $(OPTIONS)
	cmake --build $(BUILD) --target hotkeel_command replay
	@examples/demo $(BUILD)

test: all
	ctest --test-dir $(BUILD) --output-on-failure -j 2

sanitize:
	$(MAKE) all BUILD=build-sanitize \
	    OPTIONS="-DHOTKEEL_CUDA=OFF -DHOTKEEL_SANITIZE=address,undefined -DCMAKE_BUILD_TYPE=RelWithDebInfo"
	ctest --test-dir build-sanitize --output-on-failure -j 2 -L cpu

lint: all
	@scripts/install-missing lint
	scripts/lint $(BUILD)

format:
	@scripts/install-missing lint
	scripts/lint --fix

clean:
	rm -rf build build-*
