"""How much of a provider's quota eight jobs use, and how many of their calls are refused."""

from tests.support.limits import Limited

CALLS = 150


def main():
    print("| Limit | Wait stated in | Share of the quota | Calls refused |\n| --- | --- | --- | --- |")
    for kind, limit, call_s in [("sliding", 15, 1), ("fixed", 15, 1), ("bucket", 15, 1), ("at_once", 3, 20)]:
        for states in ("header", "body", "nowhere"):
            met = Limited(kind, limit, states, call_s).run(CALLS)
            print(f"| {kind} {limit} | {states} | {met.share_of_quota:.0%} | {met.share_refused:.0%} |")


if __name__ == "__main__":
    main()
