"""What the rules mean, without a running system."""

import pytest

from ipcrt import _config as config
from ipcrt._config.policy import Policy, Who
from ipcrt.errors import Denied

OWNER_UID, GUEST_UID, STAFF_GID = 61_000, 61_001, 61_050
OWNER = Who("tool", OWNER_UID)
GUEST = Who("web-1", GUEST_UID, frozenset({STAFF_GID}))
REMOTE = Who("pos", system="depot")
LOGIN = Who("phone", OWNER_UID, login="ann")
ALIASES = '[alias]\nshipping = "parcels@depot"\ntill = "cash"\nbin = "ipcrt.dead"'


def decide(rules, who, request):
    """The policy's grounds for `request`, such as "send orders status". Raises Denied."""
    settings = config.parse(f"{rules}\n{ALIASES}".encode(), "ipcrt.toml")
    policy = Policy(settings, OWNER_UID, "shop")
    match request.split():
        case ["send", address, *type]:
            return policy.check_send(who, settings.resolve(address, "shop"), "".join(type) or None)
        case ["recv", address]:
            return policy.check_recv(who, settings.resolve(address, "shop"))
        case ["declare", queue]:
            return policy.check_declare(who, queue)
        case ["connect", how]:
            return policy.check_connect(who, generated=how == "unnamed")
        case ["admin"]:
            return policy.check_admin(who)
    raise AssertionError(request)


REQUESTS = {
    *("connect unnamed", "connect named", "admin", "declare orders", "declare ipcrt.dead"),
    *("send orders", "send orders status", "send cash", "send till"),
    *("send shipping", "send parcels@depot", "recv orders", "recv ipcrt.dead", "recv bin"),
}
SENDS = {request for request in REQUESTS if request.startswith("send")}
DEAD = {"recv ipcrt.dead", "recv bin", "declare ipcrt.dead"}


def permitted(rules, who):
    def is_permitted(request):
        try:
            return decide(rules, who, request)
        except Denied:
            return False

    return set(filter(is_permitted, REQUESTS))


def test_without_rules_only_the_owner_may_do_anything():
    assert permitted("", OWNER) == REQUESTS
    for stranger in (GUEST, REMOTE, LOGIN, Who("root", 0)):
        assert permitted("", stranger) == set()


@pytest.mark.parametrize(
    ("grant", "requests"),
    [
        ("", set()),
        (', names = ["web-*"]', {"connect named"}),
        (', names = ["web"]', set()),
        (', send = ["*"]', SENDS),
        (', send = ["orders@shop"]', {"send orders", "send orders status"}),
        (', send = ["orders"], types = ["stat*"]', {"send orders status"}),
        (', send = ["shipping"]', {"send shipping"}),
        (', send = ["p*"]', set()),
        (', send = ["parcels@*"]', {"send shipping", "send parcels@depot"}),
        (', app = "web-*", send = ["cash"]', {"send cash", "send till"}),
        (', app = "other", send = ["*"]', set()),
        (', recv = ["*", "ipcrt.*", "bin"]', {"recv orders"}),
        (', recv = ["ipcrt.dead"]', {"recv ipcrt.dead", "recv bin"}),
        (', declare = ["*"]', {"declare orders"}),
        (", admin = true", {"admin"} | DEAD),
        (", admin = false", set()),
    ],
)
def test_allow_grants_what_it_says_and_no_more(grant, requests):
    rules = f"allow = [{{ user = {GUEST_UID}{grant} }}]"
    assert permitted(rules, GUEST) == {"connect unnamed"} | requests


@pytest.mark.parametrize(
    ("rule", "requests"),
    [
        ('app = "tool"', REQUESTS),
        ('app = "other"', set()),
        ('send = ["cash"]', {"send cash", "send till"}),
        ('send = ["till"]', {"send till"}),
        ('send = ["*@depot"]', {"send shipping", "send parcels@depot"}),
        ('types = ["status"]', {"send orders status"}),
        ('send = ["cash"], types = ["status"]', set()),
        ('names = ["*"]', {"connect named"}),
        ('recv = ["*"]', {"recv orders", "recv ipcrt.dead", "recv bin"}),
        ("admin = true", {"admin"} | DEAD),
        ('app = "tool", send = []', set()),
    ],
)
def test_deny_forbids_what_it_says_even_to_the_owner(rule, requests):
    assert REQUESTS - permitted(f"deny = [{{ {rule} }}]", OWNER) == requests


@pytest.mark.parametrize(
    ("subject", "fitting"),
    [
        ('user = "*"', {OWNER, GUEST}),
        (f'user = "{OWNER_UID}"', {OWNER}),
        (f"group = {STAFF_GID}", {GUEST}),
        (f"user = {OWNER_UID}, group = {STAFF_GID}", set()),
        ('system = "*"', {REMOTE}),
        ('system = "dep*", app = "pos"', {REMOTE}),
        ('system = "plant"', set()),
        ('login = "ann"', {LOGIN}),
        ('app = "pos"', set()),
        ('app = "pos@*"', {REMOTE}),
        ('app = "*"', {OWNER, GUEST, REMOTE, LOGIN}),
    ],
)
def test_deny_wins_over_allow_for_those_it_fits(subject, fitting):
    allows = ", ".join(f'{{ {key} = "*", send = ["*"] }}' for key in ("user", "system", "login"))
    rules = f"allow = [{allows}]\ndeny = [{{ {subject} }}]"
    everyone = OWNER, GUEST, REMOTE, LOGIN
    assert {who for who in everyone if "send orders" not in permitted(rules, who)} == fitting


def test_decision_names_the_rule():
    rules = 'allow = [{ user = 0 }, { user = "*", send = ["*"] }]\n'
    rules += 'deny = [{ app = "x" }, { send = ["cash"] }]'
    assert decide(rules, GUEST, "send orders") == "[[allow]] number 2"
    with pytest.raises(Denied) as denial:
        decide(rules, GUEST, "send till")
    for words in ("'web-1'", str(GUEST_UID), "an alias of 'cash'", "[[deny]] number 2"):
        assert words in str(denial.value)


def test_denial_for_want_of_a_rule_says_which_to_add():
    with pytest.raises(Denied, match=r'no \[\[allow.*system = "depot" and send = \["orders"\]'):
        decide("", REMOTE, "send orders")
