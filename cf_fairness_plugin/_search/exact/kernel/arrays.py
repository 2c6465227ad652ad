"""The shape and meaning of every array in the kernel.

Most are arrays of records. A pair of fields named `x_from` and `x_to` is a slice of the array `x`.

box, side, corner
    A box gives each feature an interval of values, which is its side. The corner is the box's
    cheapest point.
going further
    Making each change up to `overshoot` times again. A point *holds* if the model accepts all that.
candidate, witness
    A candidate is an accepted point. A witness is a rejected one that going further reaches.
shift, view
    A box may be shifted to a witness: each value that is nearer than the witness's is replaced by
    it. The view is the box after that, and is what the model is asked about.
move, turn, credit
    A move is a feature and a direction. A turn leaves the corner's path through a tree, and needs a
    move. A move's credit is the part of a tree's gain that the bound allows for it.
bin, level
    The bound on trees divides what may still be spent into bins. A price's level is its bin.
step
    One operation of a derived column, a knock-out or a requirement.
hurdle
    A cut-off on a sum of scores. An outcome is reached if all its hurdles are cleared.
tie, key
    A tie is a point within rounding of a cut-off. The model decides alike on ties with one key.
refinement
    A split or shift that is made for a linear score or a step, and not for the trees.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cf_fairness_plugin._core.arrays import BoolArray, FloatArray, IntArray

Records = Any
"""An array with one of the types below."""
Record = Any
"""One item of such an array. Writing to it changes the array."""

COST_BINS = 32
"""The bound on trees splits what may still be spent into this many parts."""
MOST_ROWS = 16
"""The linear program leaves out any further constraints, which only weakens its bound."""
MOST_TIES = 16
"""The most ties that one answer may rest on."""
RECENT_WITNESSES = 32
"""How many witnesses are remembered, to be tried on other boxes."""
_DEPTH = 1_024


def _record(**fields: Any) -> np.dtype[Any]:
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)))


CELL = _record(
    # A cell is a run of one feature's values that the trees treat alike, and on which each linear
    # score is a straight line. A feature's first cell is for a missing value.
    first=float,
    last=float,
    # The lowest and highest value that advice may name, and their positions on the cost's scale.
    # They cross where there is none.
    lowest=float,
    highest=float,
    lowest_position=float,
    highest_position=float,
    # The value at which `Layout.gains` gives the height of each line.
    anchor=float,
    # Whether going further than advice can end in it.
    is_open=bool,
)
KNOT = _record(
    # Between one knot and the next, cost and every linear score are straight lines.
    value=float,
    position=float,
    cell=int,
    # The next corner of the lower and of the upper convex hull of position against value.
    next_below=np.int32,
    next_above=np.int32,
)
NODE = _record(
    # Cells from `first` to `last` go left. With a `table`, only those do that are marked in
    # `Layout.members` from that position on. `left` is negative at a leaf.
    feature=np.int32,
    first=np.int32,
    last=np.int32,
    left=np.int32,
    right=np.int32,
    table=np.int32,
)
HURDLE = _record(
    # It is cleared where the total of its scores is at least `low`, give or take `tolerance`.
    scores_from=int,
    scores_to=int,
    low=float,
    tolerance=float,
)
AXIS = _record(
    # One feature, as one person may move it.
    cells_from=int,
    cells_to=int,
    knots_from=int,
    knots_to=int,
    # Advice names multiples of numerator / denominator. With a numerator of 0, it names any value.
    numerator=float,
    denominator=float,
    # The same for going further, and whether it may also end between those values.
    fine_numerator=float,
    fine_denominator=float,
    is_unrounded=bool,
    # The step that reads this column or works it out, or -1.
    step=int,
    is_derived=bool,
    is_part=bool,  # It can move, and a derived column or a condition reads it.
    is_divisor=bool,
    in_trees=bool,
    in_lines=bool,
    is_sloped=bool,  # A linear score changes within its cells.
    is_scattered=bool,  # One side of some split has cells both above and below the other side.
    # The person's own value, whether it may stay, and the interval that it may change to.
    own=float,
    stays=bool,
    low=float,
    high=float,
    # How many times over a change may be made again, and the interval that this stays in.
    overshoot=float,
    far_low=float,
    far_high=float,
    # A change costs `rate` for each unit of position, rounded up if `is_whole`, and `jump` if it
    # leaves the free interval. Without a scale, a value is its own position.
    scale_from=int,
    scale_to=int,
    rate=float,
    is_whole=bool,
    jump=float,
    free_low=float,
    free_high=float,
    position=float,  # That of `own`.
    span=float,  # The width of the whole range.
)
STEP = _record(
    # One operation of an expression, on the results of the earlier steps `left` and `right`.
    operation=int,
    left=int,
    right=int,
    # Its result on the last box: from `low` to `high`, and perhaps unknown. Where it is always
    # unknown, `low` and `high` cross. A constant has its value here from the start.
    low=float,
    high=float,
    may_be_unknown=bool,
    # COLUMN and DERIVED: the feature. COLUMN: the interval to read.
    feature=int,
    read_low=float,
    read_high=float,
    # DERIVED: the value that is due on the person's own row, the value that the row has, and the
    # grid that results are rounded to.
    due=float,
    own=float,
    numerator=float,
    denominator=float,
    was_defined=bool,  # Before the box was shifted.
    # LOOKUP: its keys and values, and whether its operand is a whole number.
    lookups_from=int,
    lookups_to=int,
    is_coded=bool,
    # CONDITION: `left` must be true. It is of one of the kinds in `ranges.py`. If it compares
    # numbers, then it also says that `sign` * (step `right` - step `limit`) is not negative.
    kind=int,
    unknown_is_met=bool,
    limit=int,
    sign=float,
    # Working space for a pass from the last step to the first.
    weight=float,
)
SCORE = _record(
    # A sum of trees, or else a linear score with its place in `Layout.gains` as `line`.
    roots_from=int,
    roots_to=int,
    line=int,
    curves_from=int,
    curves_to=int,
    bias=float,
    rounding=float,  # How far the model's own sum may lie from the true one.
    # On the last box: the score at its corner, how far that may be off through interpolation, and
    # the most that it can change within the box in the direction that was asked for.
    value=float,
    error=float,
    change=float,
    # The most promising place to split that box, or -1, and how promising it is.
    split_feature=int,
    split_cell=int,
    merit=float,
    # For a linear score with a curve: the line that stands in for it from `least` to `most`, and
    # the row that it is part of, or 0.
    least=float,
    most=float,
    slope=float,
    intercept=float,
    row=int,
)
SIDE = _record(
    # One feature's interval in a box, its value at the corner, and what that costs.
    low=float,
    high=float,
    at=float,
    paid=float,  # Infinite if the interval is empty.
    low_cell=int,
    high_cell=int,
    at_cell=int,
    # Going further than any point of the box leads to that point clipped to these two, so the
    # model is asked about the clipped box. It is then called shifted.
    floor=float,
    ceiling=float,
    shift_cell=int,
    witness_count=int,  # How many witnesses have been tried on the present corner.
)
PROGRESS = _record(
    # For one score in one box: how many trees can still give several leaves, and the sum of the
    # others.
    live=int,
    settled=float,
    # The interval that a linear score has been split to.
    least=float,
    most=float,
)
BOX_STATE = _record(
    # For one box: the outcomes that are still to be tried, and a bound on the cost of its points.
    first_outcome=int,
    last_outcome=int,
    refinements=int,  # The splits and shifts that it has come through, other than for trees.
    bound=float,
)
TURN = _record(
    # A turn away from the corner's path through a tree, to the subtree at `node`.
    node=int,
    feature=int,
    cell=int,
    move=int,
    level=int,  # That of its own price.
    earlier=int,  # The turn before it. Turn 0 stands for none.
    dearest=int,  # The dearest turn so far.
    changes=int,  # How many more features have changed so far.
    price=float,
    total=float,
)
MOVE = _record(
    # A feature and a direction, in the bound on trees.
    tree=int,  # The last tree that credited it with a gain, or -1.
    touched=int,  # A list of the moves that the present tree has credited.
    seen=int,  # The last turn that has counted its credit.
    has_gains=bool,  # Whether its row of `TreeScratch.gains` is of this scan.
    # All the credit that it has got, the most that one leaf gave it, and that leaf's cell.
    weight=float,
    heaviest=float,
    cell=int,
)
CHOICE = _record(
    # One feature's part in the linear program.
    options_from=int,
    options_to=int,
    chosen=int,  # The best option under the last weights.
    staying=int,  # The option that changes nothing, or -1.
    advantage=float,  # Of the chosen option over staying.
    relaxed=float,  # Its value in the program's solution, moved out to one that it can have.
    excess=float,  # How much worse that value is than the program took it to be.
)
STATE = _record(
    # What the caller asks for.
    most_changes=int,
    ties_are_refused=bool,
    allowance=int,  # The work that is left, in visits to a tree's node.
    most_refinements=int,  # A box that needs more is left open.
    work_before_pause=int,  # The work after which the search pauses.
    least_saving=float,  # No two costs differ by less.
    # What it gets: the cost of the answer, and a bound on every point that holds. The search
    # starts from the bound that it is given.
    cost=float,
    bound=float,
    answer_ties=int,
    # Working space.
    trial_ties=int,
    witness_count=int,  # How many have been written to `Scratch.witnesses`, round and round.
    work_at_start=int,
    limit=float,  # Only cheaper points are looked for.
    dearest=float,  # A limit that every point is below.
    is_pruned=bool,  # Whether `TreeScratch.nodes` is filled in for this limit.
    top=int,  # The top of the stack.
    left_open=float,  # A bound on the boxes that there was no work or room left for.
    # How the top box is to be split: on a feature or else a score, each -1 if not, and from which
    # value on, which way.
    split_feature=int,
    split_score=int,
    split_value=float,
    split_way=float,
)

VALUE, COST, GAINS = range(3)
"""The columns of an option. The gain of each linear score follows from GAINS on."""
CONSTANT, LINKED, PRICE, WEIGHTS = range(4)
"""The columns of a row: a constant, the constant part of its derived terms, the weight of the cost,
and from WEIGHTS on one weight for each linear score and then a slope for each feature."""

ANSWER, CANDIDATE, WITNESS = range(3)
"""The rows of `Scratch.points`."""
VIEW, FURTHER_VIEW, TRIAL = range(3)
"""The rows of `Scratch.views`."""
BOX_WORK, STEP_WORK = 100, 2
"""What a box costs beside its trees, and what a step costs, in visits to a tree's node."""


