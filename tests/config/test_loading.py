import math
import re

import pytest

from ipcrt import _config as config
from ipcrt._base import cgroups
from ipcrt._config.loading import MAX_FILE_BYTES
from ipcrt._config.rules import Deny
from ipcrt.errors import ConfigError
from support.paths import CHECKOUT

SAMPLE = """\
system = "café"  # où?

[queue."注文"]
size = 100_000
max_bytes = "2MiB"
limits = [{ sender = "*", max = 10 }]
triggers = [{ run = ["sh", "-c", '''one
two'''] }]

[alias]
orders = "注文"

[[deny]]
app = "gäst"
send = ["注文"]
"""
LINK = f'[link.depot]\nfingerprint = "sha256:{"ab" * 32}"\n'


def parse(text):
    return config.parse(text.encode(), "ipcrt.toml")


def test_file_is_read_into_settings():
    read = parse(SAMPLE)
    assert read.system == "café"
    assert (read.queue["注文"].size, read.queue["注文"].max_bytes) == (100_000, 2 * 2**20)
    assert read.deny == [Deny(app="gäst", send=["注文"])]


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.replace("\n", "\r\n"),
        "\ufeff" + SAMPLE,
        "\ufeff" + SAMPLE.replace("\n", "\r\n").rstrip(),
        SAMPLE.replace(" = ", "\t=\t"),
    ],
    ids=["crlf", "bom", "notepad", "tabs"],
)
def test_file_as_people_save_it_reads_like_a_clean_one(saved):
    assert parse(saved) == parse(SAMPLE)


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_other_encodings_are_refused_with_the_remedy(encoding):
    with pytest.raises(ConfigError, match="line 1 is not UTF-8; save the file as UTF-8"):
        config.parse('system = "café"'.encode(encoding), "ipcrt.toml")


MISTAKES = {
    '[[alow]]\nuser = "root"': "unknown key 'alow'; did you mean 'allow'?",
    '[[deny]]\napp = "a"\n[[deny]]\nsned = ["x"]': "[[deny]] number 2: unknown key 'sned'; did you",
    '[deny]\napp = "a"': "write [[deny]], with double brackets",
    '[[deny]]\nsend = "x"': '[[deny]] number 1, send: expected a list in [brackets], not "x"',
    '[[deny]]\nsend = ["a@b@c"]': "cannot contain '@'",
    '[[deny]]\nuser = "no such user"': "this machine has no user 'no such user'",
    '[[deny]]\ngroup = "no such group"': "this machine has no group",
    "[[deny]]\nuser = true": "user: expected text in quotes or a whole number, not true",
    '[[deny]]\nuser = 0\nsystem = "depot"': "write a rule for each",
    "[[deny]]": "it is empty",
    "[[deny]]\nuser = 0\nadmin = false": "admin = false forbids nothing",
    '[[allow]]\napp = "a"\nsend = ["*"]': "say whom it is for",
    '[[allow]]\nuser = 0\ntypes = ["a"]': "`types` narrows `send`",
    '[[allow]]\nuser = 0\nadmin = "yes"': 'admin: expected true or false, not "yes"',
    "[queue.jobs]\nSize = 1": "queue.jobs: unknown key 'Size'; did you mean 'size'?",
    '[queue.jobs]\nsize = "9"': 'queue.jobs.size: expected a whole number or "unlimited", not "9"',
    "[queue.jobs]\nsize = -1": "queue.jobs.size: expected a value >= 0",
    '[queue.jobs]\nwhen_full = "drop-oldest"': "did you mean 'drop_oldest'?",
    '[queue.jobs]\nttl = "3 weeks"': "queue.jobs: '3 weeks' is not a number with a unit",
    "[queue.jobs]\nlimits = [{ max = 1 }, { maxx = 1 }]": "queue.jobs.limits number 2: unknown key",
    "[queue.eu.jobs]": 'a name with a dot needs quotes: [queue."eu.jobs"]',
    '[queue."ipcrt.mine"]': "is reserved",
    '[queue."a*"]': "cannot contain '*'",
    '[queue.a]\n[alias]\na = "b"': "both a [queue] and an [alias]",
    '[alias]\na = "b"\nb = "c"\nc = "a"': "a cycle: a -> b -> c -> a",
    'system = "s"\n[alias]\na = "a@s"': "a cycle: a -> a",
    f'{LINK}[route]\nplant = ["hub"]': "goes through 'hub', which is not a [link]",
    f"{LINK}[route]\nplant = []": "the [route] to 'plant' is empty",
    f'system = "depot"\n{LINK}': "two systems cannot have one name",
    LINK + LINK.replace("depot", "hub"): "'depot' and 'hub' have the same fingerprint",
    '[link.depot]\naddress = "depot:1"': "link.depot: Object missing required field `fingerprint`",
    '[link.depot]\nfingerprint = "sha256:ab"': "is not a fingerprint",
    f'{LINK}address = "::1:7400"': "is not an address such as",
    f'{LINK}address = "depot:70000"': "is not an address such as",
    f"{LINK}segment_size = 100": "at least 1 KiB",
    f"{LINK}queue.size = 0": "a transmission queue must hold a message",
    f'{LINK}queue.limits = [{{ sender = "*", max = 0 }}]': "each `max` must be at least 1",
    '[bridge]\nlisten = "a..b:1"': "is not an address such as",
    '[bridge]\ntransit = [{ form = "a", to = "b" }]': "did you mean 'from'?",
    '[system_alias]\na = "b"\nb = "a"': "[system_alias] has a cycle: a -> b -> a",
    'system = "s"\n[system_alias]\nme = "s"\n[alias]\na = "a@me"': "[alias] has a cycle",
    f'{LINK}[system_alias]\ndepot = "hub"': "both a system and a [system_alias]",
    '[quota.user.0]\nmemory = "lots"': "quota.user.0: 'lots' is not a number",
    '[log]\nlevel = "INFO"': "did you mean 'info'?",
    'system = "a"\nsystem = "b"\n': "line 2",
    'system =\xa0"a"': r"'system =\xa0",
    "\n\nallow = [": "line 3",
    "a = " + "[" * 5000: "not valid TOML",
    "#" * (MAX_FILE_BYTES + 1): "larger than the limit",
}


