/* What main.c needs of its machine: cortex_m.c has it for a bare one, and hosted.c for any other. */

void print(const char *text);
void print_number(const char *label, long number);

/* The second prints the most stack that was in use since the first, where that can be told. */
void start_measuring(void);
void print_stack_use(const char *name);
