"""The rows that have room for a shape, and the best of them."""

import numpy as np

from moorage.engine.cards import Cards
from moorage.engine.columns import CEILING, GPU_COLUMN, Columns, Ints, Mask
from moorage.engine.jobs import Member
from moorage.engine.packing import scores
from moorage.engine.packing.mix import Mix, Picture
from moorage.engine.packing.outlook import ANYWHERE, Reach, make_outlook
from moorage.engine.packing.scores import Rows
from moorage.engine.rules.nodes import NodeRules
from moorage.engine.rules.recent import Recent
from moorage.engine.shapes import Shape
from moorage.model.needs import NodeNeeds
from moorage.model.settings import Policy, Settings

_CACHE_BYTES = 96 << 20
_FEW_CACHED, _MOST_CACHED = 16, 256
_MOST_BITS = 60
_MOST_GPUS = 1024
_NO_PICTURE = Picture({}, 0, {}, 0, 0)


class _Ranking:
    """One shape's table of scores, as of `clock`."""

    __slots__ = ("allowed", "ask", "best", "clock", "outlook", "table")

    def __init__(self, ask: Ints, allowed: Mask) -> None:
        self.ask = ask
        self.allowed = allowed
        self.table = np.empty((3, len(allowed)), np.int64)
        self.outlook: scores.Outlook | None = None
        self.clock = self.best = -1


class Packer:
    """A shape's keys are kept, and worked out again only for the rows that have changed since."""

    def __init__(self, columns: Columns, cards: Cards, node_rules: NodeRules, settings: Settings) -> None:
        self._columns = columns
        self._cards = cards
        self._node_rules = node_rules
        self._policy = settings.policy
        self._mix = Mix()
        self._picture = _NO_PICTURE
        self._layout = -1
        self._reaches: dict[NodeNeeds, Reach] = {}
        self._lay_out()

    def configure(self, settings: Settings) -> None:
        self._policy = settings.policy
        self._layout = -1

    def count(self, shape: Shape, times: int) -> None:
        """Tells the policy of a pod that has come, or with -1 of one that has gone."""
        self._mix.count(shape, times)

    def room(self, shape: Shape) -> Mask:
        """The rows that the pod's own selectors allow, and that have the resources and cards for it."""
        room: Mask = self._ranking(shape).table[scores.KEYS] != scores.NO_ROOM
        return room

    def best(self, shape: Shape, within: Mask | None = None) -> int:
        """The row that the policy likes most among those with room, or -1."""
        ranking = self._ranking(shape)
        if within is None or ranking.best < 0 or within[ranking.best]:
            return ranking.best
        return scores.choose_within.run(ranking.table, self._rows.rank, within)

    def cards_for(self, member: Member, row: int) -> tuple[str, ...]:
        """The cards that a sharer should take on a row with room for it."""
        shape = member.shape
        assert shape.share is not None
        first = self._ranking(shape).table.item(scores.FIRSTS, row)
        return self._cards.names(row, first, shape.share.devices)

    def _ranking(self, shape: Shape) -> _Ranking:
        columns = self._columns
        if columns.layout != self._layout or self._cards.left is not self._rows.left:
            self._lay_out()
        elif self._mix.unread and (picture := self._current_picture()) != self._picture:
            self._look_ahead(picture)
        ranking = (self._rankings if shape.users > 1 else self._lone_rankings)[shape]
        if ranking.outlook is not self._outlook:
            ranking.outlook, ranking.clock = self._outlook, -1
        if ranking.clock != columns.clock:
            ranking.best = scores.choose.run(
                self._rows,
                self._outlook,
                ranking.ask,
                ranking.allowed,
                ranking.table,
                ranking.clock,
                columns.clock,
            )
            ranking.clock = columns.clock
        return ranking

    def _start_ranking(self, shape: Shape) -> _Ranking:
        share = shape.share
        devices = min(share.devices, CEILING) if share else 0
        needs = [(kind.need(share) or 0) if share else 0 for kind in self._cards.kinds]
        ask = np.array([*shape.ask.tolist(), devices, *needs], np.int64)
        return _Ranking(ask, self._node_rules.allowed(shape.needs.node))

    def _current_picture(self) -> Picture:
        # FGD needs the rare pods too, to pack as it does in its paper.
        picture = self._mix.picture(bits=8 if self._policy is Policy.FGD else 6)
        return picture if self._policy in (Policy.DEFAULT, Policy.FGD) else _NO_PICTURE

    def _lay_out(self) -> None:
        """Starts afresh after a change to the nodes."""
        columns, cards = self._columns, self._cards
        cards.grow()
        kinds = np.array(
            [
                (columns.index.get(kind.resource, GPU_COLUMN), kind.units // scores.CARD)
                for kind in cards.kinds
            ],
            np.int64,
        )
        self._rows = Rows(
            columns.free,
            columns.capacity,
            columns.version,
            columns.log,
            columns.rank,
            cards.kind,
            cards.opened,
            cards.left,
            kinds,
            notes=np.full((columns.size, scores.REACH + 1), -1, np.int64),
            parts=np.zeros(cards.left.shape[1] + scores.FRESH_SCORED, np.int64),
            memo=np.zeros(scores.MEMO_SIZE, np.int64),
        )
        self._gpus = np.minimum(columns.capacity[np.arange(columns.size), kinds[cards.kind, 0]], _MOST_GPUS)
        self._gpu_nodes = int(np.count_nonzero(self._gpus))
        self._layout = columns.layout
        cached = min(max(_CACHE_BYTES // (24 * columns.size), _FEW_CACHED), _MOST_CACHED)
        self._rankings: Recent[Shape, _Ranking] = Recent(self._start_ranking, cached)
        # Shapes that only one pod has would otherwise push out those that many do.
        self._lone_rankings: Recent[Shape, _Ranking] = Recent(self._start_ranking, _FEW_CACHED)
        self._mark_reach(set())
        self._look_ahead(self._current_picture())

    def _look_ahead(self, picture: Picture) -> None:
        limits = {want.node for want in picture.wants}
        if limits != self._reaches.keys():
            self._mark_reach(limits)
        self._picture = picture
        self._outlook = make_outlook(self._policy, picture, self._cards.kinds, self._reaches, self._gpu_nodes)
        self._rows.notes[:, scores.PRICED] = 0

    def _mark_reach(self, limits: set[NodeNeeds]) -> None:
        """Gives each set of node constraints in the mix a bit, which the rows that it allows then have."""
        self._reaches = {}
        marks, all_gpus = np.full(self._columns.size, ANYWHERE.bit, np.int64), max(self._gpus.sum(), 1)
        for number, needs in enumerate(limits if len(limits) <= _MOST_BITS else ()):
            allowed = self._node_rules.allowed(needs)
            self._reaches[needs] = Reach(2 << number, float(self._gpus @ allowed / all_gpus))
            marks += allowed * (2 << number)
        self._rows.notes[:, scores.REACH] = marks
        self._rows.notes[:, scores.NOTED_AT] = -1
