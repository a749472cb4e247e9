"""Installs a version of Python from conda-forge, for a machine that lacks it. Usage: fetch_python.py VERSION FOLDER"""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def main(version, folder):
    packages = await solve(["conda-forge"], [f"python {version}.*"], virtual_packages=VirtualPackage.detect())
    await install(packages, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
    # The work is done, and rattler's threads sometimes crash an interpreter that is shutting down.
    os._exit(0)
