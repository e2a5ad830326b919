"""Renders a chat template for one message of the user's, as transformers sets Jinja up to.

The library compiles this in, and has Python run it. The job is JSON on standard input, and the
answer is JSON with `text`, or with `error`. A template is a stranger's code, so it runs in Jinja's
sandbox, within limits of time, memory and length.
"""

import json
import resource
import signal
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError

MAX_MEMORY = 512 << 20
MAX_ADDED_CHARACTERS = 1 << 20


class GenerationTag(Extension):
    """Marks the assistant's words for training, and changes no text."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class Sandbox(ImmutableSandboxedEnvironment):
    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        """Jinja itself would print such an attribute as nothing."""
        raise SecurityError(f"it reaches for {attribute!r} of a {type(obj).__name__}")


def raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def tojson(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Jinja's own filter escapes for HTML, and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def limit(seconds: int) -> None:
    # A preloaded allocator may have mapped far more than the limit already.
    with open("/proc/self/statm") as sizes:
        most = int(sizes.read().split()[5]) * resource.getpagesize() + MAX_MEMORY
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if hard == resource.RLIM_INFINITY or hard > most:
        resource.setrlimit(resource.RLIMIT_DATA, (most, hard))
    # No handler could stop one huge multiplication, so the signal ends the process.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, seconds)


def render(template: str, prompt: str, special_tokens: dict[str, str]) -> str:
    sandbox = Sandbox(
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,  # The library has dropped it already.
        extensions=[GenerationTag, "jinja2.ext.loopcontrols"],
    )
    sandbox.filters["tojson"] = tojson
    functions: dict[str, Callable[[str], str]] = {
        "raise_exception": raise_exception,
        "strftime_now": time.strftime,
    }
    pieces, room = [], len(prompt) + MAX_ADDED_CHARACTERS
    for piece in sandbox.from_string(template, functions).generate(
        special_tokens,
        messages=[{"role": "user", "content": prompt}],
        tools=None,
        documents=None,
        add_generation_prompt=True,
    ):
        pieces.append(piece)
        room -= len(piece)
        if room < 0:
            raise TemplateError(f"it adds more than {MAX_ADDED_CHARACTERS:,} characters")
    return "".join(pieces)


def answer(job: dict[str, Any]) -> dict[str, str]:
    limit(job["seconds"])
    try:
        return {"text": render(job["template"], job["prompt"], job["special_tokens"])}
    except TemplateSyntaxError as error:
        return {"error": f"is not valid Jinja at line {error.lineno}: {error.message}"}
    except SecurityError as error:
        return {"error": f"is unsafe, and the sandbox stopped it: {error}"}
    except MemoryError:
        return {"error": f"needs more than {MAX_MEMORY >> 20} MiB"}
    except RecursionError:
        return {"error": "calls itself without end"}
    except Exception as error:
        return {"error": f"failed: {error}"}


text = json.dumps(answer(json.loads(sys.stdin.buffer.read())), ensure_ascii=False)
sys.stdout.buffer.write(text.encode(errors="replace"))
