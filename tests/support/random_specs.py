"""Seeded random specs over the whole language: takes a seed, gives TOML text.

They are well conditioned for weights and data of order one or less. Every function's argument is kept inside
its domain, slopes stay near one or below, feedback is squashed and halved, and each kink or jump is offset
by a random constant, so that no exact tie is left to rounding.
"""

import random
import re

WIDTHS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17)

# {a}, {b}, {c} and {d} are vectors; {offset} is a constant.
ELEMENTWISE = (
    "tanh({a})",
    "sigmoid({a})",
    "softplus({a})",
    "silu({a})",
    "relu({a} + {offset})",
    "exp(tanh({a}) - 1)",
    "log(1 + ({a})**2)",
    "sqrt(1 + ({a})**2)",
    "sin({a})",
    "cos({a})",
    "atan({a})",
    "abs({a} - {offset})",
    "sign({a} - {offset}) * tanh({b})",
    "min({a}, {b} + {offset})",
    "max({a} - {offset}, {b})",
    "clip({a}, -{offset}, 0.77)",
    "where({a} < {b} + {offset}, {c}, {d})",
    "where({a} >= {offset}, {b}, 0.3)",
    "where({a} <= -{offset}, -0.2, {b})",
    "where({a} > {offset}, {b}, -({c}))",
    "-({a})",
    "0.6 * ({a} + {b})",
    "({a} - {b}) / 2",
    "({a}) * tanh({b})",
    "({a}) / (2 + sin({b}))",
    "tanh({a})**3",
    "(2 + sin({a}))**-1.5",
    "(1 + sigmoid({a}))**cos({b})",
    "2**tanh({a}) - 1",
    "square(tanh({a}))",
    "tan(0.7 * tanh({a}))",
    "cosh(tanh({a})) - sinh(sin({b}))",
    "softsign({a} + {offset})",
    "leaky_relu({a} - {offset}, 0.2)",
    "elu({a} + {offset})",
    "gelu({a})",
    "huber({a}, {offset})",
    "softmax({a})",
    "({a}) / norm(concat({a}, 1))",
    "mix({a}, {b})",
    "sum(share**i * sin(i * {a}) for i in range(1, 3))",
)

RARE_FUNCTIONS = (
    "asin(0.7 * tanh({a})) + acos(0.5 * sin({b}))",
    "atan2({a}, 2 + sin({b}))",
    "logsigmoid({a})",
    "hardtanh({a} + {offset})",
    "mish({a})",
    "layer_norm({a}, 0.5) + {b}",
    "rms_norm({a}, 0.5)",
    "({a}) / (1 + var({b}))",
)

# {y} is an output, {t} its target and {p} a scalar parameter.
LOSSES = (
    "log(1 + ({y} - {t})**2)",
    "sqrt(1 + ({y} - {t})**2) - 1",
    "sum(({y} - {t})**2) + 0.1 * {p}**2",
    "0.5 * exp(-{p}) * ({y} - {t})**2 + 0.5 * {p} + 1",
    "huber({y} - {t}, 0.5)",
    "softplus({y}) - sigmoid({t}) * {y}",
    "mean(({y} - {t})**4) + 0.1 * sum(({y} - {y}(k-1))**2)",
)


# Names that mean something else to C, libm, sympy or the generated code.
AWKWARD = """
int double float static void main struct const goto register restrict inline sizeof switch case auto
erf gamma y0 y1 j0 floor pow fma fabs memcpy errno NAN NULL INFINITY I E S N O beta state real vec work
w v t i steps LANES BLOCK STATE tape scratch shared totals forward backward scale error loss _x __y é λ 速度
""".split()  # noqa: SIM905


def random_spec(seed, rare=False):
    """`rare` adds the forms that few specs have, awkward names, wide signals and long delays."""
    return (_RareWriter if rare else _Writer)(seed).text()


