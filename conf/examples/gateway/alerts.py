"""Prints a line when a sensor is above a temperature, and another when it is back."""

import argparse
import sys

import isoport


def watch(client: isoport.Client, limit: float) -> None:
    client.subscribe("readings.*")  # The current values come first.
    print(f"watching for readings above {limit:g} C", flush=True)
    hot: set[str] = set()
    for message in client:
        if message.gap and message.gap.lost_names:
            raise message.gap.lost_names["readings.*"]
        if message.gap or message.missed:
            print("readings may have been missed", flush=True)
        match message.name, message.value:
            case str(name), {"celsius": int(celsius) | float(celsius)} if (celsius > limit) != (name in hot):
                hot ^= {name}
                print("ALERT" if name in hot else "clear", f"{name} is at {celsius:g} C", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("limit", type=float, help="in degrees Celsius")
limit = parser.parse_args().limit
try:
    with isoport.connect(name="alerts", reconnect=True) as client:
        watch(client, limit)
except isoport.Error as error:
    sys.exit(f"alerts: {error}")
except KeyboardInterrupt:
    pass
