"""Gives each of the plant's nodes its one part, and refuses a node that is given two."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from wakeline.live.link import node_id
from wakeline.live.settings import LiveSettings
from wakeline_core.errors import Refusal, quoted


@dataclass(frozen=True)
class Tags:
    columns: dict[str, str]  # The nodes that are logged, by their names.
    commands: list[str]  # For each action, where it is written. Without --write, where it is read.
    switches: tuple[str, ...]  # With --write: the enable tag and the heartbeat.

    @classmethod
    def of(cls, settings: LiveSettings, states: Sequence[str], actions: Sequence[str]) -> Self:
        columns = {name: node_id(settings.node_of(name)) for name in (*states, *actions, *settings.tags)}
        if not settings.write:
            return cls(columns, [columns[name] for name in actions], ())
        commands = [node_id(settings.commands.get(name, columns[name])) for name in actions]
        enable, heartbeat = node_id(str(settings.enable)), node_id(str(settings.heartbeat))
        parts = [(quoted(name), columns[name]) for name in (*states, *actions)]
        parts += [(f"--command {n}", node) for n, node in zip(actions, commands, strict=True) if node != columns[n]]
        taken: dict[str, str] = {}
        for part, node in (*parts, ("--enable", enable), ("--heartbeat", heartbeat)):
            if taken.setdefault(node, part) != part:
                raise Refusal(f"{taken[node]} and {part} are the same node, {quoted(node)}. Give each its own tag.")
        return cls(columns, commands, (enable, heartbeat))

    @property
    def written(self) -> list[str]:
        return [*self.commands, self.switches[1]] if self.switches else []

    @property
    def all(self) -> list[str]:
        return list(dict.fromkeys([*self.columns.values(), *self.commands, *self.switches]))
