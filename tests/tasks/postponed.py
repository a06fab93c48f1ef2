"""Functions whose annotations are text: one name comes later, and one never exists."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING
from uuid import UUID

if TYPE_CHECKING:
    from decimal import Decimal


async def price(order: Order, amount: Decimal) -> Order:
    return order


class Pricer:
    def price(self, order: Order) -> Order:
        return order

    async def __call__(self, order: Order) -> Order:
        return order


@dataclass
class Order:
    id: UUID
