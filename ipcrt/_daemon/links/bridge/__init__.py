"""The bridge manager: it authenticates neighbours, and moves frames between them and the lanes.

Start at `manager`, which has a `link` for each neighbour and a `listener`. A connection passes the
handshakes of `tls` and `hello`, and then a `relay` joins it to the dispatcher's `lanes`.
"""
