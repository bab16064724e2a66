"""The functions and names that generated repair tasks are made from, in three parts that share none.

A function is `argument type | docstring | body`, with `;` between lines and `>` for each level of indentation. In it,
`$a` is the argument, `$x` and `$r` are local names, and `$OP` is an operator and a constant (`+ 7`), which `$SAID`
puts into words (`plus 7`). `$IS` and `$SAID` do the same for a comparison.
"""

from typing import Literal

Part = Literal["train", "validation", "heldout"]

ARITHMETIC = {
    "+": ("plus", "increased by"),
    "-": ("minus", "decreased by"),
    "*": ("times", "multiplied by"),
    "//": ("divided by",),
}
COMPARISONS = {
    ">": ("greater than", "above"),
    "<": ("less than", "below"),
    "==": ("equal to",),
}

_FUNCTIONS = """
number | Return $a $SAID. | $r = $a $OP; return $r
list | Return each item $SAID. | $r = [$x $OP for $x in $a]; return $r
list | Keep the items $SAID. | $r = [$x for $x in $a if $x $IS]; return $r
list | Return the sum $SAID. | $r = sum($a); return $r $OP
text | Return the length $SAID. | $r = len($a) $OP; return $r
number | Tell whether $a is $SAID. | if $a $IS:; >return True; return False
list | Return the largest item $SAID. | $x = max($a); $r = $x $OP; return $r
list | Count the items $SAID. | $r = [$x for $x in $a if $x $IS]; return len($r)
list | Collect every item $SAID. | $r = []; for $x in $a:; >$r.append($x $OP); return $r
table | Map each key to its value $SAID. | return {$x: $a[$x] $OP for $x in $a}
list | Find the first item $SAID. | for $x in $a:; >if $x $IS:; >>return $x; return None
text | Say if the length is $SAID. | $r = len($a); return $r $IS
number | Give the absolute value $SAID. | $x = abs($a); return $x $OP
list | Check that some item is $SAID. | return any($x $IS for $x in $a)
list | Give the last item $SAID. | $x = list($a).pop(); return $x $OP
number | Format $a $SAID as text. | $r = $a $OP; return str($r)
table | List the keys with a value $SAID. | $r = [$x for $x in $a if $a[$x] $IS]; return sorted($r)
list | Add up the items $SAID. | $r = ($x for $x in $a if $x $IS); return sum($r)
list | Sort the items, each $SAID. | $r = sorted($a); return [$x $OP for $x in $r]
number | Answer yes if $a is $SAID. | if $a $IS:; >$r = "yes"; else:; >$r = "no"; return $r
text | Count the letters, $SAID. | $r = [$x for $x in $a if $x.isalpha()]; return len($r) $OP
list | Compute the smallest item $SAID. | $r = min($a) $OP; return $r
table | Total the values, $SAID. | $x = $a.values(); $r = sum($x) $OP; return $r
list | Drop the items $SAID. | $r = list($a); for $x in $a:; >if $x $IS:; >>$r.remove($x); return $r
number | Pair $a with itself $SAID. | $r = $a $OP; return [$a, $r]
list | Mark which items are $SAID. | $r = []; for $x in $a:; >$r.append($x $IS); return $r
text | Shout if the length is $SAID. | if len($a) $IS:; >return $a.upper(); return $a
list | Count the distinct items, $SAID. | $x = set($a); return len($x) $OP
list | Reverse the items, each $SAID. | return [$x $OP for $x in reversed($a)]
number | Keep $a only if it is $SAID. | $r = None; if $a $IS:; >$r = $a; return $r
table | Get the top value $SAID. | $r = max($a.values()); return $r $OP
list | Locate the items $SAID. | return [$r for $r, $x in enumerate($a) if $x $IS]
list | Map each item to itself $SAID. | $r = {}; for $x in $a:; >$r[$x] = $x $OP; return $r
text | Take the stripped length $SAID. | $x = $a.strip(); $r = len($x); return $r $OP
list | Get the distinct items $SAID. | $r = {$x for $x in $a if $x $IS}; return sorted($r)
number | Wrap $a $SAID in a list. | $r = []; $r.append($a $OP); return $r
list | Sum every item $SAID. | $r = [$x $OP for $x in $a]; return sum($r)
table | Keep the values $SAID. | $r = []; for $x in $a.values():; >if $x $IS:; >>$r.append($x); return $r
list | Take the first item $SAID. | $x = next(iter($a)); return $x $OP
list | Find the last item $SAID. | $r = None; for $x in $a:; >if $x $IS:; >>$r = $x; return $r
number | Write $a $SAID in hex. | $x = $a $OP; $r = hex($x); return $r
table | Count the keys, $SAID. | $r = len($a); return $r $OP
text | Blank out text of a length $SAID. | $x = len($a); if $x $IS:; >return ""; return $a
list | Join the items, each $SAID. | $r = [str($x $OP) for $x in $a]; return ",".join($r)
number | Turn $a $SAID into a float. | $r = float($a $OP); return $r
list | Hide the items $SAID. | return [None if $x $IS else $x for $x in $a]
table | Flag each value $SAID. | $r = {}; for $x in $a:; >$r[$x] = $a[$x] $IS; return $r
list | Give the number of items $SAID. | $x = len($a); $r = $x $OP; return $r
"""

_NOUNS = """
total count price score weight height width amount result value number level speed budget margin offset length
volume points credit balance salary profit income energy charge factor degree radius source target buffer record
sample series column window bucket basket ticket packet signal vector matrix figure digit entry answer output
reading measure period minute second season market report parcel bundle cargo member player winner leader driver
worker client seller farmer garden forest river bridge castle planet rocket engine motor wheel cable sensor switch
filter cursor marker folder letter symbol button border corner center bottom middle header footer layer frame block
chunk batch group queue stack table chart graph shape color light sound water paper metal stone glass sugar flour
coffee butter cheese apple lemon melon tomato carrot pepper rabbit turtle monkey donkey spider falcon salmon parrot
pocket wallet jacket helmet hammer ladder mirror candle pillow carpet bottle kettle basin tunnel harbor island valley
desert meadow canyon summit winter summer autumn morning evening holiday journey voyage lesson course school office
"""

_VERBS = """
get make find compute build check scan pick take load read fetch derive adjust update convert process handle prepare
collect gather select assess review inspect resolve refine arrange combine extract produce create render apply settle
"""


def share(items: list[str], part: Part) -> list[str]:
    """Of each six items in turn, four go to training, and one to each of the other parts."""
    places = {"train": (0, 1, 3, 4), "validation": (2,), "heldout": (5,)}[part]
    return [item for index, item in enumerate(items) if index % 6 in places]


def functions(part: Part) -> list[str]:
    return share(_FUNCTIONS.strip().splitlines(), part)


def nouns(part: Part) -> list[str]:
    return share(_NOUNS.split(), part)


def verbs(part: Part) -> list[str]:
    return share(_VERBS.split(), part)
