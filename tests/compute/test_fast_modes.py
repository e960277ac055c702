"""Every fast mode against the plain update, on each device. unittest, so that `make gpu` needs only torch and numpy."""

import contextlib
import unittest
from dataclasses import replace
from unittest import mock

import torch
import torch.nn.functional as F
from torch.testing import assert_close

from learning import CPU, LEARNERS, MEMBERS, SMALL, everything, random_transitions, trained
from wakeline.compute import kernels, precision
from wakeline.compute.buffer import Buffer
from wakeline.compute.capture import Captured
from wakeline.compute.device import freest_gpu
from wakeline.compute.networks import flatten, forward, initial_layers
from wakeline.policies.learner import Config
from wakeline.policies.learners.cql import CQL, DiscreteCQL
from wakeline.training.population import population_size

HEALTHY = MEMBERS[::2]


class OnAnyDevice:
    def test_a_captured_update_learns_what_the_plain_one_does(self):
        cases = [*LEARNERS, (CQL, replace(SMALL, batch_size=1)), (CQL, replace(SMALL, batch_size=1500))]
        for kind, config in cases:
            for digits in ("float32", "bfloat16"):
                with self.subTest(f"{kind.__name__} {config} {digits}"):
                    plain, fast = (
                        trained(kind(replace(config, precision=digits), HEALTHY, 7, self.device), 12, captured)
                        for captured in (False, True)
                    )
                    rounding = max(self.tolerance, 1e-4 if digits == "float32" else 0.02)  # Sums run in another order.
                    assert_close(fast.state(1), plain.state(1), atol=rounding, rtol=rounding)

    def test_a_member_learns_as_it_would_alone_even_beside_one_that_diverges(self):
        for kind, config in LEARNERS:
            with self.subTest(f"{kind.__name__} {config}"):
                groups = (MEMBERS, MEMBERS[:1], MEMBERS[2:])
                together, *alone = (trained(kind(config, group, 7, self.device), 30, True) for group in groups)
                assert not everything(together, 1).isfinite().all()
                assert (everything(together, 0) - everything(together, 2)).abs().max() > 0.01
                assert_close(everything(together, 0), everything(alone[0], 0), atol=1e-4, rtol=0)
                assert_close(everything(together, 2), everything(alone[1], 0), atol=1e-4, rtol=0)

    def test_a_learner_restored_after_replays_goes_on_as_if_it_had_stayed(self):
        first, second = trained(CQL(SMALL, HEALTHY, 7, self.device), 10, True), CQL(SMALL, HEALTHY, 99, self.device)
        second.restore([first.state(0), first.state(1)])
        whole = trained(CQL(SMALL, HEALTHY, 7, self.device), 20, True)
        assert_close(trained(second, 10, True).state(1), whole.state(1), atol=self.tolerance, rtol=self.tolerance)

    def test_a_hard_target_stands_still_and_then_equals_the_network_from_logs_and_from_a_buffer(self):
        logs = random_transitions(self.device, discrete=True)
        buffer = Buffer.around(logs, 600, SMALL.batch_size, offline_share=None)
        buffer.add(logs.table[0].cpu().numpy(), added=0)
        for digits in ("float32", "bfloat16"):
            config = replace(SMALL, discrete=True, target_every=5, precision=digits)
            learner = DiscreteCQL(config, HEALTHY, 7, self.device)
            copied = flatten(learner.actor).detach()
            for update in [learner.captured_update(logs)] * 12 + [learner.captured_update(buffer)] * 13:
                update()
                if learner.optimiser.steps % 5 == 0:
                    assert not torch.equal(copied, copied := flatten(learner.actor).detach())
                assert torch.equal(flatten(learner.target_actor), copied)

    def test_every_call_is_a_real_one_with_fresh_noise_and_the_present_inputs(self):
        generator = torch.Generator(self.device).manual_seed(0)
        total, amount = torch.zeros(2, device=self.device)

        def step():
            total.add_(2 * amount)
            return torch.randn(1, generator=generator, device=self.device)

        captured, draws = Captured(step, self.device, [generator]), set()
        for number in range(1, 11):
            amount.fill_(number)
            draws.add(captured().item())
        assert captured.replaying and (total.item(), len(draws)) == (110, 10)

    def test_a_step_that_cannot_be_captured_warns_and_still_runs(self):
        generator, count = torch.Generator(self.device).manual_seed(0), torch.zeros((), device=self.device)

        def step():
            noise = torch.rand(1, generator=generator, device=self.device)
            return count.add_(count.item() + 1), noise

        captured = Captured(step, self.device, [generator])
        with self.assertLogs("wakeline", "WARNING") as logs:
            draws = {captured()[1].item() for _ in range(8)}
        assert (count.item(), len(draws), len(logs.output), captured.replaying) == (255, 8, 1, False)

    def test_lower_precision_changes_losses_and_gradients_only_a_little(self):
        for kind, config in LEARNERS:
            config = replace(config, hidden_units=128, batch_size=256)
            exact = kind(config, HEALTHY, 7, self.device)
            wanted = exact.update(random_transitions(self.device, config.discrete))
            for digits in ("bfloat16", "auto"):
                with self.subTest(f"{kind.__name__} {config} {digits}"):
                    rough = kind(replace(config, precision=digits), HEALTHY, 7, self.device)
                    assert_close(
                        rough.update(random_transitions(self.device, config.discrete)), wanted, atol=0.03, rtol=0.03
                    )
                    # After one update, Adam's mean is the gradient.
                    assert F.cosine_similarity(rough.optimiser.mean, exact.optimiser.mean, dim=0) > 0.99
                    assert digits == "auto" or not torch.equal(rough.optimiser.mean, exact.optimiser.mean)

    def test_networks_of_any_shape_match_plain_torch(self):
        random = torch.Generator().manual_seed(0)
        plain = {torch.relu_: torch.relu, kernels.normalised_relu: lambda x: F.layer_norm(x, x.shape[-1:]).relu()}
        # Networks, rows and outputs. The last two are cut into blocks.
        for networks, rows, outputs in [(1, 1, 1), (2, 9, 1), (3, 9, 2), (2, 9, 8), (7, 3001, 2), (2, 20_001, 1)]:
            for fast, slow in plain.items():
                with self.subTest(f"{networks} {rows} {outputs} {fast.__name__}"):
                    inputs = [torch.randn(networks, rows, 3, generator=random)]
                    inputs += initial_layers([3, 32, 32, outputs], networks, random)
                    x, *layers = inputs = [tensor.to(self.device).requires_grad_() for tensor in inputs]
                    wanted = slow(slow(x @ layers[0] + layers[1]) @ layers[2] + layers[3]) @ layers[4] + layers[5]
                    got = forward(layers, x, fast)
                    assert_close(got, wanted, atol=1e-4, rtol=1e-4)
                    gradients = (flatten(torch.autograd.grad(y.square().mean(), inputs)) for y in (got, wanted))
                    assert_close(*gradients, atol=1e-4, rtol=1e-3)


