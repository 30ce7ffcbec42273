"""A benchmark's targets, and its exit status."""


class Targets:
    def __init__(self) -> None:
        self.rows: list[tuple[str, str, str, bool]] = []

    def at_most(self, description: str, measurement: float, limit: float) -> None:
        self.rows.append((description, f"{measurement:.3g}", f"at most {limit:g}",
                          measurement <= limit))

    def at_least(self, description: str, measurement: float, limit: float) -> None:
        self.rows.append((description, f"{measurement:.3g}", f"at least {limit:g}",
                          measurement >= limit))

    def report(self) -> int:
        print("\n| | Measured | Target | |\n|---|---|---|---|")
        for description, measurement, target, is_met in self.rows:
            print(f"| {description} | {measurement} | {target} | {'met' if is_met else 'MISSED'} |")
        return 0 if all(is_met for *_, is_met in self.rows) else 1
