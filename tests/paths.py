from pathlib import Path

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
ROW_NORM = ROOT / "examples" / "row-norm"
