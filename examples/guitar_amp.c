/* Plays raw float32 samples from standard input through the exported amplifier, as a plug-in would: in blocks.
 * Writes the result to standard output, and the processor's seconds to standard error. */

#include <stdio.h>
#include <time.h>

#include "amp.h"

int main(void) {
    enum { CHUNK = 1 << 16, BLOCK = 64 };
    static amp_real samples[CHUNK];
    amp_state state;
    clock_t spent = 0;
    amp_reset(&state);
    for (size_t count; (count = fread(samples, sizeof *samples, CHUNK, stdin)) > 0;) {
        const clock_t start = clock();
        for (size_t at = 0; at < count; at += BLOCK)
            amp_run(&state, count - at < BLOCK ? count - at : BLOCK, samples + at, samples + at);
        spent += clock() - start;
        if (fwrite(samples, sizeof *samples, count, stdout) != count) return 1;
    }
    fprintf(stderr, "%g\n", (double)spent / CLOCKS_PER_SEC);
    return 0;
}
