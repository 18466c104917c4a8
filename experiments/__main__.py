"""python -m experiments NAME runs one experiment, resumes it if it was cut short, and prints its tables."""

import argparse
import importlib
import json
import os
from pathlib import Path

from experiments.workshop import Workshop

NAMES = ("badvim", "delayed", "zoo", "mitigations")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--data", type=Path, default=os.environ.get("ANTIVENOM_DATA"), help="the public data sets")
    parser.add_argument("--work", type=Path, default=Path("experiment-work"), help="for models and finished cells")
    parser.add_argument("--results", type=Path, default=Path(__file__).with_name("results"))
    arguments = parser.parse_args()
    if arguments.data is None:
        parser.error("name the folder of data sets with --data or ANTIVENOM_DATA")
    experiment = importlib.import_module(f"experiments.{arguments.name}")
    results = experiment.run(Workshop(arguments.data, arguments.work))
    arguments.results.mkdir(parents=True, exist_ok=True)
    (arguments.results / f"{arguments.name}.json").write_text(json.dumps(results, indent=1) + "\n")
    print(experiment.tables(results))
