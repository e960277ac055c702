"""Works out which output holds which measurement at which set point, by how the tags move and what they are called."""

import functools
import itertools
import warnings
from dataclasses import dataclass, field

import numpy as np

from wakeline.control.coupling import is_a_load, past_of
from wakeline.control.health import alternate
from wakeline.control.pid_recovery import RESTING_ROWS
from wakeline.control.tag_names import (
    FEEDBACK,
    IN_CHARGE,
    MEASUREMENT,
    MODE,
    OUTPUT,
    OVERRULED,
    SET_POINT,
    kinship,
    says,
    stem_of,
)
from wakeline.drafting.error_fit import ErrorFit
from wakeline.drafting.guesses import only_counts
from wakeline.drafting.trends import Trends

FEWEST_MOVES = 12  # Of an output, for a fit of a law to mean anything.
SURE, SURE_ALONE = 0.3, 0.6  # Of an output's moves, that an error must explain; or a measurement with no set point.
EXACT, SLIGHT = 0.9, 0.03  # Shares of an output's moves: a fit that needs no other sign, and one that needs all.
NAMED = 10  # The score of a controller's own three tags, which is above that of any fit.
NEAREST, MOST_LOADS = 4, 3  # The set points that are tried for a measurement, and the loads of a draft.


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


def find_loops(trends: Trends) -> list[FoundLoop]:
    """Returns the loops, the surest first."""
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
        pasts = [past_of(np.column_stack([trends[tag] for tag in loop.tags])) for loop in loops]
        # What another loop moves, this one may move through it.
        is_free = functools.cache(lambda tag: all(is_a_load(trends[tag], past, trends.follows) for past in pasts))
        for loop in loops:
            loop.loads = list(itertools.islice(filter(is_free, tags.loads(loop, taken)), MOST_LOADS))
    return loops


