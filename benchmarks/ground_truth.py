"""The logs that the judge is measured on. A score is 0 for the logged controller and 100 for the expert."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wakeline.simulators import PLANTS, Plant

MISLEADING_PLANT = "boiler"  # Its operator acts on a disturbance that is not logged.


@dataclass(frozen=True)
class Log:
    plant_name: str
    skill: float
    noise: float
    episodes: int
    seed: int = 0

    @property
    def plant(self) -> Plant:
        return PLANTS[self.plant_name]

    def write(self, folder: Path) -> Path:
        controller = self.plant.controller(self.skill, self.noise, self.seed)
        return self.plant.write_job(folder, controller, self.episodes, self.seed + 1)

    @cached_property
    def logged_return(self) -> float:
        return self.plant.mean_return(self.plant.controller(self.skill, self.noise))

    @cached_property
    def point(self) -> float:
        """The return that one point of score is worth."""
        return (self.plant.mean_return(self.plant.controller()) - self.logged_return) / 100

    def score(self, true_return: float) -> float:
        return (true_return - self.logged_return) / self.point

    def __str__(self) -> str:
        return f"{self.plant_name}, skill {self.skill}, noise {self.noise}, {self.episodes} episodes"
