"""Resource lists of manifests."""

from moorage.objects.scalars import quoted
from moorage.objects.wire.meta import ResourceList
from moorage.resources import Quantity, QuantityError, Resources

NOTHING = Resources()


def parse_amount(amount: str | int | float) -> Quantity:
    quantity = Quantity.parse(amount)
    if quantity.nanos < 0:
        raise QuantityError(f"{quoted(amount)} is negative")
    return quantity


def parse_amounts(amounts: ResourceList) -> Resources:
    """Raises ValueError, naming the resource, for an amount that is malformed or negative."""
    nanos = {}
    for name, amount in amounts.items():
        try:
            nanos[name] = parse_amount(amount).nanos
        except QuantityError as error:
            raise QuantityError(f"{name}: {error}") from None
    return Resources.from_nanos(nanos) if nanos else NOTHING


def usable_amounts(amounts: ResourceList, faults: list[str]) -> Resources:
    """The amounts that can be read. What is wrong with each of the others is added to `faults`."""
    try:
        return parse_amounts(amounts)
    except QuantityError as error:
        if len(amounts) == 1:
            faults.append(str(error))
            return NOTHING
        return Resources.total(usable_amounts({name: amount}, faults) for name, amount in amounts.items())
