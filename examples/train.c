/* Trains a recurrent network in C alone, by damped Gauss-Newton steps that conjugate gradients solve.
 *
 *     rnngen compile grnn -D nh=6 --name net --kernels simulate gnvp -o out
 *     cc -std=c99 -O2 -march=native -Iout examples/train.c out/net.c -lm -o train && ./train
 *
 * Any spec with one input and one output can take grnn's place. */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "net.h"

enum { STEPS = 1000, N = NET_N_WEIGHTS, ITERATIONS = 150, MOST_PRODUCTS = 2 * N };

static double noise(void) {
    static unsigned long seed = 1;
    seed = (seed * 1103515245 + 12345) % 0x80000000;
    return (double)seed / 0x40000000 - 1;
}

/* A resonance behind a saturating actuator. */
static void measure_plant(net_real *u, net_real *y) {
    double last = 0, before = 0;
    for (int k = 0; k < STEPS; k++) {
        u[k] = (net_real)noise();
        const double now = 1.2 * last - 0.6 * before + 0.2 * atan(3 * u[k]);
        before = last;
        y[k] = (net_real)(last = now);
    }
}

static double dot(const net_real *a, const net_real *b) {
    double sum = 0;
    for (int i = 0; i < N; i++) sum += a[i] * b[i];
    return sum;
}

/* Solves (J^T J + damping I) step = -gradient, roughly. The products reuse the gradient's pass over the data. */
static void solve(const net_job *job, const net_real *w, const net_real *gradient, double damping, net_real *step) {
    static net_real residual[N], direction[N], product[N];
    for (int i = 0; i < N; i++) step[i] = 0, direction[i] = residual[i] = -gradient[i];
    double left = dot(residual, residual);
    const double enough = 1e-4 * left;
    for (int count = 0; count < MOST_PRODUCTS && left > enough; count++) {
        net_gnvp(job, w, direction, product, NET_AFTER_GRADIENT);
        for (int i = 0; i < N; i++) product[i] += damping * direction[i];
        const double length = left / dot(direction, product), was = left;
        for (int i = 0; i < N; i++) step[i] += length * direction[i], residual[i] -= length * product[i];
        left = dot(residual, residual);
        for (int i = 0; i < N; i++) direction[i] = residual[i] + left / was * direction[i];
    }
}

int main(void) {
    static net_real w[N], trial[N], gradient[N], step[N], u[STEPS], target[STEPS], y[STEPS];
    net_job job = {0};
    measure_plant(u, target);
    job.sequences = 1;
    job.steps = STEPS;
    job.u = u;
    job.target = target;
    job.work = malloc(net_objective_bytes(&job));
    void *work = malloc(net_simulate_bytes());
    if (!job.work || !work) return 1;

    double damping = 100;
    for (int i = 0; i < N; i++) w[i] = (net_real)(0.3 * noise());
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        const double loss = net_gradient(&job, w, gradient, NET_AFTER_NOTHING);
        if (iteration % 25 == 0) printf("iteration %3d: training RMSE %.5f\n", iteration, sqrt(2 * loss / STEPS));
        solve(&job, w, gradient, damping, step);
        for (int i = 0; i < N; i++) trial[i] = w[i] + step[i];
        const int better = net_value(&job, trial) < loss;
        for (int i = 0; better && i < N; i++) w[i] = trial[i];
        damping *= better ? 0.5 : 4;
    }

    double error = 0, power = 0;
    measure_plant(u, target);
    net_simulate(w, 1, STEPS, u, NULL, NULL, y, work);
    for (int k = 0; k < STEPS; k++) error += pow(y[k] - target[k], 2), power += pow(target[k], 2);
    printf("on new data: RMSE %.5f, for an output of RMS %.5f\n", sqrt(error / STEPS), sqrt(power / STEPS));
    free(job.work);
    free(work);
    return 0;
}
