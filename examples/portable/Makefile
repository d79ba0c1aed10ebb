# make cortex-m    runs main.c on a Cortex-M4 under qemu
# make page        builds the page for a browser; serve it with: python -m http.server -d build
#
# On Debian: apt install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
#            apt install clang lld wasi-libc libclang-rt-dev-wasm32
PYTHON ?= python3
BUILD ?= build
CFLAGS ?= -std=c99 -Os -Wall -Wextra -pedantic
MODULE := $(BUILD)/onboard/onboard.c

.PHONY: cortex-m page

cortex-m: $(BUILD)/firmware.elf
	arm-none-eabi-size $<
	qemu-system-arm -M mps2-an386 -display none -chardev stdio,id=host \
		-semihosting-config enable=on,chardev=host -kernel $<

page: $(BUILD)/onboard.wasm
	cp index.html fit.mjs $(BUILD)

$(MODULE): onboard.py
	$(PYTHON) onboard.py $(BUILD)/onboard

$(BUILD)/firmware.elf: main.c cortex_m.c $(MODULE) cortex_m.ld
	arm-none-eabi-gcc $(CFLAGS) -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 \
		-Donboard_NO_MALLOC -I$(BUILD) -ffunction-sections -fdata-sections -Wl,--gc-sections \
		-nostartfiles --specs=nano.specs -T cortex_m.ld $(filter %.c,$^) -lm -o $@

$(BUILD)/onboard.wasm: $(MODULE)
	clang $(CFLAGS) --target=wasm32-wasi -nostartfiles -Wl,--no-entry,--strip-all \
		-Wl,--export=onboard_fit,--export=malloc $< -o $@
