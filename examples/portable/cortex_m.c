/* Starts a bare Cortex-M4, and prints through a debugger or qemu (semihosting). It defines no
   _sbrk, so a program that asked for a heap would not link. */

#include <stdint.h>
#include <string.h>

#include "board.h"

enum { WRITE = 0x04, EXIT = 0x18, FINISHED = 0x20026, FAILED = 0x20023, UNTOUCHED = 0x5a5a5a5a };

extern char data_image[], data_start[], data_end[], zeros_end[];
extern uint32_t stack_limit[], stack_top[];
int main(void);
void reset(void);

static void ask_host(uintptr_t request, uintptr_t argument) {
    register uintptr_t r0 __asm__("r0") = request, r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static void fault(void) { ask_host(EXIT, FAILED); }

void reset(void) {
    *(volatile uint32_t *)0xe000ed88 |= 0xf << 20; /* switches the floating-point unit on */
    __asm__ volatile("dsb; isb" ::: "memory");
    memcpy(data_start, data_image, (size_t)(data_end - data_start));
    memset(data_end, 0, (size_t)(zeros_end - data_end));
    ask_host(EXIT, main() == 0 ? FINISHED : FAILED);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};

void print(const char *text) { ask_host(WRITE, (uintptr_t)text); }

void print_number(const char *label, long number) {
    char digits[16] = {0}, *first = digits + 15;
    unsigned long rest = number < 0 ? -(unsigned long)number : (unsigned long)number;
    do *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0) *--first = '-';
    print(label);
    print(first);
}

static uint32_t *measured_from;

void start_measuring(void) {
    __asm__ volatile("mov %0, sp" : "=r"(measured_from));
    for (volatile uint32_t *word = stack_limit; word < measured_from; word++) *word = UNTOUCHED;
}

void print_stack_use(const char *name) {
    const uint32_t *word = stack_limit;
    while (*word == UNTOUCHED) word++;
    print(name);
    print_number(" stack: ", 4 * (measured_from - word));
    print("\n");
}
