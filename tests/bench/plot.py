"""Bars of each proxy's work per CPU-second, as a multiple of Squid's."""

COLOURS = {"postern": "#1f6feb", "HAProxy": "#8c959f", "Squid": "#d4a72c", "tinyproxy": "#57ab5a"}
LEFT, WIDTH, BAR = 350, 330, 15


def text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + BAR - 4:.0f}" {more}>{words}</text>'


def draw(works: dict[str, dict[str, float]]) -> str:
    most = max(max(work.values()) / work["Squid"] for work in works.values())
    parts = [text(12, 10, "Work per CPU-second, as a multiple of Squid's", 'font-weight="bold"')]
    y = 40
    for workload, work in works.items():
        parts.append(text(12, y, workload))
        for name in (name for name in COLOURS if name in work):
            ratio = work[name] / work["Squid"]
            length = ratio / most * WIDTH
            parts += [text(LEFT - 6, y, name, 'text-anchor="end" fill="#57606a"'),
                      f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{BAR - 3}" '
                      f'fill="{COLOURS[name]}"/>', text(LEFT + length + 6, y, f"{ratio:.1f}")]
            y += BAR
        y += BAR
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 50}" height="{y}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
