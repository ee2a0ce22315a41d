"""Formats the report of `info` as a tree. A rich table would take seconds for 10,000 rows."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from click import style, unstyle

from arrayctl.format_specs import FORMAT_SPECS
from arrayctl.messages import escape_control_characters, format_byte_count

_BARS = " ▁▂▃▄▅▆▇█"
_MIN_COLLAPSED_COUNT = 12
_MAX_NAME_WIDTH = 60


class _Node:
    def __init__(self) -> None:
        self.row: dict[str, Any] | None = None
        self.children: dict[str, _Node] = {}

    def iter_arrays(self) -> Iterator[dict[str, Any]]:
        if self.row and "dtype" in self.row:
            yield self.row
        for child in self.children.values():
            yield from child.iter_arrays()


class _Line(NamedTuple):
    guide: str
    name: str
    row: dict[str, Any] | None = None
    remark: str = ""


def format_info_report(report: dict[str, Any], should_collapse: bool) -> Iterator[str]:
    roots: dict[str, _Node] = {}
    for row in report["arrays"] + report["others"]:
        node = roots.setdefault(row["file"], _Node())
        for part in row["key"].split("/") if row["key"] else ():
            node = node.children.setdefault(part, _Node())
        node.row = row
    files = list({file["file"]: file for file in report["files"]}.values())
    visible_files = (
        files[: _MIN_COLLAPSED_COUNT // 2]
        if should_collapse and len(files) > 4 * _MIN_COLLAPSED_COUNT
        else files
    )
    for file in visible_files:
        root = roots.get(file["file"], _Node())
        fields = [FORMAT_SPECS[file["format"]].display_name, _format_total(root)]
        if file["bytes"] is not None and root.children:
            fields.append(f"{format_byte_count(file['bytes'])} on disk")
        title = style(escape_control_characters(file["file"]), bold=True)
        yield f"{title}  {style(', '.join(fields), dim=True)}"
        yield from _align_lines(
            [*([_Line("", "", root.row)] if root.row else []), *_iter_lines(root, "", should_collapse)]
        )
    if hidden_count := len(files) - len(visible_files):
        yield style(f"… {hidden_count:,} more files (--all shows them)", dim=True)
    if len(files) > 1:
        all_files = _Node()
        all_files.children = roots
        yield f"{len(files):,} files, {_format_total(all_files)}"


def wrap_lines(lines: Iterator[str], width: int) -> Iterator[str]:
    """Break `lines` at spaces, because a terminal of `width` columns would break them inside numbers."""
    for line in lines:
        indent = re.sub("[^│]", " ", re.split("[^├└│─ ]", unstyle(line))[0].replace("├", "│")) + "  "
        current, *words = line.split(" ")
        for word in words:
            if word and len(unstyle(f"{current} {word}")) > width:
                yield current.rstrip()
                current = indent + word
            else:
                current += f" {word}"
        yield current


def _format_total(*nodes: _Node) -> str:
    sizes = [row["bytes"] or 0 for node in nodes for row in node.iter_arrays()]
    return f"{len(sizes):,} array{'s' * (len(sizes) != 1)}, {format_byte_count(sum(sizes))}"


def _group_child_nodes(node: _Node, should_collapse: bool) -> list[tuple[str, list[_Node]]]:
    """Return the children in file order, with numbered names sorted and collapsed."""
    names = list(node.children)
    indexes_by_pattern: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        indexes_by_pattern.setdefault(re.sub(r"[0-9]+", "#", name), []).append(index)
    if should_collapse and len(indexes_by_pattern) > 25 * _MIN_COLLAPSED_COUNT:
        indexes_by_pattern = {"*": list(range(len(names)))}
    entries_by_index: dict[int, list[tuple[str, list[_Node]]]] = {}
    for pattern, indexes in indexes_by_pattern.items():
        group_names = sorted((names[index] for index in indexes), key=_get_numeric_sort_key)
        entries = [(name, [node.children[name]]) for name in group_names]
        if should_collapse and len(group_names) >= _MIN_COLLAPSED_COUNT:
            hidden = [node.children[name] for name in group_names[2:-1]]
            entries[2:-1] = [(f"… {len(hidden):,} more {pattern}".removesuffix(" #"), hidden)]
            entries_by_index[indexes[0]] = entries
        else:
            entries_by_index.update((index, [entry]) for index, entry in zip(indexes, entries, strict=True))
    return [entry for index in sorted(entries_by_index) for entry in entries_by_index[index]]


def _get_numeric_sort_key(name: str) -> list[tuple[int, str]]:
    return [(len(digits), digits) for digits in re.findall(r"[0-9]+", name)]


def _iter_lines(node: _Node, indent: str, should_collapse: bool) -> Iterator[_Line]:
    entries = _group_child_nodes(node, should_collapse)
    for position, (name, nodes) in enumerate(entries, 1):
        guide, child_indent = ("└─ ", "   ") if position == len(entries) else ("├─ ", "│  ")
        child = nodes[0]
        if len(nodes) > 1:
            yield _Line(
                indent + guide,
                escape_control_characters(name),
                remark=f"{_format_total(*nodes)} (--all shows them)",
            )
            continue
        yield _Line(indent + guide, escape_control_characters(name) + "/" * (child.row is None), child.row)
        yield from _iter_lines(child, indent + child_indent, should_collapse)


def _align_lines(lines: list[_Line]) -> Iterator[str]:
    cells = [_format_cells(line.row) if line.row and "dtype" in line.row else None for line in lines]
    widths = [max(map(len, column)) for column in zip(*filter(None, cells), strict=True)]
    name_width = min(max((len(line.guide + line.name) for line in lines), default=0), _MAX_NAME_WIDTH)
    for (guide, name, row, remark), texts in zip(lines, cells, strict=True):
        padding = " " * (max(0, name_width - len(guide + name)) + 2)
        start = style(guide, dim=True) + (name if row or remark else style(name, fg="blue", bold=True))
        if row and texts:
            dtype, shape, size = texts
            columns = f"{style(dtype.ljust(widths[0]), fg='cyan')}  {shape:<{widths[1]}}  {size:>{widths[2]}}"
            details = _format_details(row)
            yield (start + padding + columns).rstrip() + (f"  {style(details, dim=True)}" if details else "")
            if "stats" in row:
                continuation = guide.replace("├─", "│ ").replace("└─", "  ")
                yield f"{style(continuation, dim=True)}  {_format_stats(row)}"
        elif row:
            label = "= " if row["kind"] == "value" else f"{row['kind']}: "
            color = {"unreadable": "red", "left out": "yellow"}.get(row["kind"])
            yield start + padding + style(label + escape_control_characters(row["text"]), fg=color)
        else:
            yield start + (padding + style(remark, dim=True) if remark else "")


def _format_cells(row: dict[str, Any]) -> tuple[str, str, str]:
    shape = "ragged" if row["shape"] is None else _format_shape(row["shape"]) or "scalar"
    return row["dtype"], shape, "" if row["bytes"] is None else format_byte_count(row["bytes"])


def _format_shape(shape: list[int]) -> str:
    return " × ".join(map(str, shape))  # noqa: RUF001


def _format_details(row: dict[str, Any]) -> str:
    chunks = f"chunks {_format_shape(row['chunks'])}" if "chunks" in row else ""
    order = f"{row['order']} order" if "order" in row else ""
    note = row.get("note", "").partition(";")[0]
    return escape_control_characters(
        ", ".join(filter(None, (chunks, row.get("compression"), row.get("layout"), order, note)))
    )


def _format_stats(row: dict[str, Any]) -> str:
    stats = row["stats"]
    fields = [
        f"{name} {_format_number(stats[name])}" for name in ("min", "max", "mean") if stats[name] is not None
    ]
    fields += [
        style(f"{stats[name]:,} {word}", fg="red")
        for name, word in (("nan", "NaN"), ("inf", "infinite"))
        if stats[name]
    ]
    if stats["narrowest"] != row["dtype"]:
        fields.append(style(f"fits {stats['narrowest']}", fg="green"))
    if len(counts := stats["histogram"]) > 1:
        fields.insert(
            0, style("".join(_BARS[-(-count * 8 // max(counts))] for count in counts), fg="magenta")
        )
    return "  ".join(fields) or "no values"


def _format_number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.6g}"
