import subprocess
import sys
from pathlib import Path

import pytest
from conftest import FRAMEWORK_FOLDERS


@pytest.mark.parametrize("folder", FRAMEWORK_FOLDERS)
def test_in_a_process_of_its_own(folder):
    command = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).with_name(folder))]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
    assert " passed" in done.stdout
