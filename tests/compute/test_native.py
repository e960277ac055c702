"""Steps that run as machine code, against the same steps in plain torch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from wakeline.compute.capture import Captured
from wakeline.compute.delay_line import along_log
from wakeline.compute.iteration import iterated
from wakeline.compute.kernels import normalised_relu
from wakeline.compute.native import machine, products, sweeps
from wakeline.compute.scan import scan

CPU = torch.device("cpu")
STEPS = {
    "arithmetic": lambda x, y: (x - 2 * y) / (y.abs() + 1) + torch.lerp(x, y, 0.7) * x.sign(),
    "curves": lambda x, y: torch.stack([x.exp(), y.log(), x.tanh(), y.sigmoid(), F.softplus(x), F.silu(y), x.rsqrt()]),
    "choices": lambda x, y: torch.where((x > y) | ~(y <= 0), x.clamp(-1, 0.5), y.maximum(x)).relu().nan_to_num(3),
    "folds": lambda x, y: torch.cat([x.sum(0).flatten(), y.mean(-1).flatten(), x.amin((1, 2)), y.amax(1).flatten()]),
    "pieces": lambda x, y: torch.cat([x[..., ::2], y], -1).index_select(1, torch.tensor([0, 0, x.shape[1] - 1])),
    "soft": lambda x, y: torch.cat([x.logsumexp(1), y.logsumexp((0, 1), True)[0], x[..., :0].sum(-1)[:, :1] + y[:, 0]]),
    "counts": lambda x, y: (x > y).sum(1) + (x > 0).sum() % 3 + (y > 0).sum(1).double() % 4,
    "types": lambda x, y: (x.bfloat16() * 3).float() + (y.double() / 7).float(),
}


def captured(step):
    run = Captured(step, CPU)
    run()
    assert run.replaying
    return run


def in_some_layout(random, *shape):
    order = random.permutation(len(shape)).tolist()
    stored = torch.from_numpy(random.normal(size=[shape[axis] + 1 for axis in order]).astype(np.float32))
    view = stored.permute(*np.argsort(order).tolist())[tuple(map(slice, shape))]
    return view.contiguous() if random.random() < 0.5 else view


@pytest.fixture(params=["this processor's", (16, 8, 2), (4, 6, 4)])
def registers(request, monkeypatch):
    """LLVM splits a vector that is wider than this processor's, so the kernels of AVX-512 and Arm run here too."""
    if isinstance(request.param, tuple):
        for module in ("sweeps", "products", "operators", "transposing"):
            monkeypatch.setattr(
                f"wakeline.compute.native.{module}.registers", lambda: machine.Registers(*request.param)
            )
    yield
    for plan in (sweeps._map_plan, sweeps._fold_plan, sweeps._gather_plan):
        plan.cache_clear()


@pytest.mark.parametrize("name", STEPS)
def test_formulas_match_torch_in_any_layout_and_on_any_number(name):
    random = np.random.default_rng(0)
    for shape in [(1, 1, 1), (3, 37, 2), (2, 5, 67), (2, 300, 64)]:
        x, y = in_some_layout(random, *shape), in_some_layout(random, *shape)
        run = captured(lambda x=x, y=y: STEPS[name](x, y))
        for odd in (0.0, 30.0, -200.0, 1e-4, torch.inf, torch.nan):
            x[0, 0, 0] = y[-1, -1, -1] = odd
            assert_close(run(), STEPS[name](x, y), equal_nan=True, rtol=2e-5, atol=2e-5)


