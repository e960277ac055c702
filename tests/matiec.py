"""Compiles a Structured Text function block with matiec, Beremiz's compiler, and calls it.

MATIEC names its folder, which holds `iec2c` and `lib`.
"""

import ctypes
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

CALLER = """
#include <string.h>
#include "POUS.h"
#include "POUS.c"
TIME __CURRENT_TIME;
static WAKELINEPOLICY block;
#define COPY(to, from, tag) memcpy(to, from, sizeof block.tag.value.table)
void start(void) { WAKELINEPOLICY_init__(&block, 0); }
int call(float *state, float *last_action, float *action) {
    COPY(block.STATE.value.table, state, STATE);
#ifdef REMEMBERS
    COPY(block.LAST_ACTION.value.table, last_action, LAST_ACTION);
#endif
    WAKELINEPOLICY_body__(&block);
    COPY(action, block.NEXT_ACTION.value.table, NEXT_ACTION);
    return block.IN_RANGE.value;
}
"""


class CompiledBlock:
    def __init__(self, text, folder, actions):
        if not (home := os.environ.get("MATIEC")):
            pytest.skip("MATIEC does not name a folder with matiec built in it")
        home, remembers = Path(home).absolute(), ["-DREMEMBERS"] * ("restart : BOOL" in text)
        (folder / "block.st").write_text(text)
        (folder / "caller.c").write_text(CALLER)
        subprocess.run([home / "iec2c", "-I", home / "lib", "block.st"], cwd=folder, check=True)
        flags = ["-w", "-shared", "-fPIC", "-I", home / "lib/C", *remembers]
        subprocess.run(["cc", *flags, "caller.c", "-o", "block.so", "-lm"], cwd=folder, check=True)
        self._library, self._action = ctypes.CDLL(str(folder / "block.so")), np.zeros(actions, np.float32)
        self._library.start()

    def __call__(self, state, last_action=()):
        given = [np.array(part, np.float32) for part in (state, last_action)]
        in_range = self._library.call(*(part.ctypes for part in (*given, self._action)))
        return {"next_action": self._action.copy(), "in_range": in_range}