class _Tags:
    def __init__(self, trends: Trends) -> None:
        self.trends, self.names = trends, trends.names
        values, self.moves = trends.values, trends.moves(trends.values)
        self.moving = np.nan_to_num(self.moves) != 0
        self.stems = [stem_of(name) for name in self.names]
        self.levels = np.array([len(np.unique(own[~np.isnan(own)])) for own in values.T])
        self.numeric = np.array([name not in trends.texts for name in self.names])
        self.is_set_point, self.is_output, self.is_measurement, self.is_feedback = (
            np.array([says(name, words) for name in self.names]) for words in (SET_POINT, OUTPUT, MEASUREMENT, FEEDBACK)
        )
        self.is_output &= ~self.is_feedback & ~self.is_set_point
        inside = ((values > np.nanmin(values, axis=0)) & (values < np.nanmax(values, axis=0))) | (self.levels == 2)
        # Rows in which a controller's move shows whole.
        free = self.moving & inside & np.roll(inside, 1, axis=0)
        self.rests = self.moving.mean(axis=0) < 0.1
        # What only ever rises or falls is a counter, or else a set point's ramp.
        self.wanders = self.numeric & ~np.array([only_counts(own) for own in values.T])
        self.fit = ErrorFit(trends, free, np.flatnonzero(self.wanders & (free.sum(axis=0) >= FEWEST_MOVES)))
        self.some = values[:: max(1, len(values) // 2000)]
        self.apart = {y: self._apart(y) for y in np.flatnonzero(self.wanders & (self.levels > 5)).tolist()}
        self.followed = {(y, r): plainly for y in self.apart for r, plainly in self._followed_by(y).items()}
        self.triples = self._named_triples()
        self._overrule_names()
        self._mark_echoes()

    def _apart(self, y: int) -> np.ndarray:
        """Returns how far each tag mostly is from this one, in this one's spread."""
        return np.nanquantile(np.abs(self.some - self.some[:, [y]]), 0.3, axis=0) / np.nanstd(self.some[:, y])

    def _followed_by(self, y: int) -> dict[int, float]:
        """Returns resting tags, and how plainly: by going with their steps, or else by averaging just what they are."""
        found, measured = {}, self.some[:, y]
        for r in np.flatnonzero(self.numeric & self.rests & (self.apart[y] < 1) & ~self.rests[y]).tolist():
            error = self.some[:, r] - measured
            alike = _correlation(measured, self.some[:, r]) if self.levels[r] > 1 else 0
            centred = 1 - abs(np.nanmean(error)) / np.nanstd(measured)
            if min(np.mean(error > 0), np.mean(error < 0)) > 0.15 or alike > 0.5:  # A limit has it all on one side.
                found[r] = max(centred, 0) ** 2 * (self.levels[r] == 1 or alike > 0.1) + 2 * max(alike, 0)
        return {r: found[r] for r in sorted(found, key=lambda r: -found[r])[:NEAREST] if found[r]}

    def _is_the_error(self, tag: int, y: int, r: int) -> bool:
        error, own = self.some[:, r] - self.some[:, y], self.some[:, tag]
        return bool(min(np.nanmean(np.abs(own - sign * error)) for sign in (1, -1)) < 0.05 * np.nanstd(own))

    def _named_triples(self) -> list[tuple[int, int, int]]:
        """Returns the outputs, measurements and set points that share one name, as a controller's own tags do."""
        roles, found = np.array([self.is_output, self.is_measurement, self.is_set_point]), []
        for stem in {frozenset(stem) for stem in self.stems if stem}:
            own = roles & (roles.sum(axis=0) == 1) & [stem == other for other in self.stems] & self.numeric
            u, y, r = own.argmax(axis=1).tolist()
            are_flags = self.levels[[u, y]].max() <= 2  # Such as each tag's quality.
            if (own.sum(axis=1) == 1).all() and self.moving[:, u].sum() >= FEWEST_MOVES and not are_flags:
                found.append((u, y, r))
        return sorted(found)

    def _named_loop(self, u: int, y: int, r: int) -> tuple[float, FoundLoop]:
        fit = float(self.fit.of(y, r)[self.fit.outputs == u].sum())
        return NAMED + fit, FoundLoop([self.names[u]], self.names[y], self.names[r], fit)

    def _overrule_names(self) -> None:
        """`T_out` and `CV` may be measurements. A tag that a PID plainly holds at another is one, whatever its name."""
        plain = [
            (fit + 0.1 * plainly - 0.02 * self.is_feedback[u] + 0.02 * self.is_output[u], u, y, r)
            for (y, r), plainly in self.followed.items()
            for u, fit, alone in zip(self.fit.outputs, self.fit.of(y, r), self.fit.of(y, None), strict=True)
            # A flow goes with its valve's position, but not with how far that is from the command.
            if fit > EXACT and u not in (y, r) and (self.levels[r] == 1 or 1 - fit < (1 - alone) / 2)
            if (self.levels[u] == 2 or not self.rests[u]) and not self._is_the_error(u, y, r)
        ]
        settled = {tag for triple in self.triples for tag in triple}
        for _, u, y, r in sorted(plain, reverse=True):
            if not {u, y} & settled:
                settled |= {u, y}
                self.is_output[[y, r]] = self.is_feedback[[u, y, r]] = False
                self.is_measurement[[u, y, r]] = False, True, False
                self.is_set_point[y] = False

    def _mark_echoes(self) -> None:
        """A relay's error fits its status as well as its command, but the status switches just after it."""
        relays = [own for own in self.fit.outputs if self.levels[own] == 2]
        switches = np.sign(np.nan_to_num(self.moves[:, relays]))
        soon_after = sum(switches[:-lag].T @ switches[lag:] for lag in (1, 2, 3))
        counts = np.count_nonzero(switches, axis=0)
        echoes = (soon_after > 0.9 * np.maximum.outer(counts, counts)).any(axis=0)
        self.is_feedback[relays] |= echoes & ~self.is_output[relays]

    def candidates(self) -> list[tuple[float, FoundLoop]]:
        found, rests, outputs = [self._named_loop(*triple) for triple in self.triples], self.rests, self.fit.outputs
        can_act = ~self.is_feedback & (~self.is_measurement | self.is_output)
        few = can_act[outputs].sum() <= 2
        # A set point that is named after a measurement is no other's.
        measured = [self.stems[y] for y in np.flatnonzero(~self.is_set_point & ~self.is_output & (self.levels > 5))]
        closest = np.array([max((kinship(stem, own) for own in measured), default=0) for stem in self.stems])
        closest *= self.is_set_point & (closest > 0.5)
        can_be_held = ~self.is_set_point & (self.is_measurement | ~self.is_output)
        for y, apart in ((y, apart) for y, apart in self.apart.items() if can_be_held[y]):
            kin = np.array([kinship(self.stems[y], stem) for stem in self.stems])
            # A set point that moves all the time is known only by the exact fit of an output to its error.
            near = self.numeric & ~self.is_measurement & ((apart < 2) | (self.is_set_point & (kin > 0.5)))
            near &= (np.arange(len(near)) != y) & ~self.is_output & ~self.is_feedback & (kin >= closest)
            followed = np.array([self.followed.get((y, r), 0) for r in range(len(near))])
            unlike = apart - 2 * self.is_set_point * kin - 0.3 * rests - 0.3 * followed
            alone = self.fit.of(y, None)
            for r in [None, *sorted(np.flatnonzero(near).tolist(), key=unlike.__getitem__)[:NEAREST]]:
                explained, is_followed = alone, r is not None and followed[r] > 0
                if r is not None:
                    explained = self.fit.at_best(y, r) if is_followed else self.fit.of(y, r)
                is_named, trails = r is not None and self.is_set_point[r], 0 if r is None else self._trails(y, r)
                # Among many tags, some go together anyhow. So with no plain set point, it takes a name or an integral.
                is_plain = r is not None and (is_named or rests[r])
                integrates = np.ones(len(outputs), bool) if few or is_plain else self.fit.integrates(y, r)
                for u, fit, fit_alone, sums in zip(outputs, explained, alone, integrates, strict=True):
                    named = self.is_output[u] and not self.is_output[y]
                    is_read_back = r is None and self.is_feedback[y] and apart[u] < 0.1
                    if u in (y, r) or not can_act[u] or is_read_back:
                        continue
                    if r is not None and not (is_plain or (fit > EXACT and apart[r] < 1 and (sums or named))):
                        continue
                    # A set point is an output only in a cascade, where it moves all the time.
                    if (self.is_set_point[u] and (fit < SURE_ALONE or rests[u])) or (
                        rests[u] and self.levels[u] > 2 and not named and not (r is not None and rests[r])
                    ):
                        continue
                    by_name = named and (kin[u] > 0.3 or few or (is_named and kin[r] > 0.5))
                    least = (
                        SURE - 0.2 * (named and is_named)
                        if r is not None
                        else SURE_ALONE
                        if few
                        else EXACT
                        if sums
                        else np.inf
                    )
                    if not (by_name or fit > (SLIGHT if is_followed and few else least)):
                        continue
                    score = fit + 0.3 * named + 0.4 * kin[u] * named - 0.5 * self.is_output[y]
                    if r is not None:
                        if self._is_the_error(u, y, r):
                            continue
                        score += 0.02 * rests[r] - 0.05 * min(apart[r], 2) + is_named * (0.1 + 0.6 * kin[r])
                        score += 0.04 * (fit > fit_alone + 1e-3) + 0.1 * followed[r] + 0.03 * trails
                    wanted = None if r is None else self.names[r]
                    found.append((score, FoundLoop([self.names[u]], self.names[y], wanted, float(fit))))
        return found

    def _trails(self, y: int, r: int) -> float:
        """An error fits either way round, but a measurement moves towards its set point, which moves away."""
        if self.rests[r]:
            return 0.0
        error = (self.trends.values[:, r] - self.trends.values[:, y])[:-1]
        return sum(_correlation(error, self.moves[1:, own]) for own in (y, r))

    def condition(self, loop: FoundLoop) -> tuple[str, str] | None:
        """Finds a mode or running tag, under whose other values the output rests or the error is far larger."""
        trends, best = self.trends, (0.0, None)
        moving, y = self.moving[:, self.names.index(loop.outputs[0])], self.names.index(loop.measurement)
        error = (
            np.abs(trends[loop.set_point] - trends[loop.measurement])
            if loop.set_point
            else 0 * trends[loop.measurement]
        )
        for place, name in enumerate(self.names):
            values, kin = trends[name], kinship(self.stems[y], self.stems[place])
            is_others = not kin and any(word.isdigit() for word in self.stems[place])
            is_named = says(name, MODE) and not is_others
            if name in loop.tags or np.isnan(values).mean() > 0.1:
                continue
            if name in trends.texts:
                lively = {
                    text: np.nan_to_num(moving[values == at].mean()) for at, text in enumerate(trends.texts[name])
                }
                kept = [
                    text
                    for text, share in lively.items()
                    if IN_CHARGE.fullmatch(text) or (share > max(lively.values()) / 2 and not OVERRULED.fullmatch(text))
                ]
                ways = {f"in {kept!r}": np.isin(values, [trends.texts[name].index(text) for text in kept])}
            elif self.levels[place] <= 4:
                ways = {f"== {level:g}": values == level for level in np.unique(values[~np.isnan(values)])}
            else:
                ways = {"> 0": values > 0} if is_named and np.nanmin(values) == 0 else {}
            for test, on in ways.items():
                off = ~on & ~np.isnan(values)
                if off.sum() < 5 or on.mean() < 0.1:
                    continue
                stiller = 1 - moving[off].mean() / max(moving[on].mean(), 1e-9)
                if is_named:
                    is_lost = np.nanmedian(error[off]) > 3 * np.nanmedian(error[on]) and stiller > 0.3
                    fits = name in trends.texts or stiller > 0.8 or is_lost
                else:  # With no name to go by, it must mark the output's long rests, and most of them.
                    is_long = off.sum() > RESTING_ROWS * np.count_nonzero(np.diff(off)) / 2
                    fits = is_long and stiller > 0.9 and off[~moving].mean() > 0.6 and moving[on].mean() > 0.5
                if fits and (score := 1 + is_named + kin + stiller * off.mean()) > best[0]:
                    best = score, (name, test)  # type: ignore[assignment]
        return best[1]

    def sharing_the_range(self, loop: FoundLoop, held: set[str]) -> list[str]:
        """Returns other outputs that move when this one does not, in a log too small to hold other loops for them."""
        found = [self.names.index(loop.outputs[0])]
        y = self.stems[self.names.index(loop.measurement)]
        acts = self.is_output.copy()
        if loop.set_point:  # With no name to go by, one that answers the same error.
            fits = self.fit.of(self.names.index(loop.measurement), self.names.index(loop.set_point))
            acts[self.fit.outputs] |= (fits > SURE_ALONE) & ~(self.is_feedback | self.is_measurement)[self.fit.outputs]
        outputs = np.flatnonzero(acts & (self.levels > 2)).tolist()
        # One that joins may be the neighbour of an earlier one.
        for place in (place for last in range(len(outputs)) for place in outputs[max(0, last - 3) : last + 1]):
            name = self.names[place]
            is_others = any(word.isdigit() for word in self.stems[place]) and not kinship(y, self.stems[place])
            is_others &= self.is_output[place]
            if name in held or name in loop.tags or is_others or (loop.where and name == loop.where[0]):
                continue
            twins = (abs(_correlation(self.moves[:, place], self.moves[:, other])) > 0.8 for other in found)
            if any(alternate(self.moving[:, place], self.moving[:, other]) for other in found) and not any(twins):
                found.append(place)
        return [self.names[place] for place in found[1:]]

    def loads(self, loop: FoundLoop, taken: set[str]) -> list[str]:
        """Returns the possible loads: of a few tags that are left, all but echoes of the loop's own. Of many, those
        that the output answers.
        """
        trends, found = self.trends, {}
        places = np.flatnonzero(self.wanders & (self.levels > 5) & ~self.is_output & ~self.is_set_point)
        spare = [name for place in places if (name := self.names[place]) not in taken]
        output, lag = trends[loop.outputs[0]], int(np.clip(len(trends.follows) // 200, 1, 60))
        measured = trends[loop.measurement]
        echoed = output, measured, trends[loop.set_point] - measured if loop.set_point else measured
        for name in spare:
            if max(abs(_correlation(trends[name], own)) for own in echoed) < 0.97:
                found[name] = abs(_correlation(*(own[lag:] - own[:-lag] for own in (trends[name], output))))
        least = 0 if len(spare) <= MOST_LOADS + 1 else 0.22
        return sorted((name for name in found if found[name] >= least), key=lambda name: -found[name])


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    known = ~np.isnan(one + other)
    return float(np.nan_to_num(np.corrcoef(one[known], other[known])[0, 1])) if known.sum() > 2 else 0.0


def drives(trends: Trends, outer: FoundLoop, inner: FoundLoop) -> bool:
    """Says whether one loop drives another, as in a cascade. The outer output may be logged beside the inner set point,
    and in another unit.
    """
    wanted = inner.set_point
    with np.errstate(all="ignore"):
        return wanted is not None and any(_correlation(trends[own], trends[wanted]) > 0.9999 for own in outer.outputs)
