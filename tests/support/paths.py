from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS, FIXTURES = ROOT / "docs", ROOT / "tests" / "fixtures"
