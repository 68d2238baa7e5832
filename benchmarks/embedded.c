/* Times an exported float32 model, one sample a call, beside the whole-sequence kernel and a plain C loop.
 * embedded.py supplies model.h, kernel.h and weights.h, and defines WIDTH and one of LSTM, GRU and GRNN. */

#define _POSIX_C_SOURCE 199309L
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "kernel.h"
#include "model.h"
#include "weights.h"

enum { STEPS = 4096, ROUNDS = 40, N = WIDTH };
static float u[STEPS], silence[STEPS], y[STEPS];
static void *work;

/* What a programmer would write first: the weights row by row, as in Python, and libm's functions. */
typedef struct { float h[N], c[N]; } plain_state;

static inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

static inline float dot(const float *a, const float *b) {
    float sum = 0;
    for (int j = 0; j < N; j++) sum += a[j] * b[j];
    return sum;
}

__attribute__((noinline)) static float plain_step(plain_state *s, float x) {
#ifdef GRNN
    const float *recurrent = weights, *input = recurrent + N * N, *out = input + 2 * N;
    float a[N];
    for (int i = 0; i < N; i++) a[i] = dot(recurrent + i * N, s->h) + input[2 * i] * x + input[2 * i + 1];
    for (int i = 0; i < N; i++) s->h[i] = tanhf(a[i]);
#else
    enum { ROWS = GATES * N };
    const float *input = weights, *recurrent = input + ROWS, *bias = recurrent + ROWS * N, *out = bias + 2 * ROWS;
    float a[ROWS], b[ROWS];
    for (int i = 0; i < ROWS; i++) {
        a[i] = input[i] * x + bias[i];
        b[i] = dot(recurrent + i * N, s->h) + bias[ROWS + i];
    }
    for (int i = 0; i < N; i++) {
        const float first = sigmoid(a[i] + b[i]), second = sigmoid(a[N + i] + b[N + i]);
#ifdef LSTM
        s->c[i] = second * s->c[i] + first * tanhf(a[2 * N + i] + b[2 * N + i]);
        s->h[i] = sigmoid(a[3 * N + i] + b[3 * N + i]) * tanhf(s->c[i]);
#else
        s->h[i] = (1 - second) * tanhf(a[2 * N + i] + first * b[2 * N + i]) + second * s->h[i];
#endif
    }
#endif
    return dot(out, s->h) + out[N];
}

static struct { _Alignas(64) char before[OFFSET]; model_state state; } placed;

static void by_steps(const float *x) {
    for (int t = 0; t < STEPS; t++) model_step(&placed.state, x + t, y + t);
}
static void step(void) { model_reset(&placed.state), by_steps(u); }
static void quiet(void) { by_steps(silence); } /* from where `step` left off, so that the state decays */
static void block(void) { model_reset(&placed.state), model_run(&placed.state, STEPS, u, y); }
static void whole(void) { kernel_simulate(weights, 1, STEPS, u, NULL, NULL, y, work); }
static void plain(void) {
    plain_state s = {{0}, {0}};
    for (int t = 0; t < STEPS; t++) y[t] = plain_step(&s, u[t]);
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return 1e9 * t.tv_sec + t.tv_nsec;
}

int main(void) {
    void (*const players[])(void) = {step, quiet, block, whole, plain};
    double best[] = {1e30, 1e30, 1e30, 1e30, 1e30};
    float last[5] = {0};
    work = malloc(kernel_simulate_bytes());
    for (int t = 0; t < STEPS; t++) u[t] = sinf(0.1f * t) + 0.3f * sinf(1.0f * t * t);
    for (int round = 0; round < ROUNDS; round++)
        for (int p = 0; p < 5 - (round % 4 != 0); p++) {
            const double start = now();
            players[p]();
            best[p] = fmin(best[p], (now() - start) / STEPS);
            last[p] = y[STEPS - 1];
        }
    for (int p = 0; p < 5; p++) printf("%g ", best[p]);
    free(work);
    /* All must have computed the same thing. */
    return !(fabsf(last[0] - last[3]) < 1e-4f && fabsf(last[0] - last[4]) < 1e-4f && last[0] == last[2]);
}
