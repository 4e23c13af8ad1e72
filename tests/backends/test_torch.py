import math

import numpy as np
import pytest

import autobatch
from autobatch import random
from autobatch.engines import NativeEngine
from autobatch.engines.stackless.execution import Execution
from benchmarks.workloads import scalar, tensor

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


def test_tensors_come_back_on_their_device(device):
    found = autobatch.batch(scalar.fibonacci)(torch.arange(6, 10, device=device))
    assert found.device.type == device and found.tolist() == [13, 21, 34, 55]


def test_cpu_tensors_that_need_no_gradient_run_natively_without_a_copy(monkeypatch):
    seen, run = [], NativeEngine.run
    monkeypatch.setattr(NativeEngine, "run", lambda *args: seen.append(args[2]) or run(*args))
    assert autobatch.batch(scalar.collatz)(n := torch.tensor([6, 27])).tolist() == [8, 111]
    assert seen[0][0].ctypes.data == n.data_ptr()


def test_loops_and_recursion_pass_gradcheck(device):
    def climb(x, weights, n):
        if n == 0:
            while x < 2:
                x = x * 1.5 + torch.sin(weights).sum() ** 2
            return x
        return climb(x, weights, n - 1) * math.sqrt(x) if x > 0.5 else 1 / x

    x, weights = (
        torch.tensor(v, dtype=torch.float64, device=device, requires_grad=True)
        for v in ([0.3, 0.9, 1.7], [0.1, 0.2])
    )
    batched = autobatch.batch(climb, in_axes=(0, None, 0))
    assert torch.autograd.gradcheck(lambda x, w: batched(x, w, np.array([2, 0, 3])), (x, weights))


def test_a_branch_not_taken_gives_no_nan(device):
    x = torch.tensor([0.0, 4.0], device=device, requires_grad=True)
    autobatch.batch(lambda x: torch.sqrt(x) if x > 0 else 3 * x)(x).sum().backward()
    assert x.grad.tolist() == [3, 0.25]


def test_a_network_of_modules_has_the_gradients_of_the_loop(device):
    torch.manual_seed(0)
    embed = torch.nn.Embedding(1000, 4).to(device)
    layers = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.LayerNorm(4)).to(device)

    def encode(children, words, node):
        if children[node, 0] < 0:
            return embed(words[node])
        parts = [encode(children, words, children[node, side]) for side in range(2)]
        return layers(torch.cat(parts))

    trees = tensor.CASES["tree_network"][1](np.random.default_rng(0), 4)
    trees = [torch.tensor(x, device=device) for x in trees]
    found, expected = (
        torch.autograd.grad(x[:, 0].sum(), [embed.weight, *layers.parameters()])
        for x in (autobatch.batch(encode)(*trees), torch.stack([*map(encode, *trees)]))
    )
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("engine", ["native", "masked"])
def test_an_engine_without_gradients_says_so(engine):
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    found = autobatch.batch(lambda x: x * x, engine=engine)(x)
    with pytest.raises(NotImplementedError, match="stackless"):
        found.sum().backward()


def test_a_failing_member_raises_its_own_exception(device):
    with pytest.raises(ZeroDivisionError, match="member 1 "):
        autobatch.batch(lambda n: 6 // n, engine="stackless")(torch.tensor([2, 0], device=device))


def test_the_host_waits_for_the_device_at_most_once_a_step(monkeypatch):
    events, step, wait = [], Execution._step, autobatch.TorchBackend.to_numpy
    monkeypatch.setattr(Execution, "_step", lambda *x: events.append("step") or step(*x))
    monkeypatch.setattr(
        autobatch.TorchBackend, "to_numpy", lambda *x: events.append("wait") or wait(*x)
    )
    autobatch.batch(scalar.collatz, engine="stackless")(torch.arange(1, 9))
    assert "wait" in events and "waitwait" not in "".join(events)


def test_a_member_has_the_random_stream_that_it_has_on_numpy(device):
    roll = autobatch.batch(lambda key: random.Generator(key).integers(10**9), engine="stackless")
    keys = random.keys(0, 4)
    assert roll(torch.tensor(keys, device=device)).tolist() == roll(keys).tolist()
