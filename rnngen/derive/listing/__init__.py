"""The derived recursions as equations that a person reads: in `rnngen derive`, and in comments of the C."""
