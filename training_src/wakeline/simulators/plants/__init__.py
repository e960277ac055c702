"""Holds small plants whose true returns are known: for the demo, and to test the judge. No job picks with one."""

from wakeline.simulators.plants.chemical import Reactor, TwoTanks
from wakeline.simulators.plants.mechanical import GoalCartPole
from wakeline.simulators.plants.plant import Plant
from wakeline.simulators.plants.stock import ServerPool, Warehouse
from wakeline.simulators.plants.thermal import Boiler, Room, Shower

PLANTS: dict[str, Plant] = {
    "cart-pole": GoalCartPole(),
    "room": Room(),
    "reactor": Reactor(),
    "warehouse": Warehouse(),
    "shower": Shower(),
    "boiler": Boiler(),
    "two-tanks": TwoTanks(),
    "server-pool": ServerPool(),
}
