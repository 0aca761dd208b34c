"""Short names for data. Stored files hold them, so no change here may change one."""

import json
from hashlib import sha256


def digest(data: object, length: int = 16) -> str:
    return sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:length]
