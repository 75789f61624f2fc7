import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from layerwatch.detectors.products import HAS_ONEDNN

_MANY_SHAPES = """
import os
from layerwatch.cli.environment import set_defaults
set_defaults()
import torch
from benchmarks.common import memory
from layerwatch.detectors.products import dot_products
rows, learned = torch.ones(1000, 64), torch.ones(64, 64)
for count in range(1000, 0, -1):
    dot_products(rows[:count], learned)
    if count in (700, 1):
        print(memory(os.getpid(), "VmRSS"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="torch uses GNU OpenMP only on Linux")
@pytest.mark.parametrize(("users", "spins"), [({}, "30000"), ({"OMP_WAIT_POLICY": "passive"}, "0")])
def test_a_command_shortens_spinning_before_torch_loads_unless_the_user_has_chosen(users, spins):
    own = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    done = subprocess.run(
        [sys.executable, "-c", "from layerwatch.cli.app import main; main()", "detectors"],
        env=own | users | {"OMP_DISPLAY_ENV": "verbose"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", done.stderr)) == {spins}


@pytest.mark.skipif(sys.platform != "linux" or not HAS_ONEDNN, reason="needs oneDNN and /proc")
def test_a_command_keeps_no_kernel_for_every_batch_size_that_it_has_seen():
    own = {name: value for name, value in os.environ.items() if "CACHE_CAPACITY" not in name}
    root = Path(__file__).parents[2]
    printed = subprocess.check_output([sys.executable, "-c", _MANY_SHAPES], env=own, cwd=root, text=True)
    after_300, after_1000 = map(int, printed.split())
    assert after_1000 - after_300 < 30e6
