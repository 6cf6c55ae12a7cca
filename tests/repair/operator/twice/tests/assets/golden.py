__golden__ = {"kernel": {"twice": "twice_golden"}}


def twice_golden(x, **kwargs):
    return 2 * x