class _Writer:
    depth = 3  # of expressions

    def __init__(self, seed):
        self.seed = seed
        self.random = random.Random(seed)
        self.parameters = {}
        self.matrix_states = {}
        self.equations = {}
        self.inputs = self.declare("u", (0, 1, 1, 1, 2, 2), WIDTHS[:5])
        self.outputs = self.declare("y", (1, 1, 2), WIDTHS[:5])
        self.states = self.declare("h", (1, 1, 2), WIDTHS)
        self.controlled = self.declare("x", (0, 0, 1), WIDTHS[:7])
        self.continuous = self.declare("q", (0, 0, 0, 1), WIDTHS[:4])
        # The signals whose value at this step may be used so far.
        self.present = self.inputs | self.controlled | self.continuous

    def declare(self, prefix, counts, widths):
        return {f"{prefix}{i}": self.random.choice(widths) for i in range(self.random.choice(counts))}

    def text(self):
        pick = self.random
        for name, n in self.declare("s", (0, 1, 2), WIDTHS).items():
            self.define(name, n, self.vector(n, self.depth - 1))
        for name, n in self.states.items():
            self.define(name, n, f"{self.feedback(n)} + 0.3 * {name}(k-{pick.randint(1, 3)})")
        # The outputs read every inner signal, so that none is dead code.
        inner = {name: n for name, n in self.present.items() if name not in self.inputs}
        for name, n in self.outputs.items():
            read = " + ".join(f"{self.parameter(n, m)} @ {h}" for h, m in inner.items())
            self.define(name, n, f"{read} + {self.feedback(n)}")
        for name, n in self.controlled.items():
            self.equations[f"{name}(k+1)"] = f"0.4 * {name} + {self.feedback(n)}"
        # A rate is a function of the continuous state and the inputs.
        for name, n in self.continuous.items():
            drive = f"concat({', '.join([name, *self.inputs])}, 1)"
            matrix = self.parameter(n, n + sum(self.inputs.values()) + 1)
            self.equations[f"der({name})"] = f"tanh({matrix} @ {drive}) - 2 * {name}"
        losses = {
            name: self.fill(pick.choice(LOSSES), y=lambda y=name: y, t=lambda y=name: f"target({y})")
            for name in self.outputs
            if pick.random() < 0.4
        }
        equations = list(self.equations.items())
        pick.shuffle(equations)
        tables = {
            "sizes": {"gain": 2},
            "constants": {"share": 0.3},
            "functions": {'"mix(a, b)"': '"share * a + (1 - share) * tanh(b)"'},
            "inputs": self.inputs,
            "outputs": self.outputs,
            "states": self.states | self.controlled | self.continuous | self.matrix_states,
            "parameters": self.parameters,
            "equations": {f'"{name}"': f'"{text}"' for name, text in equations},
            "loss": {name: f'"{text}"' for name, text in losses.items()},
        }
        lines = [f'name = "random{self.seed}"', *self.settings()]
        for title, table in tables.items():
            if table:
                lines += ["", f"[{title}]", *(f"{key} = {value}" for key, value in table.items())]
        return "\n".join(lines) + "\n"

    def settings(self):
        return ["sample_time = 0.2"] if self.continuous else []

    def define(self, name, n, text):
        self.equations[name] = text
        self.present[name] = n

    def parameter(self, *shape):
        name = f"p{len(self.parameters)}"
        bounded = f"{{ shape = {list(shape)}, init = 0.3, min = 0, max = 1 }}"
        self.parameters[name] = bounded if len(shape) < 2 and self.random.random() < 0.3 else list(shape)
        return name

    def fill(self, template, **fields):
        """The template with each field that it uses drawn once."""
        fields = {"p": self.parameter, "offset": lambda: round(self.random.uniform(0.05, 0.4), 6), **fields}
        return template.format(**{key: draw() for key, draw in fields.items() if f"{{{key}}}" in template})

    def feedback(self, n):
        return f"tanh({self.vector(n, self.depth)} + {self.parameter(n)}) / gain"

    def signal(self):
        """Some signal, present or past, and its width."""
        pick = self.random
        delayable = self.inputs | self.outputs | self.states
        name, n = pick.choice(list(delayable.items()))
        kind = pick.choice(("present", "present", "present", "delayed", "delayed", "taps", "target"))
        if kind == "present" and self.present:
            return pick.choice(list(self.present.items()))
        if kind == "taps" and n < 10:
            first = pick.randint(0 if name in self.present else 1, 2)
            last = max(1, first + pick.randint(0, 2))
            return f"taps({name}, {first}, {last})", n * (last - first + 1)
        if kind == "target" and name in self.outputs:
            return f"target({name})(k-{pick.randint(1, 2)})", n
        return f"{name}(k-{pick.randint(1, 3)})", n

    def leaf(self, n):
        text, m = self.signal()
        if m == n:
            return text
        if m > n and self.random.random() < 0.5:
            start = self.random.randint(0, m - n)
            return f"{text}[{start}:{start + n}]"
        if m == 1 and self.random.random() < 0.5:
            return f"({self.parameter(n)} * {text})"
        return f"({self.parameter(n, m)} @ {text})"

    def scalar(self, depth):
        m = self.random.choice(WIDTHS)
        forms = (
            self.parameter,
            lambda: f"exp(-{self.parameter()})",
            lambda: f"mean({self.vector(m, depth)})",
            lambda: f"(sum({self.vector(m, depth)}) / {m})",
            lambda: f"dot({self.parameter(m)}, {self.vector(m, depth)})",
            lambda: f"({self.vector(m, depth)} @ {self.vector(m, depth)} / {m})",
            lambda: f"{self.vector(m, depth)}[{self.random.randrange(m)}]",
            lambda: f"{self.parameter(m, 2)}[{self.random.randrange(m)}, 1]",
        )
        text = self.random.choice(forms)()
        if self.random.random() < 0.5:
            return text
        name = f"c{len(self.equations)}"
        self.equations[name] = text
        return name

    def matrix(self, n, m, depth):
        def antisymmetric():
            name = self.parameter(n, n)
            return f"({name} - {name}.T)"

        def diagonal():
            return f"(0.3 * eye({n}) - diag(tanh({self.vector(n, depth)})))"

        forms = [
            lambda: self.parameter(n, m),
            lambda: f"{self.parameter(m, n)}.T",
            lambda: f"tanh({self.parameter(n, m)})",
            lambda: f"({self.parameter(n, 2)} @ {self.parameter(2, m)})",
            lambda: f"{self.parameter(n + 1, m + 2)}[1:, 1:{m + 1}]",
            lambda: f"({self.parameter(n, m)} * cos({self.vector(m, depth)}))",
            lambda: f"({self.parameter(n, m)} * tanh({self.scalar(depth)}))",
            lambda: f"(outer({self.vector(n, depth)}, {self.vector(m, depth)}) / {m})",
        ]
        if n * m <= 32:
            forms += [
                lambda: f"(reshape({self.vector(n * m, depth)}, {n}, {m}) / {m})",
                lambda: f"({self.parameter(m, 2)} @ reshape({self.vector(2 * n, depth)}, 2, {n})).T",
            ]
        return self.random.choice(forms + [antisymmetric, diagonal] * 2 * (n == m))()

    def vector(self, n, depth):
        """An expression of shape (n,) that binds as tightly as a name."""
        if depth == 0:
            return self.leaf(n)
        pick, depth = self.random, depth - 1
        m, cut = pick.choice((n, *WIDTHS)), pick.randint(1, max(1, n - 1))

        def operand():
            return self.vector(n, pick.randint(0, depth))

        def elementwise():
            return self.fill(
                pick.choice(ELEMENTWISE), a=lambda: self.vector(n, depth), **dict.fromkeys("bcd", operand)
            )

        forms = [
            *[elementwise] * 9,
            lambda: f"{self.matrix(n, m, 0)} @ {self.vector(m, depth)}",
            lambda: f"{self.matrix(n, m + 1, 0)} @ concat({self.vector(m, depth)}, 1)",
            lambda: f"{self.vector(m, depth)} @ {self.matrix(m, n, 0)}",
            lambda: f"sum({self.matrix(n, m, depth)}, 1)",
            lambda: f"sum({self.matrix(m, n, depth)}, 0) / {m}",
            lambda: f"{self.vector(n, depth)} * cos({self.scalar(depth)})",
            lambda: f"{self.vector(n, depth)} + {self.scalar(0)}",
            lambda: f"{self.vector(n + cut, depth)}[{cut}:]",
            lambda: f"mean({self.matrix(n, m, 0)}, 1) + 0.1 * ones({n})",
            lambda: f"diag({self.matrix(n, n, 0)}) + {self.vector(n, depth)}",
            lambda: f"{self.vector(n, depth)}[::-1]",
            lambda: f"{self.vector(2 * n, 0)}[1::2]",
        ]
        if n > 1:
            forms.append(lambda: f"concat({self.vector(cut, depth)}, {self.vector(n - cut, depth)})")
            forms.append(lambda: f"concat(zeros({cut}), {self.vector(n - cut, depth)})")
            forms.append(lambda: f"concat({self.scalar(0)}, {self.vector(n - 1, depth)})")
        return f"({pick.choice(forms)()})"