class Layout(NamedTuple):
    """The model and the rules. It depends on no person, and is never written to."""

    cells: Records
    """(cells,) of CELL, numbered through all features."""
    knots: Records
    """(knots,) of KNOT, for the features that the linear program moves."""
    scale: FloatArray
    """(points, 2): values and their positions on the cost's scale."""
    gains: FloatArray
    """(cells, linear scores, 3): a term's height at the anchor, its slope and its error."""
    nodes: Records
    """(nodes,) of NODE, for all trees."""
    extremes: FloatArray
    """(nodes, 2): the highest leaf below each node, and the lowest leaf negated."""
    members: BoolArray
    """(entries,): the tables of the nodes whose left side is no interval."""
    roots: IntArray
    """(trees,)"""
    curves: FloatArray
    """(points, 3): scores, what they add to a total, and the error up to the next point."""
    lookups: FloatArray
    """(entries, 2): keys and values."""
    hurdles: Records
    """(hurdles,) of HURDLE."""
    outcomes: IntArray
    """(outcomes + 1,): where each favourable outcome's hurdles start."""


class Person(NamedTuple):
    """One person's search. The kernel writes to the fields that are marked as its results."""

    axes: Records
    """(features,) of AXIS."""
    steps: Records
    """(steps,) of STEP, in the order in which they are worked out."""
    scores: Records
    """(scores,) of SCORE."""
    refused: FloatArray
    """(keys,): the ties that the model is known to reject."""


