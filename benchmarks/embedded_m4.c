/* Prints the instructions of one call of model_step, then of model_learn, on QEMU's Cortex-M4. */

#include <math.h>
#include <stdint.h>
#include <stdio.h>

#include "model.h"

enum { STEPS = 50, INSTRUCTIONS_PER_TICK = 40 }; /* one instruction a nanosecond, and a clock of 25 MHz */
static volatile uint32_t *const systick = (volatile uint32_t *)0xe000e010; /* control, reload, count */

#define COUNT(call) do { \
    const uint32_t start = systick[2]; \
    for (int t = 0; t < STEPS; t++) call; \
    printf("%lu ", (unsigned long)((start - systick[2]) & 0xffffff) * INSTRUCTIONS_PER_TICK / STEPS); \
} while (0)

int main(void) {
    static model_state state;
    static model_real u[STEPS], y;
    for (int t = 0; t < STEPS; t++) u[t] = sinf((float)t);
    systick[1] = 0xffffff, systick[2] = 0, systick[0] = 5;
    model_reset(&state);
    COUNT(model_step(&state, u + t, &y));
#ifdef MODEL_NW
    static model_learner learner;
    model_learner_reset(&learner);
    COUNT(model_learn(&learner, u + t, u + t / 2, &y));
#endif
    return 0;
}
