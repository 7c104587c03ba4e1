"""How a stored model or set names the people behind it, without naming them."""

import hashlib


def person_hash(subject: str) -> str:
    return hashlib.sha256(subject.encode()).hexdigest()[:16]
