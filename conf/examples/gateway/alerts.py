"""Prints a line when a sensor passes a temperature, and another when it is back."""

import argparse
import sys

import isoport

MAX_SENSORS = 1000


def watch(client: isoport.Client, limit: float) -> None:
    client.subscribe("readings")
    print(f"watching for readings above {limit:g} C", flush=True)
    hot: set[str] = set()
    for message in client:
        if message.gap:
            if message.gap.lost_names:
                raise message.gap.lost_names["readings"]
            print("the daemon is back; readings may have been missed", flush=True)
            continue
        if message.missed:
            print(f"fell behind, and missed {message.missed} readings", flush=True)
        match message.value:  # Any program may post to a topic, so the name is printed with its escapes.
            case {"sensor": str(sensor), "celsius": int(celsius) | float(celsius)}:
                if celsius > limit and sensor not in hot:
                    print(f"ALERT {sensor!r} is at {celsius:g} C", flush=True)
                    if len(hot) < MAX_SENSORS:  # Past that, an alert repeats rather than being lost.
                        hot.add(sensor)
                elif celsius <= limit and sensor in hot:
                    print(f"clear {sensor!r} is at {celsius:g} C", flush=True)
                    hot.remove(sensor)


def main() -> None:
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


if __name__ == "__main__":
    main()
