import os
import re
import subprocess
import sys

import pytest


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
