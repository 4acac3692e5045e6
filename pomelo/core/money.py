"""Amounts of US dollars, as people write them and read them."""


def show(usd: float) -> str:
    """Return an amount such as `$1,204.50`. One below a cent keeps more digits, so that it does not look free."""
    if 0 < usd < 0.0001:
        return "<$0.0001"
    if 0 < usd < 0.01:
        return f"${usd:.4f}"
    return f"${usd:,.2f}"


def show_cost(cost_usd: float | None, priced_usd: float | None) -> str:
    """Return an estimated cost. If some tokens have no price, that is `$1.20+?`, or `unknown` if none has one."""
    if cost_usd is not None:
        return show(cost_usd)
    if priced_usd:
        return f"{show(priced_usd)}+?"
    return "unknown"