def test_products_and_their_gradients_match_torch(registers):
    random = np.random.default_rng(1)
    for rows, terms, columns in [(1, 1, 1), (7, 3, 1), (50, 44, 2), (3, 9, 70), (61, 300, 45), (530, 128, 128)]:
        x, weight = in_some_layout(random, 2, rows, terms), in_some_layout(random, 2, terms, columns)
        given = [own.detach().requires_grad_() for own in (x, weight, in_some_layout(random, 2, 1, columns))]

        def step(given=given):
            output = torch.baddbmm(given[2], given[0], given[1]).relu_()
            return output, *torch.autograd.grad(output.square().mean(), given)

        assert_close(captured(step)(), step(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("turned", [(False, False), (True, False), (False, True)])
def test_skipping_zeros_gives_the_very_numbers_of_the_dense_product(registers, monkeypatch, turned):
    random, fastest = np.random.default_rng(2), products._fastest_sparse
    for rows, terms, columns in [(48, 64, 48), (301, 192, 208)]:
        left, right = (
            torch.randn(2, *shape[::-1]).mT if is_turned else torch.randn(2, *shape)
            for shape, is_turned in zip([(rows, terms), (terms, columns)], turned, strict=True)
        )
        bias, runs = in_some_layout(random, 2, 1, columns), []
        left.relu_()[:, 3] = 0
        for share in (0.0, np.inf):  # As if the sparse kernel had won the race, and then lost it.
            monkeypatch.setattr(products, "_fastest_sparse", lambda width, own=share: (fastest(width)[0], own))
            runs.append(captured(lambda a=left, b=right, c=bias: (torch.baddbmm(c, a, b).relu_(), a @ b)))
        left.normal_().relu_()
        assert_close(runs[0](), runs[1](), rtol=0, atol=0)
        left[1, 5, 7] = torch.nan
        assert_close(runs[0](), ((left @ right + bias).relu(), left @ right), rtol=1e-4, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize("length", [16, 50, 256])
def test_layer_normalisation_and_its_gradient_match_torch(registers, length):
    x, weights = (5 + 3 * torch.randn(2, 2, 9, length, generator=torch.Generator().manual_seed(0))).unbind()
    x = x.clone().requires_grad_()

    def step(activation=normalised_relu):
        return (output := activation(x)), *torch.autograd.grad((output * weights).sum(), x)

    assert_close(captured(step)(), step(lambda x: F.layer_norm(x, [length]).relu()), rtol=1e-4, atol=1e-4)


def test_the_first_call_counts_once_and_draws_as_torch_does():
    total, ours, theirs = torch.zeros(5), torch.Generator().manual_seed(1), torch.Generator().manual_seed(1)
    captured(lambda: total.add_(torch.randn(5, generator=ours)))()
    assert torch.equal(total, torch.randn(5, generator=theirs) + torch.randn(5, generator=theirs))


def test_a_scan_carries_values_that_swap_places():
    (older, _), (seen,) = scan(
        lambda pair, _: ((pair[1], pair[0] + pair[1]), [pair[0]]), torch.eye(2)[:, 1:], [torch.zeros(20)]
    )
    assert seen[:8, 0].tolist() == [0, 1, 1, 2, 3, 5, 8, 13] and older.item() == 6765


def test_a_loop_that_is_recorded_once_has_the_gradient_of_all_its_turns():
    generator = torch.Generator().manual_seed(0)
    weight, start = (torch.randn(shape, generator=generator).mul(0.2).requires_grad_() for shape in [(5, 5), (3, 5)])

    def turn(carried):
        total, now, older, count = carried
        new = (now @ weight + older * torch.rand(5, generator=generator)).tanh()
        return total + new.square().sum() * count, new, now, count + 1

    def step():
        iterated(turn, (start.sum(), start, start, torch.tensor(0)), 3, [weight])  # Its gradient is never asked for.
        first = iterated(turn, (torch.zeros(()), start, 2 * start, torch.tensor(1)), 7, [weight])
        total, *rest = iterated(turn, first, 4, [weight])
        with torch.no_grad():
            further = iterated(turn, (total, *rest), 5)
        return total, *rest, *further, *torch.autograd.grad(total + first[1].sum(), [weight, start])

    run = captured(step)
    for seed in range(3):
        generator.manual_seed(seed)
        wanted = step()
        generator.manual_seed(seed)
        assert_close(run(), wanted, rtol=1e-4, atol=1e-5)


def with_a_slice_changed_in_place(x):
    (y := x * 2)[..., :2].tanh_()
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.log_softmax(-1) + x.softmax(-1),
        lambda x: torch.cat([x[..., 1:], x.sin()], -1).cumsum(-1).gather(-1, x.argmax(-1, keepdim=True)),
        lambda x: F.gelu(x @ x[0, 0, :5]).index_select(-1, torch.tensor([3, 0, 3])).erf(),
        with_a_slice_changed_in_place,
    ],
)
def test_lanes_that_lie_by_columns_give_the_same_values_and_gradients(function):
    x = torch.randn(2, 1, 32, 5, generator=torch.Generator().manual_seed(0)).requires_grad_()

    def step():
        return (y := function(x * 1)), *torch.autograd.grad((y * y.detach().cos()).sum(), x)

    assert_close(Captured(step, CPU, lanes=64)(), step(), rtol=1e-4, atol=1e-4, check_stride=False)


def test_a_delay_line_starts_anew_with_each_run():
    line = along_log(np.array([[1.0], [3], [5], [8], [4]]), np.array([0, 1, 1, 0, 1], bool), np.array([1, 1, 0.5]))
    assert line.tolist() == [[1, 1, 1], [3, 1, 1], [5, 3, 1], [8, 8, 8], [4, 8, 8]]