class _RareWriter(_Writer):
    def __init__(self, seed):
        super().__init__(seed)
        pick, self.families = self.random, 0
        self.depth = pick.choice((1, 1, 1, 2, 2, 3))
        if pick.random() < 0.15:
            self.states["h0"] = pick.choice((24, 31, 33, 40, 65, 70))
        self.forgets = bool(self.inputs) and pick.random() < 0.12
        if self.forgets:
            self.states, self.controlled, self.continuous, self.present = {}, {}, {}, dict(self.inputs)
            self.define("f", 3, self.vector(3, 2))

    def text(self):
        text, pick = super().text(), self.random
        names = sorted(set(re.findall(r"\b[uyhxqscp]\d+\b", text)))
        # A family's index is i, and y0 or y1 may be in use.
        free = [name for name in AWKWARD if name not in (*names, "i")]
        count = min(len(names), len(free), pick.choice((0, 3, 30)))
        renamed = dict(zip(pick.sample(names, count), pick.sample(free, count), strict=True))
        text = re.sub(r"^(\w+) =", r'"\1" =', text, flags=re.M)
        return re.sub(r"\w+", lambda word: renamed.get(word[0], word[0]), text)

    def settings(self):
        return [
            *super().settings(),
            *(["substeps = 2"] if self.continuous and self.random.random() < 0.3 else []),
        ]

    def parameter(self, *shape):
        name = super().parameter(*shape)
        if self.random.random() < 0.05:
            self.parameters[name] = f"{{ shape = {list(shape)}, fixed = true }}"
        return name

    def signal(self):
        pick = self.random
        if self.forgets:
            name, n = pick.choice(list(self.inputs.items()))
            return pick.choice((pick.choice(list(self.present.items())), (f"taps({name}, 0, 2)", 3 * n)))
        if pick.random() > 0.04:
            return super().signal()
        name, n = pick.choice(list((self.inputs | self.outputs | self.states).items()))
        if n > 3 or pick.random() < 0.5:
            return f"{name}(k-{pick.choice((9, 17, 33, 64, 65, 129))})", n
        source, count = (
            pick.choice((name, f"target({name})" if name in self.outputs else name)),
            pick.randint(5, 20),
        )
        return f"taps({source}, 2, {count + 1})", n * count

    def vector(self, n, depth):
        pick = self.random
        if depth == 0 or pick.random() > 0.25:
            return super().vector(n, depth)
        a, m = self.vector(n, depth - 1), pick.choice(WIDTHS[:5])

        def named(text):
            name = f"c{len(self.equations)}"
            self.equations[name] = text
            return name

        def family():
            self.families += 1
            weights, layer = f"F{self.families}", f"g{self.families}"
            self.parameters[f'"{weights}[i] for i in range(gain)"'] = [n, n]
            self.equations[f"{layer}[i] for i in range(gain)"] = (
                f"tanh({weights}[i] @ ({a} if i == 0 else {layer}[i-1]))"
            )
            return f"mean({layer}[i] for i in range(gain))"

        def numbers(rows, columns):
            return [[round(pick.uniform(-0.5, 0.5), 1) for _ in range(columns)] for _ in range(rows)]

        def gates():
            first, second = (f"c{len(self.equations)}{letter}" for letter in "ab")
            self.equations[f"{first}, {second}"] = f"split({self.parameter(2 * n, n)} @ {a}, 2)"
            return f"sigmoid({first}) * tanh({second})"

        def memory():
            if self.forgets:
                return a
            name, key = f"M{len(self.equations)}", self.leaf(m)
            self.matrix_states[name] = [n, m]
            self.equations[name] = f"0.5 * {name}(k-1) + outer(tanh({a}), tanh({key}))"
            return f"{name} @ tanh({key}) / {m}"

        forms = (
            family,
            lambda: f"where(-0.137 < {a} < 0.219 or not {self.leaf(n)} <= 0.411, {self.leaf(n)}, 0.2)",
            lambda: f"where({a} != 7 and {self.leaf(n)} > -0.173, {self.leaf(n)}, {self.parameter(n)})",
            lambda: f"where({self.leaf(n)} == 7, 1, {a})",
            lambda: f"{self.parameter(n, 3)} @ [{self.scalar(0)}, 0.5, {a}[-1]]",
            lambda: f"{self.parameter(n, 2)} @ ([[{a}[0], 0.5], [{self.scalar(0)}, 0]] @ {self.leaf(2)})",
            lambda: f"{named(self.matrix(n, m, 0))} @ {self.leaf(m)} + {a}",
            lambda: f"{named(self.matrix(m, n, 0))}[{pick.randrange(m)}, :] * {a}",
            lambda: f"{self.matrix(n, m, 0)}[:, -1] - {a}",
            lambda: f"mean({self.matrix(n, m, 0)} @ {self.matrix(m, n, 0)}, 0) + {a}",
            lambda: f"sum({self.matrix(m, n, 0)}) / {m * n} + {a}",
            lambda: f"concat({a}[0:0], {a}) + {self.parameter(n, 0)} @ zeros(0)",
            lambda: f"{numbers(n, m)} @ {self.leaf(m)} + {a}",
            lambda: f"concat([sin({a}[j] * j) for j in range(2 if {n} > 1 else 1)], zeros({max(n - 2, 0)}))",
            lambda: self.fill(pick.choice(RARE_FUNCTIONS), a=lambda: a, b=lambda: self.leaf(n)),
            lambda: self.fill(pick.choice(RARE_FUNCTIONS), a=lambda: a, b=lambda: self.leaf(n)),
            gates,
            memory,
            lambda: f"sin(pi * {a} / (gain + 7 // 2 % 2))",
        )
        return f"({pick.choice(forms)()})"
