"""Says what a tag's name suggests of its part in a loop."""

import re

from wakeline_core.names import words_of

SET_POINT = r"sp|spt|stpt|sv|set|set ?point|setp|target|wanted|goal|ref|reference|soll\w*|rsp|csp|desired"
OUTPUT = (
    r"op|co|cv|mv|out|output|cmd|command|u|stell\w*|[a-z]{1,2}v(?= \d)|vlv|valve|damper|heater|pwm|duty|relay|relais"
    r"|pump|throttle|dose|action"
)
MEASUREMENT = r"pv|meas|measured|measurement|ist\w*|[a-z]t(?= \d)"
LEVEL = r"level|lvl|niveau|füllstand|l(i?r?ca?|i?t|i)(?= \d)"
FEEDBACK = r"feedback|fbk?|fdbk|readback|rb|actual|sts|status"
MODE = r"mode|auto|man|manual|run|running|enable[d]?|ena|on|sts|status|active|spd|speed|fan|occup\w+|state"
IN_CHARGE = re.compile(r"a|aut\w*|r?cas\w*|run\w*|on|normal|remote", re.I)
OVERRULED = re.compile(r"m|i?man\w*|hand|off|stop\w*|lo|local|track\w*|oos", re.I)


def says(name: str, words: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=\d)|(?<=\d)(?=[a-z])", " ", words_of(name))
    return bool(re.search(rf"\b({words})\b", spaced))


def role_of(name: str) -> int:
    """Returns 1 for the name of a measurement, -1 for that of a set point, and 0 where it says neither or both."""
    return says(name, MEASUREMENT) - says(name, SET_POINT)


def are_swapped(measurement: str, set_point: str) -> bool:
    return role_of(measurement) < 0 < role_of(set_point)


def stem_of(name: str) -> set[str]:
    """Returns what is left of a name without its role and its unit."""
    words = re.findall(r"[^\W\d]+|\d+", words_of(re.sub(r"[(\[].*", "", name)))
    return {word for word in words if not re.fullmatch(f"{SET_POINT}|{OUTPUT}|{MEASUREMENT}", word)}


def kinship(one: set[str], other: set[str]) -> float:
    """Tags with different numbers are of different loops."""
    numbers = [{word for word in stem if word.isdigit()} for stem in (one, other)]
    if all(numbers) and numbers[0] != numbers[1]:
        return 0.0
    return 1.0 if one == other else len(one & other) / max(1, min(len(one), len(other))) * 0.8
