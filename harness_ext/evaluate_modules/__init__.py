"""The metrics as local Hugging Face `evaluate` modules: `evaluate.load(AM)` and `evaluate.load(APE)`.

`evaluate` loads one metric class from each script, so each has its own file.
"""

from pathlib import Path

AM = str(Path(__file__).with_name("argument_mining.py"))
APE = str(Path(__file__).with_name("argument_pair_extraction.py"))
