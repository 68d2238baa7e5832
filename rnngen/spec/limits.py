"""How large a spec may be. docs/language.md states the same figures."""

from rnngen.spec.mistakes import Mistake

FILE_BYTES = 2**19
NAME_LENGTH = 100
NESTING = 100
EXPRESSION_DEPTH = 150
TERMS = 2000
OPERATIONS = 100_000
ELEMENTS = 2**24
STEP_ELEMENTS = 2**27
WEIGHTS = 2**25
LAG = 1_000_000
SUBSTEPS = 100
STAGE = 100


def within(amount: int, limit: int, what: str) -> int:
    if amount > limit:
        raise Mistake(f"{what} is {amount:,}, over the limit of {limit:,}.")
    return amount


class Budget:
    """Counts the work of expanding one spec, since a short text can ask for any amount."""

    def __init__(self) -> None:
        self._left = OPERATIONS
        self._elements = 0

    def compute(self, elements: int) -> None:
        self._elements += elements
        within(self._elements, STEP_ELEMENTS, "the number of elements that one step computes, up to here,")

    def spend(self, operations: int = 1) -> None:
        self._left -= operations
        if self._left < 0:
            raise Mistake(
                f"the spec expands to more than the limit of {OPERATIONS:,} operations. "
                "Use vectors and matrices in place of long families, or fewer substeps."
            )
