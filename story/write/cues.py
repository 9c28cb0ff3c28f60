"""The turns of English phrase that mark a reason, a choice or a guess. Match them with `wording.has`.

Cues only choose which sentences to quote. They never add a word to what somebody said. In these patterns
white space is ignored, `_` is a space, and `'` is either kind of apostrophe.
"""

REASON = r"""because|\bsince\b(?!_(?:v?\d|then|last))|\bso_that|[,;—-]_so\b
    |\bso_(?:the|a|an|it|we|i|they|no|each|every|there|this|nothing|as|\w+s)\b
    |\bin_order_(?:to|for)|\botherwise|\bdue_to|\bowing_to|,_as\b|\bas_(?:it|they|this|these|we|there)\b
    |\bgiven_(?:that|the|how)|\breason|\brationale|\bmotivat|\bwhy\b|\btherefore|\bhence\b|\bthus\b
    |\b(?:this|that)_way|\bin_case\b|\bfor_the_sake|\bon_purpose|\bdeliberat|\bintentional|\btrade-?off
    |\bwithout_(?:it|this|that|them)\b|\bor_else\b|\bthanks_to
    |\bto_(?:avoid|prevent|ensure|keep|stop|allow|let|make|reduce|save|support|match|preserve|protect|guard
        |stay|limit|cut|speed|work_around|comply|satisfy|guarantee|handle|improve|simplify|survive|spare
        |bound|fix|not|free|decouple|enable|get|give|help|hide|lower|minimi[sz]e|remove|eliminate|shorten)\b
    |\bto_\w+_(?:out|up|down|around|off)\b|,_which_\w+s\b|,_meaning\b
    |\b(?:which|this|that|it)_(?:also_)?(?:means|avoid|prevent|ensure|keep|stop|allow|let|make|reduce|save
        |cause|guarantee|matter|give|help|eliminate|remove|cut|bound|protect|is_(?:needed|necessary|required))
    |,_(?:avoid|prevent|ensur|keep|allow|mak|reduc|sav|caus)ing
    |\bfor_(?:backwards?_)?(?:compat|performance|safety|security|speed|consistency|clarity|readability)"""

# Something is wrong or constrained. Beside a choice, that is its reason even with no "because".
PROBLEM = r"""n't\b
    |\b(?:not|no|never|cannot|only|must|ha(?:s|ve)_to|too|would|could|twice|unless|until|but)\b
    |\b(?:requir|expect|need|fail|break|broke|crash|leak|deadlock|race|racy|slow|hang|hung|block|los[est]
        |overflow|corrupt|stale|wrong|bug|problem|issue|caus|limit|reject|refus|exceed|time[sd]_out|deprecat
        |unsafe|flak|expensive|cheap|faster|safer|simpler|smaller|already|duplicat|miss|silently|drift|starv
        |exhaust|cost)"""

CHOICE = r"""\b(?:i|we)(?:'ll|_will|'m_going_to)_(?!not\b)\w
    |\b(?:i|we)(?:'(?:m|ve|re)|_am|_have)?_(?:now_|also_|just_)?
        (?:us|switch|go|went|cho|pick|opt|keep|kept|mov|add|mak|made|set|put|stor|replac|wrap|pin|cap|rais
        |lower|left|leav|chang|decid|settl|stick|reus|pass|comput|sort|cach|convert|writ|wrote|send|bump
        |skip|appl)
    |^(?:so,?_|please_|let's_|let_me_|now_|instead,?_)?
        (?:us(?:e|ing)|switch|go(?:ing)?_with|went_with|chose|opt|keep|kept|mov(?:e|ing)|replac|stick|reus)
    |\binstead\b|\brather_than|\bin_favou?r_of|\bw(?:on|ins)_(?:out|over)|\bthe_(?:fix|solution)_is|\bnow_\w+s\b"""

ALTERNATIVE = r"\b(?:an|one|the)_(?:obvious_)?alternative|\banother_option"

REJECTION = rf"""(?:^|\b(?:i|we)(?:'(?:ve|d))?_)(?:\w+ly_|also_|first_|had_|have_)?
        (?:tried|considered|rejected|abandoned|attempted|looked_at_using|thought_about|experimented|gave_up
        |avoided|backed_out)\b
    |\bruled?_(?:\w+_)?out\b|\b(?:decided|opted|chose)_(?:against|not_to)
    |\b(?:was|were)_(?:rejected|considered|tried)
    |(?:^|\b(?:i|we)(?:'m)?_)(?:did_?n(?:o|')t|won't|will_not|not_going_to|not|can't|cannot|couldn't)
        _(?:use|using|go_with|going_with|add|adding)\b
    |\bnot_an_option|{ALTERNATIVE}|\bdead_end
    |^(?!the_)(?:\S+_){{1,6}}?(?:won't|wouldn't|would_not|will_not)_(?:work|help|do|scale)\b"""

