"""Fields such as `maxSurge`, which hold a number of Machines or a percentage of them."""

import re


def scaled(amount: int | str, total: int, *, round_up: bool = False) -> int:
    """The number that an amount stands for. Raises ValueError for text that is not a whole percentage."""
    if isinstance(amount, int):
        return amount
    if not re.fullmatch(r"[-+]?[0-9]{1,18}%", amount):
        raise ValueError('must be a number without quotes, or a percentage such as "25%"')
    hundredths = int(amount[:-1]) * total
    return -(-hundredths // 100) if round_up else hundredths // 100
