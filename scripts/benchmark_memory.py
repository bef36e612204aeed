#!/usr/bin/env python3
"""Prints each worker's peak memory over two RL steps with a KL penalty and a save, on the CPU."""

import argparse
import os
import resource
import sys
import tempfile

os.environ["OMP_NUM_THREADS"] = "1"

from rlnlg.cluster.workers import Workers
from rlnlg.config import Placement
from rlnlg.storage import Folder
from rlnlg.training.preparation import prepare
from rlnlg.training.stage import train_stage

SIZES = {"batch_size": 2, "samples": 4, "max_output_tokens": 16, "steps": 2, "eval_every": 0, "precision": "fp32"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Further arguments are KEY=VALUE, as in shard=on.")
    parser.add_argument("data", help="sources with references, such as ASSET")
    arguments, others = parser.parse_known_args()
    given = dict(other.split("=", 1) for other in others)
    settings = {"model": "google/flan-t5-base", "data": arguments.data, **SIZES, **given}
    [experiment] = prepare([settings], ["rl"])

    def peak_gib() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)

    with tempfile.TemporaryDirectory() as out, Workers(Placement(workers=experiment.config.workers)) as workers:
        train_stage(experiment, Folder(out), workers)
        peaks = workers.call(lambda group: group.gather(peak_gib))
    print("peak GiB of each worker:", ", ".join(f"{peak:.2f}" for peak in peaks))


if __name__ == "__main__":
    main()
