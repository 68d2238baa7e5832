"""From derived sweeps to C source: lower, choose what to store, schedule, emit."""
