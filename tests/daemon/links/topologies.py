"""The shapes of network that tests share. Messages go from the shop to the depot."""

ANYTHING = {"from": "*", "to": "*"}


def pair(network):
    network.link(network.add("shop"), network.add("depot"))


def diamond(network):
    """The shop and the depot reach each other through the hub, or failing that the spare."""
    shop, depot = network.add("shop"), network.add("depot")
    for name in ("hub", "spare"):
        middle = network.add(name)
        middle.settings["bridge"]["transit"] = [ANYTHING]
        network.link(shop, middle)
        network.link(depot, middle)
    shop.settings["route"]["depot"] = ["hub", "spare"]
    depot.settings["route"]["shop"] = ["hub", "spare"]


def distant_diamond(network):
    """Each link has a round trip of 50 ms, and loses 0.5% of its packets. It needs root."""
    network.stretch(round_trip=0.05, loss=0.005)
    diamond(network)