class Stack(NamedTuple):
    """The boxes that wait. The lower half is for the search, and the upper for going further."""

    boxes: Records
    """(depth, features) of SIDE."""
    box_states: Records
    """(depth,) of BOX_STATE."""
    progress: Records
    """(depth, scores) of PROGRESS."""
    live: NDArray[np.int32]
    """(depth, trees): from each score's `roots_from` on, the subtrees that are not settled."""


class TreeScratch(NamedTuple):
    """Working memory for the bound on trees. A move is a feature and a direction."""

    nodes: Records
    """(nodes,) of NODE: the layout's, without the splits that are out of the person's reach."""
    extremes: FloatArray
    """(nodes, 2): as in the layout, for the leaves that remain."""
    prices: FloatArray
    """(2, cells): what each cell costs the person, and then what it costs in going further."""
    gains: FloatArray
    """(moves, COST_BINS): the most that all trees gain from each move at each level of spending."""
    credits: FloatArray
    """(moves, COST_BINS): the same for one tree."""
    moves: Records
    """(moves,) of MOVE."""
    turns: Records
    """(nodes of the largest tree + 1,) of TURN."""
    best: FloatArray
    """(2, COST_BINS): the most that can be gained in all at each level, and a copy to work from."""


class LineScratch(NamedTuple):
    """Working memory for the linear program, whose columns are one option for each feature."""

    options: FloatArray
    """(options, GAINS + linear scores): the corners of each feature's cost and gains."""
    choices: Records
    """(features,) of CHOICE."""
    rows: FloatArray
    """(MOST_ROWS + 1, WEIGHTS + linear scores + features): the objective, each constraint, and
    last their weighted sum."""
    basis: FloatArray
    """(MOST_ROWS + 4, MOST_ROWS): the basis inverse, and then the four rows in `lines.py`."""
    picks: IntArray
    """(MOST_ROWS, features): the options in each basic column. -1 marks a slack column."""


