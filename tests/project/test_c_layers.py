"""The check of the C layers finds each kind of fault."""

import pytest

from project.c_layers import faults


def calling(name, callee):
    return f"void {callee}(void);\nvoid {name}(void) {{ {callee}(); }}\n"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"low/a.c": "void a(void) {}", "high/b.c": calling("b", "a")}, []),
        ({"low/a.c": calling("a", "on_b"), "high/b.c": calling("on_b", "a")}, []),
        (
            {"low/a.c": calling("a", "b"), "high/b.c": "void b(void) {}"},
            ["low/a.c uses b from high/b.c"],
        ),
        (
            {"low/a.c": '#include "../high/b.h"', "high/b.h": "struct b;"},
            ["low/a.c includes high/b.h"],
        ),
        (
            {"low/a.c": calling("a", "on_b"), "low/b.c": calling("on_b", "a")},
            ["a circle: low/a.c -> low/b.c -> low/a.c"],
        ),
        (
            {"aside/a.c": calling("a", "on_b"), "high/b.c": "void on_b(void) {}"},
            ["aside/a.c uses on_b from high/b.c"],
        ),
        ({"stray/a.c": "int a;"}, ["stray/a.c is in no layer"]),
    ],
    ids=["downward", "callback", "upward", "include", "circle", "across", "stray"],
)
def test_only_downward_calls_and_callbacks_pass(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert faults(tmp_path, [["low", "high"], ["low", "aside"]]) == expected
