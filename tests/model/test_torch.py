"""from_torch, against PyTorch itself."""

import copy
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rnngen

torch = pytest.importorskip("torch")
nn, prune = torch.nn, pytest.importorskip("torch.nn.utils.prune")
U = np.random.default_rng(0).normal(size=(300, 2))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def run(rnn, linear, u, state=None):
    with torch.no_grad():
        h, state = rnn(torch.tensor(u, dtype=rnn.weight_ih_l0.dtype), state)
        return (h if linear is None else linear(h)).numpy(), state


@pytest.mark.parametrize(
    ("cell", "options", "head"),
    [
        (nn.RNN, {"num_layers": 2}, {}),
        (nn.RNN, {"nonlinearity": "relu", "num_layers": 3, "bias": False}, None),
        (nn.LSTM, {"num_layers": 2, "dropout": 0.5, "batch_first": True}, {"bias": False}),
        (nn.LSTM, {"bias": False}, None),
        (nn.GRU, {"num_layers": 2}, None),
        (nn.GRU, {"bias": False, "batch_first": True}, {}),
    ],
)
def test_matches_pytorch_and_survives_a_file(cell, options, head, tmp_path):
    rnn = cell(2, 5, **options).double()
    linear = None if head is None else nn.Linear(5, 3, **head).double()
    before = copy.deepcopy(rnn.state_dict())
    rnngen.from_torch(rnn, linear).save(tmp_path / "net.rnn")
    assert rnn.training and all(torch.equal(before[name], x) for name, x in rnn.state_dict().items())

    model = rnngen.load(tmp_path / "net.rnn")
    tensors = [*rnn.parameters(), *([] if linear is None else linear.parameters())]
    assert_array_equal(model.w, nn.utils.parameters_to_vector(tensors).detach())
    y, state = model.predict(U, return_state=True)
    expected, hidden = run(rnn.eval(), linear, U)
    assert_allclose(y, expected, atol=1e-10, rtol=0)
    assert_allclose(
        state, (torch.stack(hidden, 1) if cell is nn.LSTM else hidden).ravel(), atol=1e-10, rtol=0
    )


def test_keeps_float32_and_copies_the_weights():
    rnn, linear = nn.GRU(2, 4), nn.Linear(4, 1)
    model, (expected, _) = rnngen.from_torch(rnn, linear, sample_time=0.5), run(rnn, linear, U)
    nn.init.zeros_(rnn.weight_hh_l0)
    assert model.w.dtype == np.float32 and model.sample_time == 0.5
    assert_allclose(model.predict(U), expected, atol=1e-5)


def test_fit_refines_what_was_learnt():
    rnn, linear = nn.RNN(2, 5, num_layers=2).double(), nn.Linear(5, 3).double()
    model = rnngen.from_torch(rnn, linear)
    with torch.no_grad():
        rnn.weight_hh_l0 += 0.02 * torch.randn(5, 5)
    fresh = np.random.default_rng(1).normal(size=U.shape)
    refined = rnngen.fit(model, U, run(rnn, linear, U)[0], max_iter=20)
    before, after = (
        np.std(m.predict(fresh)[20:] - run(rnn, linear, fresh)[0][20:]) for m in (model, refined)
    )
    assert after < before / 2


def test_y_init_sets_a_wide_state_though_training_left_no_prior():
    model = rnngen.from_torch(nn.LSTM(2, 130).double(), nn.Linear(130, 1).double())
    u, y = U[200:], model.predict(U)[200:]
    assert np.abs(model.predict(u, y_init=y[:20]) - y).max() < np.abs(model.predict(u) - y).max() / 3


