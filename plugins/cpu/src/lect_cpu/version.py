"""A digest of this package, so that no change to it can meet a stale entry of the cache."""

import hashlib
from pathlib import Path

# Taken on import, since a file that is edited later is not what this process runs.
GENERATOR_VERSION = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
).hexdigest()
