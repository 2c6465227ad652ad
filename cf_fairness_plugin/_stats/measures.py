"""The table of measures on which groups are compared. A new one is listed in `MEASURES`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from cf_fairness_plugin._core.arrays import BoolArray, FloatArray
    from cf_fairness_plugin._stats.sample import Sample

Among = Literal["people", "eligible", "affected", "served"]
"""Who counts: everyone, the actual positives, the rejected among those, or those with recourse."""
Tier = Literal["people", "eligible", "served"]
"""Whom a figure rests on, which decides when a report withholds it. The last is the strictest."""
_TIERS_ALLOWED = {
    "people": ("people", "eligible", "served"),
    "eligible": ("eligible", "served"),
    "affected": ("eligible", "served"),
    "served": ("served",),
}


@dataclass(frozen=True)
class Measure:
    """A group's weighted mean of one value a person, with its test and its words."""

    name: str
    among: Among
    value: Callable[[Sample], BoolArray | FloatArray | None]
    """Each row's value, which is never negative. A sample that gives None lacks the measure."""
    test: Literal["rate", "rank", "fenced mean"]
    """A fenced mean lowers outliers to Tukey's fence before the test. It suits values that only
    the affected have, and that `most_charged` caps."""
    words: str
    claim: str
    """What a finding says of the worse-off group. ``{rejected}`` is the outcome's own word."""
    heading: str = ""
    """Its heading in a table of groups, if that is not `figure_words`."""
    when_not_found: str = ""
    """Its words where a finding adds that this measure shows no gap. With none, that is unsaid."""
    implied_by: str | None = None
    """The measure whose claim already says as much."""
    tier: Tier = "served"
    """Only a count of decisions, or of who has recourse, may have a looser one."""
    higher_is_better: bool = False
    needs_labels: bool = False
    depends_on_rules: bool = True
    """False for a measure of who is rejected, which no definition of burden can change."""

    def __post_init__(self) -> None:
        if self.tier not in _TIERS_ALLOWED[self.among]:
            raise ValueError(f"A measure among {self.among!r} cannot have the tier {self.tier!r}.")

    @property
    def is_rate(self) -> bool:
        return self.test == "rate"

    @property
    def column(self) -> str:
        """Its column in `by_group`. A measure that is tested by rank is shown as a mean."""
        return f"mean_{self.name}" if self.test == "rank" else self.name

    @property
    def figure_words(self) -> str:
        """The words for `column`."""
        return f"mean {self.words}" if self.test == "rank" else self.words


APPROVAL = Measure(
    "approval_rate",
    among="people",
    value=lambda sample: sample.accepted,
    test="rate",
    words="approval rate",
    claim="are {rejected} more often",
    heading="approved",
    tier="people",
    higher_is_better=True,
    depends_on_rules=False,
)
FNR = Measure(
    "fnr",
    among="eligible",
    value=lambda sample: sample.affected,
    test="rate",
    words="false-negative rate",
    claim="are wrongly {rejected} more often",
    heading="wrongly {rejected}",
    when_not_found="false-negative rate",
    implied_by=APPROVAL.name,
    tier="eligible",
    needs_labels=True,
    depends_on_rules=False,
)
NO_RECOURSE = Measure(
    "no_recourse_rate",
    among="affected",
    value=lambda sample: sample.unserved,
    test="rate",
    words="no-recourse rate",
    claim="are left with no recourse more often",
    heading="no recourse",
    tier="eligible",
)
BURDEN = Measure(
    "burden",
    among="served",
    value=lambda sample: sample.burden,
    test="rank",
    words="burden",
    claim="have further to go",
    when_not_found="how far those who are {rejected} have to go",
)
AWB = Measure(
    "awb",
    among="eligible",
    value=lambda sample: sample.charged,
    test="fenced mean",
    words="AWB",
    claim="bear more burden in all",
    needs_labels=True,
)
BURDEN_PER_PERSON = replace(
    AWB, name="burden_per_person", words="burden per person", needs_labels=False
)

MEASURES = {
    measure.name: measure
    for measure in (APPROVAL, FNR, NO_RECOURSE, BURDEN, AWB, BURDEN_PER_PERSON)
}


def gap_measure(*, labelled: bool) -> Measure:
    """The measure of `gaps`, which is AWB only with labels."""
    return AWB if labelled else BURDEN_PER_PERSON


def measures_for(*, labelled: bool) -> tuple[Measure, ...]:
    """The measures of `disparities`, and last that of `gaps`."""
    parts = (one for one in MEASURES.values() if one not in (AWB, BURDEN_PER_PERSON))
    known = (one for one in parts if labelled or not one.needs_labels)
    return (*known, gap_measure(labelled=labelled))
