"""A small physical spec for the tests of `fit` and its report."""


def first_order(drive, **parameters):
    declared = "".join(f"{name} = {declaration}\n" for name, declaration in parameters.items())
    return (
        "physical = true\ninputs = { u = 1 }\noutputs = { y = 1 }\n"
        f'[parameters]\n{declared}[equations]\ny = "pole * y(k-1) + {drive}"\n'
    )
