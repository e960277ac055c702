import math
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from learning import CPU, LEARNERS, MEMBERS, SMALL, everything, random_transitions, trained
from wakeline.compute.buffer import Buffer
from wakeline.compute.networks import flatten, forward, initial_layers
from wakeline.compute.optimiser import FlatAdam
from wakeline.compute.transition_table import Batch, TransitionTable
from wakeline.policies.architecture import Weights
from wakeline.policies.learner import Config, Member
from wakeline.policies.learners.bc import Cloning
from wakeline.policies.learners.cql import CQL, DiscreteCQL, Noise
from wakeline.policies.learners.iql import IQL
from wakeline.policies.learners.rebrac import ReBRAC
from wakeline.policies.learners.td3bc import TD3BC

# Linear networks. The actor's mean is s / 2 and its deviation 1/e; Q1 = s + 2a and Q2 = 3s - a + 1.
LINEAR = Weights(
    actor=[torch.tensor([[[0.5, 0.0]]]), torch.tensor([[[0.0, -1.0]]])],
    critics=[torch.tensor([[[1.0], [2.0]], [[3.0], [-1.0]]]), torch.tensor([[[0.0]], [[1.0]]])],
    log_temperature=torch.tensor([math.log(0.25)]),
    architecture=None,
)


@pytest.mark.parametrize("terminal", [0.0, 1.0])
def test_cql_losses_equal_values_worked_by_hand(terminal):
    config = Config(states=1, actions=1, number_of_layers=0, settings={"sampled_actions": 1}, discount=0.9)
    learner = CQL(config, [Member(1e-3, 1e-3, conservative_weight=2.0)], 0, CPU, LINEAR)
    batch = Batch(*(torch.tensor(x) for x in ([[1.0]], [[0.3]], [0.7], [[-2.0]], [terminal], [[0.0]])))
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
    losses = learner.losses_given(batch, noise)[1]
    assert {name: value.item() for name, value in losses.items()} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("kind", [CQL, TD3BC, IQL])
def test_each_loss_trains_only_its_own_network(kind):
    learner = kind(SMALL, [Member(1e-3, 1e-3, 1.0)], 0, CPU)
    batch = random_transitions().sample(32, learner.generator)
    _, losses = learner.losses(batch, learner.generator)
    for loss, other in ((losses["actor_loss"], learner.critics), (losses["critic_loss"], learner.actor)):
        assert set(torch.autograd.grad(loss.sum(), other, allow_unused=True, retain_graph=True)) == {None}


EVERY_LEARNER = pytest.mark.parametrize(("kind", "config"), LEARNERS)


@EVERY_LEARNER
def test_a_member_goes_on_in_another_population_as_if_it_had_stayed(kind, config):
    first, second = trained(kind(config, MEMBERS, 7, CPU), 10), kind(config, MEMBERS[::-2], 99, CPU)
    second.restore([first.state(2), first.state(0)])
    torch.testing.assert_close(everything(trained(second, 10), 1), everything(trained(first, 10), 0), atol=1e-4, rtol=0)


@EVERY_LEARNER
def test_the_update_never_reads_a_tensor_on_the_host(kind, config):
    seen = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.add(func)
            return func(*args, **kwargs or {})

    learner, transitions = kind(config, MEMBERS, 0, CPU), random_transitions(CPU, config.discrete)
    with Recorder():
        learner.update(transitions)
    syncing = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    assert torch.ops.aten.baddbmm.default in seen
    assert not [operation for operation in seen if syncing & set(operation.tags)]


def losses_of(kind, config, start, action, next_action=math.nan):
    """On one transition: from the state 1 to the state -2, with a reward of 0.7."""
    learner = kind(replace(config, number_of_layers=0, discount=0.9), [Member(1e-3, 1e-3, 2.0)], 0, CPU, start)
    batch = Batch(*(torch.tensor(x) for x in ([[1.0]], [action], [0.7], [[-2.0]], [0.0], [[next_action]])))
    return learner, lambda: {name: value.item() for name, value in learner.validate(batch).items()}


@pytest.mark.parametrize("dueling", [False, True])
def test_discrete_losses_equal_values_worked_by_hand(dueling):
    # Scores are (s, -s), so the choice in the next state is the second. The value network gives 3s.
    value = [torch.tensor([[[3.0]]]), torch.zeros(1, 1, 1)] if dueling else []
    start = Weights([torch.tensor([[[1.0, -1.0]]]), torch.zeros(1, 1, 2)], value, torch.zeros(1), None)
    learner, losses = losses_of(
        DiscreteCQL, Config(1, 2, discrete=True, settings={"dueling": dueling}), start, [0.0, 1.0]
    )
    learner.target_actor[1].copy_(torch.tensor([10.0, 0.0]))  # The target network prefers the first.
    q, next_q = (3 - 1, -6 + 2 - 5) if dueling else (-1, 2)
    assert losses()["td_mse"] == pytest.approx((q - 0.7 - 0.9 * next_q) ** 2)
    assert losses()["cql_loss"] == pytest.approx(2 * (math.log(math.e + 1 / math.e) + 1))


def test_without_double_q_the_target_network_also_chooses():
    start = Weights([torch.tensor([[[1.0, -1.0]]]), torch.zeros(1, 1, 2)], [], torch.zeros(1), None)
    learner, losses = losses_of(
        DiscreteCQL, Config(1, 2, discrete=True, settings={"double_q": False}), start, [0.0, 1.0]
    )
    learner.target_actor[1].copy_(torch.tensor([10.0, 0.0]))
    assert losses()["td_mse"] == pytest.approx((-1 - 0.7 - 0.9 * 8) ** 2)


