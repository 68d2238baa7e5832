"""A network with gains against its referent: equal outputs, with fixed weights and throughout learning."""

import numpy as np
import pytest

import rnngen
from rnngen.errors import OptionError, SpecError
from rnngen.spec import parse
from tests.support.online_reference import signals

NETWORKS = {
    "single": ("parallel", {"modules": 1}),
    "parallel": ("parallel", {}),
    "pipelined": ("prnn", {"modules": 3, "post": 2}),
}
OPTIONS = {
    "rtrl": {"rate": {"*": 0.05, "gain": 0}},
    "ekf": {"p": {"*": 0.1, "gain": 0}, "q": {"*": 1e-5, "gain": 0}, "r": 0.5},
}


def with_gains(name):
    net = rnngen.compile(NETWORKS[name][0], sizes=NETWORKS[name][1])
    parts, gains = net.unpack(net.init(0)), iter([1.7, 0.6, 2.5])
    return net, net.pack({key: next(gains) if key.startswith("gain") else x for key, x in parts.items()})


def cell(equations, gain=2.0, W="[2, 2]"):
    text = f"""
        [inputs]
        u = 2
        [outputs]
        y = 2
        [states]
        z = 2
        [parameters]
        W = {W}
        B = [2, 2]
        gain = {{ shape = [2], init = {gain}, fixed = true }}
        amplitude = {{ shape = [], init = 3, fixed = true }}
        [equations]
        {equations}
    """
    net = rnngen.compile(parse(text, "cell"))
    return net, net.init(0)


def assert_learn_alike(net, w, referent, method, options):
    u, y = signals(net, 1000)
    original, mapped = rnngen.online(net, w, method, **options), referent.online(method, **options)
    scale, learns = referent.output_scale, referent.w != 1
    assert np.abs(mapped.run(u, y * scale) - original.run(u, y) * scale).max() < 1e-10
    assert np.abs(mapped.w - original.w * referent.weight_scale)[learns].max() < 1e-10
    assert np.abs(mapped.state - original.state * referent.state_scale).max() < 1e-10
    assert np.abs(original.w - w).max() > 0.01


@pytest.mark.parametrize("name", NETWORKS)
def test_static_equivalence(name):
    net, w = with_gains(name)
    referent, (u, _) = rnngen.referent(net, w), signals(net, 1000)
    before, after = net.unpack(w), net.unpack(referent.w)
    for key, value in before.items():
        factor = before["gain" + key[1:]] if key[0] == "W" else 1 / value if key.startswith("gain") else 1
        np.testing.assert_allclose(after[key], factor * value, rtol=1e-15)
    assert np.abs(net.simulate(referent.w, u) - net.simulate(w, u)).max() < 1e-10


@pytest.mark.parametrize("method", OPTIONS)
@pytest.mark.parametrize("name", NETWORKS)
def test_dynamic_equivalence_needs_the_mapped_options(name, method):
    net, w = with_gains(name)
    referent, options, (u, y) = rnngen.referent(net, w), OPTIONS[method], signals(net, 1000)
    assert_learn_alike(net, w, referent, method, options)
    original, unmapped = (rnngen.online(net, x, method, **options).run(u, y) for x in (w, referent.w))
    assert np.abs(original - unmapped).max() > 1e-3


@pytest.mark.parametrize("adapt", ["shared", "each"])
def test_adaptive_rates_map_too(adapt):
    net, w = with_gains("parallel")
    options = OPTIONS["rtrl"] | {"rho": 0.001, "adapt": adapt}
    assert_learn_alike(net, w, rnngen.referent(net, w), "rtrl", options)


@pytest.mark.parametrize(("method", "options"), [("rtrl", {"rate": 0.01, "rho": 1e-4}), ("ekf", {"p": 0.01})])
def test_an_amplitude_moves_to_the_feedback_and_the_targets(method, options):
    net, w = cell('z = "amplitude * sigmoid(gain * (W @ z(k-1) + B @ u))"\ny = "z"', gain=[2, -0.5])
    referent = rnngen.referent(net, w, amplitudes="amplitude")
    scales = net.unpack(referent.weight_scale)
    np.testing.assert_allclose([scales["W"][:, 0], scales["B"][:, 0]], [[6, -1.5], [2, -0.5]])
    np.testing.assert_allclose([referent.output_scale, referent.state_scale], 1 / 3)
    assert_learn_alike(net, w, referent, method, options)


def test_a_gain_after_a_leaky_state_rescales_the_state():
    net, w = cell('z = "0.5 * z(k-1) + W @ y(k-1) + B @ u"\ny = "tanh(gain * relu(z))"')
    referent = rnngen.referent(net, w)
    np.testing.assert_allclose(referent.state_scale, [2, 2, 1, 1])
    assert_learn_alike(net, w, referent, "rtrl", {"rate": 0.01})


@pytest.mark.parametrize(
    ("equation", "gain", "reason"),
    [
        ("tanh(gain * (W @ z(k-1) + u))", 2, "gain cannot be set to 1, because of z = .* inside tanh"),
        ("tanh(gain * (W @ u)) + tanh(W @ z(k-1))", 2, "inside tanh"),
        ("gain * tanh(W @ z(k-1) + B @ u)", 2, "the output y"),
        ("tanh(gain * abs(W @ z(k-1)))", -2, "negative gain"),
        ("tanh(gain * (W @ z(k-1)))", 0, "gain is zero"),
    ],
)
def test_a_network_with_no_referent_is_refused(equation, gain, reason):
    with pytest.raises(SpecError, match=reason):
        rnngen.referent(*cell(f'z = "{equation}"\ny = "z"', gain))


def test_learning_that_cannot_be_alike_is_refused():
    equations = 'z = "tanh(gain * (W @ z(k-1) + B @ u))"\ny = "z"'
    with pytest.raises(SpecError, match="bounds"):
        rnngen.referent(*cell(equations, W="{ shape = [2, 2], max = 1 }")).options()
    with pytest.raises(SpecError, match="no multiple"):
        rnngen.referent(*cell(equations + '\n[loss]\ny = "(y - target(y))**2 + sum(W**2)"')).options()
    with pytest.raises(OptionError, match=r"while gain\[0\] learns too"):
        rnngen.referent(*with_gains("parallel")).options(rate=0.1)
