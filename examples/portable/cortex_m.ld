/* As small as a modest microcontroller, at the addresses of Arm's MPS2 board. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 128K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 32K
}
ENTRY(reset)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) . = ALIGN(8); } > FLASH
    .ARM.exidx : { *(.ARM.exidx*) } > FLASH
    .data : ALIGN(8) { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
    .bss : { *(.bss*) *(COMMON) . = ALIGN(8); zeros_end = .; } > RAM
    data_image = LOADADDR(.data);
    stack_limit = zeros_end;
    stack_top = ORIGIN(RAM) + LENGTH(RAM);
}