class Counting(nn.Module):
    """Changes its buffer at each call, and drops weights while it trains."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, weight):
        self.calls += 1
        return nn.functional.dropout(weight.tanh(), 0.5, self.training)


REPARAMETRIZATIONS = {
    "weight_norm": nn.utils.parametrizations.weight_norm,
    "spectral_norm": nn.utils.parametrizations.spectral_norm,
    "own": lambda module, name: nn.utils.parametrize.register_parametrization(module, name, Counting()),
    "old weight_norm": nn.utils.weight_norm,
    "old spectral_norm": nn.utils.spectral_norm,
    "pruning": lambda module, name: [prune.l1_unstructured(module, name, 0.3) for _ in range(2)],
    "stacked": lambda module, name: prune.l1_unstructured(nn.utils.weight_norm(module, name), f"{name}_v", 1),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", REPARAMETRIZATIONS)
def test_reads_the_effective_weights_and_changes_nothing(kind):
    rnn, linear = nn.GRU(2, 5).double(), nn.Linear(5, 3).double()
    for module, name in [(rnn, "weight_hh_l0"), (linear, "weight"), (linear, "bias")]:
        if (kind, name) != ("stacked", "bias"):
            REPARAMETRIZATIONS[kind](module, name)
    both = nn.ModuleList([rnn, linear])
    # A step of training leaves the weights that the modules keep stale.
    linear(rnn(torch.tensor(U))[0]).square().mean().backward()
    torch.optim.Adam(both.parameters(), 0.1).step()

    def snapshot():
        kept = [*rnn._flat_weights, *(x for module in both.modules() for x in vars(module).values())]
        tensors = {name: x.tolist() for name, x in both.state_dict().items()}
        return tensors, [*map(id, kept)], [*map(type, both.modules())], torch.get_rng_state().tolist()

    before = snapshot()
    model = rnngen.from_torch(rnn, linear)
    assert snapshot() == before
    both.eval()
    with torch.no_grad():
        # Stacked hooks lag by one call.
        expected = [linear(rnn(torch.tensor(U))[0]) for _ in range(2)][-1]
    assert_allclose(model.predict(U), expected, atol=1e-10, rtol=0)


class Gained(nn.GRU):
    def __init__(self):
        super().__init__(2, 3)
        self.gain = nn.Parameter(torch.ones(1))


class Doubled(nn.GRU):
    def forward(self, u):
        return super().forward(2 * u)


def altered(change):
    rnn = nn.GRU(2, 3)
    with warnings.catch_warnings(action="ignore"):
        change(rnn)
    return rnn


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        (lambda: [nn.GRU(2, 3, bidirectional=True)], "bidirectional"),
        (lambda: [nn.LSTM(2, 3, proj_size=2)], "proj_size=2"),
        (lambda: [nn.LSTMCell(2, 3)], "not LSTMCell"),
        (lambda: [nn.GRU(2, 3), nn.Sequential(nn.Linear(3, 1))], "not Sequential"),
        (lambda: [nn.GRU(2, 3), nn.Linear(4, 1)], "takes 4 features, but rnn gives 3"),
        (lambda: [nn.GRU(2, 3).half()], "weight_ih_l0 is torch.float16"),
        (lambda: [nn.GRU(2, 3), nn.Linear(3, 1).bfloat16()], "linear.weight is torch.bfloat16"),
        (lambda: [nn.GRU(2, 3), nn.Linear(3, 1).double()], "float32 and bias_out is float64"),
        (lambda: [nn.GRU(2, 3, device="meta")], "meta device"),
        (lambda: [Gained()], "would not use: gain"),
        (lambda: [Doubled(2, 3)], "Doubled, has a forward of its own"),
        (lambda: [altered(lambda m: m.register_buffer("mean", torch.ones(2)))], "would not use: mean"),
        (lambda: [altered(lambda m: m.register_forward_hook(lambda *_: 0))], "forward hook"),
        (lambda: [altered(lambda m: m.register_forward_pre_hook(lambda *_: None))], "forward hook"),
        (lambda: [altered(lambda m: delattr(m, "bias_hh_l0"))], "lacks the parameters bias_hh_l0"),
        (lambda: [altered(lambda m: nn.init.constant_(m.bias_hh_l0, np.nan))], "bias_hh_l0 holds NaN"),
        (lambda: [nn.utils.parametrizations.weight_norm(Gained(), "gain")], "use: parametrizations.gain"),
    ],
)
def test_refuses_by_name(modules, message):
    with pytest.raises(rnngen.Error, match=message):
        rnngen.from_torch(*modules())


def test_a_subclass_that_adds_nothing_is_a_plain_layer():
    class Named(nn.GRU):
        pass

    rnn = Named(2, 3)
    assert_array_equal(rnngen.from_torch(rnn).parameters["weight_hh[0]"], rnn.weight_hh_l0.detach())
