"""Installs Python 3.12 from conda-forge in the given folder, for a machine that has none for Django 6."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def main(folder):
    packages = await solve(["conda-forge"], ["python 3.12.*"], virtual_packages=VirtualPackage.detect())
    await install(packages, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
