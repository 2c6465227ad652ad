"""The table of measures on which groups are compared. A new `Measure` is listed in `_PARTS`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

Among = Literal["people", "eligible", "affected", "served"]
"""Who counts: everyone, the actual positives, the rejected among those, or those with recourse."""


@dataclass(frozen=True)
class Measure:
    """A group's weighted mean of one value a person, with its test and its words."""

    name: str
    among: Among
    value: str
    """The attribute of `Sample` that holds each person's value."""
    test: Literal["rate", "rank", "fenced mean"]
    """A fenced mean is for values that only the affected have, and that `most_charged` caps."""
    words: str
    claim: str
    """What a finding says of the worse-off group. ``{rejected}`` is the outcome's own word."""
    higher_is_better: bool = False
    needs_labels: bool = False
    depends_on_rules: bool = True
    """False for a measure of who is rejected, which no definition of burden can change."""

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
    value="accepted",
    test="rate",
    words="approval rate",
    claim="are {rejected} more often",
    higher_is_better=True,
    depends_on_rules=False,
)
FNR = Measure(
    "fnr",
    among="eligible",
    value="affected",
    test="rate",
    words="false-negative rate",
    claim="are wrongly {rejected} more often",
    needs_labels=True,
    depends_on_rules=False,
)
NO_RECOURSE = Measure(
    "no_recourse_rate",
    among="affected",
    value="unserved",
    test="rate",
    words="no-recourse rate",
    claim="are left with no recourse more often",
)
BURDEN = Measure(
    "burden",
    among="served",
    value="burden",
    test="rank",
    words="burden",
    claim="have further to go",
)
AWB = Measure(
    "awb",
    among="eligible",
    value="charged",
    test="fenced mean",
    words="AWB",
    claim="bear more burden in all",
    needs_labels=True,
)
BURDEN_PER_PERSON = replace(
    AWB, name="burden_per_person", words="burden per person", needs_labels=False
)

_PARTS = (APPROVAL, FNR, NO_RECOURSE, BURDEN)
MEASURES = {measure.name: measure for measure in (*_PARTS, AWB, BURDEN_PER_PERSON)}


def measures_for(*, labelled: bool) -> tuple[Measure, ...]:
    """The measures of `disparities`, and last that of `gaps`, which is AWB only with labels."""
    parts = (measure for measure in _PARTS if labelled or not measure.needs_labels)
    return (*parts, AWB if labelled else BURDEN_PER_PERSON)
