#include <stdio.h>

#include "board.h"

void print(const char *text) { fputs(text, stdout); }
void print_number(const char *label, long number) { printf("%s%ld", label, number); }
void start_measuring(void) {}
void print_stack_use(const char *name) { (void)name; }
