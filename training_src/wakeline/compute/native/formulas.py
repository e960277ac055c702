"""Holds what torch's elementwise operators compute, by their names, with their arguments in torch's order.

Each keeps NaN as torch does, since that is how a diverged learner is found.
"""

import math
from collections.abc import Callable, Sequence

from wakeline.compute.native.code import Number, Vector

_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375  # A whole number times the first is exact.
_ROUNDER = 1.5 * 2**23  # Added to a float, it leaves the nearest whole number in the lowest bits.


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, coefficient)
    return total


def _exponential(x: Vector) -> tuple[Vector, Vector]:
    """Returns `power` and `rest`, where exp(x) is `power * (1 + rest)`, for x from -88 to 88."""
    shifted = x.times_plus(1 / math.log(2), _ROUNDER)
    whole = shifted - _ROUNDER
    left = whole.times_plus(-_LN2_LOW, whole.times_plus(-_LN2_HIGH, x))
    power = shifted.cast("bitcast", "i32").binary("add", 127).binary("shl", 23).cast("bitcast", "float")
    return power, left * _polynomial(left, [1 / math.factorial(n) for n in range(1, 8)])


def _within(x: Vector, limit: float) -> Vector:
    return (x > limit).choose(limit, (x < -limit).choose(-limit, x))


def exp(x: Vector) -> Vector:
    power, rest = _exponential(_within(x, 88))
    return (x > 88).choose(math.inf, power.times_plus(rest, power))


def _expm1(x: Vector) -> Vector:
    power, rest = _exponential(_within(x, 20))
    return power.times_plus(rest, power - 1)


def tanh(x: Vector) -> Vector:
    less_one = _expm1(x * 2)
    return less_one / (less_one + 2)


def _log_near_one(ratio: Vector) -> Vector:
    """Returns log((1 + ratio) / (1 - ratio)), for a ratio up to a third."""
    return ratio * _polynomial(ratio * ratio, [2 / n for n in range(1, 15, 2)])


def log(x: Vector) -> Vector:
    bits = x.cast("bitcast", "i32")
    exponent = bits.binary("sub", 0x3F3504F3).binary("ashr", 23)  # So that the rest is near 1.
    rest = bits.binary("sub", exponent.binary("shl", 23)).cast("bitcast", "float")
    found = exponent.cast("sitofp", "float").times_plus(math.log(2), _log_near_one((rest - 1) / (rest + 1)))
    return (x > 0).choose((x < math.inf).choose(found, x), (x >= 0).choose(x.like(-math.inf), math.nan))


def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(-x))


def softplus(x: Vector, beta: Vector, threshold: Vector) -> Vector:
    small = exp(-abs(scaled := x * beta))
    return (scaled > threshold).choose(x, (maximum(scaled, 0) + _log_near_one(small / (small + 2))) / beta)


def maximum(a: Vector, b: Number) -> Vector:
    return ((a > b) | a.compared("uno", a)).choose(a, b)


def minimum(a: Vector, b: Number) -> Vector:
    return ((a < b) | a.compared("uno", a)).choose(a, b)


def clamp(x: Vector, low: Vector | None, high: Vector | None) -> Vector:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def lerp(start: Vector, end: Vector, weight: Vector) -> Vector:
    """It is exact at both ends."""
    early = abs(weight) < 0.5
    return early.choose(weight, weight - 1).times_plus(end - start, early.choose(start, end))


def nan_to_num(x: Vector, nan: Vector | None, highest: Vector | None, lowest: Vector | None) -> Vector:
    finite = (x > _LARGEST).choose(highest or _LARGEST, (x < -_LARGEST).choose(lowest or -_LARGEST, x))
    return x.compared("uno", x).choose(nan or 0, finite)


def _is_set(x: Vector) -> Vector:
    return x.compared("une", 0)


_LARGEST = (2 - 2**-23) * 2**127
Formula = Callable[..., Vector]
# These hold for doubles too.
EXACT: dict[str, Formula] = {
    "copy": lambda x: x,
    "add": lambda a, b, alpha: b.times_plus(alpha, a),
    "sub": lambda a, b, alpha: (-b).times_plus(alpha, a),
    "rsub": lambda a, b, alpha: (-a).times_plus(alpha, b),
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "remainder": lambda a, b: a - (a / b).intrinsic("floor") * b,
    "neg": lambda x: -x,
    "abs": lambda x: abs(x),
    "sgn": lambda x: (x > 0).choose(1, (x < 0).choose(x.like(-1), 0)),
    "reciprocal": lambda x: 1 / x,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "addcmul": lambda x, a, b, value: (a * value).times_plus(b, x),
    "lerp": lerp,
    "maximum": maximum,
    "minimum": minimum,
    "clamp": clamp,
    "clamp_min": maximum,
    "clamp_max": minimum,
    "relu": lambda x: (x < 0).choose(0, x),
    "threshold_backward": lambda gradient, x, threshold: (x <= threshold).choose(0, gradient),
    "tanh_backward": lambda gradient, y: gradient * (-y).times_plus(y, 1),
    "sigmoid_backward": lambda gradient, y: gradient * (1 - y) * y,
    "where": lambda condition, a, b: _is_set(condition).choose(a, b),
    "masked_fill": lambda x, mask, value: _is_set(mask).choose(value, x),
    "logical_and": lambda a, b: _is_set(a) & _is_set(b),
    "logical_or": lambda a, b: _is_set(a) | _is_set(b),
    "logical_not": lambda x: x.compared("oeq", 0),
    "isnan": lambda x: x.compared("uno", x),
    "gt": lambda a, b: a > b,
    "lt": lambda a, b: a < b,
    "ge": lambda a, b: a >= b,
    "le": lambda a, b: a <= b,
    "eq": lambda a, b: a.compared("oeq", b),
    "ne": lambda a, b: a.compared("une", b),
    # The rest are parts of larger operators.
    "adam_square": lambda square, gradient, kept, fresh: (gradient * fresh).times_plus(gradient, square * kept),
    "adam_step": lambda value, mean, square, size, root, eps: (
        value - size * mean / (square.intrinsic("sqrt") * root + eps)
    ),
}
FORMULAS: dict[str, Formula] = EXACT | {
    "adam_size": lambda steps, log_decay, rate: -rate / _expm1(steps * log_decay),
    "adam_root": lambda steps, log_decay: 1 / (-_expm1(steps * log_decay)).intrinsic("sqrt"),
    "exp": exp,
    "exp_below": lambda x, top: x.compared("oeq", top).choose(1, exp(x - top)),
    "log_above": lambda total, top: log(total) + top,
    "log": log,
    "tanh": tanh,
    "sigmoid": sigmoid,
    "softplus": softplus,
    "nan_to_num": nan_to_num,
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": lambda gradient, x: gradient * (own := sigmoid(x)) * x.times_plus(1 - own, 1),
    "softplus_backward": lambda gradient, x, beta, threshold: (x * beta > threshold).choose(
        gradient, gradient * sigmoid(x * beta)
    ),
}
FOLDS: dict[str, Callable[[Vector, Vector], Vector]] = {"sum": lambda a, b: a + b, "amax": maximum, "amin": minimum}
NEUTRAL = {"sum": 0.0, "amax": -math.inf, "amin": math.inf}
