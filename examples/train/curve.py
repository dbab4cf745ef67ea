"""Draw a run's success rates: `python curve.py RUN/metrics.jsonl > curve.svg`."""

import json
import sys
from pathlib import Path

LEFT, TOP, WIDTH, HEIGHT = 56, 40, 560, 260
TRAINING, HELD_OUT = "#8b949e", "#0b62c4"


def draw(lines: list[dict]) -> str:
    last = max(1, *(line["step"] for line in lines))

    def x(step: float) -> float:
        return round(LEFT + WIDTH * step / last, 1)

    def y(share: float) -> float:
        return round(TOP + HEIGHT * (1 - share), 1)

    def path(points: list[tuple[float, float]], colour: str, width: float) -> str:
        spelled = " ".join(f"{x(step)},{y(share)}" for step, share in points)
        return (
            f'<polyline points="{spelled}" fill="none" stroke="{colour}" stroke-width="{width}"/>'
        )

    def text(left: float, top: float, words: object, anchor: str, colour: str = "#333") -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    parts = ['<rect width="640" height="350" fill="white"/>']
    for share in (0, 0.25, 0.5, 0.75, 1):
        parts.append(path([(0, share), (last, share)], "#e3e3e3", 1))
        parts.append(text(LEFT - 8, y(share) + 4, f"{share:.0%}", "end"))
    for step in range(0, last + 1, max(1, last // 6)):
        parts.append(text(x(step), y(0) + 20, step, "middle"))
    steps = [each for each in lines if each["kind"] == "step" and each.get("success") is not None]
    parts.append(path([(each["step"], each["success"]) for each in steps], TRAINING, 1.2))
    held_out = [(each["step"], each["success"]) for each in lines if each["kind"] == "evaluation"]
    parts.append(path([(step, rate["mean"]) for step, rate in held_out], HELD_OUT, 2.5))
    for step, rate in held_out:
        parts.append(path([(step, rate["low"]), (step, rate["high"])], HELD_OUT, 1))
        parts.append(f'<circle cx="{x(step)}" cy="{y(rate["mean"])}" r="4" fill="{HELD_OUT}"/>')
    parts.append(text(x(last / 2), y(0) + 40, "step", "middle"))
    parts.append(text(LEFT, 24, "Success on held-out seeds, with 95% intervals", "start", HELD_OUT))
    parts.append(text(x(last), 24, "Success in each training step", "end", TRAINING))
    head = 'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 350" width="640"'
    return "\n".join([f'<svg {head} font-family="sans-serif" font-size="13">', *parts, "</svg>"])


if __name__ == "__main__":
    print(draw([json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]))
