"""Which output holds which measurement at which set point, by how the tags move and what they are called."""

import re
import warnings
from dataclasses import dataclass, field

import numpy as np

from wakeline.logs.control.health import take_turns
from wakeline.logs.drafting.trends import Trends
from wakeline_core.names import words_of

_SET_POINT = r"sp|spt|stpt|sv|set|set ?point|setp|target|wanted|goal|ref|reference|soll\w*|rsp|csp"
_OUTPUT = (
    r"op|co|cv|mv|out|output|cmd|command|u|stell\w*|[a-z]{1,2}v(?= \d)|vlv|valve|damper|heater|pwm|duty|relay|relais"
    r"|pump|throttle|dose|action"
)
_MEASUREMENT = r"pv|meas|measured|measurement|ist\w*|[a-z]t(?= \d)"
_FEEDBACK = r"feedback|fbk?|fdbk|readback|rb|actual|sts|status"
_MODE = r"mode|auto|man|manual|run|running|enable[d]?|ena|on|sts|status|active|spd|speed|fan|occup\w+|state"
_IN_CHARGE = re.compile(r"a|aut\w*|r?cas\w*|run\w*|on|normal|remote", re.I)
FEWEST_MOVES = 12
SURE, SURE_ALONE = 0.3, 0.6  # Of an output's moves, that an error must explain; or a measurement with no set point.
NEAREST, MOST_LOADS = 4, 3
MOST_WEIGHED = 20_000  # Rows.


@dataclass
class FoundLoop:
    outputs: list[str]  # More than one in a split range.
    measurement: str
    set_point: str | None
    explained: float
    where: tuple[str, str] | None = None  # A tag, and a comparison.
    loads: list[str] = field(default_factory=list)

    @property
    def tags(self) -> list[str]:
        return [*self.outputs, self.measurement, *filter(None, [self.set_point])]


def _says(name: str, words: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=\d)|(?<=\d)(?=[a-z])", " ", words_of(name))
    return bool(re.search(rf"\b({words})\b", spaced))


def _stem(name: str) -> set[str]:
    """What is left of a name without its role and its unit."""
    words = re.findall(r"[^\W\d]+|\d+", words_of(re.sub(r"[(\[].*", "", name)))
    return {word for word in words if not re.fullmatch(f"{_SET_POINT}|{_OUTPUT}|{_MEASUREMENT}", word)}


def _kinship(one: set[str], other: set[str]) -> float:
    """Tags with different numbers are of different loops."""
    numbers = [{word for word in stem if word.isdigit()} for stem in (one, other)]
    if all(numbers) and numbers[0] != numbers[1]:
        return 0.0
    return 1.0 if one == other else len(one & other) / max(1, min(len(one), len(other))) * 0.8


