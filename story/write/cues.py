"""The few turns of English phrase that the default writer knows. Match them with `english.has`.

They rank and trim passages that the structure of a conversation has already offered, and help to compare a
claim with the code. None of them makes a claim a decision or a rejection. In these patterns white space is
ignored, `_` is a space, and `'` is either kind of apostrophe.
"""

REASON = r"""because|\bsince\b(?!_(?:v?\d|then|last))|\bso_that|[,;—-]_so\b
    |\bso_(?:the|a|an|it|we|they|no|each|every|there|this|nothing|\w+s)\b|\bin_order_to|\botherwise
    |\bdue_to|\breason|\bcaus(?:e|ing)|\btherefore|\b(?:this|that)_way|\btrade-?off
    |\binstead_of_\w+ing|\brather_than|\b(?:avoid|prevent|ensur)\w*|\bto_(?:keep|stop|allow|match|preserve)\b
    |\b(?:which|this|that)_(?:means|keeps|allows|lets|makes)|\bfor_(?:compat|performance|safety|consistency)"""

# Something is wrong or constrained, which is a reason even with no "because".
PROBLEM = r"""n't\b|\b(?:cannot|never|must|would|but|without)\b
    |\b(?:requir|expect|fail|break|broke|crash|leak|deadlock|race|slow|hang|stale|wrong|bug|problem|lack)"""

# An agent telling what it is about to do with its tools, or offering to do more.
NARRATION = r"""\b(?:let_me|let's)\b|^(?:now|next|first|then),?_(?:i\b|add|update|run|fix|for_the)
    |\bi(?:'m|'ll|_will|_am|_need_to|_should|'m_going_to)_(?:\w+_)?(?:re-?)?
        (?:read|look|check|run|see|search|grep|inspect|examin|explor|verif|confirm|review|wait|commit|stag|push)
    |\bi(?:'m_(?:on|moving_(?:on|to))|_(?:have|could|did)(?:n't|_not))\b|\bnot_installed|\byou(?:'ll|_can|_should)\b
    |\bi(?:'ll|'m)\b.*\bcommit|\bnext_step|^if_you\b|^(?:done|perfect|great|good|excellent|you're_right)\W*$"""

GUESS = r"""\b(?:maybe|perhaps|probably|possibly|presumably|i_(?:suspect|guess|wonder|assume)|not_sure)\b"""

# Test runs are cited from what was recorded, not from what somebody says of them.
TEST_REPORT = r"""\b(?:tests?|specs?|suite|ci|checks|lint|build|everything)\b(?:\W+\w+){0,3}
    \W+(?:pass(?:es|ed|ing)?|green|clean|succeed\w*)\b|^verified\b"""

# How a request starts that agrees to what the agent proposed.
ASSENT = r"""^[\W\d]*(?:ok(?:ay)?\W+)?(?:let'?s_go|y(?:es|ep|eah|up)|sure|agreed|lgtm|(?:sounds|looks)_good
    |option_\w|(?:please_|let'?s_)?(?:go_(?:ahead|on|for_it|with)|do_(?:it|that|this|so)|proceed|continue)
    |(?:please_)?(?:implement|fix|apply)_(?:it|this|that|them|these|the_plan)\W*$)(?!\w)"""

# Where a sentence turns from what was done to why, or to what it was preferred to.
ASIDE = r"""because|\bsince\b|\bso_that|,_(?:so|as|not|which)\b|\binstead_of|\brather_than|\botherwise
    |\bdue_to|\bin_(?:place|favou?r)_of|\bto_(?:avoid|prevent|replace)|\bwithout\b|\bunlike\b|[;:—]|_\(|\.\s"""

NEGATION = r"n't\b|\b(?:not|no|never|cannot|without|neither|nor)\b"

REMOVAL = r"\b(?:drop|remov|revert|undo|undid|delet|scrap|ditch|abandon|back(?:ed|ing)?_out|tak\w+_out|took)"

# Where a choice turns to the place or time at which it applies.
SETTING = r"_(?:across|for|between|per|during|around|when|before|after|of|on|throughout|among)_"

# Captures the name of some code that is said to be new.
BROUGHT_IN = r"""(?:^|\b(?:i|we)(?:'\w+)?_(?:also_)?)
    (?:add(?:ed)?|introduced?|created?|wrote|used?|switched_to|went_with)_(?:(?:an?|the|new)_)*`([\w.]+)"""
