/* A calculator that needs no libc: it evaluates one expression and exits with 0 if the result is right. */

static const char *cursor = "2*(3+4)";

static int expression(void);

static int accept(char wanted) {
    if (*cursor != wanted) return 0;
    cursor++;
    return 1;
}

static int number(void) { return *cursor++ - '0'; }
static int add(int a, int b) { return a + b; }
static int multiply(int a, int b) { return a * b; }

static int factor(void) {
    if (*cursor != '(') return number();
    accept('(');
    int value = expression();
    accept(')');
    return value;
}

static int term(void) {
    int value = factor();
    while (*cursor == '*' && accept('*')) value = multiply(value, factor());
    return value;
}

static int expression(void) {
    int value = term();
    while (*cursor == '+' && accept('+')) value = add(value, term());
    return value;
}

int main(void) { return expression() != 14; }

#ifdef __aarch64__
__asm__(".globl _start; .type _start, %function; _start: bl main; mov x8, #93; svc #0; .size _start, . - _start");
#else
__asm__(".globl _start; .type _start, @function; _start: call main; mov %eax, %edi; mov $60, %eax; syscall;"
        ".size _start, . - _start");
#endif