@pytest.mark.parametrize(("share", "kept"), [(None, {5, 6, 7, 8, 9}), (0.25, {0, 1, 2, 8, 9})])
def test_a_full_buffer_drops_its_oldest_rows_but_not_logs_that_have_a_share(share, kept):
    rows = torch.arange(10.0)[:, None].repeat(1, 6)
    buffer, again = (Buffer.around(TransitionTable(rows[:3], 1, 1), 5, 400, share) for _ in range(2))
    for added, row in enumerate(rows[3:].numpy()):
        buffer.add(row, added)
    again.restore(buffer.online_rows(7), 7)
    for drawn in (b.sample(400, torch.Generator().manual_seed(0)).reward for b in (buffer, again)):
        assert set(drawn.tolist()) == kept and (drawn < 3).sum() == 400 * (share or 0)


def test_iql_and_cloning_losses_equal_values_worked_by_hand():
    # The value network starts as the first critic with no action: V = s. So the advantage is 1.6 - 1.
    _, losses = losses_of(IQL, Config(1, 1, settings={"expectile": 0.8}), LINEAR, [0.3])
    td_mse, missed = ((1.6 + 1.1) ** 2 + (3.7 + 1.1) ** 2) / 2, math.hypot(math.tanh(0.5) - 0.3, 0.02)
    assert losses()["critic_loss"] == pytest.approx(td_mse + 0.8 * 0.6**2)
    assert losses()["actor_loss"] == pytest.approx(math.exp(0.6 / (0.3 * 2)) * missed, rel=1e-4)
    assert losses_of(Cloning, Config(1, 1), LINEAR._replace(critics=[]), [0.3])[1]()["actor_loss"] == pytest.approx(
        missed
    )


@pytest.mark.parametrize("logged_next", [0.5, math.nan])
def test_td3bc_losses_equal_values_worked_by_hand(logged_next):
    _, losses = losses_of(TD3BC, Config(1, 1), LINEAR, [0.3], logged_next)
    after = math.tanh(-1) + 0.2 * torch.randn(1, 1, generator=torch.Generator().manual_seed(0)).item()
    strayed = 0 if math.isnan(logged_next) else (after - logged_next) ** 2
    target = 0.7 + 0.9 * (-6 - after + 1 - 0.2 * strayed)
    assert losses()["critic_loss"] == pytest.approx(((1.6 - target) ** 2 + (3.7 - target) ** 2) / 2, rel=1e-5)
    assert losses()["actor_loss"] == pytest.approx(0.2 * (math.tanh(0.5) - 0.3) ** 2 - 1, rel=1e-4)


def test_rebrac_has_a_penalty_of_its_own_for_the_critics_and_works_in_the_logs_reward_units():
    config = Config(1, 1, settings={"critic_penalty": 0.5}, reward_scale=2.0, value_shift=6.0)
    _, losses = losses_of(ReBRAC, config, LINEAR, [0.3], 0.5)
    after = math.tanh(-1) + 0.2 * torch.randn(1, 1, generator=torch.Generator().manual_seed(0)).item()
    target = 0.7 + 0.9 * (-6 - after + 1 - 0.5 / 2 * (after - 0.5) ** 2)
    own, q = math.tanh(0.5), 1 + 2 * math.tanh(0.5)
    assert losses()["critic_loss"] == pytest.approx(((1.6 - target) ** 2 + (3.7 - target) ** 2) / 2, rel=1e-5)
    assert losses()["actor_loss"] == pytest.approx(0.02 * (own - 0.3) ** 2 - 2 * q / (2 * q + 6), rel=1e-4)


def test_rebracs_actor_steps_at_every_second_update():
    learner, moved = ReBRAC(SMALL, [Member(1e-3, 1e-3, 1.0)], 0, CPU), []
    for _ in range(4):
        before = flatten(learner.actor).clone()
        learner.update(random_transitions())
        moved.append(not torch.equal(before, flatten(learner.actor)))
    assert moved == [False, True, False, True]


@pytest.mark.parametrize(("gap", "direction"), [(-50.0, 1), (50.0, -1)])
def test_the_lagrange_weight_rises_only_while_the_gap_is_above_its_target(gap, direction):
    learner, transitions = (
        CQL(replace(SMALL, settings={"lagrange_gap": gap}), [Member(1e-3, 1e-3, 1.0)], 0, CPU),
        random_transitions(),
    )
    for _ in range(10):
        learner.update(transitions)
    assert learner.multipliers[0, 1].item() == pytest.approx(direction * 0.01, rel=0.05)


@pytest.mark.parametrize(("log_std", "direction"), [(-4.0, 1), (-0.5, -1)])
def test_the_temperature_rises_only_while_the_entropy_is_too_low(log_std, direction):
    start = CQL.initial_weights(SMALL, 0)
    start.actor[-1][..., 2:] = log_std
    learner = CQL(SMALL, [Member(1e-3, 1e-3, 1.0)], 0, CPU, start)
    learner.update(random_transitions())
    assert torch.sign(learner.weights(0).log_temperature - start.log_temperature) == direction


def test_the_targets_move_a_fixed_share_of_the_way_to_the_critics():
    learner = CQL(SMALL, [Member(1e-3, 0.1, 1.0)], 0, CPU)
    before = flatten(learner.target_critics)
    learner.update(random_transitions())
    share = SMALL.target_update_rate
    torch.testing.assert_close(flatten(learner.target_critics), (1 - share) * before + share * flatten(learner.critics))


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