class Scratch(NamedTuple):
    """All working memory of one thread."""

    state: Records
    """(1,) of STATE."""
    stack: Stack
    trees: TreeScratch
    lines: LineScratch
    views: Records
    """(3, features) of SIDE: the box as the model is asked about it, the same while going further,
    and a point on trial."""
    further: Records
    """(features,) of AXIS: where going further than a point leads."""
    points: FloatArray
    """(3, features): the answer, a candidate for it, and a rejected point beyond the candidate."""
    witnesses: FloatArray
    """(RECENT_WITNESSES, features): their values, with NaN where they showed nothing new."""
    ties: FloatArray
    """(2, MOST_TIES, 1 + features): the key and the point of each tie that the answer rests on,
    and the same for the candidate."""


def scratch_for(layout: Layout, width: int, scores: int) -> Scratch:
    """Working memory for a table of this width. Pages that are never used take no room."""
    depth, lines = 2 * (_DEPTH + width), layout.gains.shape[1]
    largest = int(np.diff(layout.roots, append=len(layout.nodes)).max(initial=0))
    options = len(layout.knots) + 16 * width
    return Scratch(
        np.zeros(1, STATE),
        Stack(
            np.empty((depth, width), SIDE),
            np.empty(depth, BOX_STATE),
            np.empty((depth, scores), PROGRESS),
            np.empty((depth, len(layout.roots)), np.int32),
        ),
        TreeScratch(
            np.empty_like(layout.nodes),
            np.empty_like(layout.extremes),
            np.empty((2, len(layout.cells))),
            np.zeros((2 * width, COST_BINS)),
            np.zeros((2 * width, COST_BINS)),
            np.zeros(2 * width, MOVE),
            np.zeros(largest + 1, TURN),
            np.zeros((2, COST_BINS)),
        ),
        LineScratch(
            np.empty((options, GAINS + lines)),
            np.zeros(width, CHOICE),
            np.zeros((MOST_ROWS + 1, WEIGHTS + lines + width)),
            np.zeros((MOST_ROWS + 4, MOST_ROWS)),
            np.zeros((MOST_ROWS, width), np.int64),
        ),
        np.zeros((3, width), SIDE),
        np.zeros(width, AXIS),
        np.zeros((3, width)),
        np.zeros((RECENT_WITNESSES, width)),
        np.zeros((2, MOST_TIES, 1 + width)),
    )
