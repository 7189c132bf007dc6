"""Says where a document that msgspec has refused goes wrong, and what was probably meant."""

import difflib
import json
import re
import types
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from ipcrt._config.passwords import without_passwords

Path = tuple[str | int, ...]

_RULE_TABLES = "allow", "deny"
_TYPE_WORDS = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list in [brackets]",
    dict: "a table",
}


def describe_mistake(document: dict[str, Any], model: type) -> str:
    """The first, and innermost, reason why `document` is not a `model`; empty if it is one."""
    path, reason = next(_mistakes(document, model, ()), ((), ""))
    return f"{_spell_path(path)}: {reason}" if path else reason


def _mistakes(value: Any, expected: Any, path: Path) -> Iterator[tuple[Path, str]]:
    try:
        msgspec.convert(value, expected)
    except msgspec.ValidationError as error:
        forms = list(_forms(expected))
        for form in forms:
            yield from _inner_mistakes(value, form, path)
        if not any(type(value) is _plain_type(form) for form in forms):
            yield path, _wrong_value(value, forms, path)
        yield path, re.sub(r"^Expected `\w+`", "expected a value", str(error))


def _inner_mistakes(value: Any, form: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if type(value) is not _plain_type(form):
        return
    if _is_table(form):
        fields = {field.encode_name: field.type for field in msgspec.structs.fields(form)}
        for key, item in value.items():
            if key not in fields:
                yield path, _unknown_key(key, item, fields, path)
            yield from _mistakes(item, fields[key], (*path, key))
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _mistakes(item, get_args(form)[-1], (*path, key))


def _forms(expected: Any) -> Iterator[Any]:
    """The alternatives that a type allows, without their constraints."""
    origin = get_origin(expected)
    if origin is Annotated:
        yield from _forms(get_args(expected)[0])
    elif origin in (Union, types.UnionType):
        for alternative in get_args(expected):
            yield from _forms(alternative)
    elif expected is not types.NoneType:
        yield expected


def _is_table(form: Any) -> bool:
    return isinstance(form, type) and issubclass(form, msgspec.Struct)


def _plain_type(form: Any) -> Any:
    return dict if _is_table(form) else get_origin(form) or form


def _unknown_key(key: str, value: Any, known: Iterable[str], path: Path) -> str:
    hint = _suggestion(key.lower(), known)
    if not hint and isinstance(value, dict) and len(path) == 2 and isinstance(path[1], str):
        return f'unknown key {key!r}; a name with a dot needs quotes: [{path[0]}."{path[1]}.{key}"]'
    return f"unknown key {key!r}{hint or '.'} The keys here are {', '.join(known)}"


def _wrong_value(value: Any, forms: list[Any], path: Path) -> str:
    choices = [word for form in forms if get_origin(form) is Literal for word in get_args(form)]
    kinds = [_TYPE_WORDS[kind] for kind in map(_plain_type, forms) if kind in _TYPE_WORDS]
    expected = " or ".join(kinds + [f'"{choice}"' for choice in choices])
    if isinstance(value, dict | list):
        found = _TYPE_WORDS[type(value)]
        is_rule = len(path) == 1 and path[0] in _RULE_TABLES
        hint = f"; write [[{path[0]}]], with double brackets" if is_rule else ""
    else:
        found = without_passwords(json.dumps(value, ensure_ascii=False, default=str))[:80]
        hint = _suggestion(str(value).lower(), choices)
    return f"expected {expected}, not {found}{hint}"


def _suggestion(word: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def _spell_path(path: Path) -> str:
    """Such as `queue.orders.size` or `[[allow]] number 2, send`."""
    text = ""
    for previous, step in zip(("", *path), path, strict=False):
        if isinstance(step, int):
            text = f"[[{text}]]" if text in _RULE_TABLES else text
            text += f" number {step + 1}"
        else:
            key = step if re.fullmatch(r"[\w-]+", step) else json.dumps(step, ensure_ascii=False)
            text += (", " if isinstance(previous, int) else "." if text else "") + key
    return text
