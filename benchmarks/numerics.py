"""Times the vector functions on this machine, and prints the table of docs/numerics.md."""

import argparse
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from rnngen.codegen.render import environment

# Each one, applied again and again from 0.7, stays among ordinary arguments.
CALLS = {
    "tanh": "v_tanh(x + c)",
    "sigmoid": "v_sigmoid(x + c)",
    "exp": "v_exp(c - x)",
    "log": "v_log(x + v_splat(2))",
    "softplus": "v_softplus(c - x)",
    "sin": "v_sin(x + c)",
    "atan": "v_atan(x + c)",
    "pow": "v_pow(x + c, c)",
    "sqrt": "v_sqrt(x + c)",
}
PROGRAM = """
{% include "simd.c.j2" %}

{% include "maths.c.j2" %}

#include <stdio.h>
#include <time.h>

enum { CALLS = 20000, WIDTH = 100, RUNS = 50 };
static volatile real constant = 0.7;
real values[WIDTH * LANES];

static void print_fastest(void (*run)(void)) {
    double best = 1e300;
    for (int i = 0; i < RUNS; i++) {
        struct timespec from, to;
        for (int j = 0; j < WIDTH * LANES; j++) values[j] = constant;
        clock_gettime(CLOCK_MONOTONIC, &from);
        run();
        clock_gettime(CLOCK_MONOTONIC, &to);
        best = fmin(best, 1e9 * (to.tv_sec - from.tv_sec) + (to.tv_nsec - from.tv_nsec));
    }
    printf("%.1f ", best / CALLS);
}
{% for name, call in calls.items() %}
NOINLINE void chain_{{ name }}(void) {
    const vec c = v_splat(constant);
    vec x = v_load(values);
    for (int i = 0; i < CALLS; i++) x = {{ call }};
    v_store(values, x);
}
NOINLINE void loop_{{ name }}(void) {
    const vec c = v_splat(constant);
    for (int i = 0; i < CALLS / WIDTH; i++)
        for (real *at = values; at < values + WIDTH * LANES; at += LANES) {
            const vec x = v_load(at);
            v_store(at, {{ call }});
        }
}
{% endfor %}
int main(void) {
{% for name in calls %}
    print_fastest(chain_{{ name }});
    print_fastest(loop_{{ name }});
    puts("");
{% endfor %}
}
"""


def measure(dtype, calls):
    """Each function's latency and throughput, in nanoseconds."""
    source = environment().from_string(PROGRAM).render(dtype=dtype, calls=calls)
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "time")
        build = [*shlex.split(os.environ.get("CC", "cc")), "-O2", "-march=native", "-xc", "-", "-lm"]
        subprocess.run([*build, "-o", program], input=source, text=True, check=True)
        return [line.split() for line in subprocess.check_output([program], text=True).splitlines()]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.numerics", description=__doc__)
    parser.add_argument("--functions", nargs="+", choices=CALLS, default=list(CALLS), help="default: all")
    calls = {name: CALLS[name] for name in parser.parse_args().functions}
    print("| function | float64 latency | float64 throughput | float32 latency | float32 throughput |")
    print("|---|---|---|---|---|")
    for name, wide, narrow in zip(calls, measure("float64", calls), measure("float32", calls), strict=True):
        print(f"| `{'**' if name == 'pow' else name}` | {' | '.join(wide + narrow)} |")


if __name__ == "__main__":
    main()