@pytest.mark.parametrize(("text", "words"), MISTAKES.items(), ids=MISTAKES.values())
def test_mistake_is_named(text, words):
    with pytest.raises(ConfigError, match=rf"^ipcrt\.toml: .*{re.escape(words)}"):
        parse(text)


def test_missing_file_means_the_defaults(tmp_path):
    assert config.load(tmp_path / "ipcrt.toml") == parse("")


def test_unreadable_file_does_not_pass_for_a_missing_one(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "gone")
    for path in (tmp_path / "link", tmp_path):
        with pytest.raises(ConfigError, match="cannot be read"):
            config.load(path)


def test_aliases_resolve_step_by_step():
    read = parse('[alias]\na = "b@here"\nb = "c@there"\nc = "d"')
    assert read.resolve("a", "here") == [("a", "here"), ("b", "here"), ("c", "there")]
    assert read.resolve("a@there", "here") == [("a", "there")]


def test_system_alias_is_a_step_and_may_lead_back_here():
    read = parse('[system_alias]\nstore = "depot"\nme = "here"\n[alias]\na = "b@store"')
    assert read.resolve("a@me", "here") == [
        ("a", "me"),
        ("a", "here"),
        ("b", "store"),
        ("b", "depot"),
    ]


def test_link_settings_are_read_into_numbers():
    link = parse(LINK.upper().replace("LINK.DEPOT]\nFINGERPRINT", "link.a]\nfingerprint")).link["a"]
    assert link.fingerprints == ["sha256:" + "ab" * 32]
    assert (link.segment_size, link.dead_letter_after) == (256 * 1024, 7 * 86400)
    assert parse(f'{LINK}dead_letter_after = "never"').link["depot"].dead_letter_after == math.inf


def test_user_quota_overrides_only_what_it_gives():
    quota = parse('[quota]\nconnections = 9\n[quota.user.root]\nmemory = "1KiB"').quota
    assert quota.of(0) == (9, 1024)
    assert quota.of(1) == (9, cgroups.memory_limit() // 2)


def test_every_example_in_the_reference_is_valid():
    reference = CHECKOUT / "docs" / "configuration.md"
    examples = re.findall(r"```toml\n(.*?)```", reference.read_text(), re.DOTALL)
    assert examples
    for example in examples:
        assert parse(example) != parse("")
