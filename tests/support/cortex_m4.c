/* Start-up for QEMU's mps2-an386 board. newlib's semihosting gives standard output and the exit status. */

#include <stdint.h>

void _start(void);
void _exit(int status);

static void reset(void) {
    *(volatile uint32_t *)0xe000ed88 |= 0xfu << 20; /* CPACR: switch the floating-point unit on */
    __asm__ __volatile__("dsb\n\tisb");
    _start();
}

static void fault(void) { _exit(99); }

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t stack;
    void (*handlers[3])(void);
} vectors = {0x20400000, {reset, fault, fault}};