REMOVAL = r"\b(?:drop|remov|revert|undo|undid|delet|scrap|ditch|abandon|back(?:ed|ing)?_out|tak\w+_out|took)"

GUESS = r"""\b(?:maybe|perhaps|probably|possibly|presumably|i_(?:suspect|guess|wonder|assume)|my_guess
    |not_sure|might_be|may_be_(?:because|due|caused)|could_be_(?:because|due|caused))\b"""

# An agent saying what it will look at next, struggling with its tools, digressing or signing off.
NARRATION = r"""^(?:(?:ok(?:ay)?|now|first|next|then|good|great|so)[,.!]?_)*
        (?:let_me|let's|i'll|i_will|i_need_to|i'm_going_to|i_want_to|i_should)
        _(?:now_|first_|also_|quickly_|start_by_|take_a_)?(?:re-?)?
        (?:read|look|check|run|see|search|grep|open|inspect|examin|explor|verify|find|confirm|review|list)
    |^(?:running|reading|checking|looking|searching)\b
    |^(?:done|perfect|great|good|ok(?:ay)?|sure|thanks)\W*$|\blet_me_know
    |\b(?:the|my|that)_(?:edit|patch|command|tool|replacement)_(?:failed|didn't|did_not|was_(?:denied|blocked))
    |(?:n't|not)_installed|\bcommand_not_found|\bi_(?:did|have)(?:n't|_not)_(?:commit|push|run)
    |^(?:i_(?:also_)?noticed|unrelated|by_the_way|separately|you_(?:may|might)_want)"""

# A sentence that only tells what was done.
DEED = r"""^\W*(?:(?:i|we|also|then|and|now|this|it|commit)(?:'\w+)?_)*
    (?:add|updat|remov|renam|mov|fix|chang|creat|implement|refactor|bump|wr[io]te|us|ran|run|clean|document
    |replac|introduc|clos|mak|drop|extract|convert)(?:e|es|ed|s|ing)?\b
    |\b(?:now|no_longer|ha(?:s|ve)_been|(?:was|were|is|are)_(?:added|updated|changed|done|in_place))\b"""

# A sentence that opens with its subject, and so states a fact instead of giving an order.
FACT = r"^(?:the|all|an?|this|these|it|there|our|some|most|each|every|many|\w+[^s_]s)\b"

# A sentence that leans on the one before it.
FOLLOWS_ON = r"^(?:this|that|it|they|these|those|so|otherwise|with|without|hence|therefore|thus|which)\b"

# A request that only approves what was proposed before it.
GO_AHEAD = r"""^\W*(?:y(?:es|ep|eah|up)?|ok(?:ay)?|sure|great|good|fine|lgtm|sounds|looks_good|agreed
        |go_(?:ahead|on|for|with)|do_(?:it|that|so)|proceed|continue|please_(?:do|proceed|continue)
        |option_\w|let's_do)
    (?:\W+(?:please|thanks|good|go|ahead|do|it|that|this|so|with|for|the|one|option|first|second|plan|and
        |let's|sounds|to|me|then|approach|\w))*\W*$"""

# Test runs are cited from what was recorded, not from what somebody says of them.
TEST_REPORT = r"""\b(?:tests?|specs?|suite|ci|checks|everything)\b(?:_\w+){0,3}
    _(?:pass(?:es|ed|ing)?|green|succeed\w*)\b"""

REASON_FOLLOWS = r"because|\bsince\b|,_as\b|\bso\b|\botherwise|\bto_(?:avoid|prevent|stop)|[:;]_|—|_\("

# Where a sentence turns from what was done to why, or to what it was preferred to.
ASIDE = r"""because|\bsince\b|\bso_that|,_(?:so|as|not|which)\b|\binstead_of|\brather_than|\botherwise
    |\bdue_to|\bin_(?:place|favou?r)_of|\bto_(?:avoid|prevent|replace)|\bwithout\b|\bunlike\b|[;:—]|_\(|\.\s"""

NEGATION = r"n't\b|\b(?:not|no|never|cannot|without|neither|nor)\b"

# Where a choice turns to the place or time at which it applies.
SETTING = r"_(?:across|for|between|per|during|around|when|before|after|of|on|throughout|among)_"

# Captures the name of some code that is said to be new.
BROUGHT_IN = r"""(?:^|\b(?:i|we)(?:'\w+)?_(?:also_)?)
    (?:add(?:ed)?|introduced?|created?|wrote|used?|switched_to|went_with)_(?:(?:an?|the|new)_)*`([\w.]+)"""