class TestOnCpu(OnAnyDevice, unittest.TestCase):
    device, tolerance = CPU, 0

    def test_native_bfloat16_products_round_as_their_stand_in_does(self):
        config, means = replace(SMALL, precision="bfloat16"), []
        for native in (False, True):
            with mock.patch.object(kernels, "has_bfloat16", return_value=native):
                means.append(trained(CQL(config, HEALTHY, 7, CPU), 6, captured=True).optimiser.mean)
        assert F.cosine_similarity(*means, dim=0) > 0.999

    def test_bfloat16_is_chosen_only_where_it_is_native_and_the_networks_are_wide(self):
        cuda = torch.device("cuda")
        for native, asked, units, device, wanted in [
            (None, "auto", 256, CPU, "float32"),
            ("avx512_bf16", "auto", 256, CPU, "float32"),
            ("amx_bf16", "auto", 256, CPU, "bfloat16"),
            ("amx_bf16", "auto", 64, CPU, "float32"),
            ("amx_bf16", "float32", 256, CPU, "float32"),
            ("a card's", "auto", 64, cuda, "tf32"),
            ("a card's", "auto", 256, cuda, "bfloat16"),
            (None, "auto", 256, cuda, "float32"),
        ]:
            with (
                mock.patch.object(precision, "has_bfloat16", return_value=bool(native)),
                mock.patch.object(torch.cpu, "get_capabilities", return_value={native: True}),
            ):
                assert precision.chosen_precision(asked, units, device) == wanted

    def test_the_card_with_most_free_memory_is_taken(self):
        memory = [(5, 80), (30, 40), (9, 80)]
        with mock.patch.multiple(torch.cuda, device_count=lambda: 3, mem_get_info=memory.__getitem__):
            assert freest_gpu() == torch.device("cuda", 1)

    def test_wider_networks_get_smaller_populations(self):
        wide = Config(3, 1, hidden_units=256, batch_size=256, settings={"sampled_actions": 10})
        sizes = [population_size(c, torch.device(name)) for name in ("cpu", "cuda") for c in (Config(3, 1), wide)]
        assert sizes == [4, 1, 64, 4]

    def test_a_driver_that_refuses_to_capture_costs_no_step(self):
        refusing = {name: mock.MagicMock() for name in ("Stream", "current_stream", "synchronize", "CUDAGraph")}
        refusing["stream"] = lambda stream: contextlib.nullcontext()
        refusing["graph"] = mock.Mock(side_effect=RuntimeError("operation not permitted\nCompile with ..."))
        count = torch.zeros(())
        with mock.patch.multiple(torch.cuda, **refusing), self.assertLogs("wakeline", "WARNING") as logs:
            captured = Captured(lambda: count.add_(1), torch.device("cuda"))
            assert [captured().item() for _ in range(6)] == [1, 2, 3, 4, 5, 6]
        assert logs.output[0].endswith("operation not permitted")


@unittest.skipUnless(torch.cuda.is_available(), "no GPU")
class TestOnGpu(OnAnyDevice, unittest.TestCase):
    device, tolerance = torch.device("cuda"), 1e-4

    def test_the_update_never_waits_for_the_card(self):
        for kind, config in LEARNERS:
            learner, transitions = (
                trained(kind(config, HEALTHY, 0, self.device), 1),
                random_transitions(self.device, config.discrete),
            )
            torch.cuda.set_sync_debug_mode("error")
            try:
                learner.update(transitions)
            finally:
                torch.cuda.set_sync_debug_mode("default")
            assert learner.optimiser.steps.item() == 2