def find_loops(trends: Trends) -> list[FoundLoop]:
    """The surest first."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        tags, loops = _Tags(trends), list[FoundLoop]()
        for _, loop in sorted(tags.candidates(), key=lambda scored: -scored[0]):
            # Only in a cascade has a tag two parts: one loop's output is another's set point.
            held = {tag for other in loops for tag in (other.measurement, *other.outputs)}
            wanted = {other.set_point for other in loops}
            is_outer = loop.explained > SURE_ALONE or loop.outputs[0] not in wanted
            is_new = not {loop.measurement, *loop.outputs} & held and loop.measurement not in wanted
            if is_outer and is_new and loop.set_point not in {other.measurement for other in loops}:
                loop.where = tags.condition(loop)
                loop.outputs += tags.sharing_the_range(loop, held)
                loops.append(loop)
        taken = {tag for loop in loops for tag in loop.tags}
        for loop in loops:
            loop.loads = tags.loads(loop, taken)
    return loops


class _Tags:
    def __init__(self, trends: Trends) -> None:
        self.trends, self.names = trends, trends.names
        values, self.moves = trends.values, trends.moves(trends.values)
        self.moving = np.nan_to_num(self.moves) != 0
        self.stems = [_stem(name) for name in self.names]
        self.levels = np.array([len(np.unique(own[~np.isnan(own)])) for own in values.T])
        self.numeric = np.array([name not in trends.texts for name in self.names])
        self.is_set_point, self.is_output, self.is_measurement, self.is_feedback = (
            np.array([_says(name, words) for name in self.names])
            for words in (_SET_POINT, _OUTPUT, _MEASUREMENT, _FEEDBACK)
        )
        self.is_output &= ~self.is_feedback & ~self.is_set_point
        inside = ((values > np.nanmin(values, axis=0)) & (values < np.nanmax(values, axis=0))) | (self.levels == 2)
        # Rows in which a controller's move shows whole.
        self.free = self.moving & inside & np.roll(inside, 1, axis=0)

    def candidates(self) -> list[tuple[float, FoundLoop]]:
        values, found = self.trends.values, []
        rests = self.moving.mean(axis=0) < 0.1
        can_act = self.numeric & ~self.is_feedback & (self.free.sum(axis=0) >= FEWEST_MOVES)
        can_act &= ~self.is_measurement | self.is_output
        outputs = np.flatnonzero(can_act)
        rows = np.flatnonzero(self.free[:, outputs].any(axis=1))[-MOST_WEIGHED:]
        weights = self.free[rows][:, outputs].astype(float)
        moves = np.nan_to_num(self.moves[rows][:, outputs]) * weights
        # A set point that is named after a measurement is no other's.
        measured = [self.stems[y] for y in np.flatnonzero(~self.is_set_point & ~self.is_output & (self.levels > 5))]
        closest = np.array([max((_kinship(stem, own) for own in measured), default=0) for stem in self.stems])
        closest *= self.is_set_point & (closest > 0.5)
        some = values[:: max(1, len(values) // 2000)]
        can_be_held = self.numeric & (self.levels > 5) & ~self.is_set_point & (self.is_measurement | ~self.is_output)
        for y in np.flatnonzero(can_be_held).tolist() if len(outputs) else ():
            kin = np.array([_kinship(self.stems[y], stem) for stem in self.stems])
            apart = np.nanquantile(np.abs(some - some[:, [y]]), 0.3, axis=0) / np.nanstd(some[:, y])
            # A set point that moves all the time is known only by the exact fit of an output to its error.
            near = self.numeric & ~self.is_measurement & ((apart < 2) | (self.is_set_point & (kin > 0.5)))
            near &= (np.arange(len(near)) != y) & ~self.is_output & ~self.is_feedback & (kin >= closest)
            unlike = apart - 2 * self.is_set_point * kin - 0.3 * rests
            alone = self._explained(y, None, rows, moves, weights)
            for r in [None, *sorted(np.flatnonzero(near).tolist(), key=unlike.__getitem__)[:NEAREST]]:
                explained = alone if r is None else self._explained(y, r, rows, moves, weights)
                is_named = r is not None and self.is_set_point[r]
                for u, fit, fit_alone in zip(outputs, explained, alone, strict=True):
                    named = self.is_output[u] and not self.is_output[y]
                    if u in (y, r) or (r is not None and not (is_named or rests[r] or (fit > 0.9 and apart[r] < 1))):
                        continue
                    # A set point is an output only in a cascade, where it moves all the time.
                    if (self.is_set_point[u] and (fit < SURE_ALONE or rests[u])) or (
                        rests[u] and self.levels[u] > 2 and not named and not (r is not None and rests[r])
                    ):
                        continue
                    by_name = named and (kin[u] > 0.3 or len(outputs) <= 2 or (is_named and kin[r] > 0.5))
                    if not (by_name or fit > (SURE_ALONE if r is None else SURE - 0.2 * (named and is_named))):
                        continue
                    score = fit + 0.3 * named + 0.4 * kin[u] * named - 0.5 * self.is_output[y]
                    if r is not None:
                        score += 0.02 * rests[r] - 0.05 * min(apart[r], 2) + is_named * (0.1 + 0.6 * kin[r])
                        score += 0.04 * (fit > fit_alone + 1e-3)
                    wanted = None if r is None else self.names[r]
                    found.append((score, FoundLoop([self.names[u]], self.names[y], wanted, float(fit))))
        return found

    def _explained(self, y: int, r: int | None, rows: np.ndarray, moves: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each output, the share of its moves that a PID on this error accounts for, beyond chance."""
        values, rise = self.trends.values, self.moves[:, y]
        error = (np.nanmean(values[:, y]) if r is None else values[:, r]) - values[:, y]
        terms = [error[rows], rise[rows], rise[rows - 1], np.ones(len(rows)) if r is None else self.moves[rows, r]]
        design = np.nan_to_num(np.column_stack(terms))
        design /= np.abs(design).max(axis=0) + 1e-30
        gram = (weights.T @ (design[:, :, None] * design[:, None]).reshape(len(rows), -1)).reshape(-1, 4, 4)
        both = moves.T @ design
        fitted = np.linalg.solve(gram + 1e-9 * np.eye(4), both[..., None])[..., 0]
        share, count = (fitted * both).sum(axis=1) / (np.square(moves).sum(axis=0) + 1e-30), weights.sum(axis=0)
        return 1 - (1 - share) * count / np.maximum(count - 8, 1)

    def condition(self, loop: FoundLoop) -> tuple[str, str] | None:
        """A mode or running tag, under whose other values the output rests or the error is far larger."""
        trends, best = self.trends, (0.0, None)
        moving, y = self.moving[:, self.names.index(loop.outputs[0])], self.names.index(loop.measurement)
        error = (
            np.abs(trends[loop.set_point] - trends[loop.measurement])
            if loop.set_point
            else 0 * trends[loop.measurement]
        )
        for place, name in enumerate(self.names):
            values, kin = trends[name], _kinship(self.stems[y], self.stems[place])
            is_others = not kin and any(word.isdigit() for word in self.stems[place])
            if name in loop.tags or np.isnan(values).mean() > 0.1 or is_others or not _says(name, _MODE):
                continue
            if name in trends.texts:
                kept = [text for text in trends.texts[name] if _IN_CHARGE.fullmatch(text)]
                ways = {f"in {kept!r}": np.isin(values, [trends.texts[name].index(text) for text in kept])}
            elif self.levels[place] <= 4:
                ways = {f"== {level:g}": values == level for level in np.unique(values[~np.isnan(values)])}
            else:
                ways = {"> 0": values > 0} if np.nanmin(values) == 0 else {}
            for test, on in ways.items():
                off = ~on & ~np.isnan(values)
                if off.sum() < 5 or on.mean() < 0.1:
                    continue
                stiller = 1 - moving[off].mean() / max(moving[on].mean(), 1e-9)
                is_lost = np.nanmedian(error[off]) > 3 * np.nanmedian(error[on]) and stiller > 0.3
                if (name in trends.texts or stiller > 0.8 or is_lost) and (
                    score := 1 + kin + stiller * off.mean()
                ) > best[0]:
                    best = score, (name, test)  # type: ignore[assignment]
        return best[1]

    def sharing_the_range(self, loop: FoundLoop, held: set[str]) -> list[str]:
        """Other outputs that move when this one does not, in a log too small to hold other loops for them."""
        found = [self.names.index(loop.outputs[0])]
        y = self.stems[self.names.index(loop.measurement)]
        outputs = np.flatnonzero(self.is_output & (self.levels > 2)).tolist()
        # One that joins may be the neighbour of an earlier one.
        for place in (place for last in range(len(outputs)) for place in outputs[max(0, last - 3) : last + 1]):
            name = self.names[place]
            is_others = any(word.isdigit() for word in self.stems[place]) and not _kinship(y, self.stems[place])
            if name in held or name in loop.tags or is_others or (loop.where and name == loop.where[0]):
                continue
            twins = (abs(_correlation(self.moves[:, place], self.moves[:, other])) > 0.8 for other in found)
            if any(take_turns(self.moving[:, place], self.moving[:, other]) for other in found) and not any(twins):
                found.append(place)
        return [self.names[place] for place in found[1:]]

    def loads(self, loop: FoundLoop, taken: set[str]) -> list[str]:
        """Of a few tags that are left, all but echoes of the loop's own. Of many, those that the output answers."""
        trends, found = self.trends, {}
        places = np.flatnonzero(self.numeric & (self.levels > 5) & ~self.is_output & ~self.is_set_point)
        spare = [name for place in places if (name := self.names[place]) not in taken]
        output, lag = trends[loop.outputs[0]], int(np.clip(len(trends.follows) // 200, 1, 60))
        for name in spare:
            if max(abs(_correlation(trends[name], trends[own])) for own in (loop.outputs[0], loop.measurement)) < 0.97:
                found[name] = abs(_correlation(*(own[lag:] - own[:-lag] for own in (trends[name], output))))
        least = 0 if len(spare) <= MOST_LOADS + 1 else 0.22
        return sorted((name for name in found if found[name] >= least), key=lambda name: -found[name])[:MOST_LOADS]


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    known = ~np.isnan(one + other)
    return float(np.nan_to_num(np.corrcoef(one[known], other[known])[0, 1])) if known.sum() > 2 else 0.0
