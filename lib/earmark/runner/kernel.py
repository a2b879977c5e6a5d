"""A Jupyter kernel that does not outlive the process that started it."""

import sys

from earmark.system.processes import exit_with

if __name__ == "__main__":
    exit_with(int(sys.argv.pop(1)))
    from ipykernel.kernelapp import launch_new_instance

    launch_new_instance()
