import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from wakeline.learners.cql import CQL, CQLConfig, Member, Noise, Weights, initial_weights
from wakeline.learners.networks import flatten, forward, initial_layers
from wakeline.learners.optimiser import FlatAdam
from wakeline.learners.replay import Batch, Replay

CPU = torch.device("cpu")
DEVICES = [
    CPU,
    pytest.param(torch.device("cuda"), marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
SMALL = CQLConfig(states=3, actions=2, hidden_units=16, batch_size=32)


def random_replay(device=CPU):
    table = torch.rand(500, 10, generator=torch.Generator().manual_seed(0)) * 2 - 1
    table[:, -1] = table[:, -1] > 0.8
    return Replay(table.to(device), states=3)


def everything(learner, member):
    actor, critics, log_temperature = learner.weights(member)
    return flatten([*actor, *critics, log_temperature])


@pytest.mark.parametrize("terminal", [0.0, 1.0])
def test_losses_equal_values_worked_by_hand(terminal):
    # Linear networks. The actor's mean is s / 2 and its deviation 1/e; Q1 = s + 2a and Q2 = 3s - a + 1.
    start = Weights(
        actor=[torch.tensor([[[0.5, 0.0]]]), torch.tensor([[[0.0, -1.0]]])],
        critics=[torch.tensor([[[1.0], [2.0]], [[3.0], [-1.0]]]), torch.tensor([[[0.0]], [[1.0]]])],
        log_temperature=torch.tensor([math.log(0.25)]),
    )
    config = CQLConfig(states=1, actions=1, number_of_layers=0, sampled_actions=1, discount=0.9)
    learner = CQL(config, [Member(1e-3, 1e-3, conservative_weight=2.0)], 0, CPU, start)
    batch = Batch(*(torch.tensor(x) for x in ([[1.0]], [[0.3]], [0.7], [[-2.0]], [terminal])))
    noise = Noise(*(torch.tensor(x).view(-1, 1, 1) for x in ([0.5, -1.0], [0.2, 1.5], [-0.6])))

    def policy(state, z):
        action = math.tanh(state / 2 + z / math.e)
        return action, math.exp(-z * z / 2) / math.sqrt(2 * math.pi) * math.e / (1 - action**2)

    critics = [lambda s, a: s + 2 * a, lambda s, a: 3 * s - a + 1]
    target = 0.7 + 0.9 * (1 - terminal) * min(q(-2, policy(-2, 0.2)[0]) for q in critics)
    errors = [q(1, 0.3) - target for q in critics]
    proposals = [(-0.6, 0.5), policy(1, -1.0), policy(-2, 1.5)]
    gaps = [math.log(sum(math.exp(q(1, a)) / density for a, density in proposals) / 3) - q(1, 0.3) for q in critics]
    own, density = policy(1, 0.5)
    td_mse, cql_loss = (errors[0] ** 2 + errors[1] ** 2) / 2, 2.0 * sum(gaps) / 2
    expected = {
        "actor_loss": 0.25 * math.log(density) - min(q(1, own) for q in critics),
        "critic_loss": td_mse + cql_loss,
        "cql_loss": cql_loss,
        "td_error": (abs(errors[0]) + abs(errors[1])) / 2,
        "td_mse": td_mse,
        "min_q": 1.6,
        "mean_q": 2.65,
        "max_q": 3.7,
    }
    losses = learner.losses(batch, noise)[1]
    assert {name: value.item() for name, value in losses._asdict().items()} == pytest.approx(expected, rel=1e-5)


def test_each_loss_trains_only_its_own_network():
    learner = CQL(SMALL, [Member(1e-3, 1e-3, 1.0)], 0, CPU)
    batch = random_replay().sample(32, learner.generator)
    _, losses = learner.losses(batch, learner.draw_noise(32, learner.generator))
    for loss, other in ((losses.actor_loss, learner.critics), (losses.critic_loss, learner.actor)):
        assert set(torch.autograd.grad(loss.sum(), other, allow_unused=True, retain_graph=True)) == {None}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("lagrange_gap", [None, 0.5])
def test_a_member_learns_as_it_would_alone_even_beside_one_that_diverges(device, lagrange_gap):
    config, replay = CQLConfig(**vars(SMALL) | {"lagrange_gap": lagrange_gap}), random_replay(device)
    members = [Member(1e-3, 3e-3, 0.1), Member(1e30, 1e30, 1.0), Member(3e-4, 1e-3, 5.0)]
    together, *alone = (CQL(config, group, 7, device) for group in (members, members[:1], members[2:]))
    for learner in (together, *alone):
        for _ in range(30):
            learner.update(replay)
    assert not everything(together, 1).isfinite().all()
    assert (everything(together, 0) - everything(together, 2)).abs().max() > 0.01
    torch.testing.assert_close(everything(together, 0), everything(alone[0], 0), atol=1e-4, rtol=0)
    torch.testing.assert_close(everything(together, 2), everything(alone[1], 0), atol=1e-4, rtol=0)


def test_the_update_never_reads_a_tensor_on_the_host():
    seen = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.add(func)
            return func(*args, **kwargs or {})

    learner = CQL(CQLConfig(**vars(SMALL) | {"lagrange_gap": 1.0}), [Member(1e-3, 1e-3, 1.0)] * 2, 0, CPU)
    replay = random_replay()
    with Recorder():
        learner.update(replay)
    syncing = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    assert torch.ops.aten.baddbmm.default in seen
    assert not [operation for operation in seen if syncing & set(operation.tags)]


@pytest.mark.parametrize(("gap", "direction"), [(-50.0, 1), (50.0, -1)])
def test_the_lagrange_weight_rises_only_while_the_gap_is_above_its_target(gap, direction):
    learner, replay = (
        CQL(CQLConfig(**vars(SMALL) | {"lagrange_gap": gap}), [Member(1e-3, 1e-3, 1.0)], 0, CPU),
        random_replay(),
    )
    for _ in range(10):
        learner.update(replay)
    assert learner.multipliers[1].item() == pytest.approx(direction * 0.01, rel=0.05)


@pytest.mark.parametrize(("log_std", "direction"), [(-4.0, 1), (-0.5, -1)])
def test_the_temperature_rises_only_while_the_entropy_is_too_low(log_std, direction):
    start = initial_weights(SMALL, 0)
    start.actor[-1][..., 2:] = log_std
    learner = CQL(SMALL, [Member(1e-3, 1e-3, 1.0)], 0, CPU, start)
    learner.update(random_replay())
    assert torch.sign(learner.weights(0).log_temperature - start.log_temperature) == direction


def test_the_targets_move_a_fixed_share_of_the_way_to_the_critics():
    learner = CQL(SMALL, [Member(1e-3, 0.1, 1.0)], 0, CPU)
    before = flatten(learner.targets)
    learner.update(random_replay())
    share = SMALL.target_update_rate
    torch.testing.assert_close(flatten(learner.targets), (1 - share) * before + share * flatten(learner.critics))


def test_the_networks_and_optimiser_match_torchs_own():
    layers = initial_layers([3, 8, 1], 2, torch.Generator().manual_seed(0))
    ours, plain = FlatAdam(layers, CPU), [layer.clone().requires_grad_() for layer in layers]
    ours.rates.fill_(0.01)
    adam, x = torch.optim.Adam(plain, lr=0.01), torch.randn(2, 16, 3, generator=torch.Generator().manual_seed(1))
    for _ in range(20):
        ours.minimise((forward(ours.parameters, x) - x[..., :1]).square().mean())
        adam.zero_grad()
        ((x @ plain[0] + plain[1]).relu() @ plain[2] + plain[3] - x[..., :1]).square().mean().backward()
        adam.step()
    torch.testing.assert_close(ours.values, flatten(plain).detach())
