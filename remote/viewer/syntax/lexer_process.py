"""Name the style of each character of some code: one JSON line in, and one line of letters out.

It is a program of its own because a lexer is regular expressions, which some inputs keep busy for hours, and
only a process can be stopped in the middle of one.
"""

from __future__ import annotations

import json
import signal
import sys
from functools import cache

from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Comment, Generic, Keyword, Literal, Name, Operator, String, _TokenType

from .lexing import PLAIN

# The first that fits wins. The style sheet has a class for each letter.
_STYLES = (
    ("k", (Keyword, Operator.Word, Comment.Preproc)),
    ("c", (Comment, String.Doc)),
    ("s", (String,)),
    ("n", (Literal, Name.Constant, Name.Builtin, Name.Attribute)),
    ("f", (Name.Function, Name.Decorator, Name.Tag, Generic.Heading, Generic.Subheading)),
    ("t", (Name.Class, Name.Exception, Name.Namespace)),
)


@cache
def _letter(token: _TokenType) -> str:
    return next((letter for letter, kinds in _STYLES if set(kinds) & set(token.split())), PLAIN)


@cache
def _lexer(file_name: str) -> Lexer | None:
    found = find_lexer_class_for_filename(file_name)
    return found() if found else None


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends with its input, when the viewer does
    for request in sys.stdin:
        file_name, text = json.loads(request)
        lexer = _lexer(file_name)
        tokens = lexer.get_tokens_unprocessed(text) if lexer else ()
        print("".join(_letter(token) * len(value) for _, token, value in tokens), flush=True)


if __name__ == "__main__":
    main()
